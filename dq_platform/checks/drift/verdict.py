"""One verdict from all the metrics of a version, which share one allowance of false alarms."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dq_platform.checks.drift.baseline import MIN_VERSIONS, Observation
from dq_platform.checks.drift.catalogue import metrics_of
from dq_platform.checks.drift.forecast import Forecaster
from dq_platform.checks.drift.metrics import Metric, Volume
from dq_platform.checks.drift.phases import timeline_of

METHOD = 1
"""Raised by any change that could give another verdict on the same profiles."""

# Lost rows are the commonest fault and show in one metric only, so volume gets a large part of the allowance.
_VOLUME_PART = 0.7
_LEAST_HISTORY = 5
_NAMED_CHANGES = 3


@dataclass(frozen=True)
class DriftFinding:
    """The outcome of a drift rule on one version, with its explanation."""

    outcome: Literal["pass", "fail", "unknown"]
    detail: str
    measured: str | None = None
    """How many columns changed, counting the row count as one."""
    learning: bool = False


@dataclass(frozen=True)
class _Change:
    """A metric that strayed from its forecast, and the chance of that."""

    metric: Metric
    expected: float
    chance: float


def judge_drift(
    now: Observation,
    baseline: Sequence[Observation],
    columns: Collection[str] | None = None,
    false_alarms: float = 0.01,
) -> DriftFinding:
    """Judges whether a version is in line with its baseline, and names the strongest changes if not.

    `baseline` is newest first, as `baseline_for` gives it.
    """
    if len(baseline) < MIN_VERSIONS:
        return DriftFinding(
            "unknown", f"still learning: {len(baseline)} of {MIN_VERSIONS} versions seen", learning=True
        )
    newest_first = sorted(baseline, key=lambda version: version.at, reverse=True)
    versions = [*reversed(newest_first), now]
    metrics = [each for each in metrics_of([version.profile for version in versions], columns) if has_history(each)]
    changes = list(_changes(metrics, Forecaster(timeline_of(versions)), false_alarms))
    if not changes:
        return DriftFinding("pass", f"in line with the last {len(baseline)} versions", "0")
    named = _strongest_by_column(changes)
    detail = "; ".join(change.metric.explained(change.expected) for change in named[:_NAMED_CHANGES])
    more = f"; and {len(named) - _NAMED_CHANGES:,} more" if len(named) > _NAMED_CHANGES else ""
    return DriftFinding("fail", detail + more, str(len(named)))


def has_history(metric: Metric) -> bool:
    """Whether the metric is known for the last version, and for enough earlier ones to judge it."""
    known = ~np.isnan(metric.series()[0])
    return bool(known[-1] and known[:-1].sum() >= _LEAST_HISTORY)


def allowance(metric: Metric, metrics: int, false_alarms: float) -> float:
    """This metric's part of the rate of false alarms, when there are `metrics` in all."""
    return false_alarms * (_VOLUME_PART if isinstance(metric, Volume) else (1 - _VOLUME_PART) / (metrics - 1))


def _changes(metrics: Sequence[Metric], forecaster: Forecaster, false_alarms: float) -> Iterator[_Change]:
    for metric in metrics:
        values, noise = metric.series()
        # Forecasts are slow, and a value close to every earlier one needs none.
        if not (metric.matters(np.nanmin(values[:-1])) or metric.matters(np.nanmax(values[:-1]))):
            continue
        forecast = forecaster.forecast(values, noise)
        chance = forecast.chance_of(values[-1]) * metric.candidates
        if chance < allowance(metric, len(metrics), false_alarms) and metric.matters(forecast.expected):
            yield _Change(metric, forecast.expected, chance)


def _strongest_by_column(changes: Sequence[_Change]) -> list[_Change]:
    """One fault moves several metrics of its column, and one of them is enough to name."""
    strongest: dict[str | None, _Change] = {}
    for change in sorted(changes, key=lambda change: change.chance):
        first = strongest.setdefault(change.metric.column, change)
        if change.metric.telling and type(change.metric) is type(first.metric):
            strongest[change.metric.column] = change
    return list(strongest.values())
