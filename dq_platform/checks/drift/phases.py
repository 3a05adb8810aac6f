"""Where versions lie in time, and which of them share a place in the day or week.

A backfill delivers months in a minute, so the data's own dates come first, then arrival times, then mere order.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dq_platform.checks.drift.baseline import Observation
from dq_platform.checks.drift.sketches import Floats

Pairs = NDArray[np.bool_]

_DAY, _WEEK = 24, 168
_MEDIAN_AND_LATEST = np.array([0.5, 1.0])
# Files of a week, of a working week and of a day.
_CYCLES_IN_ORDER = (7, 5, 24)
_LEAST_ARRIVAL_STEP = 0.2  # hours
_LEAST_SHARE_FORWARD = 0.8


@dataclass(frozen=True)
class Phases:
    """The versions' places in time, and which of them are in phase with each other."""

    steps: Floats
    """Each version's time, in usual gaps between versions."""
    rhythms: list[Pairs]
    """For each rhythm that the feed might have, which versions are in phase with which."""
    counterparts: Pairs
    """The versions in phase, in the rhythm that is likeliest."""


def timeline_of(versions: Sequence[Observation]) -> Phases:
    """Places the versions in time, by the first clock on which they move steadily forward.

    `versions` are oldest first, and end with the one being judged.
    """
    for hours in _clocks(versions):
        gaps = np.diff(hours)
        step = float(np.median(gaps))
        if step >= _LEAST_ARRIVAL_STEP and np.mean(gaps > step / 10) >= _LEAST_SHARE_FORWARD and gaps[-1] != 0:
            rhythms = _rhythms(hours, step)
            seen = (rhythm for rhythm in rhythms if rhythm[-1, :-1].any())
            return Phases((hours - hours[-1]) / step, rhythms, next(seen, np.eye(len(hours), dtype=bool)))
    order = np.arange(1.0 - len(versions), 1.0)
    rhythms = [_in_phase(order, cycle, 0.5) for cycle in _CYCLES_IN_ORDER]
    return Phases(order, rhythms, rhythms[0])


def _clocks(versions: Sequence[Observation]) -> Iterator[Floats]:
    """Hours since 1970, by each account of them."""
    dated = []
    for name, column in sorted(versions[-1].profile.columns.items()):
        if column.kind in ("date", "timestamp") and column.histogram:
            hours = np.array([_hours_in(version, name) for version in versions])
            known = np.flatnonzero(~np.isnan(hours[:, 0]))
            if len(known) >= 0.7 * len(versions):
                dated += [np.interp(np.arange(len(versions)), known, clock[known]) for clock in hours.T]
    yield from sorted(dated, key=_unevenness)
    yield np.array([version.at.timestamp() / 3600 for version in versions])


def _hours_in(version: Observation, name: str) -> Floats:
    column = version.profile.columns.get(name)
    if column and column.kind in ("date", "timestamp") and column.histogram:
        return column.histogram.quantiles(_MEDIAN_AND_LATEST)
    return np.full(2, np.nan)


def _unevenness(hours: Floats) -> float:
    gaps = np.diff(hours)
    step = np.median(gaps)
    return float(np.mean(np.abs(gaps - step)) / step) if step > 0 else np.inf


def _rhythms(hours: Floats, step: float) -> list[Pairs]:
    if step > _WEEK / 2:
        return []
    weekend = (hours // _DAY + 3) % 7 >= 5  # 1970 began on a Thursday
    same_kind_of_day = weekend[:, None] == weekend
    weekly = _in_phase(hours, _WEEK, min(step, _DAY) / 2)
    if step > 0.75 * _DAY:
        return [weekly, same_kind_of_day]
    daily = _in_phase(hours, _DAY, step / 2)
    return [weekly, daily & same_kind_of_day, daily]


def _in_phase(times: Floats, cycle: float, tolerance: float) -> Pairs:
    return np.abs((times[:, None] - times + cycle / 2) % cycle - cycle / 2) < tolerance
