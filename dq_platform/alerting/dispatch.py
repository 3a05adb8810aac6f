"""Empties the outbox into each route, in order and at least once.

Commit point: the receiver's own. That is recorded afterwards, so after a crash a notice goes again, with the same id.
"""

import logging
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

from dq_platform.alerting import lineage
from dq_platform.alerting.review import review
from dq_platform.connectors import channels
from dq_platform.project import Project
from dq_platform.record.alert_record import AlertRecord
from dq_platform.record.insight_record import DEAD, SENT

_LOCK = "(dispatch)"


def _drain(project: Project, route: str, waiting: Callable[[], Any], send: Callable[[Any], None]) -> Iterator[str]:
    record = AlertRecord(project.database)
    while batch := waiting():
        for position, body in batch:
            try:
                send(body)
                record.dispatched(route, position, SENT)
            except channels.Rejected as why:  # it must not hold up those behind it
                record.dispatched(route, position, DEAD)
                project.log("alert_rejected", level=logging.ERROR, route=route, error=str(why))
                yield f"The route {route} rejected a message: {why}."
            except channels.Down as why:
                project.log("alert_not_sent", level=logging.WARNING, route=route, error=str(why))
                yield f"The route {route} cannot be reached: {why}. Its messages wait."
                return


def send(project: Project) -> list[str]:
    """Sends each route what waits for it. Returns what went wrong."""
    settings, record, faults = project.settings, AlertRecord(project.database), list[str]()
    with project.database.lock(_LOCK):
        for name, route in {route.identity: route for route in settings.alerts}.items():
            faults += _drain(project, name, partial(record.waiting, name), partial(channels.send, route))
        if receiver := settings.openlineage:
            faults += _drain(project, lineage.ROUTE, partial(lineage.waiting, project), partial(lineage.send, receiver))
    return faults


def is_wanted(project: Project) -> bool:
    """Whether dq.yaml names anyone to tell."""
    return bool(project.settings.alerts or project.settings.openlineage)


def keep_watch(project: Project, only: Collection[str] | None = None, thorough: bool = True) -> list[str]:
    """Reviews the incidents, and sends what waits. Returns what went wrong."""
    if project.settings.alerts:
        review(project, only, thorough)
    return send(project) if is_wanted(project) else []
