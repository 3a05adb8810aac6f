"""Reads the lake for people: SQL over what is served, and the rows that were set aside."""

import re
import tempfile
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.dataset

from dq_platform.engines.deadline import time_limit
from dq_platform.engines.router import duckdb_config
from dq_platform.lake import schemas
from dq_platform.lake.location import Location
from dq_platform.model.declarations import Declarations
from dq_platform.model.errors import UsageError
from dq_platform.model.records import QUARANTINE, SET_ASIDE_LAYERS
from dq_platform.pipeline.context import Context, Site
from dq_platform.pipeline.intake.sources import source_of
from dq_platform.pipeline.set_aside import resolutions
from dq_platform.pipeline.standing.schema_history import at_schema
from dq_platform.pipeline.standing.states import state_of
from dq_platform.record.database import Database
from dq_platform.tables.delta import for_duckdb


def _set_aside(context: Context, layer: str, version: str | None = None) -> pyarrow.dataset.Dataset:
    schema = pl.DataFrame(schema=schemas.set_aside_schema(context.dataset)).to_arrow().schema
    files = context.files.current(layer, version)
    return pyarrow.dataset.dataset(files, schema, "parquet", context.lake.root.as_file_system())


def set_aside_rows(context: Context, layer: str, version: str | None, code: str | None) -> pl.LazyFrame:
    stored, marks = pl.scan_pyarrow_dataset(_set_aside(context, layer, version)), resolutions.marks(context).lazy()
    rows = stored.join(marks, resolutions.ROW_ID, "left", maintain_order="left").with_columns(
        pl.col("resolution").fill_null("open")
    )
    return rows.filter(pl.col("error_code") == code.upper()) if code else rows


def may_hold_pii(context: Context, set_aside: pl.LazyFrame) -> bool:
    """A private column that has left the declaration is still in the raw text of older rows."""
    if context.dataset.has_pii:
        return True
    once_private = set_aside.filter(pl.col("source_file_id").is_in(context.files.versions_with_pii()))
    return not once_private.head(1).collect().is_empty()


def open_quarantine(context: Context, versions: Collection[str] | None = None) -> list[tuple[str, int, datetime]]:
    """Of promoted versions: each error code with its open rows and the time of the oldest. Commonest first."""
    if not context.files.promoted([QUARANTINE]):
        return []
    among = [each for each in context.ledger.promoted_versions() if versions is None or each in versions]
    rows = set_aside_rows(context, QUARANTINE, None, None).filter(
        pl.col("source_file_id").is_in(among), resolution="open"
    )
    by_code = rows.group_by("error_code").agg(pl.len(), pl.col("ingestion_timestamp").min())
    return by_code.sort("len", "error_code", descending=[True, False]).collect().rows()


def table_place(context: Context) -> Location:
    return source_of(context) if context.dataset.is_watched else context.lake.silver(context.dataset)


def _served(context: Context) -> object:
    pinned = state_of(context).delta_version if context.dataset.is_watched else None
    rows = None if context.dataset.is_watched and pinned is None else for_duckdb(table_place(context), pinned)
    return pl.DataFrame(schema=schemas.silver_schema(context.dataset)).to_arrow() if rows is None else rows


def without_values(error: str) -> str:
    """DuckDB's errors about names and syntax as they are. Any other may quote a row, and only its kind is kept."""
    harmless = re.search(r"(?m)^\s*((?:Binder|Catalog|Parser|Out of Memory) Error: .*)", error)
    kinds = re.findall(r"(?m)^\s*((?:[A-Z]\w* )+Error)\b", error)
    return harmless[1] if harmless else kinds[-1] if kinds else "an error"


def _add_views(connection: duckdb.DuckDBPyConnection, context: Context, sql: str) -> None:
    name = context.dataset.name
    earlier = {f"{name}@{v}": at_schema(context, v) for v in re.findall(rf"\b{name}@(v[1-9][0-9]*)", sql.lower())}
    for view, table in {name: context, **earlier}.items():
        if view == name or table.ledger.last_promotion():
            connection.register(f"_silver_{view}", _served(table))
            connection.execute(f'CREATE VIEW silver."{view}" AS FROM temp."_silver_{view}"')
    connection.register(f"_marks_{name}", resolutions.marks(context).to_arrow())
    for layer in SET_ASIDE_LAYERS:
        connection.register(f"_{layer}_{name}", _set_aside(context, layer))
        connection.execute(
            f"""CREATE VIEW {layer}."{name}" AS SELECT * REPLACE (coalesce(resolution, 'open') AS resolution)
            FROM temp._{layer}_{name} LEFT JOIN temp._marks_{name} USING (source_file_id, source_row)"""
        )


def query(
    project: Declarations, database: Database, sql: str, timeout: timedelta = timedelta.max
) -> Iterator[pa.RecordBatch]:
    """The first batch is empty, and has the column names."""
    words = set(re.findall(r"\w+", sql.lower()))
    names = words & set(project.datasets) or set(project.datasets)
    named = [Context(project, project.datasets[name], database) for name in names]
    config = duckdb_config(project.settings.engines.duckdb) | {"preserve_insertion_order": True}
    with (
        tempfile.TemporaryDirectory(prefix="dq-query-") as spill,
        duckdb.connect(config=config | {"temp_directory": spill}) as connection,
    ):
        for layer in ("silver", "insight", *SET_ASIDE_LAYERS):
            connection.execute(f"CREATE SCHEMA {layer}")
        for context in named:
            _add_views(connection, context, sql)
        site = Site(project, database)
        for name, built in (build.tables if (build := site.insights.served()) else {}).items():
            if name in words:
                connection.register(f"_insight_{name}", for_duckdb(site.lake.insight(name), built.delta_version))
                connection.execute(f'CREATE VIEW insight."{name}" AS FROM temp._insight_{name}')
        # Staged files are in the lake too, and a query must not reach them.
        connection.execute("SET TimeZone = 'UTC'; SET enable_external_access = false; SET lock_configuration = true")
        try:
            if [statement.type for statement in connection.extract_statements(sql)] != [duckdb.StatementType.SELECT]:
                raise UsageError("Give one SELECT statement. Only the gate changes what is served.")
            with time_limit(timeout, connection.interrupt):
                batches = connection.sql(sql).to_arrow_reader(10_000)
                yield pa.RecordBatch.from_pylist([], batches.schema)
                yield from batches
        except duckdb.Error as error:
            raise UsageError(str(error)) from None
