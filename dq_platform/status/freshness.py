"""How fresh the served data is, by the record."""

from datetime import datetime

from dq_platform.checks.freshness import NewestData, judge_freshness
from dq_platform.model.assertions.base import ON_TRIAL
from dq_platform.model.assertions.deliveries import Freshness
from dq_platform.model.dataset import Dataset
from dq_platform.model.records import Ruling
from dq_platform.record.past_deliveries import PastDeliveries


def newest_served(dataset: Dataset, past: PastDeliveries, rule: Freshness, before: int | None = None) -> NewestData:
    """The time of the newest data that a rule has measured, or else of the newest delivery."""
    keeps_rows = dataset.table_mode.keeps_rows
    last = past.last_measurement(rule.name.removesuffix(ON_TRIAL), keeps_rows, before) if rule.column else None
    if last and last.measured and (last.evidence or {}).get("column") == rule.column:
        return NewestData(datetime.fromisoformat(last.measured), rule.column)
    return NewestData(past.last_delivery(not (keeps_rows or dataset.is_watched), before))


def rulings_at(dataset: Dataset, past: PastDeliveries, now: datetime) -> list[Ruling]:
    """What each freshness rule says at this moment."""
    rules = [rule for rule in dataset.assertions if isinstance(rule, Freshness)]
    return [
        Ruling(judge_freshness(rule, newest_served(dataset, past, rule), now), dataset.action_of(rule))
        for rule in rules
    ]
