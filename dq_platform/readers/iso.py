"""Reads ISO 8601 timestamps that are all laid out alike from their bytes, which is faster than parsing them."""

import re
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from dq_platform.readers.raw import bytes_of_length

UTC_MARKS = ("Z", "+00:00")
_LAYOUT = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?P<fraction>\.\d{1,6})?(?P<utc>Z|\+00:00)?)?", re.ASCII)


@cache
def _month_starts() -> NDArray[np.int32]:
    """In days since 1970, for each month from the year 0."""
    return (np.arange(10_001 * 12) - 1970 * 12).astype("datetime64[M]").astype("datetime64[D]").astype(np.int32)


def like_the_first(text: pl.Series) -> tuple[pl.Series, str]:
    """Reads the times that are laid out like the first value, and gives that value too. Others are null."""
    layout = next(filter(None, map(_LAYOUT.fullmatch, text.head(20).drop_nulls())), None)
    if layout is None:
        return pl.repeat(None, len(text), dtype=pl.Datetime("us"), eager=True), ""
    sample = layout[0].encode()
    present, content = bytes_of_length(text, len(sample))
    places = content.reshape(-1, len(sample)).T.copy()
    fits = np.ones(places.shape[1], bool)
    for at, character in enumerate(sample):
        if chr(character).isdigit() and not 0 <= layout.start("utc") <= at:
            places[at] -= ord("0")
            fits &= places[at] < 10
        else:
            fits &= places[at] == character

    def pair(at: int) -> NDArray[np.uint8]:
        return places[at] * np.uint8(10) + places[at + 1]  # type: ignore[no-any-return]

    year, month, day = pair(0).astype(np.int32) * 100 + pair(2), pair(5), pair(8)
    fits &= (year >= 1000) & (month >= 1) & (month <= 12) & (day >= 1)
    months = year * 12 + month - 1
    days = _month_starts().take(months, mode="clip") + day - 1
    fits &= days < _month_starts().take(months + 1, mode="clip")
    micros = days.astype(np.int64) * 86_400
    if len(sample) > len("2026-01-15"):
        hour, minute, second = pair(11), pair(14), pair(17)
        fits &= (hour < 24) & (minute < 60) & (second < 60)
        micros += (hour.astype(np.int32) * 60 + minute) * 60 + second
    micros *= 10**6
    for place in range(1, len(layout["fraction"] or "")):
        micros += places[layout.start("fraction") + place].astype(np.int32) * 10 ** (6 - place)

    found = pl.select(pl.when(pl.Series(fits)).then(pl.Series(micros))).to_series()
    if not present.all():
        found = found.gather((present.cum_sum() - 1).set(~present, None))
    return found.cast(pl.Datetime("us")), layout[0]
