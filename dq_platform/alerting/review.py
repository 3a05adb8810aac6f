"""Compares what is wrong now with the incidents on the record, and puts the difference in the outbox.

Commit point: one transaction with the incidents and their notices.
"""

import logging
from collections.abc import Collection
from dataclasses import asdict
from typing import Any

from dq_platform.alerting import absences, incidents, undelivered
from dq_platform.gate.rulebook import DEMOTED
from dq_platform.model import clock
from dq_platform.model.acts import WHOLE_PROJECT
from dq_platform.model.alerts import OPENED, RESOLVED, UNDELIVERED, Incident
from dq_platform.model.error_texts import described
from dq_platform.model.records import QUARANTINE, TABLE_CHANGED
from dq_platform.project import Project
from dq_platform.record.alert_record import ALERTS, AlertRecord, Opened
from dq_platform.status.facts import why_refused
from dq_platform.status.index import NotKnown, states_of
from dq_platform.status.state import State

TITLES = {
    incidents.BLOCKED: "{} is blocked",
    incidents.OVER_CEILING: "{} has too many bad rows",
    incidents.STALE: "{} is overdue",
    incidents.APPROVAL: "{} waits for approval",
    incidents.SUSPECT: "{} is suspect",
    incidents.DRIFT: "{} has drifted",
    incidents.STOPPED: "{} is stopped",
    incidents.UNSETTLED: "{} has rows that are unjudged, failing or not applied",
    TABLE_CHANGED: "another program has changed {}",
    DEMOTED: "a rule of {} was demoted",
    QUARANTINE: "{} has rows in quarantine",
    absences.SILENT: "{} has gone silent",
    absences.UNGUARDED: "{} has no assertions",
    absences.LOST_COVERAGE: "{} has lost coverage",
    absences.CONSUMER_GONE: "a consumer of {} has stopped asking",
    absences.SWEEPER: "the sweeper is silent",
    UNDELIVERED: "messages are not being delivered",
}


def _alert(project: Project, opened: Opened, event: str) -> dict[str, Any]:
    incident, console = opened.incident, project.settings.serve.url
    page = "" if incident.dataset == WHOLE_PROJECT else f"/datasets/{incident.dataset}"
    return {
        "id": f"{opened.id}.{event}",
        "incident": opened.id,
        "event": event,
        "at": clock.now().isoformat(),
        "opened_at": opened.at.isoformat(),
        "title": TITLES[incident.kind].format(incident.dataset),
        **asdict(incident),
        "url": console and console.rstrip("/") + page,
    }


def _wrong(project: Project, name: str, state: State, thorough: bool) -> tuple[list[Incident], set[str]]:
    """With the kinds of incident that are now known not to be there."""
    dataset, record = project.dataset(name), project.record(name)
    if isinstance(state, NotKnown):
        why = why_refused(project, name)
        return ([incidents.of_refused(dataset, why)], {incidents.STOPPED}) if why else ([], set())
    found, looked_for = list(incidents.in_state(dataset, record, state)), set(incidents.FROM_STATE)
    try:
        if thorough:
            found += incidents.of_unfit(table := project.table(name))
            found += [*absences.of_dataset(dataset, record, state), *incidents.in_quarantine(table)]
            looked_for = {*TITLES, incidents.UNFIT}
    except Exception as error:  # a lake that is down must not keep a page from going out
        project.log("not_reviewed", name, level=logging.WARNING, error=described(error))
    if any(map(record.decisions.was_held, state.waiting)):  # a file that is being judged again has not been mended yet
        looked_for -= {incidents.BLOCKED, incidents.OVER_CEILING, incidents.APPROVAL}
    return found, looked_for - ({incidents.STALE, absences.SILENT} if state.version is None else set())


def review(project: Project, only: Collection[str] | None = None, thorough: bool = True) -> list[Opened]:
    """Opens and resolves incidents, and returns the open ones. Only a `thorough` review looks past the index."""
    record, routes, declared = AlertRecord(project.database), project.settings.alerts, project.declared
    names = list(declared.outlines if only is None else only)
    with project.database.lock(ALERTS):
        states = states_of(project, [name for name in names if name in project.datasets])
        seen = {name: _wrong(project, name, state, thorough) for name, state in states.items()}
        seen |= {
            name: ([incidents.of_stopped(declared, name)], {incidents.STOPPED}) for name in names if name not in seen
        }
        of_project = *absences.of_sweeper(project), *undelivered.incidents(project)
        wrong = {each.key: each for each in (*of_project, *(i for found, _ in seen.values() for i in found))}
        known = {each.incident.key: each for each in record.open_incidents()}

        def was_looked_for(incident: Incident) -> bool:
            name, is_unfit = incident.dataset, (incident.kind, incident.subject) == (incidents.STOPPED, incidents.UNFIT)
            return (
                (incidents.UNFIT if is_unfit else incident.kind) in seen[name][1]
                if name in seen
                else not (name in declared.outlines or declared.has_guesses)
            )

        ended = {key: each for key, each in known.items() if key not in wrong and was_looked_for(each.incident)}
        new = [Opened.now(each) for key, each in wrong.items() if key not in known]
        lasting = [*(each for key, each in known.items() if key not in ended), *new]
        outgoing = [(route, _alert(project, each, RESOLVED)) for each in ended.values() for route in sorted(each.told)]
        outgoing += [
            (route, _alert(project, each, OPENED))
            for each in lasting
            for route in sorted({route.identity for route in routes if route.carries(each.incident)} - each.told)
        ]
        record.add(new, ended.values(), outgoing)
    return lasting
