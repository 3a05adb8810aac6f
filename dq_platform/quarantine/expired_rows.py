"""What stands for set-aside rows that have expired: the versions whose rows made up for them, and for how many."""

from collections import Counter
from collections.abc import Iterator

import polars as pl

from dq_platform.gate.change_log import HOLDER
from dq_platform.model.columns import ROW
from dq_platform.model.fields import fingerprint
from dq_platform.model.records import DUPLICATE_KEY, NOT_DATA, SET_ASIDE_LAYERS
from dq_platform.quarantine import resolutions
from dq_platform.quarantine.served_keys import CODE, ServedKeys
from dq_platform.quarantine.stale_rows import CLASHES
from dq_platform.record import notes
from dq_platform.record.decisions import StoredDecision
from dq_platform.record.findings import EXPIRED, MISSING_ROWS, STALE_ROWS, Finding
from dq_platform.record.notes import Note
from dq_platform.tables.base import Table


def _counting(table: Table, promotion: StoredDecision) -> dict[str, int]:
    """How many rows a version set aside under each code whose rows can be missed."""
    report = table.record.judgements.get(promotion.judgement).report
    codes = [code for code in report.errors if code in CLASHES or (report.changes is not None and code != NOT_DATA)]
    # A file that only sent rows again is no loss when those are retracted.
    return {code: report.count((code,)) for code in codes if not (promotion.repeat and code == DUPLICATE_KEY)}


def holders(keys: ServedKeys, promotion: StoredDecision) -> dict[str, int]:
    """The versions that make up for the rows which a promoted one has set aside, while those are still there."""
    table, version, found = keys.table, promotion.version, Counter[str]()
    if not (codes := list(_counting(table, promotion))):
        return {}
    replayed = resolutions.replays_of(table.record, table.lake, version).unique("source_row", keep="last")
    for file in keys.set_aside(table.record.files.current_of(promotion.judgement, *SET_ASIDE_LAYERS)):
        rows = keys.with_holders(file.filter(pl.col(CODE.value).is_in(codes)).collect(), version)
        rows = rows.join(replayed, left_on=ROW.value, right_on="source_row", how="left")
        found.update(dict(rows.group_by(pl.coalesce(HOLDER.value, "resolved_by", pl.lit(""))).len().rows()))
    if (unheld := found.pop("", 0)) and table.mode.updates_rows:  # the first version with a bad change answers for it
        stale = {it.arrival: it.rows for it in table.record.findings.all() if it.key[1:] == (STALE_ROWS, "")}
        earlier = table.record.decisions.promotions(promotion.id)
        found.update({it.version: unheld for it in earlier if stale.get(it.arrival)})
    return dict(found)


def _missed(table: Table, promotion: StoredDecision, note: Note, served: set[str]) -> Finding:
    if (counts := note.detail.get("holders")) is not None:
        gone = set(counts) - served
        rows = sum(counts[id] for id in gone)
    else:  # 0.1.0 did not note them, and a restore cannot. Only in merge mode do later versions make up for rows.
        decisions = table.record.decisions
        since = next((each.id for each in decisions.all() if each.at > note.at), None)
        then = decisions.promotions(since if table.mode.updates_rows else promotion.id)
        gone = {each.version for each in then} - served
        rows = sum(_counting(table, promotion).values()) if gone else 0
    return Finding(promotion.arrival, MISSING_ROWS, EXPIRED, rows, [], fingerprint(sorted(gone)) if rows else "0")


def missed(keys: ServedKeys) -> Iterator[Finding]:
    """For each version whose rows have expired, those that had given way to a version which is no longer served."""
    record = keys.table.record
    expired = {note.arrival: note for note in record.notes.of(notes.EXPIRE)}
    staying = [each for each in record.decisions.promotions() if each.arrival not in keys.leaving] if expired else []
    served = {each.version for each in staying}
    return (_missed(keys.table, each, expired[each.arrival], served) for each in staying if each.arrival in expired)
