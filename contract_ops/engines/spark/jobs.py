"""Run a task for each split on Spark, and compare the keys that the tasks give in Spark's shuffle."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from contract_ops.common.errors import SourceError
from contract_ops.engines.spark.tasks import KEY_COLUMNS, ROW_HASH_RULE, FileSplit, TaskOutput
from contract_ops.model.measurements import MAX_SAMPLES

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, Row, SparkSession

# A task's output is its keys, and then one row that holds only its split and its pickled result.
_OUTPUT_COLUMNS = KEY_COLUMNS | {"result": "binary"}
_ARROW_TYPES = {
    "int": pa.int32(),
    "long": pa.int64(),
    "string": pa.string(),
    "array<string>": pa.list_(pa.string()),
    "binary": pa.binary(),
}
_POSITION_COLUMNS = ("part", "split", "file", "row", "own_part")  # these order rows as one machine would


@contextmanager
def run_tasks(
    spark: SparkSession, task: Callable[..., TaskOutput], splits: Sequence[FileSplit], *arguments: object
) -> Iterator[tuple[list[Any], DataFrame]]:
    """Run a task on each split, and yield their results, in order, with a data frame of all the keys that they gave.

    The keys stay on the executors' disks until the block ends. If a task raised SourceError, it is raised here.
    """
    from pyspark import StorageLevel

    def run_partition(batches: Any) -> Iterator[Any]:
        from pyspark import TaskContext

        context = TaskContext.get()
        cores = context.cpus() if context else 1
        for batch in batches:
            for index in batch["id"].to_pylist():
                yield from _encode_output(index, task(splits[index], cores, *arguments))

    schema = ", ".join(f"{name} {spark_type}" for name, spark_type in _OUTPUT_COLUMNS.items())
    output = spark.range(len(splits), numPartitions=len(splits)).mapInArrow(run_partition, schema)
    output.persist(StorageLevel.DISK_ONLY)
    try:
        result_rows = output.where("result IS NOT NULL").select("split", "result").collect()
        results = [pickle.loads(row["result"]) for row in sorted(result_rows, key=lambda row: row["split"])]
        for result in results:
            if isinstance(result, SourceError):
                raise result
        yield results, output.where("result IS NULL").drop("result")
    finally:
        output.unpersist()


def find_duplicates(keys: DataFrame, rule_indexes: Sequence[int]) -> list[Row]:
    """Summarize the rows that repeat an earlier row's key, by window and then by position, or that have no key."""
    from pyspark.sql import Window, functions

    keys = keys.where(keys["rule"].isin(*rule_indexes))
    nth = functions.row_number().over(Window.partitionBy("rule", "key").orderBy("window", *_POSITION_COLUMNS))
    duplicates = keys.where("key IS NOT NULL").withColumn("nth", nth).where("nth > 1").drop("nth")
    return _summarize(duplicates.unionByName(keys.where("key IS NULL")))


def find_orphans(keys: DataFrame, rule_index: int, target_keys: DataFrame) -> list[Row]:
    """Summarize the rows whose foreign key is not among the target keys."""
    return _summarize(keys.where(f"rule = {rule_index}").join(target_keys.select("key").distinct(), "key", "left_anti"))


def count_duplicate_rows(keys: DataFrame) -> dict[int, int]:
    """Return how many rows equal an earlier row of their window, by window index."""
    from pyspark.sql import functions

    duplicates = functions.count("key") - functions.count_distinct("key")
    by_window = keys.where(f"rule = {ROW_HASH_RULE}").groupBy("window").agg(duplicates)
    return {row[0]: row[1] for row in by_window.collect()}


def _encode_output(split_index: int, output: TaskOutput) -> Iterator[Any]:
    """Yield a task's batches of keys, and then a row with what it returned.

    A SourceError is passed on as the result, as an error in the data is no reason for Spark to retry the task.
    """
    from pyspark import cloudpickle

    schema = pa.schema([(name, _ARROW_TYPES[spark_type]) for name, spark_type in _OUTPUT_COLUMNS.items()])
    try:
        while True:
            batch = next(output)
            yield batch.append_column("result", pa.nulls(len(batch), pa.binary())).cast(schema)
    except StopIteration as end:
        result = end.value
    except SourceError as error:
        result = error
    pickled = cloudpickle.dumps(result)  # type: ignore[no-untyped-call]
    yield pa.RecordBatch.from_pylist([{"split": split_index, "result": pickled}], schema)


def _summarize(violations: DataFrame) -> list[Row]:
    """Collect the first few violating rows of each rule and window, each with the `count` of them all.

    A row counts once, however many of its keys are in violation.
    """
    from pyspark.sql import Window, functions

    rows = violations.groupBy("rule", "window", *_POSITION_COLUMNS).agg(functions.min("sample").alias("sample"))
    group = Window.partitionBy("rule", "window")
    count = functions.count("*").over(group)
    nth = functions.row_number().over(group.orderBy(*_POSITION_COLUMNS))
    return rows.withColumns({"count": count, "nth": nth}).where(f"nth <= {MAX_SAMPLES}").collect()
