"""A merged table's history as a DuckDB query: every row that it has had, with when that was valid."""

from collections.abc import Iterator
from typing import Any

import polars as pl
import pyarrow.dataset

from dq_platform.gate.change_log import DELETE, HARD_DELETE, KIND, UPSERT
from dq_platform.lake import schemas
from dq_platform.model.columns import VERSION_COLUMN
from dq_platform.model.merge import STORED_ORDER
from dq_platform.tables.merge import MergeTable

# A hard delete has no order, so a key's changes are ordered within each life that one of those ends.
_HISTORY = """
    WITH changes AS ({changes}), lives AS (
        SELECT *, count(*) FILTER (_dq_kind = {hard}) OVER (PARTITION BY {key} ORDER BY _dq_came) AS _dq_life
        FROM changes
    )
    SELECT {columns}, {since} AS valid_from,
        if(lead(_dq_kind) OVER later IS NULL, NULL, greatest(lead({until}) OVER later, {since})) AS valid_to
    FROM lives
    WINDOW later AS (PARTITION BY {key} ORDER BY _dq_life, {order}, _dq_came)
    QUALIFY _dq_kind = {upsert}
"""
_TIMES = {"date": "DATE", "timestamp": "TIMESTAMPTZ"}


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _changes(connection: Any, table: MergeTable) -> Iterator[str]:
    """Registers the change log, and gives a query for each kind of file in it."""
    promotions, came = table.record.decisions.promotions(), table.record.versions.first_arrivals()
    log, columns = table.log(promotions).rows, {**schemas.staged_schema(table.dataset)}
    schema = pl.DataFrame(schema=columns | dict.fromkeys(STORED_ORDER, pl.Int64)).to_arrow().schema
    kinds = {file: (log.labels[KIND].get(file, UPSERT), file in log.whole_files) for file in log.files}
    for number, (kind, merged) in enumerate([(UPSERT, False), (UPSERT, True), (DELETE, True), (HARD_DELETE, True)]):
        files, name = [file for file in kinds if kinds[file] == (kind, merged)], f"{number}_{table.dataset.name}"
        versions = [(each.version, came[each.version]) for each in promotions if bool(each.effect) == merged]
        numbers = pl.DataFrame(versions, {VERSION_COLUMN: pl.String, "_dq_came": pl.Int64}, orient="row")
        connection.register(f"_came_{name}", numbers.to_arrow())
        connection.register(
            f"_log_{name}", pyarrow.dataset.dataset(files, schema, "parquet", log.root.as_file_system())
        )
        yield f"SELECT *, {kind} AS _dq_kind FROM temp._log_{name} JOIN temp._came_{name} USING ({VERSION_COLUMN})"


def history_query(connection: Any, table: MergeTable) -> str:
    """The query, over tables that it registers with the connection."""
    ordered_by = table.merging.ordered_by
    by_arrival = map("coalesce({}, {})".format, STORED_ORDER, ("_dq_came", "source_row"))
    order = [_quoted(slot.name) for slot in ordered_by] or list(by_arrival)
    since = until = order[0] if ordered_by else "ingestion_timestamp"
    if ordered_by and (kind := _TIMES.get(ordered_by[0].spec.type.kind)):
        until = f"if(_dq_kind = {HARD_DELETE}, CAST(ingestion_timestamp AS {kind}), {since})"
    return _HISTORY.format(
        changes=" UNION ALL ".join(_changes(connection, table)),
        key=", ".join(_quoted(slot.name) for slot in table.merging.key),
        order=", ".join(f"{each} NULLS FIRST" for each in order),
        columns=", ".join(map(_quoted, schemas.staged_schema(table.dataset))),
        since=since,
        until=until,
        hard=HARD_DELETE,
        upsert=UPSERT,
    )
