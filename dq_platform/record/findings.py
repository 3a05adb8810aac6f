"""Reads what one rule has found across a dataset's versions, and the acts that concern many datasets."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from dq_platform.model.acts import Act
from dq_platform.record.database import Database
from dq_platform.record.queries import Queries, act_of
from dq_platform.record.schema import acts, verdicts


class Findings(Queries):
    def by_judgement(self, rule: str, version: str | None) -> dict[int, Any]:
        """The latest verdict that could decide, else the latest. Losing a version's files does not undo a finding."""
        query = self._of(verdicts).where(verdicts.c.assertion == rule)
        query = query.where(verdicts.c.assertion_version == version) if version else query
        found: dict[int, Any] = {}
        for row in self._rows(query.order_by(verdicts.c.id)):
            if row.judgement not in found or is_settled(row) or not is_settled(found[row.judgement]):
                found[row.judgement] = row
        return found

    def newest(self, most: int, before: int | None = None, **equal: str | None) -> Sequence[Any]:
        conditions = [verdicts.c[name] == value for name, value in equal.items() if value]
        conditions += [verdicts.c.id < before] if before else []
        return self._rows(self._of(verdicts).where(*conditions).order_by(verdicts.c.id.desc()).limit(most))

    def on(self, judgement: int) -> Sequence[Any]:
        return self._rows(sa.select(verdicts).where(verdicts.c.judgement == judgement).order_by(verdicts.c.id))

    def since(self, moment: datetime) -> Sequence[Any]:
        """One line for each version, rule and outcome."""
        columns = (verdicts.c[name] for name in ("version", "assertion", "assertion_version", "outcome", "action"))
        return self._rows(self._of(verdicts, *columns).where(verdicts.c.at > moment).distinct())


def is_settled(verdict: Any) -> bool:
    return bool(verdict.outcome in ("pass", "fail") and verdict.fraction is None)


def acts_anywhere(database: Database, *kinds: str) -> list[Act]:
    with database.reading() as connection:
        return list(map(act_of, connection.execute(sa.select(acts).where(acts.c.kind.in_(kinds)).order_by(acts.c.id))))
