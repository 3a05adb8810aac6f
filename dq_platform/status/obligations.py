"""What is still owed about promoted versions: rows that are unjudged, failing, missing or stale."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dq_platform.model import acts
from dq_platform.model.assertions.base import Assertion
from dq_platform.model.assertions.identity import References, Unique
from dq_platform.model.fields import counted
from dq_platform.model.records import COLUMNS_CHECK, READ_AGAIN
from dq_platform.record.decisions import StoredDecision
from dq_platform.record.findings import (
    EXPIRED,
    FAILING_ROWS,
    MISSING_ROWS,
    OVERTAKEN,
    STALE_ROWS,
    UNDELETED,
    WITHHELD,
    Finding,
    Recheck,
    standing,
)
from dq_platform.record.verdicts import StoredVerdict
from dq_platform.status.timeline import Timeline

UNJUDGED, SAMPLED = "unjudged", "sampled"
UNCHECKED = "unchecked"
"""It passed a `references` rule, whose parent may have lost rows since."""
_WHY_STALE = {
    "": "could not be applied, and silver has no newer change to their keys",
    WITHHELD: "had an erased subject's values, so their keys' older rows are served; erase those, and dismiss this",
    OVERTAKEN: "were an erased subject's, and their keys may have older rows served; erase those, or dismiss this",
    UNDELETED: "were served before `merge.delete_when` made them deletes; `dq reprocess {name}` applies them",
}


@dataclass(frozen=True)
class Obligation:
    """One thing that keeps a promoted version from being good."""

    kind: str
    promotion: StoredDecision
    why: str
    rule: str | None = None
    finding: int | None = None

    @property
    def token(self) -> str:
        """Names it in the act that dismisses it."""
        return f"{self.kind} {self.finding or self.rule}"

    @property
    def taints(self) -> bool:
        """Whether the version's own rows are not known to be right, so that no reader should pin them."""
        return self.kind in (UNJUDGED, SAMPLED, FAILING_ROWS)

    def as_json(self) -> dict[str, Any]:
        """The obligation as the state lists it."""
        about = {"kind": self.kind, "version": self.promotion.version, "assertion": self.rule}
        return about | {"since": self.promotion.at.isoformat(), "why": self.why}


@dataclass(frozen=True)
class Parent:
    """What the record says about the dataset that a `references` rule looks in."""

    record: str
    """With the time of its rename, if another dataset has had its name."""
    last_loss: int
    judged: set[int]
    """The child's judgements that the rule has a say in. It has none in those from before it was declared."""
    is_changed: bool
    """Another program has changed its table, and nobody has settled that."""


@dataclass(frozen=True)
class Evidence:
    """What has been found out about promoted versions since the gate saw them."""

    dataset: str
    rules: Sequence[Assertion]
    """Those that enforce now."""
    doubted: Mapping[int, Sequence[StoredVerdict]]
    """Every verdict on each judgement that was promoted in doubt."""
    findings: Sequence[Finding]
    recheck: Recheck | None
    parents: Mapping[str, Parent]
    """By the name of each `references` rule."""
    failing: Mapping[int, Assertion]
    """The rule that answers for each finding of failing rows, by the finding's id."""


def _doubt(rule: Assertion, verdicts: Sequence[StoredVerdict]) -> StoredVerdict | None:
    """The verdict in which this rule, or the one that it replaced, could not judge all rows when the version came."""
    own = [each for each in verdicts if rule.name == each.assertion or rule.version == each.assertion_version]
    at_the_gate = {each.assertion_version: each for each in own if not each.retroactive}
    return next((each for each in at_the_gate.values() if each.ruling.in_doubt), None)


def _unjudged(promotion: StoredDecision, rule: str, doubt: StoredVerdict) -> Obligation:
    kind, how = (UNJUDGED, "could not judge") if doubt.outcome == "unknown" else (SAMPLED, "judged only a sample of")
    return Obligation(kind, promotion, f"{rule} {how} version {promotion.version}: {doubt.detail}", rule)


def _by_later_verdicts(
    promotion: StoredDecision, rule: Assertion, verdicts: Sequence[StoredVerdict]
) -> Iterator[Obligation]:
    if not (doubt := _doubt(rule, verdicts)):
        return
    later = {each.assertion_version: each for each in verdicts if each.retroactive and each.is_conclusive}
    if not (verdict := later.get(rule.version) or later.get(doubt.assertion_version)):
        yield _unjudged(promotion, rule.name, doubt)
    elif verdict.outcome == "fail":
        why = f"version {promotion.version} was served before {rule.name} could judge it, and fails: {verdict.detail}"
        yield Obligation(FAILING_ROWS, promotion, why, rule.name)


