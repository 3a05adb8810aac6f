"""The lists that the API and the console both page through."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from dq_platform.history import debt, impact
from dq_platform.model.errors import NotFound
from dq_platform.pipeline.context import Site
from dq_platform.pipeline.standing import suspicion
from dq_platform.record.audit_log import AuditLog

Item = TypeVar("Item")


@dataclass(frozen=True)
class Page(Generic[Item]):
    items: list[Item]
    next: int | None
    """The cursor of the following page, or null on the last."""


def cut(items: Sequence[Item], cursor: int, limit: int) -> Page[Item]:
    return Page(list(items[cursor : cursor + limit]), cursor + limit if items[cursor + limit :] else None)


def older(rows: list[dict[str, Any]], by: str, limit: int) -> Page[dict[str, Any]]:
    """`rows` are newest first, and one more than the limit if there are more."""
    return Page(rows[:limit], rows[limit - 1][by] if rows[limit:] else None)


def audit(site: Site, dataset: str | None, cursor: int, limit: int) -> Page[dict[str, Any]]:
    return older(AuditLog(site.database).newest(limit + 1, cursor or None, dataset), "sequence", limit)


def scorecards(site: Site, cursor: int, limit: int) -> Page[debt.Scorecard]:
    teams = cut(list(debt.teams_of(site).items()), cursor, limit)
    return Page(debt.scorecards(site, dict(teams.items)), teams.next)


def debts(site: Site, owner: str | None, cursor: int, limit: int) -> Page[debt.Debt]:
    return cut(debt.owed_by(site, owner), cursor, limit)


def windows(site: Site, closed: bool, cursor: int, limit: int) -> Page[impact.Impact]:
    found = cut([each for each in reversed(suspicion.windows(site, closed)) if not each.is_void], cursor, limit)
    return Page([impact.of(site, each) for each in found.items], found.next)


def window(site: Site, id: int) -> impact.Impact:
    for each in suspicion.windows(site, also_closed=True):
        if each.id == id and not each.is_void:
            return impact.of(site, each)
    raise NotFound(f"There is no corruption window {id}.")
