"""What a change to the YAML would do to a dataset's rules, worked out without storing anything."""

from dataclasses import dataclass
from datetime import timedelta

from dq_platform.gate.rulebook import PROBATION
from dq_platform.history import backfill
from dq_platform.history.backfill import Backfill
from dq_platform.model import acts
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.judging import costs, rules_in_force
from dq_platform.pipeline.judging.costs import Estimate


@dataclass(frozen=True)
class Proposal:
    dataset: str
    changes: list[str]
    reports: list[Backfill]
    cost: Estimate | None
    """Of one version, under the YAML's rules."""
    cost_before: Estimate | None
    """The same without the new ones."""


def proposal_for(context: Context, span: timedelta | None) -> Proposal | None:
    past = context.ledger.acts(*acts.RULE_LIFE)
    changes = [act for act in rules_in_force.unrecorded(context, past) if act.detail or act.kind == acts.RETIRE]
    known = {(act.subject, act.detail.get("version")) for act in past}
    lives = rules_in_force.book_of(context).lives
    new = [life for name, life in lives.items() if life.status == PROBATION or (name, life.rule.version) not in known]
    if not (changes or new):
        return None
    lines = [f"{act.subject}: {act.reason}{'; it starts on probation' * (act.kind == acts.PUBLISH)}" for act in changes]
    if not context.track_record.reports(1):
        lines.append("this state database has no promoted version of it, so no past was judged")
        return Proposal(context.dataset.name, lines, [], None, None)
    old = [rule for life in lives.values() if (rule := life.replaces if life in new else life.rule)]
    before = costs.estimate(context.judging(context.declared.changed(assertions=old)), None)
    reports = [backfill.preview(context, life, span) for life in new]
    return Proposal(context.dataset.name, lines, reports, costs.estimate(context, None), before)
