"""Gives each verdict the consequence that it has for this version."""

from collections.abc import Sequence

from dq_platform.model.assertions.deliveries import Freshness
from dq_platform.model.dataset import Dataset
from dq_platform.model.records import COLUMNS_CHECK, Consequence, Ruling, Verdict


def actions(dataset: Dataset) -> dict[str, Consequence]:
    """What a failure of each check causes, by its name."""
    return {COLUMNS_CHECK: "quarantine", **{rule.name: dataset.action_of(rule) for rule in dataset.assertions}}


def rulings_for(dataset: Dataset, verdicts: Sequence[Verdict], is_replay: bool = False, valid: int = 0) -> list[Ruling]:
    """Pairs verdicts with their actions, in the order of the declaration."""
    by_name = {verdict.assertion: verdict for verdict in verdicts}
    # A baseline is made of promoted versions, so a rule that held them while learning would never learn.
    moot = {verdict.assertion for verdict in verdicts if (verdict.evidence or {}).get("learning")}
    if is_replay:  # it is no delivery, and if no row passes there is nothing to measure
        whole = (rule for rule in dataset.assertions if not (rule.judges_rows or isinstance(rule, Freshness)))
        moot |= {rule.name for rule in whole if rule.judges_the_delivery or not valid}
    return [
        Ruling(by_name[name], "advise" if name in moot else action)
        for name, action in actions(dataset).items()
        if name in by_name
    ]
