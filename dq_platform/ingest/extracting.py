"""Asks a source for its rows, and makes the file that lands as a version.

The cursor's position is worked out from the last promoted extract: where it started, which its footer says, and the
rows that it brought. So the rows of a held one come again, and a row that was set aside moves nothing.
"""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from dq_platform.connectors.sql_source import SqlRows
from dq_platform.expressions import types
from dq_platform.ingest.retracted_rows import RetractedRows, retracted_extracts, served_extracts
from dq_platform.lake.extract_file import have_same_rows, schema_of, write_extract
from dq_platform.lake.location import Location
from dq_platform.model.columns import Slot
from dq_platform.model.errors import DqError
from dq_platform.model.fields import fingerprint, parse_duration
from dq_platform.model.protocols import Since, Source
from dq_platform.model.records import DUPLICATE_KEY, EXTRACT, SET_ASIDE_LAYERS, Version
from dq_platform.model.sources import Cursor, SourceSettings, SqlSource
from dq_platform.project import Project
from dq_platform.quarantine.rows import set_aside_rows
from dq_platform.readers.names import Names
from dq_platform.tables.base import Table

_CURSOR, _DECLARATION, _AGAIN = "dq-platform cursor", "dq-platform declaration", "dq-platform again"


@dataclass
class Position:
    """How far a cursor has got."""

    source: str
    """A source with other settings starts from the beginning."""
    column: str | None = None
    stored_as: str | None = None
    value: int | str | None = None


def identity_of(settings: SourceSettings) -> str:
    """A digest of the settings that say which rows a source gives."""
    return fingerprint(settings.model_dump(mode="json", exclude={"schedule": True, "cursor": {"overlap", "compare"}}))


def _position(table: Table, settings: SourceSettings, cursor: Cursor, afresh: bool) -> Position:
    start = Position(identity_of(settings))
    last = None if afresh else table.record.deliveries.last_promoted(EXTRACT)
    if not last or (bronze := table.lake.root / (version := table.record.versions.get(last)).bronze).size() is None:
        return start
    note = (schema_of(bronze).metadata or {}).get(_CURSOR.encode())
    if not note or (position := Position(**json.loads(note))).source != start.source:
        return start
    slot, rows = table.dataset.as_read.slots[cursor.column], bronze.scan_parquet()
    if not (places := Names(table.dataset.as_read).candidates(rows.collect_schema().names()).get((slot.index, 0))):
        raise DqError(f"The source gives no column {slot.name}, which is its cursor.")
    failed = pl.concat(
        set_aside_rows(table, layer, last).filter(pl.col("error_code") != DUPLICATE_KEY).select("source_row")
        for layer in SET_ASIDE_LAYERS
    )
    # Empty rows are not numbered.
    numbered = rows.filter(pl.any_horizontal(pl.all().is_not_null())).select(pl.nth(places[0]).alias("value"))
    sound = numbered.with_row_index("source_row", 1).cast({"source_row": pl.Int64}).join(failed, "source_row", "anti")
    erased = [row for found in table.record.erasures.all()[1].values() for row in found.bronze.get(last, ())]
    for batch in sound.filter(~pl.col("source_row").is_in(erased)).select("value").drop_nulls().collect_batches():
        _advance(position, slot, batch["value"].alias(rows.collect_schema().names()[places[0]]), version.arrived_at)
    return position


def _since(position: Position, cursor: Cursor) -> Since | None:
    if position.value is None or position.column is None:
        return None
    if isinstance(position.value, int):
        return Since(position.column, position.value - int(cursor.overlap or 0))
    moment = datetime.fromisoformat(position.value) - (
        parse_duration(cursor.overlap) if cursor.overlap else timedelta()
    )
    if position.stored_as == "text":
        # Text compares by its characters. Only the date is written alike by all, and its zone may be a day off.
        return Since(position.column, (moment - timedelta(days=1)).date().isoformat())
    return Since(position.column, moment.date() if position.stored_as == "date" else moment)


def _advance(position: Position, slot: Slot, values: pl.Series, taken_at: datetime) -> None:
    if values.is_empty():
        return
    if slot.spec.type == types.INTEGER:
        if not values.dtype.is_numeric():
            raise DqError(f"The cursor {slot.name} is not a number in the source, so it would not compare as one.")
        stored_as, highest = "number", values.cast(pl.Int64, strict=False).max()
    else:
        stored_as, highest = _latest(values, slot, taken_at)
    if highest is not None and (position.value is None or highest > position.value):  # type: ignore[operator]
        position.column, position.stored_as, position.value = values.name, stored_as, highest  # type: ignore[assignment]


