"""Metrics of how large numbers are, and of what texts look like."""

from collections.abc import Iterator

import numpy as np

from dq_platform.checks.drift.history import ColumnHistory
from dq_platform.checks.drift.metrics import Magnitude, Metric
from dq_platform.checks.drift.shapes import shape_in_words
from dq_platform.checks.drift.sketches import Floats, Histogram

_QUANTILES = (("median", 0.5, 1.25), ("10th percentile of", 0.1, 1.5), ("90th percentile of", 0.9, 1.5))
_RANKS = np.array([rank for _, rank, _ in _QUANTILES])
# A handful of values says nothing of their spread, nor a tail unless a few lie beyond it.
_LEAST_VALUES, _LEAST_BEYOND = 10, 3
_BIN_WIDTH = 0.035


def number_metrics(history: ColumnHistory) -> Iterator[Metric]:
    """Yields a number column's quantiles, and its shares of zeros, negatives and values that are not finite."""
    now, name, versions = history.now, history.name, history.versions
    logs, noise = np.array([_log_quantiles(each.histogram) for each in versions]).transpose(1, 2, 0)
    if now.kind != "integer" or not _counts_upwards(*logs[:, :-1]):
        what = f"size of {name}" if now.zeros + now.negatives > now.sampled / 10 else name
        for (words, rank, least), each, error in zip(_QUANTILES, logs, noise, strict=True):
            yield Magnitude(
                column=name, subject=f"{words} {what}", least=least, logs=each, noise=error, telling=rank == 0.5
            )
    yield history.share("zeros", 0.05, (each.zeros for each in versions))
    yield history.share("negative numbers", 0.05, (each.negatives for each in versions))
    if now.kind == "float":
        yield history.share("NaN and infinity", 0.03, (each.non_finite for each in versions))


def text_metrics(history: ColumnHistory) -> Iterator[Metric]:
    """Yields a text column's share of each shape, and its typical length."""
    for shape in sorted({shape for each in history.versions for shape in each.shapes}):
        counts = (each.shapes.get(shape, 0) for each in history.versions)
        yield history.share(f"text made of {shape_in_words(shape)}", 0.05, counts)
    if history.now.histogram:
        logs, noise = np.array([_log_mean(each.histogram) for each in history.versions]).T
        # An id that gains a digit has not drifted.
        least = max(1.2, 1 + 1.5 / max(float(np.exp(logs[-1])) - 1, 1))
        yield Magnitude(
            column=history.name, subject=f"the length of {history.name}", least=least, logs=logs, noise=noise
        )


def _log_quantiles(sizes: Histogram | None) -> tuple[Floats, Floats]:
    """With their standard errors, from how far they move when the rank moves by three of its own."""
    if not sizes or (total := sizes.total) < _LEAST_VALUES:
        return np.full(len(_RANKS), np.nan), np.full(len(_RANKS), np.nan)
    reach = 3 * np.sqrt(_RANKS * (1 - _RANKS) / total)
    low, middle, high = sizes.log_sizes(np.array([_RANKS - reach, _RANKS, _RANKS + reach]))
    enough = np.minimum(_RANKS, 1 - _RANKS) * total >= _LEAST_BEYOND
    return np.where(enough, middle, np.nan), (high - low) / 6


def _log_mean(lengths: Histogram | None) -> tuple[float, float]:
    if not lengths or lengths.total < _LEAST_VALUES:
        return np.nan, np.nan
    bins, counts = np.array(sorted(lengths.counts.items())).T
    logs = np.log(np.maximum((bins + 0.5) * 2**lengths.doublings - 0.5, 1))
    mean = logs @ counts / counts.sum()
    return mean, np.sqrt((logs - mean) ** 2 @ counts) / counts.sum()


def _counts_upwards(median: Floats, low: Floats, high: Floats) -> bool:
    """Whether each version begins about where the last one ended, as ids do."""
    known = ~np.isnan(median)
    median, low, high = median[known], np.fmin(low, median)[known], np.fmax(high, median)[known]
    return len(median) > 2 and median[-1] > median[0] + 0.1 and bool(np.mean(low[1:] >= high[:-1] - _BIN_WIDTH) >= 0.8)
