"""Every metric on which a version is compared."""

from collections.abc import Collection, Iterator, Sequence

from dq_platform.checks.drift.categories import category_metrics
from dq_platform.checks.drift.distributions import number_metrics, text_metrics
from dq_platform.checks.drift.history import ABSENT, ColumnHistory, floats
from dq_platform.checks.drift.metrics import Metric, Share, Volume
from dq_platform.checks.drift.profile import Profile
from dq_platform.checks.drift.sketches import Floats

_NUMBERS = ("integer", "decimal", "float")


def metrics_of(profiles: Sequence[Profile], columns: Collection[str] | None = None) -> Iterator[Metric]:
    """Yields the row count's metric, and those of each wanted column.

    `profiles` are oldest first, and end with the one being judged.
    """
    rows = floats(profile.rows for profile in profiles)
    yield Volume(column=None, subject="the row count", least=0.2, rows=rows)
    wanted = None if columns is None else {name.lower() for name in columns}
    by_name = [{name.lower(): column for name, column in profile.columns.items()} for profile in profiles]
    for name in sorted(profiles[-1].columns):
        if wanted is None or name.lower() in wanted:
            yield from _column_metrics(ColumnHistory(name, [each.get(name.lower(), ABSENT) for each in by_name]), rows)


def _column_metrics(history: ColumnHistory, rows: Floats) -> Iterator[Metric]:
    now, name = history.now, history.name
    nulls = floats(each.nulls for each in history.versions)
    totals = rows * floats(each is not ABSENT for each in history.versions)
    yield Share(column=name, subject=f"the share of nulls in {name}", least=0.03, counts=nulls, totals=totals)
    if not now.sampled:
        return
    kinds = _NUMBERS if now.kind in _NUMBERS else (now.kind,)
    history = history.where(lambda each: each.kind in kinds)
    if now.kind in _NUMBERS:
        yield from number_metrics(history)
    if now.kind == "string":
        yield from text_metrics(history)
    if now.frequencies:
        yield from category_metrics(history)
