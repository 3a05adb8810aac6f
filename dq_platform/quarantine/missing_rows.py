"""Rows that were delivered and that silver does not show: condemned ones that nothing stands for, and held ones."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import polars as pl

from dq_platform.gate.change_log import HOLDER
from dq_platform.model.columns import ROW
from dq_platform.model.modes import Mode
from dq_platform.model.records import (
    COMPARISON,
    CONDEMNED,
    DUPLICATE_KEY,
    EXTRACT,
    KEY_CONFLICT,
    NOT_DATA,
    REPLACED_ROW,
    RESENT_CODES,
    SET_ASIDE_LAYERS,
    STAGED,
    Judgement,
)
from dq_platform.model.sources import SourceSettings
from dq_platform.quarantine import expired_rows, resolutions, stale_rows
from dq_platform.quarantine.served_keys import CODE, HASH, ServedChanges, ServedKeys
from dq_platform.record import notes
from dq_platform.record.dataset_record import Record
from dq_platform.record.findings import MISSING_ROWS, ROWS_KEPT, STALE_ROWS, Finding, standing
from dq_platform.status.timeline import Timeline, VersionStatus
from dq_platform.tables.base import Table

_CODE, _HASH, _HOLDER = pl.col(CODE.value), pl.col(HASH.value), pl.col(HOLDER.value)


def finding_of(arrival: int, kind: str, rows: pl.Series, subject: str = "") -> Finding:
    """A finding about the rows with these numbers."""
    if rows.is_empty():
        return Finding(arrival, kind, subject, 0, [], "0")
    numbers = rows.fill_null(0)
    checksum = pl.select((pl.lit(numbers).cast(pl.Int128).pow(3) % (2**61 - 1)).sum()).item()
    return Finding(arrival, kind, subject, len(rows), sorted(numbers.bottom_k(ROWS_KEPT)), str(checksum))


@dataclass(frozen=True)
class _Clashes:
    """Reads the rows that were condemned for their keys. What all versions share is read once."""

    keys: ServedKeys

    @cached_property
    def _expired(self) -> set[int | None]:
        return {note.arrival for note in self.keys.table.record.notes.of(notes.EXPIRE)}

    @cached_property
    def paths(self) -> dict[int, list[str]]:
        """The files of condemned rows, by judgement."""
        return self.keys.table.record.files.by_judgement(CONDEMNED)

    @cached_property
    def _dealt_with(self) -> pl.DataFrame:
        table, leaving = self.keys.table, self.keys.leaving
        gone = [each.id for each in table.record.versions.by_arrival(leaving).values() if each.arrival in leaving]
        return resolutions.every(table.record, table.lake).filter(~pl.col("resolved_by").is_in(gone)).collect()

    def of(self, judgement: Judgement, codes: Iterable[str]) -> pl.DataFrame | None:
        """The condemned rows that nothing has dealt with, each with its key's holder. None once they have expired."""
        keys, wanted = self.keys, [code for code in codes if code in judgement.report.errors]
        if not wanted or judgement.arrival in self._expired:
            return None
        dealt_with = self._dealt_with.filter(source_file_id=judgement.version)["source_row"]
        is_open = _CODE.is_in(wanted) & ~pl.col(ROW.value).is_in(dealt_with.implode())
        kept = ROW.value, _CODE, pl.when(_CODE == KEY_CONFLICT).then(HASH.value), _HOLDER
        files = keys.set_aside(self.paths[judgement.id])
        return pl.concat(
            keys.with_holders(rows.filter(is_open).collect(), judgement.version).select(kept) for rows in files
        )


def _conflicts(table: Table, versions: Iterable[str]) -> pl.DataFrame:
    """The ROW and HASH of the rows that were condemned as KEY_CONFLICT when these versions were last judged."""
    paths = [path for id in versions for path in table.record.files.current(CONDEMNED, id)]
    scans = resolutions.scan(table.lake, paths, ["source_row", CODE.value, HASH.value])
    found = [rows.filter(_CODE == KEY_CONFLICT).select(_HASH, pl.col("source_row").alias(ROW.value)) for rows in scans]
    return pl.concat(found).collect() if found else pl.DataFrame(schema={HASH.value: pl.String, ROW.value: pl.Int64})


