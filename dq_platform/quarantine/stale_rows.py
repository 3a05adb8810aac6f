"""In merge mode, the changes that were set aside and that nothing has made up for, so that their rows are stale."""

import polars as pl

from dq_platform.gate.change_log import HOLDER
from dq_platform.model.columns import ROW
from dq_platform.model.records import (
    CONDEMNED,
    CONDEMNING_CODES,
    DUPLICATE_KEY,
    KEY_CONFLICT,
    NOT_DATA,
    REPLACED_ROW,
    SET_ASIDE_LAYERS,
    Judgement,
)
from dq_platform.quarantine import resolutions
from dq_platform.quarantine.served_keys import CODE, HASH, ServedChanges
from dq_platform.record import notes

CLASHES = (DUPLICATE_KEY, KEY_CONFLICT, REPLACED_ROW)
"""The codes of rows that were condemned because another row had their key."""


def of(keys: ServedChanges, judgement: Judgement) -> pl.Series | None:
    """Their numbers in one version. None once the rows have expired."""
    record, lake, report = keys.table.record, keys.table.lake, judgement.report
    if report.set_aside and record.notes.last(notes.EXPIRE, arrival=judgement.arrival):
        return None
    # A file that only sent changes again is no loss when those are retracted.
    counts = ~pl.col(CODE.value).is_in([NOT_DATA, *[DUPLICATE_KEY] * report.nothing_new])
    layers: tuple[str, ...] = SET_ASIDE_LAYERS
    if report.changes is None:  # what failed a rule in append mode, once or again, was no change to a row
        layers, counts = (CONDEMNED,), counts & pl.col(CODE.value).is_in(CLASHES)
    files = keys.set_aside(record.files.paths(judgement.id, *layers)) if report.set_aside else ()
    found = [keys.with_holders(rows.filter(counts).collect(), judgement.version) for rows in files]
    if not found or (rows := pl.concat(found).filter(pl.col(HOLDER.value).is_null())).is_empty():
        return pl.Series(dtype=pl.Int64)

    staying = [each for each in record.decisions.promotions() if each.arrival not in keys.leaving]
    # A replay that sets a change aside again answers for it from then on.
    replayed = resolutions.replays_of(record, lake, judgement.version)
    taken = replayed.filter(pl.col("resolved_by").is_in([each.version for each in staying]))["source_row"]
    rows = rows.filter(~pl.col(ROW.value).is_in(taken.implode()))
    if report.is_export:
        return pl.Series(rows[ROW.value])
    # A source may give a bad change again and again, and then the first version that had it answers for it.
    own = next((each.id for each in staying if each.judgement == judgement.id), None)
    earlier = {f"{each.judgement:x}" for each in staying if own is None or each.id < own}
    paths = [path for path in record.files.promoted(SET_ASIDE_LAYERS) if path.split("/")[-2] in earlier]
    same, again = [HASH.value, *(field.value for field in keys.key)], pl.col(CODE.value).is_in(CONDEMNING_CODES)
    for before in keys.set_aside(paths) if rows.select(again.any()).item() else ():
        failed = before.filter(pl.col(CODE.value) != DUPLICATE_KEY).select(same).collect()
        rows = rows.join(failed, same, "anti", nulls_equal=True)
    return pl.Series(rows[ROW.value])
