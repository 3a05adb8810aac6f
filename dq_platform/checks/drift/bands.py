"""A few metrics of each version, with the range in which a drift rule would have let them be."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from dq_platform.checks.drift.baseline import MIN_VERSIONS, Observation, baseline_for
from dq_platform.checks.drift.catalogue import metrics_of
from dq_platform.checks.drift.forecast import Forecaster
from dq_platform.checks.drift.metrics import Magnitude, Metric, Share, Volume
from dq_platform.checks.drift.phases import timeline_of
from dq_platform.checks.drift.verdict import allowance, has_history


@dataclass(frozen=True)
class MetricValue:
    """A metric's value in one version, and the range that was expected if there was enough history."""

    value: float
    band: tuple[float, float] | None = None


def _is_charted(metric: Metric) -> bool:
    is_nulls = isinstance(metric, Share) and metric.subject.startswith("the share of nulls")
    return isinstance(metric, Volume) or (isinstance(metric, Magnitude) and metric.telling) or is_nulls


def readings(
    versions: Sequence[Observation], promoted: Sequence[Observation], columns: Collection[str], false_alarms: float
) -> dict[str, dict[str, MetricValue]]:
    """The charted metrics' readings, by metric and then by version. `promoted` is newest first."""
    found: dict[str, dict[str, MetricValue]] = {}
    for now in versions:
        baseline = baseline_for(now.at, (each for each in promoted if each.at < now.at))
        series = [*sorted(baseline, key=lambda each: each.at), now]
        is_learning = len(baseline) < MIN_VERSIONS
        metrics = list(metrics_of([each.profile for each in series], columns))
        judged = [] if is_learning else list(filter(has_history, metrics))
        forecaster = Forecaster(timeline_of(series)) if judged else None
        for metric in filter(_is_charted, metrics):
            band = None
            if forecaster and has_history(metric):
                forecast = forecaster.forecast(*metric.series())
                reach = forecast.reach(allowance(metric, len(judged), false_alarms))
                band = metric.band(forecast.expected, reach) if np.isfinite([forecast.expected, reach]).all() else None
            if np.isfinite(metric.value):
                found.setdefault(metric.subject, {})[now.version] = MetricValue(metric.value, band)
    return found
