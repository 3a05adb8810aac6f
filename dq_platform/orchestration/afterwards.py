"""Tells Dagster what has become of versions after their runs: retractions, accepted changes and rechecks.

Commit point: the note that says how far it has been told. After a crash, the last events are sent again.
"""

from collections.abc import Callable, Iterator

import dagster as dg

from dq_platform.model.assertions.deliveries import Freshness
from dq_platform.model.records import GATE_CHECK
from dq_platform.orchestration.events import SILVER, Event, add_partition, key, later_result, send
from dq_platform.project import Project
from dq_platform.record import notes
from dq_platform.record.decisions import StoredDecision
from dq_platform.record.verdicts import StoredVerdict
from dq_platform.status import rules
from dq_platform.tables.base import Table


def _of_decision(table: Table, decision: StoredDecision) -> Iterator[Event]:
    name, version = table.dataset.name, decision.version
    counts = {"dagster/row_count": table.row_count(), "delta version": decision.delta_version}
    counts |= {"dagster/partition_row_count": 0} if decision.retracts else {}
    yield dg.AssetMaterialization(key(SILVER, name), decision.message, counts, version)
    metadata = {"decision": decision.name, "reason": decision.reason}
    yield later_result(name, version, GATE_CHECK, decision.promoted, decision.message, metadata)


def _of_verdict(name: str, verdict: StoredVerdict) -> Event:
    metadata = {"outcome": verdict.outcome, "retroactive": True}
    return later_result(name, verdict.version, verdict.assertion, verdict.outcome == "pass", verdict.detail, metadata)


def report(project: Project, name: str, open_instance: Callable[[], dg.DagsterInstance]) -> None:
    """Sends the events that Dagster lacks. The instance is opened only if there are any."""
    record, dataset = project.record(name), rules.in_force(project, name).dataset
    last = record.notes.last(notes.REPORTED)
    told = last.detail if last else {"decision": 0, "verdict": 0}
    decisions = record.decisions.rewrites_after(told["decision"])
    # Freshness is reported as time changes it.
    enforcing = [rule.version for rule in dataset.assertions if not isinstance(rule, Freshness)]
    verdicts = [each for each in record.verdicts.retroactive_after(told["verdict"], enforcing) if not each.status]
    if not (decisions or verdicts):
        return
    instance, table, found = open_instance(), project.table(name), list[Event]()
    for decision in decisions:
        add_partition(instance, dataset, decision.version)
        # One whose version has come again since would hide that run's events.
        if record.versions.get(decision.version).arrival == decision.arrival:
            found += _of_decision(table, decision)
    send(instance, name, [*found, *(_of_verdict(name, each) for each in verdicts)])
    record.notes.add(
        notes.REPORTED,
        decision=max([told["decision"], *(each.id for each in decisions)]),
        verdict=max([told["verdict"], *(each.id for each in verdicts)]),
    )
