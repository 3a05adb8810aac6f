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
        return self.key == other.key and (self == other or is_listed)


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

    def update(self, found: Iterable[Finding], recheck: Recheck | None = None) -> list[Finding]:
        """Records the findings that differ from the last ones, and returns them."""
        last = {each.key: each for each in self.all()}
        new = [each for each in found if each != last.get(each.key, replace(each, rows=0, first_rows=[], checksum="0"))]
        if new or recheck:
            rows = [{name: value for name, value in asdict(each).items() if name != "id"} for each in new]
            self._insert({findings: rows, rechecks: [asdict(recheck)] if recheck else []})
        return new

    def heirs(self, rules: Sequence[Assertion], found: Sequence[Finding]) -> dict[str, Assertion]:
        """The rule that answers for each subject of failing rows: that very one, or else a later edit of it."""
        known = {rule.version: rule for rule in rules}
        last = {each.key: each for each in found if each.kind == FAILING_ROWS}.values()
        if not (earlier := {each.subject for each in last if each.rows} - known.keys()):
            return known
        edited = {(rule.name, rule.definition["type"]): rule for rule in rules}
        stored = self._all(assertion_versions, assertion_versions.c.assertion_version.in_(earlier))
        heirs = {it.assertion_version: edited.get((it.assertion, it.definition.get("type"))) for it in stored}
        return known | {version: rule for version, rule in heirs.items() if rule}

    def ended_by(self, rule: Assertion) -> list[Finding]:
        """The findings that end those of a rule's earlier versions, to record once this one has looked."""
        earlier = self.heirs([rule], found := self.all()).keys() - {rule.version}
        return [Finding(*key) for key in dict.fromkeys(each.key for each in found if each.subject in earlier)]

    def last_recheck(self) -> Recheck | None:
        """The newest recheck."""
        row = self._latest(rechecks)
        return typed(Recheck, row) if row else None

    def spent_since(self, moment: datetime) -> int:
        """The bytes that rechecks have counted against the budget since then."""
        query = self._of(rechecks, sa.func.sum(rechecks.c.spent)).where(rechecks.c.at > moment)
        return int(self._rows(query)[0][0] or 0)
