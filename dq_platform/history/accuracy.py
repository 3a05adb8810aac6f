"""How often rules have been wrong."""

from dataclasses import dataclass
from datetime import timedelta

from dq_platform.gate.rulebook import Life
from dq_platform.model import acts, clock
from dq_platform.model.dataset import Dataset
from dq_platform.record.dataset_record import Record

RECKONING = timedelta(days=30)


@dataclass(frozen=True)
class Accuracy:
    """Counts of verdicts, of false positives among them, and of failures that only advised."""

    verdicts: int
    wrong: int
    advice: int


def accuracy(dataset: Dataset, record: Record, life: Life | None = None) -> Accuracy:
    """Counts over the last 30 days, for one rule since it was last promoted, or for all. A version counts once."""
    start, rule = clock.now() - RECKONING, life and (life.rule.name, life.rule.version)
    past = record.acts.of(acts.PROMOTE, acts.FALSE_POSITIVE)
    promotions = (act.at for act in past if act.kind == acts.PROMOTE and (act.subject, act.detail["version"]) == rule)
    recent, own = record.verdicts.outcomes_since(max([start, *promotions])), {each.name for each in dataset.assertions}
    judged = {
        (row.version, row.assertion, row.assertion_version)
        for row in recent
        if row.outcome in ("pass", "fail")
        and row.assertion in own
        and rule in (None, (row.assertion, row.assertion_version))
    }
    wrong = {(act.version, act.subject, act.detail["version"]) for act in past if act.kind == acts.FALSE_POSITIVE}
    advice = sum((row.outcome, row.action) == ("fail", "advise") for row in recent)
    return Accuracy(len(judged), len(judged & wrong), advice)
