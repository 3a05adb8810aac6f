"""The gate: a pure function from what is known about a version to a decision. The first match decides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from dq_platform.gate.messages import Messages
from dq_platform.model import records
from dq_platform.model.dataset import Dataset
from dq_platform.model.fields import share_in
from dq_platform.model.merge import DELETED, UPDATED
from dq_platform.model.records import Decision, Report, Ruling

OVERRIDABLE = ("empty", "too_many_changes", "over_ceiling", "blocked", "unknown")
"""In the order in which the gate looks for them."""
_MOST_GONE = "50%"


@dataclass(frozen=True)
class Circumstances:
    """What the gate needs beyond the version itself."""

    halted_by: str | None = None
    """The error code that opened the breaker."""
    approved: bool = False
    superseded: bool = False
    """A newer snapshot is being served."""
    is_replay: bool = False
    is_comparison: bool = False
    overridden: bool = False
    makes_table: bool = False
    """Nothing has been served yet."""
    replaces_table: bool = False
    """The version is a snapshot of the whole table."""
    keeps_failing_rows: bool = False
    """The table is someone else's, so nothing can be set aside from it."""
    address: str | None = None
    """The file or folder that came, as a command can name it."""


def decide(
    dataset: Dataset, version: str | None, report: Report, rulings: Sequence[Ruling], now: Circumstances
) -> Decision:
    """Decides whether a version may be served. `version` is None in a dry run, which has stored nothing."""
    gate, say = (
        dataset.gate,
        Messages(dataset.name, version, report, dataset.source.type, now.address, now.keeps_failing_rows),
    )
    # A doubled row stays in a watched table, so there it is a failure like any other.
    excused = 0 if now.keeps_failing_rows else report.count(records.EXCUSED_CODES) + report.retaken
    failed, judged = report.set_aside - excused - report.tolerated, report.judged - excused
    blocking = [ruling.verdict for ruling in rulings if ruling.blocks]
    doubtful = [ruling.verdict for ruling in rulings if ruling.in_doubt]

    if report.is_stale and now.is_replay:
        return Decision(records.SUPERSEDED, str(report.unreadable))
    if report.unreadable:
        return Decision("unreadable", say.unreadable())
    if now.halted_by:
        return Decision("halted", say.halted(now.halted_by))
    if now.superseded:
        return Decision(records.SUPERSEDED, "A newer snapshot is being served, so this one cannot be released.")
    if report.nothing_new and not now.replaces_table:
        if now.makes_table and gate.approval and not now.approved:  # readers would be given an empty one to pin
            return Decision("awaiting_approval", say.awaiting_approval())
        return Decision(None, "Every row has been served or set aside before, so there is nothing to add.")
    if now.overridden:
        return _in_spite_of_all(
            dataset, say, [verdict for verdict in blocking if verdict.assertion == records.CONTRACT_CHECK], now
        )
    if not (report.data_rows or report.is_in_place or gate.allow_empty):
        return Decision("empty", say.empty())
    # An override of these lifts the ceiling too, so their message names both.
    limits = {UPDATED: gate.max_updated, DELETED: gate.max_deleted or (_MOST_GONE if now.is_comparison else None)}
    exceeded = {
        effect: limit
        for effect, limit in limits.items()
        if limit and report.changes and report.changes[effect] > _rows_within(limit, report.table_rows)
    }
    is_over = failed > Decimal(str(dataset.ceiling)) * judged and not now.is_replay
    over = say.over_ceiling(failed, judged, dataset.ceiling) if is_over else ""
    if exceeded:
        return Decision("too_many_changes", say.too_many_changes(exceeded, over))
    if over:
        return Decision("over_ceiling", over)
    # A file with no valid row adds nothing, but such a snapshot would empty the table.
    if now.replaces_table and not (report.rows["valid"] or report.is_in_place or gate.allow_empty):
        return Decision("empty", say.empty())
    if blocking:
        return Decision("blocked", say.blocked(blocking))
    if dataset.tier == 1 and doubtful:
        return Decision("unknown", say.unknown(doubtful))
    if gate.approval and not now.approved:
        return Decision("awaiting_approval", say.awaiting_approval())
    return Decision(None, say.promoted())


def _rows_within(limit: str, rows: int) -> Decimal:
    return Decimal(limit) if (share := share_in(limit)) is None else share * rows


def _in_spite_of_all(
    dataset: Dataset, say: Messages, breaches: Sequence[records.Verdict], now: Circumstances
) -> Decision:
    """The decision under an override. No person can answer for staged files that are not what was judged."""
    if breaches:
        return Decision("blocked", say.blocked(breaches))
    if dataset.gate.approval and not now.approved:
        return Decision("awaiting_approval", say.awaiting_approval())
    return Decision(None, f"Released by an override. {say.promoted()}")


def tripping_code(dataset: Dataset, failures: Sequence[Mapping[str, records.Tally]]) -> str | None:
    """The error code that opens the breaker, given the failures of every version inside its window."""
    if dataset.gate.breaker is None:
        return None
    codes = sorted({code for errors in failures for code in errors} - set(records.EXCUSED_CODES))
    totals = {code: sum(errors[code].rows for errors in failures if code in errors) for code in codes}
    return next((code for code, rows in totals.items() if rows > dataset.gate.breaker.errors), None)
