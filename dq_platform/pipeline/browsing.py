"""Reads the lake for people: SQL over what is served, and the rows that were set aside."""

import re
import tempfile
from collections.abc import Iterator

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.dataset

from dq_platform.authoring.project import Project
from dq_platform.engines.router import duckdb_config
from dq_platform.model.errors import UsageError
from dq_platform.model.records import SET_ASIDE_LAYERS
from dq_platform.pipeline.context import Context
from dq_platform.storage import schemas
from dq_platform.storage.database import Database
from dq_platform.storage.silver import Silver


def _set_aside(context: Context, layer: str, version: str | None = None) -> pyarrow.dataset.Dataset:
    schema = pl.DataFrame(schema=schemas.set_aside_schema(context.dataset)).to_arrow().schema
    files = context.ledger.current_files(layer, version)
    return pyarrow.dataset.dataset(files, schema, "parquet", context.lake.root.as_file_system())


def set_aside_rows(context: Context, layer: str, version: str | None, code: str | None) -> pl.LazyFrame:
    rows = pl.scan_pyarrow_dataset(_set_aside(context, layer, version))
    return rows.filter(pl.col("error_code") == code.upper()) if code else rows


def _served(context: Context) -> pyarrow.dataset.Dataset | pa.Table:
    silver = Silver(context.lake, context.dataset)
    if silver.table is None:
        return pl.DataFrame(schema=schemas.silver_schema(context.dataset)).to_arrow()
    return silver.table.to_pyarrow_dataset(filesystem=silver.location.as_file_system())


def query(project: Project, database: Database, sql: str) -> Iterator[pa.RecordBatch]:
    """The first batch is empty, and has the column names."""
    names = set(re.findall(r"\w+", sql.lower())) & set(project.datasets) or set(project.datasets)
    named = [Context(project, project.datasets[name], database) for name in names]
    config = duckdb_config(project.settings.engines.duckdb) | {"preserve_insertion_order": True}
    with (
        tempfile.TemporaryDirectory(prefix="dq-query-") as spill,
        duckdb.connect(config=config | {"temp_directory": spill}) as connection,
    ):
        for layer in ("silver", *SET_ASIDE_LAYERS):
            connection.execute(f"CREATE SCHEMA {layer}")
            for context in named:
                name = context.dataset.name
                connection.register(
                    f"_{layer}_{name}", _served(context) if layer == "silver" else _set_aside(context, layer)
                )
                connection.execute(f'CREATE VIEW {layer}."{name}" AS FROM temp._{layer}_{name}')
        # Staged files are in the lake too, and a query must not reach them.
        connection.execute("SET TimeZone = 'UTC'; SET enable_external_access = false; SET lock_configuration = true")
        try:
            if [statement.type for statement in connection.extract_statements(sql)] != [duckdb.StatementType.SELECT]:
                raise UsageError("Give one SELECT statement. Only the gate changes what is served.")
            batches = connection.sql(sql).to_arrow_reader(10_000)
            yield pa.RecordBatch.from_pylist([], batches.schema)
            yield from batches
        except duckdb.Error as error:
            raise UsageError(str(error)) from None
