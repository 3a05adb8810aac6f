"""Verdicts: what each assertion found in each version, when it came and afterwards."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from dq_platform.model.records import Consequence, Judgement, Ruling, Verdict
from dq_platform.record.queries import Queries, typed
from dq_platform.record.schema import verdicts


@dataclass(frozen=True, kw_only=True)
class StoredVerdict(Verdict):
    """A verdict as the record has it."""

    id: int
    dataset: str
    at: datetime
    version: str
    judgement: int
    action: Consequence
    status: str | None
    retroactive: bool
    run_id: str

    @classmethod
    def of(cls, row: Any) -> "StoredVerdict":
        """Reads a row of the table."""
        return cls(**row._asdict())

    @property
    def ruling(self) -> Ruling:
        """The verdict with the action that it had."""
        return Ruling(typed(Verdict, self), self.action, self.status)


def verdict_row(judgement: Judgement, ruling: Ruling, run_id: str) -> dict[str, Any]:
    """A ruling as a row of the table."""
    about = {"version": judgement.version, "judgement": judgement.id, "run_id": run_id}
    return about | {"action": ruling.action, "status": ruling.status, **vars(ruling.verdict)}


class Verdicts(Queries):
    """Reads verdicts, and records those that come after their judgement."""

    def _found(self, *conditions: Any) -> list[StoredVerdict]:
        return list(map(StoredVerdict.of, self._all(verdicts, *conditions)))

    def on(self, *judgements: int) -> list[StoredVerdict]:
        """Every verdict of these judgements, oldest first."""
        if len(judgements) == 1:
            return list(map(StoredVerdict.of, self._with(verdicts.c.judgement, *judgements)))
        return self._found(verdicts.c.judgement.in_(judgements)) if judgements else []

    def rulings(self, judgement: Judgement) -> list[Ruling]:
        """What the gate went by: the latest verdict of each version of each assertion, less the retroactive ones."""
        own = (each for each in self.on(judgement.id) if not each.retroactive)
        return list({(each.assertion, each.assertion_version): each.ruling for each in own}.values())

    def listed(self, version: str | None = None) -> list[dict[str, Any]]:
        """Every verdict, or those of one version, as `dq verdicts` prints them."""
        rows = self._all(verdicts, *([] if version is None else [verdicts.c.version == version]))
        return [
            {name: value for name, value in row._asdict().items() if name not in ("id", "judgement")} for row in rows
        ]

    def by_judgement(self, rule: str, version: str | None) -> dict[int, StoredVerdict]:
        """One rule's latest conclusive verdict on each judgement, else its latest. Lost files undo no finding."""
        found: dict[int, StoredVerdict] = {}
        for each in self._found(
            verdicts.c.assertion == rule, *[verdicts.c.assertion_version == version] * bool(version)
        ):
            if each.judgement not in found or each.is_conclusive or not found[each.judgement].is_conclusive:
                found[each.judgement] = each
        return found

    def _conclusions(self, name: str, version: str, *columns: Any) -> Any:
        """A query for a rule's passes and failures. The last on a judgement counts, so other versions come first."""
        is_same = verdicts.c.assertion_version == version
        wanted = is_same | (verdicts.c.assertion == name), verdicts.c.outcome.in_(("pass", "fail"))
        return self._of(verdicts, *columns).where(*wanted).order_by(is_same, verdicts.c.id)

    def conclusion(self, judgement: int, name: str, version: str) -> StoredVerdict | None:
        """The pass or failure that a rule gave one judgement, or else that another version of the rule did."""
        rows = self._rows(self._conclusions(name, version).where(verdicts.c.judgement == judgement))
        return StoredVerdict.of(rows[-1]) if rows else None

    def failing(self, name: str, version: str) -> dict[int, Any]:
        """The judgements whose `conclusion` is a failure, each with the `changes` in its evidence."""
        changes = verdicts.c.evidence["changes"].label("changes")
        rows = self._rows(self._conclusions(name, version, verdicts.c.judgement, verdicts.c.outcome, changes))
        return {id: row.changes for id, row in {row.judgement: row for row in rows}.items() if row.outcome == "fail"}

    def judgements_that_met(self, name: str, version: str) -> set[int]:
        """The judgements on which a rule enforced or came to a conclusion, by its name or its version."""
        same = (verdicts.c.assertion == name) | (verdicts.c.assertion_version == version)
        counts = verdicts.c.outcome.in_(("pass", "fail")) | (verdicts.c.action != "advise")
        return {row.judgement for row in self._rows(self._of(verdicts, verdicts.c.judgement).where(same, counts))}

    def judged_after(self, id: int) -> dict[int, int]:
        """The judgements that have a later verdict than the one of this id, each with the id of its last."""
        query = self._of(verdicts, verdicts.c.judgement, sa.func.max(verdicts.c.id)).where(verdicts.c.id > id)
        return {judgement: last for judgement, last in self._rows(query.group_by(verdicts.c.judgement))}  # noqa: C416

    def newest(self, most: int, before: int | None = None, **equal: str | None) -> list[StoredVerdict]:
        """A page of verdicts with these values, newest first, from below the id `before`."""
        conditions = [verdicts.c[name] == value for name, value in equal.items() if value]
        conditions += [verdicts.c.id < before] if before else []
        query = self._of(verdicts).where(*conditions).order_by(verdicts.c.id.desc()).limit(most)
        return list(map(StoredVerdict.of, self._rows(query)))

    def outcomes_since(self, moment: datetime) -> Sequence[Any]:
        """One line for each version, rule, outcome and action since then."""
        columns = (verdicts.c[name] for name in ("version", "assertion", "assertion_version", "outcome", "action"))
        return self._rows(self._of(verdicts, *columns).where(verdicts.c.at > moment).distinct())

    def add(self, judgement: Judgement, ruling: Ruling, run_id: str) -> None:
        """Records one more verdict that the gate or the state goes by."""
        self._insert({verdicts: [verdict_row(judgement, ruling, run_id)]})

    def add_retroactive(self, found: Sequence[tuple[Judgement, Ruling]], run_id: str) -> None:
        """Records verdicts on versions that were promoted earlier."""
        if rows := [verdict_row(*each, run_id) | {"retroactive": True} for each in found]:
            self._insert({verdicts: rows}, reaches_far=True)
