"""Picks an engine by the size of the data, and configures and opens it."""

import importlib.util
import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from typing import Any

from dq_platform.engines.base import Engine
from dq_platform.engines.local import Workspace
from dq_platform.engines.polars_engine import PolarsEngine
from dq_platform.model.errors import UsageError
from dq_platform.model.settings import DuckDBSettings, Engines, SparkSettings

_BYTES_A_THREAD = 128_000_000


def engine_for(size: int, settings: Engines) -> str:
    """The name of the engine for data of this many bytes."""
    if size < settings.polars.up_to:
        return "polars"
    return "duckdb" if size <= settings.duckdb.up_to else "spark"


def duckdb_config(settings: DuckDBSettings) -> dict[str, Any]:
    """The options for a DuckDB connection, with no more threads than its memory limit can feed."""
    return {
        "memory_limit": f"{settings.memory_limit}B",
        "threads": max(1, min(os.cpu_count() or 1, settings.memory_limit // _BYTES_A_THREAD)),
        "preserve_insertion_order": False,
        "autoinstall_known_extensions": False,
    }


def spark_config(settings: SparkSettings) -> dict[str, str]:
    """The properties for a Spark session. A local one listens on loopback only, unless the settings say otherwise."""
    if settings.master.startswith("sc://"):
        return {"spark.remote": settings.master} | settings.config
    config = {"spark.master": settings.master, "spark.app.name": "dq-platform", "spark.log.level": "ERROR"}
    config |= {"spark.ui.showConsoleProgress": "false"}
    if settings.master.startswith("local"):
        config |= {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.ui.enabled": "false",
        }
        config |= {"spark.driver.memory": "2g", "spark.sql.shuffle.partitions": str(8 * (os.cpu_count() or 1))}
    return config | settings.config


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


@dataclass(frozen=True)
class Connections:
    """Where engines come from: Dagster's resources in a run, the libraries themselves outside one."""

    duckdb: Callable[[], AbstractContextManager[Any]]
    spark: Callable[[], Any]

    @classmethod
    def direct(cls, settings: Engines) -> "Connections":
        """Connections that the libraries open themselves, for use outside a Dagster run."""

        def duckdb_connection() -> AbstractContextManager[Any]:
            import duckdb

            return duckdb.connect(config=duckdb_config(settings.duckdb))

        def spark_session() -> Any:
            from pyspark.sql import SparkSession

            return SparkSession.builder.config(map=dict(spark_config(settings.spark))).getOrCreate()

        return cls(duckdb_connection, spark_session)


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