def _is_dismissed(table: Table, timeline: Timeline, leaving: Collection[int] = ()) -> pl.Expr:
    """Whether a row is a correction that a person has already chosen to do without."""
    dismissed = {each.id for each in timeline.promoted if each.dismissed and each.arrival not in leaving}
    return _HASH.is_in(_conflicts(table, dismissed)[HASH.value].implode())


def _both(arrival: int, rows: pl.DataFrame, missing: pl.Expr, stale: pl.Expr) -> Iterator[Finding]:
    for kind, condition in ((MISSING_ROWS, missing), (STALE_ROWS, stale)):
        yield finding_of(arrival, kind, rows.filter(condition)[ROW.value])


def _stale(keys: ServedChanges, judgements: Iterable[Judgement]) -> Iterator[Finding]:
    for each in judgements:
        if (rows := stale_rows.of(keys, each)) is not None:
            yield from (finding_of(each.arrival, STALE_ROWS, rows), Finding(each.arrival, MISSING_ROWS))


def before_promotion(keys: ServedKeys, timeline: Timeline, judgement: Judgement) -> None:
    """Records the rows of a version that will be missing or stale, so that it is never good without them."""
    if isinstance(keys, ServedChanges):
        keys.table.record.findings.update(_stale(keys, [judgement]))
    elif (rows := _Clashes(keys).of(judgement, (KEY_CONFLICT, REPLACED_ROW))) is not None:
        missing, stale = (_CODE == REPLACED_ROW) & _HOLDER.is_null(), _CODE == KEY_CONFLICT
        found = _both(judgement.arrival, rows, missing, stale & ~_is_dismissed(keys.table, timeline))
        keys.table.record.findings.update(found)


def before_snapshot(table: Table, timeline: Timeline, judgement: Judgement) -> None:
    """Records the rows of a snapshot that disagree with an earlier row of their key, which is served in their place."""
    rows = _conflicts(table, [judgement.version]).filter(~_is_dismissed(table, timeline))
    table.record.findings.update([finding_of(judgement.arrival, STALE_ROWS, rows[ROW.value])])


def none_for(record: Record, judgement: Judgement) -> None:
    """Records that no row of a version will be missing or stale."""
    record.findings.update(Finding(judgement.arrival, kind) for kind in (MISSING_ROWS, STALE_ROWS))


def update(keys: ServedKeys, timeline: Timeline, versions: Iterable[VersionStatus]) -> None:
    """Records which rows of these promoted versions are missing or stale, as silver is now."""
    record, is_dismissed = keys.table.record, _is_dismissed(keys.table, timeline, keys.leaving)
    promotions, found = [each.decision for each in timeline.promoted if each.decision], list[Finding]()
    wanted = [each.decision for each in versions if each.decision]
    record.findings.update(expired_rows.missed(keys))
    clashes = _Clashes(keys)
    wanted = wanted if isinstance(keys, ServedChanges) else [each for each in wanted if each.judgement in clashes.paths]
    judgements = record.judgements.since_arrival(min(each.arrival for each in wanted)) if wanted else {}
    if isinstance(keys, ServedChanges):
        record.findings.update(_stale(keys, (judgements[each.judgement] for each in wanted)))
        return
    places = {each.version: each.id for each in promotions}
    for promotion in wanted:
        # A file that only sent rows again is no loss when those are retracted.
        codes = [code for code in stale_rows.CLASHES if not (promotion.repeat and code == DUPLICATE_KEY)]
        if (rows := clashes.of(judgements[promotion.judgement], codes)) is not None:
            holders = rows[HOLDER.value].unique()
            is_newer = _HOLDER.is_in([each for each in holders if places.get(each, 0) > promotion.id])
            stale = (_CODE == KEY_CONFLICT) & ~is_newer & ~is_dismissed
            found += _both(promotion.arrival, rows, _HOLDER.is_null(), stale)
    record.findings.update(found)


