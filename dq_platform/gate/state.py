"""A dataset's state, as it follows from the record at one moment."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dq_platform.model.records import Standing, Verdict

STATES = ("suspect", "blocked", "unknown", "degraded", "good")
"""Worst first."""


@dataclass(frozen=True)
class State:
    """Plain JSON throughout, so that the index can keep it as it is."""

    state: str
    why: str
    version: str | None
    last_known_good: str | None = None
    delta_version: int | None = None
    """The one to pin: the table as it was when it was last known to be good."""
    held: list[str] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)
    waiting: list[str] = field(default_factory=list)
    """Versions that have landed and have no decision."""
    suspect: list[str] = field(default_factory=list)
    """Served versions that are inside a corruption window, or were built on one."""
    overrides: list[dict[str, Any]] = field(default_factory=list)
    """Those of served versions, whether they have expired or not."""
    overdue: bool = False
    coverage: dict[str, Any] = field(default_factory=dict)
    advising: dict[str, str] = field(default_factory=dict)
    """Rules that do not enforce as declared, each `probation`, `withdrawn` or `demoted`."""
    sinks_behind: dict[str, int] = field(default_factory=dict)

    def as_json(self, dataset: str) -> dict[str, Any]:
        return {"dataset": dataset, **vars(self)}


@dataclass(frozen=True)
class Signs:
    """What bears on the state besides the versions' own standing."""

    suspicion: str | None = None
    halted: bool = False
    retracting: str | None = None
    expired: str | None = None
    """A served version whose override has run out."""
    freshness: Sequence[Verdict] = ()
    gap: str | None = None
    """A served version with rows that were condemned for keys which have since been retracted."""


def open_holds(versions: Sequence[Standing], appends: bool) -> list[Standing]:
    """Held versions that still matter. A newer snapshot makes the ones before it moot."""
    served = max((version.arrival for version in versions if version.promoted and not appends), default=0)
    return [v for v in versions if v.reason and not v.settled and v.arrival > served]


def derive_state(versions: Sequence[Standing], appends: bool, signs: Signs) -> State:
    """`versions` come oldest first. The first match decides."""
    current = [v for v in versions if not v.settled and not (appends and v.promoted and v.repeat)]
    held = open_holds(versions, appends)
    newest = current[-1] if current else None
    waiting = [version for version in current if not version.decided and (appends or version is newest)]
    late = min((each for each in signs.freshness if each.outcome != "pass"), key=lambda v: v.outcome, default=None)

    if signs.suspicion:
        state, why = "suspect", signs.suspicion
    elif signs.halted:
        state, why = "blocked", "the breaker is open"
    elif signs.retracting:
        state, why = "blocked", f"the retraction of version {signs.retracting} has not finished; `dq run` finishes it"
    elif signs.expired:
        state, why = "blocked", f"the override of version {signs.expired} has expired"
    elif newest is None:
        state, why = "unknown", "no version is served or held"
    elif newest.reason:
        state = "unknown" if newest.reason == "unknown" else "blocked"
        why = f"the newest version is held: {newest.reason}"
    elif waiting:
        state, why = "unknown", f"version {waiting[0].id} has landed and has not been judged"
    elif newest.doubt:
        state, why = newest.doubt, "an assertion could not be fully judged on the newest version"
    elif late and late.outcome == "fail":
        state, why = "degraded", f"{late.assertion} fails: {late.detail}"
    elif late:
        state, why = "unknown", f"{late.assertion} cannot be judged: {late.detail}"
    elif held:
        state, why = "degraded", f"the rows of held version {held[0].id} are missing"
    elif signs.gap:
        lost = f"rows of version {signs.gap} were condemned for keys that have since been retracted"
        state, why = "degraded", f"{lost}; `dq replay --condemned` serves them"
    else:
        passed = "is served under an override" if newest.waived else "passed the gate"
        state, why = "good", f"the newest version {passed}"
    reasons = {version.id: str(version.reason) for version in held}
    overdue = bool(late and late.outcome == "fail")
    found = State(state, why, newest.id if newest else None, held=list(reasons), reasons=reasons, overdue=overdue)
    return replace(found, waiting=[version.id for version in waiting])
