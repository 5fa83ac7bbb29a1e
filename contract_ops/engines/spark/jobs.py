"""Run a task for each share, and compare the keys that they give in Spark's shuffle."""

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

_PLACE = ("part", "share", "file", "row", "own_part")


@contextmanager
def run_tasks(
    spark: SparkSession, task: Callable[..., TaskOutput], shares: Sequence[FileSplit], *arguments: object
) -> Iterator[tuple[list[Any], DataFrame]]:
    """What each task returned, and the keys that they all gave. Raises the SourceError of any."""
    from pyspark import StorageLevel

    def run(numbers: Any) -> Iterator[Any]:
        from pyspark import TaskContext

        context = TaskContext.get()
        for number in (number for batch in numbers for number in batch["id"].to_pylist()):
            yield from _with_result(number, task(shares[number], context.cpus() if context else 1, *arguments))

    rows = spark.range(len(shares), numPartitions=len(shares)).mapInArrow(run, f"{KEY_COLUMNS}, result binary")
    rows.persist(StorageLevel.DISK_ONLY)
    try:
        returned = rows.where("result IS NOT NULL").select("share", "result").collect()
        results = [pickle.loads(row["result"]) for row in sorted(returned, key=lambda row: row["share"])]
        for result in results:
            if isinstance(result, SourceError):
                raise result
        yield results, rows.where("result IS NULL").drop("result")
    finally:
        rows.unpersist()


def _with_result(share: int, batches: TaskOutput) -> Iterator[Any]:
    """A task's batches, and then a row with what it returned. A fault in the data is no reason for Spark to retry."""
    from pyspark import cloudpickle

    kinds = {"int": pa.int32(), "long": pa.int64(), "string": pa.string(), "array<string>": pa.list_(pa.string())}
    columns = (column.split() for column in KEY_COLUMNS.split(", "))
    schema = pa.schema([*((name, kinds[kind]) for name, kind in columns), ("result", pa.binary())])
    try:
        while True:
            batch = next(batches)
            yield batch.append_column("result", pa.nulls(len(batch), pa.binary())).cast(schema)
    except StopIteration as end:
        result = end.value
    except SourceError as error:
        result = error
    yield pa.RecordBatch.from_pylist([{"share": share, "result": cloudpickle.dumps(result)}], schema)  # type: ignore[no-untyped-call]


def find_duplicates(keys: DataFrame, rules: Sequence[int]) -> list[Row]:
    """The first row with a key, by window and then by position, is in the right. One with no key is not."""
    from pyspark.sql import Window, functions

    keys = keys.where(keys["rule"].isin(*rules))
    nth = functions.row_number().over(Window.partitionBy("rule", "key").orderBy("window", *_PLACE))
    repeats = keys.where("key IS NOT NULL").withColumn("nth", nth).where("nth > 1").drop("nth")
    return _summarised(repeats.unionByName(keys.where("key IS NULL")))


def find_orphans(keys: DataFrame, rule: int, targets: DataFrame) -> list[Row]:
    return _summarised(keys.where(f"rule = {rule}").join(targets.select("key").distinct(), "key", "left_anti"))


def count_duplicate_rows(keys: DataFrame) -> dict[int, int]:
    """By window."""
    from pyspark.sql import functions

    repeats = functions.count("key") - functions.count_distinct("key")
    return {row[0]: row[1] for row in keys.where(f"rule = {ROW_HASH_RULE}").groupBy("window").agg(repeats).collect()}


def _summarised(offenders: DataFrame) -> list[Row]:
    """The first few of each rule in each window, with the `count` of them all. A row counts once for all its keys."""
    from pyspark.sql import Window, functions

    rows = offenders.groupBy("rule", "window", *_PLACE).agg(functions.min("shown").alias("shown"))
    group = Window.partitionBy("rule", "window")
    ranked = rows.withColumns(
        {"count": functions.count("*").over(group), "nth": functions.row_number().over(group.orderBy(*_PLACE))}
    )
    return ranked.where(f"nth <= {MAX_SAMPLES}").collect()
