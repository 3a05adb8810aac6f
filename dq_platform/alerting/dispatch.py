"""Empties the outbox into each route, in order and at least once.

Commit point: the receiver's own. That is recorded afterwards, so after a crash a notice goes again, with the same id.
"""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from dq_platform.alerting import lineage
from dq_platform.alerting.review import review
from dq_platform.connectors import channels
from dq_platform.pipeline.context import Site
from dq_platform.record.alert_record import AlertRecord
from dq_platform.record.insight_record import DEAD, SENT

_LOCK = "(dispatch)"


def _drain(site: Site, route: str, waiting: Callable[[], Any], send: Callable[[Any], None]) -> Iterator[str]:
    record = AlertRecord(site.database)
    while batch := waiting():
        for position, body in batch:
            try:
                send(body)
                record.dispatched(route, position, SENT)
            except channels.Rejected as why:  # it must not hold up those behind it
                record.dispatched(route, position, DEAD)
                site.log("alert_rejected", logging.ERROR, route=route, error=str(why))
                yield f"The route {route} rejected a message: {why}."
            except channels.Down as why:
                site.log("alert_not_sent", logging.WARNING, route=route, error=str(why))
                yield f"The route {route} cannot be reached: {why}. Its messages wait."
                return


def send(site: Site) -> list[str]:
    """Returns what went wrong."""
    settings, record, faults = site.project.settings, AlertRecord(site.database), list[str]()
    with site.database.lock(_LOCK):
        for name, route in {route.identity: route for route in settings.alerts}.items():
            faults += _drain(site, name, partial(record.waiting, name), partial(channels.send, route))
        if receiver := settings.openlineage:
            faults += _drain(site, lineage.ROUTE, partial(lineage.waiting, site), partial(lineage.send, receiver))
    return faults


def is_wanted(site: Site) -> bool:
    return bool(site.project.settings.alerts or site.project.settings.openlineage)


def keep_watch(site: Site, only: str | None = None, thorough: bool = True) -> list[str]:
    if site.project.settings.alerts:
        review(site, only, thorough)
    return send(site) if is_wanted(site) else []