def _keys_served(keys: ServedKeys, held: Judgement) -> int | None:
    """How many of its rows have a key. None as soon as one is not served, which is usually in its first file."""
    files, total = keys.table.record.files, 0
    staged, set_aside = files.paths(held.id, STAGED), files.current_of(held.id, *SET_ASIDE_LAYERS)
    if any((keys.table.lake.root / path).size() is None for path in (*staged, *set_aside)):
        return None
    for rows in chain(keys.staged(staged, held.version), keys.set_aside(set_aside)):
        found = keys.with_holders(
            rows.select(*(field.value for field in keys.key), f"^{CODE.value}$").drop_nulls().collect(), held.version
        )
        if found[HOLDER.value].has_nulls():
            return None
        total += len(found)
    return total


def _close_filled(keys: ServedKeys, timeline: Timeline) -> None:
    """Ends the holds that the newest promotion has made up for."""
    record, source = keys.table.record, keys.table.dataset.source
    if not keys.key or not (promotion := record.decisions.last_promotion()):
        return
    report = record.judgements.get(promotion.judgement).report
    delivered = report.rows["valid"] + report.count(RESENT_CODES)
    # In merge mode any file of changes may be as large, so its size does not show that it is the correction.
    delivered = 0 if timeline.mode.updates_rows else delivered
    for hold in (each.decision for each in timeline.held if each.decision and each.decision.id < promotion.id):
        held, has_cursor = record.judgements.get(hold.judgement), isinstance(source, SourceSettings) and source.cursor
        if has_cursor and hold.kind == promotion.kind == EXTRACT and promotion.arrival > hold.arrival:
            record.notes.add(notes.FILLED, hold.arrival)  # the cursor had not moved, so its rows were taken again
        # An amendment's key is in silver although its values are not.
        elif (KEY_CONFLICT not in held.report.errors or timeline.mode.updates_rows) and hold.kind != COMPARISON:
            found, size = _keys_served(keys, held), held.report.judged - held.report.count((NOT_DATA,))
            size -= 0 if timeline.mode.updates_rows else record.files.rows_erased(held.id)
            # Rows with no readable key cannot be traced, so for them only a delivery of the full size will do.
            is_filled = found and (found == size or delivered >= size)
            # Nor can an erased subject's changes, so the promotion must answer for as many.
            if is_filled and len(report.withheld) >= len(held.report.withheld):
                record.notes.add(notes.FILLED, hold.arrival, by_keys=True)


def _open_arrivals(record: Record) -> set[int]:
    return {each.arrival for each in standing(record.findings.all()) if each.kind in (MISSING_ROWS, STALE_ROWS)}


def _with_open_findings(record: Record, timeline: Timeline) -> list[VersionStatus]:
    arrivals = _open_arrivals(record)
    return [each for each in timeline.promoted if each.arrival in arrivals]


def _position(timeline: Timeline) -> list[int]:
    return [max((each.id for each in timeline.decisions if each.promoted), default=0), len(timeline.acts)]


def unsettled(record: Record, mode: Mode) -> Timeline | None:
    """The timeline, if rows are held, missing or stale and something has happened since they were last looked for."""
    if not (mode.keeps_rows and (record.decisions.unserved_sources() or _open_arrivals(record))):
        return None
    timeline = Timeline.read(record, mode)
    if not (timeline.held or _with_open_findings(record, timeline)):
        return None
    last = record.notes.last(notes.KEYS_CHECKED)
    return timeline if not last or last.detail["position"] != _position(timeline) else None


def settle(keys: ServedKeys, timeline: Timeline) -> None:
    """Ends the holds and the findings that later versions, or a dismissal, have dealt with."""
    record = keys.table.record
    update(keys, timeline, _with_open_findings(record, timeline))
    _close_filled(keys, timeline)
    record.notes.add(notes.KEYS_CHECKED, position=_position(timeline))


def reopen(keys: ServedKeys, timeline: Timeline) -> None:
    """Opens the holds again that had ended because their keys were served, if one of those has gone."""
    record = keys.table.record
    by_keys = {
        arrival for arrival, note in {n.arrival: n for n in timeline.notes}.items() if note.detail.get("by_keys")
    }
    for each in timeline.latest.values():
        is_filled = each.arrival in by_keys and not (each.promoted or each.dismissed)
        if is_filled and each.decision and _keys_served(keys, record.judgements.get(each.decision.judgement)) is None:
            record.notes.add(notes.REOPENED, each.arrival)
