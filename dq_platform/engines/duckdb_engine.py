"""The DuckDB engine, for files that do not fit in memory.

Blocks wait on disk and stream through it, and its joins spill past the memory limit.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import duckdb
import polars as pl
import pyarrow as pa

from dq_platform.engines import format_checks
from dq_platform.engines.base import BatchFrame, BatchFunction, Join, Order
from dq_platform.engines.local import LocalEngine, Workspace
from dq_platform.engines.spilling import Batch
from dq_platform.engines.sql_expressions import DUCKDB
from dq_platform.engines.threads import in_threads
from dq_platform.expressions.tree import Expr
from dq_platform.lake.schemas import schema_of

T = TypeVar("T")
BATCH_CELLS = 2_000_000


class _Stream:
    """Batches that DuckDB can scan any number of times."""

    def __init__(self, batches: Sequence[Batch], fields: Sequence[Expr]) -> None:
        self._batches = batches
        self._schema = self._arrow(pl.DataFrame(schema=schema_of(fields))).schema

    @staticmethod
    def _arrow(rows: pl.DataFrame) -> pa.Table:
        naive = [column.cast(pl.Int64).cast(pl.Datetime("us")) for column in rows if column.dtype == pl.Datetime]
        return rows.with_columns(naive).to_arrow(compat_level=pl.CompatLevel.newest())

    def __arrow_c_schema__(self) -> Any:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        pieces = (
            piece
            for table in in_threads(lambda load: self._arrow(load()), self._batches)
            for piece in table.to_batches()
        )
        return pa.RecordBatchReader.from_batches(self._schema, pieces).__arrow_c_stream__()


def _list(columns: Mapping[Expr, Expr]) -> list[str]:
    return [f"{DUCKDB.sql(value)} AS {field.value}" for field, value in columns.items()]


@dataclass(frozen=True, eq=False)
class DuckDBFrame(BatchFrame):
    """A frame that is an SQL query, which runs when its rows are asked for."""

    engine: "DuckDBEngine"
    query: str
    fields: tuple[Expr, ...]

    def _then(self, query: str, fields: Sequence[Expr]) -> "DuckDBFrame":
        return DuckDBFrame(self.engine, query, tuple(fields))

    def select(self, columns: Mapping[Expr, Expr]) -> "DuckDBFrame":
        return self._then(f"SELECT {', '.join(_list(columns))} FROM ({self.query})", list(columns))

    def where(self, condition: Expr) -> "DuckDBFrame":
        return self._then(f"SELECT * FROM ({self.query}) WHERE {DUCKDB.sql(condition)}", self.fields)

    def join(self, other: "DuckDBFrame", on: Sequence[Expr], how: Join) -> "DuckDBFrame":
        using = ", ".join(field.value for field in on)
        query = f"SELECT * FROM ({self.query}) {how.upper()} JOIN ({other.query}) USING ({using})"
        return self._then(query, self.joined_fields(other, on, how))

    def group(self, by: Sequence[Expr], measures: Mapping[Expr, Expr]) -> "DuckDBFrame":
        keys = [field.value for field in by]
        query = f"SELECT {', '.join(keys + _list(measures))} FROM ({self.query}) GROUP BY ({', '.join(keys)})"
        return self._then(query, [*by, *measures])

    def window(self, by: Sequence[Expr], order: Order, columns: Mapping[Expr, Expr]) -> "DuckDBFrame":
        added = ", ".join(DUCKDB.window(by, order, columns))
        return self._then(f"SELECT *, {added} FROM ({self.query})", [*self.fields, *columns])

    def union(self, other: "DuckDBFrame") -> "DuckDBFrame":
        return self._then(f"({self.query}) UNION ALL BY NAME ({other.only(*self.fields).query})", self.fields)

    def head(self, rows: int) -> "DuckDBFrame":
        return self._then(f"SELECT * FROM ({self.query}) LIMIT {rows}", self.fields)

    def stored(self) -> "DuckDBFrame":
        name = self.engine.new_name()
        self.engine.connection.execute(f"CREATE TABLE {name} AS {self.query}")
        return self._then(f"SELECT * FROM {name}", self.fields)

    def _batches(self) -> Iterator[pl.DataFrame]:
        schema = schema_of(self.fields)
        result = self.engine.connection.sql(self.only(*self.fields).query)
        for batch in result.to_arrow_reader(max(2048, BATCH_CELLS // len(self.fields))):
            if batch.num_rows:
                yield pl.DataFrame(batch).cast(schema)

    def map_batches(self, function: BatchFunction, fields: Sequence[Expr], *, as_one: bool = False) -> "DuckDBFrame":
        batches: Any = self._batches()
        if as_one:
            batches = [pl.concat([pl.DataFrame(schema=schema_of(self.fields)), *batches])]
        names = [field.value for field in fields]
        results = in_threads(lambda batch: self.engine.keep(function(batch).select(names)), batches)
        return self.engine.frame(list(results), fields)

    def each_batch(self, function: Callable[[pl.DataFrame], T]) -> list[T]:
        return [function(batch) for batch in self._batches()]


def define_functions(connection: duckdb.DuckDBPyConnection) -> None:
    """Gives a connection the functions that some primitives are printed as."""
    _define_case(connection, "upper", lambda text: text.str.to_uppercase())
    _define_case(connection, "lower", lambda text: text.str.to_lowercase())
    for name, check in format_checks.over_arrow().items():
        connection.create_function(name, check, ["VARCHAR"], "BOOLEAN", type="arrow")  # type: ignore[call-overload]


def _define_case(connection: duckdb.DuckDBPyConnection, name: str, convert: Callable[[pl.Series], pl.Series]) -> None:
    """DuckDB maps one letter to one letter, where Unicode and the other engines turn ß into SS."""

    def beyond_ascii(text: Any) -> Any:
        return convert(pl.Series(text)).to_arrow()

    connection.create_function(f"unicode_{name}", beyond_ascii, ["VARCHAR"], "VARCHAR", type="arrow")  # type: ignore[call-overload]
    body = f"CASE WHEN strlen(x) = length(x) THEN {name}(x) ELSE unicode_{name}(x) END"
    connection.execute(f"CREATE TEMP MACRO {name}_case(x) AS {body}")


class DuckDBEngine(LocalEngine):
    """Runs plans on one DuckDB connection, and spills to the workspace's scratch folder."""

    name = "duckdb"
    spills = True

    def __init__(self, workspace: Workspace, connection: duckdb.DuckDBPyConnection) -> None:
        super().__init__(workspace)
        self.connection = connection
        self._numbers = itertools.count()
        connection.execute(f"SET temp_directory = {DUCKDB.text(str(workspace.scratch / 'duckdb'))}")
        # A stream has no size to plan with, and every join here already has its smaller side on the right.
        connection.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")
        connection.execute("SET enable_progress_bar = false")
        define_functions(connection)

    def interrupt(self) -> None:
        self.connection.interrupt()

    def new_name(self) -> str:
        """A table name that this connection has not used yet."""
        return f"rows_{next(self._numbers)}"

    def frame(self, batches: Sequence[Batch], fields: Sequence[Expr]) -> DuckDBFrame:
        name = self.new_name()
        self.connection.register(name, _Stream(batches, fields))
        return DuckDBFrame(self, f"SELECT * FROM {name}", tuple(fields))
