"""Records the freshness verdicts that time alone has changed."""

import logging

from dq_platform.model import clock
from dq_platform.model.assertions.deliveries import Freshness
from dq_platform.model.records import Ruling
from dq_platform.project import Project
from dq_platform.status import rules
from dq_platform.status.freshness import rulings_at


def record_changes(project: Project, name: str) -> list[tuple[str, Ruling]]:
    """Adds a verdict to the served version where its outcome has changed. Returns them, each with that version."""
    record, changed = project.record(name), []
    if not any(isinstance(rule, Freshness) for rule in project.dataset(name).assertions):
        return []
    with record.lock():
        if not (served := record.decisions.last_promotion()):
            return []
        in_force, judgement = rules.in_force(project, name), record.judgements.get(served.judgement)
        for ruling in map(in_force.book.labelled, rulings_at(in_force.dataset, record.deliveries, clock.now())):
            verdict = ruling.verdict
            last = record.deliveries.last_verdict(verdict.assertion, verdict.assertion_version)
            if not last or last.outcome != verdict.outcome:
                record.verdicts.add(judgement, ruling, project.run.id)
                level = logging.INFO if verdict.outcome == "pass" else logging.WARNING
                project.log(
                    "freshness", name, served.version, level, assertion=verdict.assertion, outcome=verdict.outcome
                )
                changed.append((served.version, ruling))
        return changed
