"""Run a task for each split on Spark, and compare the keys that the tasks give in Spark's shuffle."""

from __future__ import annotations

import pickle
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from contract_ops.common.errors import SourceError
from contract_ops.engines.duckdb.row_ids import ID_HEX_DIGITS
from contract_ops.engines.spark.tasks import KEY_COLUMNS, ROW_HASH_RULE, FileSplit, TaskOutput
from contract_ops.engines.timeline import NOT_ASKED
from contract_ops.model.concentration import MIN_FAILING_ROWS
from contract_ops.model.measurements import MAX_ROW_IDS, MAX_SAMPLES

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
MAX_LOCATED_KEY_VIOLATIONS = 500_000  # of one rule, as their positions pass through the driver


class KeyViolations(NamedTuple):
    """What the driver collects of the violations of some keys. Every row has a `rule` and a `window` index."""

    first_rows: list[Row]  # the first few violating rows of each `window`, each with the `count` of them all
    row_ids: list[Row]  # the lowest `ids` of each `window`
    elsewhere: list[Row]  # the `count` for each `time_order` of the windows that were not asked for
    positions: list[Row]  # of every violating row of the rules that have enough to locate, and not too many

    def where(self, column: str, value: int) -> KeyViolations:
        """Return the part that is about one `rule`, or about one `window`."""
        return KeyViolations(*([row for row in rows if row[column] == value] for rows in self))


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


def find_duplicates(keys: DataFrame, rule_indexes: Sequence[int], has_history: bool) -> KeyViolations:
    """Summarize the rows that repeat an earlier row's key, by scope and then by position, or that have no key."""
    from pyspark.sql import Window, functions

    keys = keys.where(keys["rule"].isin(*rule_indexes))
    nth = functions.row_number().over(Window.partitionBy("rule", "key").orderBy("time_order", *_POSITION_COLUMNS))
    duplicates = keys.where("key IS NOT NULL").withColumn("nth", nth).where("nth > 1").drop("nth")
    return _summarize(duplicates.unionByName(keys.where("key IS NULL")), has_history)


def find_orphans(keys: DataFrame, rule_index: int, target_keys: DataFrame, has_history: bool) -> KeyViolations:
    """Summarize the rows whose foreign key is not among the target keys."""
    orphans = keys.where(f"rule = {rule_index}").join(target_keys.select("key").distinct(), "key", "left_anti")
    return _summarize(orphans, has_history)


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


def _summarize(violations: DataFrame, has_history: bool) -> KeyViolations:
    """Collect what the driver needs of some violations. Without any, that takes one job."""
    from pyspark import StorageLevel

    violations.persist(StorageLevel.DISK_ONLY)
    try:
        first_rows = _collect_first_rows(violations)
        row_ids = _collect_row_ids(violations) if has_history and first_rows else []
        has_any_elsewhere = has_history and any(row["window"] == NOT_ASKED for row in first_rows)
        elsewhere = _count_elsewhere(violations) if has_any_elsewhere else []
        return KeyViolations(first_rows, row_ids, elsewhere, _collect_positions(violations, first_rows))
    finally:
        violations.unpersist()


def _collect_positions(violations: DataFrame, first_rows: Sequence[Row]) -> list[Row]:
    """Collect the positions of the violating rows in the measured scopes, for the rules that can be located."""
    counts = Counter[int]()
    for row in first_rows:
        if row["nth"] == 1 and row["window"] >= 0:
            counts[row["rule"]] += row["count"]
    rules = [rule for rule, count in counts.items() if MIN_FAILING_ROWS <= count <= MAX_LOCATED_KEY_VIOLATIONS]
    if not rules:
        return []
    measured = violations.where(violations["rule"].isin(*rules) & (violations["window"] >= 0))
    return measured.select("rule", "window", "split", "own_part", "file", "row").distinct().collect()


def _collect_row_ids(violations: DataFrame) -> list[Row]:
    """Collect the lowest distinct ids of each rule and scope, which are those that `row_ids` makes in DuckDB."""
    from pyspark.sql import Window, functions

    row_id = f"CAST(conv(substr(md5(coalesce(id_text, key)), 1, {ID_HEX_DIGITS}), 16, 10) AS LONG) AS id"
    ids = violations.selectExpr("rule", "window", row_id).distinct()
    nth = functions.row_number().over(Window.partitionBy("rule", "window").orderBy("id"))
    lowest = ids.withColumn("nth", nth).where(f"nth <= {MAX_ROW_IDS}")
    return lowest.groupBy("rule", "window").agg(functions.collect_list("id").alias("ids")).collect()


def _count_elsewhere(violations: DataFrame) -> list[Row]:
    """Count each rule's violating rows in each time bucket of the windows that were not asked for."""
    bucket = ("rule", "window", "time_order")
    rows = violations.where(violations["window"] == NOT_ASKED).select(*bucket, *_POSITION_COLUMNS).distinct()
    return rows.groupBy(*bucket).count().collect()


def _collect_first_rows(violations: DataFrame) -> list[Row]:
    """Collect the first few violating rows of each rule and scope, each with the `count` of them all.

    A row counts once, however many of its keys are in violation.
    """
    from pyspark.sql import Window, functions

    rows = violations.groupBy("rule", "window", *_POSITION_COLUMNS).agg(functions.min("sample").alias("sample"))
    group = Window.partitionBy("rule", "window")
    count = functions.count("*").over(group)
    nth = functions.row_number().over(group.orderBy(*_POSITION_COLUMNS))
    return rows.withColumns({"count": count, "nth": nth}).where(f"nth <= {MAX_SAMPLES}").collect()
