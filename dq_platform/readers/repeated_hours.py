"""Tells the two passes through the hour that daylight saving repeats apart, in a series that is in order."""

from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

_NEIGHBOURS = 3
_PASSES: tuple[Literal["earliest", "latest"], ...] = ("earliest", "latest")
_Micros = NDArray[np.int64]


def resolved(moments: pl.Series, clock_times: pl.Series, zone: str) -> pl.Series:
    """Fills in the moments that are null because their clock time came twice, where the rows' order shows which."""
    first, second = (
        clock_times.dt.replace_time_zone(zone, ambiguous=which, non_existent="null").dt.convert_time_zone("UTC")
        for which in _PASSES
    )
    places = (moments.is_null() & (first != second)).arg_true().to_numpy().astype(np.int64)
    if not len(places):
        return moments
    early, late = (moments.zip_with(moments.is_not_null(), each).to_physical() for each in (first, second))
    filled = moments.to_physical().clone()
    for run in np.split(places, np.flatnonzero(np.diff(places) > 1) + 1):
        start, end = int(run[0]), int(run[-1]) + 1
        around = (early[max(0, start - _NEIGHBOURS) : start], early[end : end + _NEIGHBOURS])
        before, after, own, other = (each.drop_nulls().to_numpy() for each in (*around, early[run], late[run]))
        if (found := _in_order(before, own, other, after)) is not None:
            filled.scatter(run, found)
        elif (found := _in_order(after[::-1], own[::-1], other[::-1], before[::-1])) is not None:
            filled.scatter(run, found[::-1].copy())
    return filled.cast(moments.dtype)


def _in_order(before: _Micros, early: _Micros, late: _Micros, after: _Micros) -> _Micros | None:
    """The one reading of a run that rises with its neighbours, where the clock is seen to go back."""
    steps, shift = np.flatnonzero(np.diff(early) < 0), late[0] - early[0]
    # An hourly series has no step back, only the same time twice.
    is_hourly = len(early) == 2 and early[0] == early[1] and (early[0] - shift in before or late[1] + shift in after)
    is_hourly &= bool(np.diff(before).all() and np.diff(after).all())  # and not two series in one
    if not (len(steps) == 1 or is_hourly) or not len(before) + len(after):
        return None
    turn = 1 if is_hourly else steps[0] + 1
    found = np.concatenate([early[:turn], late[turn:]])
    is_one_night = found[-1] - found[0] < 2 * shift
    return found if is_one_night and (np.diff(np.concatenate([before, found, after])) >= 0).all() else None
