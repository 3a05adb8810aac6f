"""The `freshness` rule: whether the newest data is recent enough."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from dq_platform.model.assertions.base import Assertion
from dq_platform.model.assertions.deliveries import Freshness
from dq_platform.model.fields import spoken
from dq_platform.model.records import Outcome, Verdict


@dataclass(frozen=True)
class NewestData:
    """The time of the newest data."""

    at: datetime | None = None
    column: str | None = None
    """The column that it is from, or None if it is a delivery's time."""


def judge_freshness(rule: Freshness, newest: NewestData, now: datetime) -> Verdict:
    """Judges the age of the data. No row is newer than its delivery, so that time can fail the rule, not pass it."""
    at, column = newest.at, newest.column
    is_late = at and now - at >= rule.within
    if at is None or (column != rule.column and not is_late):
        unmeasured = f"no {rule.column or 'delivery'} has been measured yet"
        return Verdict(rule.name, rule.version, "unknown", unmeasured, evidence={"delivered": at and at.isoformat()})
    age = f"the newest {column or 'delivery'} is {spoken(now - at)} old; expected at most {spoken(rule.within)}"
    outcome: Outcome = "fail" if is_late else "pass"
    return Verdict(rule.name, rule.version, outcome, age, at.isoformat(), evidence={"column": column})


def deadlines(rules: Sequence[Assertion], verdicts: Sequence[Verdict]) -> list[datetime]:
    """When each of these freshness verdicts would turn to a failure."""
    limits = {rule.version: rule.within for rule in rules if isinstance(rule, Freshness)}
    newest = ((each, each.measured or (each.evidence or {}).get("delivered")) for each in verdicts)
    return [datetime.fromisoformat(moment) + limits[each.assertion_version] for each, moment in newest if moment]