def _by_its_parent(
    promotion: StoredDecision, rule: Assertion, verdicts: Sequence[StoredVerdict], parent: Parent, rechecked: int | None
) -> Iterator[Obligation]:
    """What a `references` rule still owes a served version. `rechecked` is the decision as of which it last looked."""
    if rechecked is None and (doubt := _doubt(rule, verdicts)):
        yield _unjudged(promotion, rule.name, doubt)
    if rechecked is None and promotion.rewrites:
        why = f"{rule.name} has not judged the rows since the change that was accepted as {promotion.version}"
        yield Obligation(UNCHECKED, promotion, why, rule.name)
    elif promotion.judgement in parent.judged and (
        parent.is_changed or parent.last_loss > (promotion.as_of if rechecked is None else rechecked)
    ):
        why = f"{parent.record.partition('@')[0]} has changed since {rule.name} met version {promotion.version}"
        yield Obligation(UNCHECKED, promotion, why, rule.name)


def _unjudged_rows(timeline: Timeline, evidence: Evidence) -> Iterator[Obligation]:
    overridden = {each.arrival for each in timeline.promoted if each.override}
    looked = evidence.recheck.parents if evidence.recheck else {}
    served = {each.promotion.arrival for each in timeline.serving}
    # A snapshot that has come back owes only what its present interval does.
    for interval in (each for each in timeline.intervals if not (each.end and each.promotion.arrival in served)):
        promotion = interval.promotion
        verdicts = () if promotion.arrival in overridden else evidence.doubted.get(promotion.judgement, ())
        # A watched table is not always read whole, and with no declared columns there is nothing to read it by.
        doubts = (each for each in verdicts if each.assertion == COLUMNS_CHECK and each.ruling.in_doubt)
        yield from (_unjudged(promotion, COLUMNS_CHECK, each) for each in doubts)
        for rule in evidence.rules if verdicts or (evidence.parents and not interval.end) else ():
            if (parent := evidence.parents.get(rule.name)) and not interval.end:
                record, as_of = looked.get(rule.version, ("", 0))
                is_rechecked = record == parent.record and interval.shows(as_of)
                yield from _by_its_parent(promotion, rule, verdicts, parent, as_of if is_rechecked else None)
            else:
                yield from _by_later_verdicts(promotion, rule, verdicts)


def _read_otherwise(timeline: Timeline, name: str) -> Iterator[Obligation]:
    """A retraction may bring back a snapshot from before the reading was corrected."""
    last = max((each.id for each in timeline.decisions if each.message == READ_AGAIN), default=0)
    for it in (
        each.promotion for each in timeline.serving if each.promotion.id < last and not timeline.mode.keeps_rows
    ):
        why = f"version {it.version} was read before the last `dq reprocess {name}`; run that again, or dismiss this"
        yield Obligation(STALE_ROWS, it, why)


def _found(timeline: Timeline, evidence: Evidence) -> Iterator[tuple[Obligation, Finding]]:
    promotions = {each.arrival: each.decision for each in timeline.promoted if each.decision}
    for found in standing(evidence.findings):
        if not (promotion := promotions.get(found.arrival)):
            continue
        name, rows = evidence.dataset, f"{counted(found.rows, 'row')} of version {promotion.version}"
        if found.kind == STALE_ROWS and (timeline.mode.updates_rows or found.subject):
            why = f"{rows} " + _WHY_STALE[found.subject].format(name=name)
            yield Obligation(STALE_ROWS, promotion, why, finding=found.id), found
        elif found.kind == STALE_ROWS:
            why = f"{rows} would have changed what is served, and silver keeps the old values (KEY_CONFLICT)"
            yield Obligation(STALE_ROWS, promotion, why, finding=found.id), found
        elif found.subject == EXPIRED:
            why = f"{rows} gave way to a version that is not served, and have expired; `dq reprocess {name}` reads them"
            yield Obligation(MISSING_ROWS, promotion, why, finding=found.id), found
        elif found.kind == MISSING_ROWS:
            why = (
                f"{rows} gave way to a version that is not served; "
                f"`dq replay {name} --condemned --version {promotion.version} --reason REASON` serves them"
            )
            yield Obligation(MISSING_ROWS, promotion, why, finding=found.id), found
        elif isinstance(rule := evidence.failing.get(found.id), References | Unique):
            cause = (
                f"for which {', '.join(rule.targets)} has no match"
                if isinstance(rule, References)
                else "since a retraction"
            )
            why = f"{rule.name} fails on {rows}, {cause}"
            if found.subject != rule.version:
                why = f"{rule.name} failed on {rows} before it was edited, and has not judged them since"
            yield Obligation(FAILING_ROWS, promotion, why, rule.name, found.id), found


def obligations(timeline: Timeline, evidence: Evidence) -> list[Obligation]:
    """All that no person has dismissed, including what was owed about snapshots that have since been replaced."""
    dismissals = (act for act in timeline.acts if act.kind == acts.DISMISS)
    dismissed = {(act.arrival, token) for act in dismissals for token in act.detail.get("owed", ())}
    accepted = [each for each in evidence.findings if (each.arrival, f"{each.kind} {each.id}") in dismissed]
    unjudged = (
        each
        for each in (*_unjudged_rows(timeline, evidence), *_read_otherwise(timeline, evidence.dataset))
        if each.kind == UNCHECKED or (each.promotion.arrival, each.token) not in dismissed
    )
    found = (owed for owed, finding in _found(timeline, evidence) if not any(it.covers(finding) for it in accepted))
    return list(dict.fromkeys([*unjudged, *found]))
