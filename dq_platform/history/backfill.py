"""What a rule would have stopped, from the verdicts on the record and those that are still to be made."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from dq_platform.gate.rulebook import ENFORCING, PROBATION, Life
from dq_platform.history.rejudging import Old, looked_back, rejudge
from dq_platform.model.assertions.base import Assertion
from dq_platform.model.errors import NotFound
from dq_platform.model.fields import suggestion
from dq_platform.model.records import Ruling, Verdict
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.judging import rules_in_force
from dq_platform.pipeline.standing.suspicion import false_positives, let_through
from dq_platform.record.findings import is_settled

_ALWAYS = timedelta(days=36_500)


@dataclass(frozen=True)
class Finding:
    version: str
    source: str
    arrived_at: datetime
    outcome: str
    """`fail` only if what failed was served. `false_positive` if a person has said so."""
    detail: str
    rows: int
    """Those that the rule would have stopped."""
    first_rows: list[int]


@dataclass(frozen=True)
class Backfill:
    dataset: str
    rule: str
    assertion_version: str
    status: str
    findings: list[Finding]
    unjudged: int = 0

    def having(self, *outcomes: str) -> list[str]:
        return [each.version for each in self.findings if each.outcome in outcomes]

    def as_json(self) -> dict[str, Any]:
        return {
            "dataset": self.dataset,
            "rule": self.rule,
            "assertion_version": self.assertion_version,
            "status": self.status,
            "versions": len(self.findings),
            "failed": self.having("fail"),
            "unknown": self.having("unknown", "degraded"),
            "rows": sum(each.rows for each in self.findings),
            "findings": [vars(each) for each in self.findings],
        }


def life_of(context: Context, rule: str) -> Life:
    lives = rules_in_force.book_of(context).lives
    if rule not in lives:
        raise NotFound(f"{context.dataset.name} has no rule '{rule}'{suggestion(rule, lives)}")
    return lives[rule]


@dataclass(frozen=True)
class _Unrecorded:
    """A verdict, read like its row on the record."""

    outcome: str
    detail: str
    measured: str | None
    evidence: dict[str, Any] | None
    action: str = "advise"


def _finding(old: Old, rule: Assertion, verdict: Any, is_excused: bool) -> Finding:
    fails = let_through(verdict, rule.judges_rows)
    outcome = (
        ("false_positive" if is_excused else "fail")
        if fails
        else "pass"
        if verdict.outcome == "fail"
        else verdict.outcome
    )
    rows = 0 if outcome != "fail" else int(verdict.measured) if rule.judges_rows else old.judgement.report.rows["valid"]
    listed = (verdict.evidence or {}).get("rows", [])
    return Finding(old.version.id, old.version.source, old.version.arrived_at, outcome, verdict.detail, rows, listed)


def _report(context: Context, life: Life, versions: Sequence[Old], fresh: dict[int, Verdict]) -> Backfill:
    rule = life.rule
    known = context.findings.by_judgement(rule.name, rule.version)
    known |= {id: _Unrecorded(v.outcome, v.detail, v.measured, v.evidence) for id, v in fresh.items()}
    excused = false_positives(context.ledger, rule.version)
    found = [
        _finding(old, rule, known[old.judgement.id], old.commit.arrival in excused)
        for old in versions
        if old.judgement.id in known
    ]
    return Backfill(context.dataset.name, rule.name, rule.version, life.status, found, len(versions) - len(found))


def so_far(context: Context, life: Life) -> Backfill:
    """Judges nothing. A version before the look-back is included if it has a verdict."""
    recent = _report(context, life, looked_back(context, life.rule), {})
    every = _report(context, life, looked_back(context, life.rule, _ALWAYS), {})
    return Backfill(
        recent.dataset, recent.rule, recent.assertion_version, recent.status, every.findings, recent.unjudged
    )


def _to_judge(context: Context, rule: Assertion, versions: Sequence[Old]) -> list[Old]:
    known = context.findings.by_judgement(rule.name, rule.version)
    return [old for old in versions if old.judgement.id not in known or not is_settled(known[old.judgement.id])]


def preview(context: Context, life: Life, span: timedelta | None = None) -> Backfill:
    """Stores nothing."""
    versions = looked_back(context, life.rule, span)
    open_ones = _to_judge(context, life.rule, versions)
    verdicts = rejudge(context, life.rule, open_ones)
    return _report(context, life, versions, {old.judgement.id: v for old, v in zip(open_ones, verdicts, strict=True)})


def backfill(
    context: Context, rule: str, span: timedelta | None = None, only: Collection[str] | None = None
) -> Backfill:
    """The scan holds no lock, so that no file waits for it."""
    life_of(context, rule)
    with context.lock():
        life = rules_in_force.record_changes(context).lives[rule]
    versions = looked_back(context, life.rule, span if only is None else _ALWAYS)
    versions = [old for old in versions if only is None or old.version.id in only]
    open_ones = _to_judge(context, life.rule, versions)
    status = None if life.status == ENFORCING else life.status
    rulings = [Ruling(verdict, "advise", status) for verdict in rejudge(context, life.rule, open_ones)]
    context.recorder.retroactive([old.judgement for old in open_ones], rulings, context.run_id)
    report = _report(context, life, versions, {})
    context.log("backfilled", None, assertion=rule, versions=len(versions), failed=len(report.having("fail")))
    return report


def to_the_first_failure(context: Context, life: Life) -> None:
    """If the oldest version that was judged fails, the trouble may have begun before the look-back."""
    span, every = context.project.settings.look_back, len(looked_back(context, life.rule, _ALWAYS))
    while (found := so_far(context, life).findings) and found[0].outcome == "fail" and len(found) < every:
        backfill(context, life.rule.name, span := min(2 * span, _ALWAYS))


def due(context: Context) -> list[str]:
    """The rules on probation that some version in the look-back has not met."""
    on_trial = (life for life in rules_in_force.book_of(context).lives.values() if life.status == PROBATION)
    return [life.rule.name for life in on_trial if _report(context, life, looked_back(context, life.rule), {}).unjudged]