def _latest(values: pl.Series, slot: Slot, taken_at: datetime) -> tuple[str, Any]:
    """One row dated in the future must not carry the cursor past the rows that are still to come."""
    stored_as = "text" if values.dtype == pl.String else "date" if values.dtype == pl.Date else "timestamp"
    if stored_as == "text":
        values = values.str.slice(0, len("2026-01-01")).str.to_date("%Y-%m-%d", strict=False)
    if not values.dtype.is_temporal() or not values.count():
        raise DqError(f"The cursor {slot.name} is neither a time nor ISO 8601 text in the source.")
    is_zoned = isinstance(values.dtype, pl.Datetime) and values.dtype.time_zone
    now = taken_at if is_zoned else taken_at.astimezone(ZoneInfo(slot.spec.timezone)).replace(tzinfo=None)
    values = values.dt.convert_time_zone("UTC") if is_zoned else values.cast(pl.Datetime("us"))
    latest = values.filter(values <= now).max()
    return stored_as, latest.isoformat(timespec="microseconds") if isinstance(latest, datetime) else None


def source_of(project: Project, settings: SourceSettings) -> Source:
    """What gives the rows of a source that is asked for them."""
    root = project.declared.root
    return (
        SqlRows(settings, root) if isinstance(settings, SqlSource) else project.declared.registry.build(settings, root)
    )


def _in_bronze(table: Table, versions: Iterable[Version]) -> dict[str, Location]:
    """The files that bronze still has, by version."""
    return {each.id: file for each in versions if (file := table.lake.root / each.bronze).size()}


def _unwanted(table: Table, since: Since | None) -> RetractedRows:
    tables = [table.record, *table.record.siblings()]
    retracted = _in_bronze(table, retracted_extracts(*tables))
    if since or not retracted:
        return RetractedRows({file: [] for file in retracted.values()}, since)
    # A table that starts from the beginning needs the good rows that were in a retracted extract's overlap too.
    served, came = _in_bronze(table, served_extracts(*tables)), table.record.versions.first_arrivals()
    asked_for = {id for id, file in served.items() if _AGAIN.encode() in (schema_of(file).metadata or {})}

    def overruling(retracted_id: str) -> list[Location]:
        return [file for id, file in served.items() if came[id] < came[retracted_id] or id in asked_for]

    return RetractedRows({file: overruling(id) for id, file in retracted.items()}, since)


def _follow_retraction(table: Table, file: Path) -> None:
    """Makes a snapshot the very extract that was retracted, if it differs from that only in its declaration."""
    retracted = _in_bronze(table, retracted_extracts(table.record, *table.record.siblings())).values()
    if same := next((each for each in retracted if have_same_rows(each, Location(str(file)))), None):
        with same.open() as stored, file.open("wb") as copy:
            shutil.copyfileobj(stored, copy)


def extract_to(folder: Path, project: Project, table: Table, afresh: bool = False) -> Location | None:
    """Writes the source's rows to a file in a folder, or gives None if a cursor finds none. It records nothing."""
    dataset, settings, file = table.dataset, table.dataset.source, folder / "extract.parquet"
    assert isinstance(settings, SourceSettings)
    # With the declaration in its bytes, a mirror follows a change to the YAML although its source is the same.
    since, notes = None, {} if table.mode.keeps_rows else {_DECLARATION: dataset.fingerprint}
    if settings.cursor:
        position = _position(table, settings, settings.cursor, afresh)
        since, notes = _since(position, settings.cursor), {_CURSOR: json.dumps(asdict(position))}
    if afresh and settings.cursor and (count := len(table.record.acts.retractions())):
        notes[_AGAIN] = str(count)  # so that the rows of a retracted extract make another version
    unwanted = _unwanted(table, since) if settings.cursor and not afresh else RetractedRows({}, since)
    batches = iter(source_of(project, settings).read(since))
    try:
        rows = write_extract(map(unwanted.taken_from, batches), file, notes)
    finally:
        getattr(batches, "close", lambda: None)()
    if _DECLARATION in notes:
        _follow_retraction(table, file)
    return Location(str(file)) if rows or not (since or unwanted.files) else None


@contextmanager
def extract(project: Project, table: Table, afresh: bool = False) -> Iterator[Location | None]:
    """Gives the file to ingest, if there is one, and removes it afterwards.

    It holds the dataset's lock, so that snapshots land in the order in which they were taken.
    """
    folder = project.declared.home / "scratch" / f"{table.dataset.name}.extract"
    with table.record.lock():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        try:
            yield extract_to(folder, project, table, afresh)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
