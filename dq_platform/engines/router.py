"""Picks an engine by the size of the data, and opens it."""

import importlib.util
import os
import shutil
import sys
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager

from dq_platform.engines.base import Engine
from dq_platform.engines.connections import Connections
from dq_platform.engines.local import Workspace
from dq_platform.engines.polars_engine import PolarsEngine
from dq_platform.model.errors import UsageError
from dq_platform.model.settings import Engines, SparkSettings


def engine_for(size: int, settings: Engines) -> str:
    """The name of the engine for data of this many bytes."""
    if size < settings.polars.up_to:
        return "polars"
    return "duckdb" if size <= settings.duckdb.up_to else "spark"


def has_spark() -> bool:
    """Whether pyspark is installed."""
    return importlib.util.find_spec("pyspark") is not None


def java() -> str:
    """The Java command that Spark would run."""
    return f"{home}/bin/java" if (home := os.environ.get("JAVA_HOME")) else "java"


def _prepare_spark(settings: SparkSettings) -> None:
    otherwise = "Or use --engine duckdb, or raise engines.duckdb.up_to in dq.yaml."
    if not has_spark():
        raise UsageError(f"Spark is not installed. Install this package with its `spark` extra. {otherwise}")
    if not settings.master.startswith("sc://") and not shutil.which(java()):
        raise UsageError(f"Spark needs Java 17 or later, such as Debian's default-jre-headless. {otherwise}")
    if settings.master.startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)


@contextmanager
def open_engine(
    name: str, settings: Engines, connections: Connections, workspace: Workspace, plugins: Collection[str] = ()
) -> Iterator[Engine]:
    """Opens the named engine for the length of a `with` block. `plugins` are modules that Spark's executors need."""
    if name == "polars":
        yield PolarsEngine(workspace)
    elif name == "duckdb":
        from dq_platform.engines.duckdb_engine import DuckDBEngine

        with connections.duckdb() as connection, closing(connection):
            yield DuckDBEngine(workspace, connection)
    else:
        _prepare_spark(settings.spark)
        from dq_platform.engines.spark_engine import SparkEngine

        with closing(SparkEngine(connections.spark(), plugins)) as engine:
            yield engine
