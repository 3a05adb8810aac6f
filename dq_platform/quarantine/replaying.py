"""Which rows that were set aside may become a new version, and meet the gate under today's rules."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from dq_platform.checks.row_verdicts import tally
from dq_platform.gate.change_log import HOLDER
from dq_platform.model.columns import ROW
from dq_platform.model.errors import Unreadable, UsageError
from dq_platform.model.merge import STORED_ORDER
from dq_platform.model.records import (
    COMPARISON,
    CONDEMNED,
    DUPLICATE_KEY,
    NOT_DATA,
    QUARANTINE,
    REPLACED_ROW,
    SET_ASIDE_LAYERS,
    Heading,
)
from dq_platform.quarantine import duplicates, exporting, resolutions
from dq_platform.quarantine.resolutions import ROW_ID
from dq_platform.quarantine.served_keys import CODE, ServedKeys
from dq_platform.quarantine.spelling import rows_to_export
from dq_platform.readers import exports
from dq_platform.readers.delivery import undeclared_cells
from dq_platform.record.dataset_record import Record
from dq_platform.status.timeline import Timeline
from dq_platform.tables.base import Table
from dq_platform.validation.delivery import Delivery
from dq_platform.validation.prior_data import StaleExport


def _served_rows(table: Table, versions: list[str]) -> pl.DataFrame:
    """The rows of these versions that silver has. One that was set aside is among them if it was judged again."""
    found = [pl.LazyFrame(schema={"source_file_id": pl.String, "source_row": pl.Int64})]
    for promotion in table.record.decisions.promotions(versions=versions):
        if rows := table.rows_of([promotion]):
            numbers = map(rows.reading([], numbered=True).read, rows.files)
            found += (each.select(source_file_id=pl.lit(promotion.version), source_row=ROW.value) for each in numbers)
    return pl.concat(found).collect()


def _was_served(record: Record, export: Delivery) -> bool:
    """Whether an export is only being read again, in a new table or by a reprocess, which keeps its arrival time."""
    own = (
        it.promoted and (it.version, it.arrived_at) == (export.version, export.arrived_at)
        for it in record.decisions.all()
    )
    return any(own) or any(each.decisions.promotions(versions=[export.version]) for each in record.siblings())


def _numbered_otherwise(table: Table, export: Delivery) -> pl.Series:
    """The rows of an export whose version has been read as other rows since it was made.

    Once it is served, it is the other way round: that version is held if it reads as other rows.
    """
    if not (marks := exporting.numbering_marks(table.record)) or _was_served(table.record, export):
        return pl.Series(dtype=pl.UInt32)
    cells = undeclared_cells(table.dataset.as_read, export.files, [exports.VERSION, exports.NUMBERING])
    now = pl.col(exports.VERSION).replace_strict(marks, default=None)
    return cells.with_row_index(offset=1).filter(now != pl.col(exports.NUMBERING).fill_null(""))["index"]


def check_export(table: Table, export: Delivery, headings: Sequence[Heading]) -> None:
    """Raises Unreadable if serving an export would bring back retracted rows, double rows or drop a column."""
    origins, record = resolutions.origins(table.dataset, export).with_row_index(offset=1), table.record
    versions, known = origins["source_file_id"].drop_nulls().unique().to_list(), Timeline.read(record).latest

    def refuse(error: type[Unreadable], among: Sequence[str], why: str) -> None:
        if len(rows := origins.filter(pl.col("source_file_id").is_in(among))):
            raise error(f"{tally(rows['index'])} of this export came from version {rows['source_file_id'][0]}, {why}")

    refuse(StaleExport, list(record.acts.retractions()), "which has been retracted. Export the open rows afresh.")
    for id, status in ((id, known[id]) for id in versions if id in known):
        report = record.judgements.get(status.decision.judgement).report if status.decision else None
        lost = {each.label for each in report.headings} - {each.label for each in headings} if report else set()
        if report and REPLACED_ROW in report.errors and (names := sorted(lost.intersection(table.dataset.columns))):
            again = f"`dq replay {table.dataset.name} --condemned --version {id} --reason REASON`"
            refuse(Unreadable, [id], f"and lacks its {', '.join(names)}. {again} takes those rows as they came.")
    if len(stale := _numbered_otherwise(table, export)):
        raise StaleExport(f"{tally(stale)} of this export have been read otherwise since. Export the open rows afresh.")
    if table.mode.updates_rows:
        hard = [each.version for each in record.decisions.promotions() if each.kind == COMPARISON]
        ended = resolutions.every(record, table.lake).filter(pl.col("resolved_by").is_in(hard)).collect()
        if len(stale := origins.join(ended, ROW_ID, "semi")["index"]):
            raise StaleExport(f"{tally(stale)} of this export have left the source since. Export the open rows afresh.")
    if table.dataset.key:
        return
    # Without a key, nothing else would keep a row that is replayed twice from being served twice.
    if len(stale := origins.join(resolutions.read(table), ROW_ID, "semi")["index"]):
        raise StaleExport(f"{tally(stale)} of this export went through an earlier replay. Export the open rows afresh.")
    if len(stale := origins.join(_served_rows(table, versions), ROW_ID, "semi")["index"]):
        raise StaleExport(f"{tally(stale)} of this export are served by now. Export the open rows afresh.")
    refuse(StaleExport, list(duplicates.would_double(table, versions)), "whose rows another version has as well.")
    refuse(
        Unreadable,
        [id for id, each in known.items() if not (each.promoted or each.settled)],
        "which is held, and would be served twice if it were released. Ingest a corrected file, or override it first.",
    )


def first_places(table: Table, export: Delivery) -> pl.DataFrame:
    """The ARRIVAL and PLACE that each ROW of an export had in the order of changes when it was set aside."""
    origins = resolutions.origins(table.dataset, export).with_row_index(ROW.value, 1).cast({ROW.value: pl.Int64})
    came = table.record.versions.first_arrivals()
    paths = [
        path
        for id in origins["source_file_id"].drop_nulls().unique()
        for layer in SET_ASIDE_LAYERS
        for path in table.record.files.current(layer, id)
    ]
    nothing = pl.LazyFrame(schema={**origins.select(ROW_ID).schema, **dict.fromkeys(STORED_ORDER, pl.Int64)})
    stored = pl.concat([nothing, *resolutions.scan(table.lake, paths, [*ROW_ID, *STORED_ORDER])]).collect()
    own = pl.col("source_file_id").replace_strict(came, default=None, return_dtype=pl.Int64), pl.col("source_row")
    order = (
        pl.coalesce(name, it).alias(field.value) for (name, field), it in zip(STORED_ORDER.items(), own, strict=True)
    )
    return origins.join(stored, ROW_ID, "left").select(ROW.value, *order)


def _still_served(keys: ServedKeys, judgements: Sequence[tuple[str, int]]) -> pl.LazyFrame:
    """The rows that were condemned as copies, and whose key silver has."""
    found = [pl.DataFrame(schema={"source_file_id": pl.String, "source_row": pl.Int64})]
    for version, judgement in judgements if keys.key else ():
        for rows in keys.set_aside(keys.table.record.files.current_of(judgement, CONDEMNED)):
            copies = keys.with_holders(
                rows.filter(pl.col(CODE.value).is_in([DUPLICATE_KEY, REPLACED_ROW])).collect(), version
            )
            found.append(copies.drop_nulls(HOLDER.value).select(source_file_id=pl.lit(version), source_row=ROW.value))
    return pl.concat(found).lazy()


def declared_since(table: Table, layer: str, version: str) -> list[str]:
    """The columns that a version's set-aside rows lack, because they were declared later."""
    stored = (table.lake.root / table.record.files.current(layer, version)[0]).scan_parquet().collect_schema()
    return [name for name in table.dataset.columns if name not in stored]


