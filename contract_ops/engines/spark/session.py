"""Reach a Spark cluster in the ways that Spark's own users do, and report its errors."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from contract_ops.common.errors import SourceError, require_extra
from contract_ops.common.formatting import truncate
from contract_ops.common.privacy import describe_withheld

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# If any of these is set, Spark's own configuration chooses the cluster.
_SPARK_VARIABLES = ("SPARK_REMOTE", "SPARK_CONF_DIR", "SPARK_HOME", "PYSPARK_SUBMIT_ARGS", "PYSPARK_GATEWAY_PORT")
_MAX_CAUSE_CHARACTERS = 300


def get_session(master: str | None) -> SparkSession:
    """Return the process's Spark session, starting one if there is none.

    If no cluster is named, either by `master` or in the environment, Spark runs on this machine, on loopback.
    """
    with require_extra("Spark", "spark"):
        from pyspark.sql import SparkSession
    if active := SparkSession.getActiveSession():
        return active
    builder = SparkSession.builder.appName("contract-ops").config("spark.log.level", "ERROR")
    if master is None and not any(map(os.environ.get, _SPARK_VARIABLES)):
        master = "local[*]"
    if master:
        builder = builder.master(master).config("spark.ui.enabled", "false")
    if master and master.startswith("local"):  # Spark takes these two only from the environment
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    remedy = "check that Java 17 or later is installed, and the setting spark_master"
    with translate_spark_errors(private=False, remedy=remedy):
        return builder.config("spark.ui.showConsoleProgress", str(sys.stderr.isatty()).lower()).getOrCreate()


@contextmanager
def translate_spark_errors(
    private: bool,
    remedy: str = "see the executors' logs; each needs this version of contract-ops",
) -> Iterator[None]:
    """Turn an error from Spark into a one-line SourceError that ends with a remedy. `private` withholds its text."""
    from py4j.protocol import Py4JError
    from pyspark.errors import PySparkException

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")  # only Arrow is used
            yield
    except (Py4JError, PySparkException, ConnectionError) as error:
        cause = describe_withheld(error) if private else truncate(_find_cause(error), _MAX_CAUSE_CHARACTERS)
        raise SourceError(f"Spark could not measure it ({cause}); {remedy}") from None


def _find_cause(error: Exception) -> str:
    """Return the line of a Java or Python stack trace that names the error, or else its first line."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    return next((line for line in lines if "Error: " in line or "Exception: " in line), lines[0])
