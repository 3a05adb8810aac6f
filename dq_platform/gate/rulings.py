"""Gives each verdict the consequence that it has for this version."""

from collections.abc import Sequence

from dq_platform.model.assertions.aggregates import RowCount
from dq_platform.model.assertions.deliveries import Freshness
from dq_platform.model.assertions.outside import Reconciles
from dq_platform.model.dataset import Dataset
from dq_platform.model.fields import fingerprint
from dq_platform.model.records import COLUMNS_CHECK, Consequence, Ruling, Verdict


def actions(dataset: Dataset) -> dict[str, Consequence]:
    """What a failure of each check causes, by its name."""
    return {COLUMNS_CHECK: "quarantine", **{rule.name: dataset.action_of(rule) for rule in dataset.assertions}}


def standard_of(dataset: Dataset, only_rows: bool = False) -> str:
    """What data must meet to be good, as a word for the columns, the key and the ceiling, and one for each rule."""
    rules = [it for it in dataset.assertions if dataset.action_of(it) != "advise" and (it.judges_rows or not only_rows)]
    sources = {name: [it.aliases, it.path, it.position, it.timezone] for name, it in dataset.columns.items()}
    columns = fingerprint([dataset.shape, sources, sorted(dataset.key), float(dataset.ceiling)])
    return " ".join([columns, *sorted(fingerprint([it.version, dataset.action_of(it)]) for it in rules)])


def asks_more(dataset: Dataset, standard: str) -> bool:
    """Whether a dataset asks anything of its data that a standard did not."""
    return not set(standard_of(dataset).split()) <= set(standard.split())


def rulings_for(
    dataset: Dataset, verdicts: Sequence[Verdict], is_our_own: bool = False, needs_no_measure: bool = False
) -> list[Ruling]:
    """Pairs verdicts with their actions, in the order of the declaration.

    A version `needs_no_measure` if it is right for it to bring no rows, as for deletes or a replay that fails.
    """
    by_name = {verdict.assertion: verdict for verdict in verdicts}
    # A baseline is made of promoted versions, so a rule that held them while learning would never learn.
    moot = {verdict.assertion for verdict in verdicts if (verdict.evidence or {}).get("learning")}
    for rule in (rule for rule in dataset.assertions if not (rule.judges_rows or isinstance(rule, Freshness))):
        measures_values = not isinstance(rule, Reconciles | RowCount)
        if (is_our_own and rule.judges_the_delivery) or (needs_no_measure and measures_values):
            moot.add(rule.name)
    return [
        Ruling(by_name[name], "advise" if name in moot else action)
        for name, action in actions(dataset).items()
        if name in by_name
    ]
