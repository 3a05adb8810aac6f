"""Findings about promoted versions that can change with time, and the rechecks that look for them."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime

import sqlalchemy as sa

from dq_platform.model.assertions.base import Assertion
from dq_platform.record.queries import Queries, all_typed, typed
from dq_platform.record.schema import assertion_versions, findings, rechecks

MISSING_ROWS, STALE_ROWS, FAILING_ROWS = "missing_rows", "stale_rows", "failing_rows"
WITHHELD, UNDELETED = "withheld", "undeleted"
"""Subjects of stale rows: changes that an erasure filters, and rows that were served before they counted as deletes."""
OVERTAKEN = "overtaken"
"""The subject of erased changes that are later than a row which was served, or came back, only afterwards."""
EXPIRED = "expired"
"""The subject of missing rows that `quarantine_retention` has deleted."""
ROWS_KEPT = 1000


@dataclass(frozen=True)
class Finding:
    """The rows of one version that are missing, are stale, or fail a rule. One with no rows ends the one before it."""

    arrival: int
    kind: str
    subject: str = ""
    """The rule that the rows fail."""
    rows: int = 0
    first_rows: list[int] = field(default_factory=list)
    checksum: str = "0"
    """Of all the row numbers, so that other rows are not taken for these because they are as many."""
    id: int = field(default=0, compare=False)

    @property
    def key(self) -> tuple[int, str, str]:
        """What it is about. The newest finding with a key is the one that holds."""
        return self.arrival, self.kind, self.subject

    def covers(self, other: "Finding") -> bool:
        """Whether every row of the other finding is surely among these."""
        is_listed = len(other.first_rows) == other.rows and set(other.first_rows) <= set(self.first_rows)
        is_erased_since = other.subject == OVERTAKEN and self.key == replace(other, subject="").key
        return (self.key == other.key or is_erased_since) and (self == other or is_listed)


def standing(found: Iterable[Finding]) -> list[Finding]:
    """Those of these findings, given oldest first, that have rows and that no later one has replaced."""
    return [each for each in {it.key: it for it in found}.values() if each.rows]


@dataclass(frozen=True)
class Recheck:
    """One look at the served rows, to end doubts and to find orphans."""

    as_of: int
    """The id of the newest decision of any dataset when it began."""
    basis: str
    parents: dict[str, tuple[str, int]]
    """By the version of each `references` rule: the record that it last looked in, and its `as_of` then."""
    spent: int
    at: datetime


class Findings(Queries):
    """Reads and records findings and rechecks."""

    def all(self) -> list[Finding]:
        """Every finding, oldest first."""
        return all_typed(Finding, self._all(findings)) if self._may_have("a_finding") else []

    def update(
        self, found: Iterable[Finding], recheck: Recheck | None = None, rules: Sequence[Assertion] = ()
    ) -> list[Finding]:
        """Records the findings that differ from the last ones, and returns them.

        One of the `rules` that found them also says so where another version of it has had the last word.
        """
        known = self.all()
        last = {each.key: each for each in known}
        heirs = self._heirs(rules, {each.subject for each in known if each.kind == FAILING_ROWS})
        spoke = {(each.arrival, heirs[each.subject].version): each.subject for each in known if each.subject in heirs}
        new = [
            it
            for it in found
            if it != last.get(it.key, Finding(*it.key)) or spoke.get((it.arrival, it.subject), it.subject) != it.subject
        ]
        if new or recheck:
            rows = [{name: value for name, value in asdict(each).items() if name != "id"} for each in new]
            self._insert({findings: rows, rechecks: [asdict(recheck)] if recheck else []})
        return new

    def _heirs(self, rules: Sequence[Assertion], versions: set[str]) -> dict[str, Assertion]:
        """Each of these rules by its own version, and by those of the `versions` that it had before it was edited."""
        heirs = {rule.version: rule for rule in rules}
        if rules and (earlier := versions - heirs.keys()):
            edited = {(rule.name, rule.definition["type"]): rule for rule in rules}
            for it in self._all(assertion_versions, assertion_versions.c.assertion_version.in_(earlier)):
                if rule := edited.get((it.assertion, it.definition.get("type"))):
                    heirs[it.assertion_version] = rule
        return heirs

    def failing(self, rules: Sequence[Assertion], found: Sequence[Finding]) -> dict[int, Assertion]:
        """The rule that answers for each standing finding of failing rows, by the finding's id.

        What another version of a rule has found counts until this one has looked at the same rows.
        """
        open, last = [it for it in standing(found) if it.kind == FAILING_ROWS], {each.key: each for each in found}
        heirs = self._heirs(rules, {each.subject for each in open})

        def stands(it: Finding, heir: Assertion) -> bool:
            own = last.get((it.arrival, FAILING_ROWS, heir.version))
            return not own or own is it or (not own.rows and own.id < it.id)

        return {each.id: heir for each in open if (heir := heirs.get(each.subject)) and stands(each, heir)}

    def last_recheck(self) -> Recheck | None:
        """The newest recheck."""
        row = self._latest(rechecks)
        return typed(Recheck, row) if row else None

    def spent_since(self, moment: datetime) -> int:
        """The bytes that rechecks have counted against the budget since then."""
        query = self._of(rechecks, sa.func.sum(rechecks.c.spent)).where(rechecks.c.at > moment)
        return int(self._rows(query)[0][0] or 0)
