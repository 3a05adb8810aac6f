"""A dataset's status: which versions are served, and what is still owed about each."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from dq_platform.model.acts import Act
from dq_platform.record.decisions import StoredDecision
from dq_platform.record.notes import Note
from dq_platform.record.table_checks import LOST_FILE, TableCheck
from dq_platform.status.filling import Unfilled
from dq_platform.status.obligations import Evidence, Obligation, obligations
from dq_platform.status.suspicion import SuspectMark
from dq_platform.status.timeline import Commit, Timeline


@dataclass(frozen=True)
class Facts:
    """All of the record that a status depends on."""

    timeline: Timeline
    evidence: Evidence
    marks: Sequence[SuspectMark]
    once_bad: Collection[int]
    """The arrivals inside corruption windows that have been closed."""
    halted_by: str | None
    retracting: Sequence[str]
    """The versions whose retraction has not reached the table."""
    table_checks: Sequence[TableCheck]
    vacuum: Note | None
    sinks: Mapping[str, int]
    """The decision up to which each sink has been served, by its label."""
    is_erasing: bool = False
    unfilled: Unfilled | None = None


@dataclass(frozen=True)
class KnownGood:
    """The table as it was when it was last known to be good."""

    commit: Commit
    newest: StoredDecision
    """The newest promotion that it showed."""
    pin: int
    """The newest Delta version with just those rows. Compaction moves it on."""


@dataclass(frozen=True)
class Status:
    """What the state, sinks, Dagster, the console, alerts and debt all go by."""

    timeline: Timeline
    owed: list[Obligation]
    """About the versions that are served."""
    suspect: list[SuspectMark]
    overrides: list[Act]
    """Those of served versions."""
    expired: list[Act]
    halted_by: str | None
    retracting: Sequence[str]
    table_change: str | None
    """What another program has done to silver, until a person accepts or undoes it."""
    known_good: KnownGood | None
    sinks_behind: dict[str, int]
    is_erasing: bool
    unfilled: Unfilled | None


def _known_good(facts: Facts, troubled: Collection[int]) -> KnownGood | None:
    has_lost_a_file = any((each.change or "").startswith(LOST_FILE) for each in facts.table_checks[-1:])
    is_half_filled = facts.unfilled and facts.unfilled.answers
    if has_lost_a_file or is_half_filled or not (sound := facts.timeline.last_sound(troubled)):
        return None
    commit, later = sound[0], [each.delta_version for each in facts.timeline.commits]
    following = min((each for each in later if each > commit.delta_version), default=None)
    same_rows = (
        each.delta_version for each in facts.table_checks if following is None or each.delta_version < following
    )
    pin, vacuum = max([commit.delta_version, *same_rows]), facts.vacuum
    is_kept = not vacuum or pin >= vacuum.detail["before"] or pin in vacuum.detail["kept"]
    return KnownGood(*sound, pin) if is_kept else None


def status_from(facts: Facts, now: datetime) -> Status:
    """The status that follows from the record at one moment. This is a pure function."""
    timeline, owed = facts.timeline, obligations(facts.timeline, facts.evidence)
    served = current = {each.arrival for each in timeline.served}
    if timeline.mode.updates_rows or any(each.effect for each in timeline.unretracted[-1:]):
        current = {each.promotion.arrival for each in timeline.serving}
    overrides = [each.override for each in timeline.promoted if each.override]
    expired = [act for act in overrides if act.expires_at and act.expires_at <= now]
    troubled = {
        *facts.once_bad,
        *(each.arrival for each in (timeline.promoted if facts.retracting else ()) if each.id in facts.retracting),
        *(act.arrival for act in expired if act.arrival),
        *(mark.interval.promotion.arrival for mark in facts.marks),
        *(each.promotion.arrival for each in owed if each.taints),
    }
    changes = [each.decision.id for each in timeline.commits if each.decision.delta_version is not None]
    behind = {label: sum(id > position for id in changes) for label, position in facts.sinks.items()}
    return Status(
        timeline,
        owed=[each for each in owed if each.promotion.arrival in (current if each.rule else served)],
        suspect=[mark for mark in facts.marks if not mark.interval.end],
        overrides=[act for act in overrides if act.arrival in current],
        expired=[act for act in expired if act.arrival in current],
        halted_by=facts.halted_by,
        retracting=facts.retracting,
        table_change=facts.table_checks[-1].change if facts.table_checks else None,
        known_good=_known_good(facts, troubled),
        sinks_behind={label: count for label, count in behind.items() if count},
        is_erasing=facts.is_erasing,
        unfilled=facts.unfilled,
    )
