"""What a change to the YAML would do to a dataset's rules, worked out without storing anything."""

from dataclasses import dataclass
from datetime import timedelta

from dq_platform.gate.rulebook import PROBATION
from dq_platform.history import backfill
from dq_platform.history.backfill import Backfill
from dq_platform.history.estimates import Estimate, estimate
from dq_platform.model import acts
from dq_platform.project import Project
from dq_platform.status import rules


@dataclass(frozen=True)
class Proposal:
    """The changes to one dataset's rules, with what they would have stopped and what they cost."""

    dataset: str
    changes: list[str]
    reports: list[Backfill]
    cost: Estimate | None
    """Of one version, under the YAML's rules."""
    cost_before: Estimate | None
    """The same without the new ones."""


def proposal_for(project: Project, name: str, span: timedelta | None) -> Proposal | None:
    """What the YAML would change about a dataset's rules, or None if nothing."""
    in_force, declared = rules.in_force(project, name), project.dataset(name)
    changes = [act for act in in_force.unrecorded if act.detail or act.kind == acts.RETIRE]
    known, lives = {(act.subject, act.detail.get("version")) for act in in_force.past}, in_force.book.lives
    new = [life for rule, life in lives.items() if life.status == PROBATION or (rule, life.rule.version) not in known]
    if not (changes or new):
        return None
    lines = [f"{act.subject}: {act.reason}{'; it starts on probation' * (act.kind == acts.PUBLISH)}" for act in changes]
    if not project.record(name).deliveries.reports(1):
        lines.append("this state database has no promoted version of it, so no past was judged")
        return Proposal(name, lines, [], None, None)
    old = [rule for life in lives.values() if (rule := life.replaces if life in new else life.rule)]
    before = estimate(project, declared.changed(assertions=old), None)
    reports = [backfill.preview(project, name, life, span) for life in new]
    return Proposal(name, lines, reports, estimate(project, declared, None), before)