def check_exportable(table: Table, layer: str, rows: pl.LazyFrame) -> list[str]:
    """Refuses rows of a held version that today's columns would read otherwise. Returns the columns that rows lack."""
    ids, record = rows.select("source_file_id").unique().collect().to_series().sort().to_list(), table.record
    for held in (each for each in Timeline.read(record).held if each.id in ids and each.decision):
        assert held.decision
        if record.judgements.get(held.decision.judgement).report.reading not in ("", table.dataset.reading):
            raise UsageError(
                f"Version {held.id} is held, and its columns have been declared otherwise since it was judged. "
                f"Run `dq backfill {table.dataset.name} {held.id}` first, or name another version with --version."
            )
    return sorted({name for id in ids for name in declared_since(table, layer, id)})


def write_open_rows(
    keys: ServedKeys, target: Path, basis: str, version: str | None, code: str | None, condemned: bool
) -> int:
    """Exports the open rows of promoted versions, and counts them. A held version's way back is for the whole file."""
    table, layer = keys.table, CONDEMNED if condemned else QUARANTINE
    promoted = {each.version: each.judgement for each in table.record.decisions.promotions()}
    rows = rows_to_export(table, layer, version, code)
    rows = rows.filter(pl.col("source_file_id").is_in(list(promoted)), resolution="open")

    def versions() -> list[str]:
        return rows.select("source_file_id").unique().collect().to_series().to_list()

    if condemned:  # rows that were sent twice are wanted again only once their first sending has been retracted
        rows = rows.filter(~pl.col("source_file_id").is_in(list(duplicates.would_double(table, versions()))))
        rows = rows.filter(pl.col("error_code") != NOT_DATA)
        served = _still_served(keys, [(id, promoted[id]) for id in versions()])
        rows = rows.join(served, ROW_ID, "anti", maintain_order="left")
    for id in versions():
        if missing := declared_since(table, layer, id):
            raise UsageError(
                f"The rows of version {id} were set aside before {', '.join(missing)} was declared, and would be "
                "served without it. Export them, fill it in from the file in bronze, and replay the export."
            )
    # With the basis in its bytes, the same rows under other rules are another version.
    return exporting.export(rows, table, target, {exports.REPLAY: basis})
