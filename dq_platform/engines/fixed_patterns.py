"""Patterns such as TX[0-9]{11}, with one range of characters in each place, matched on bytes.

Most patterns for ids are like this, and comparing bytes is several times faster than running a regex.
"""

import re

import numpy as np
import polars as pl

from dq_platform.readers.raw import bytes_of_length

Places = list[tuple[int, int]]
_ROWS_AT_ONCE = 16_384

# In the portable form that `model.expressions.patterns` writes, and only ASCII.
_CHARACTER = r"[A-Za-z0-9]|\\x\{[0-7]?[0-9A-F]\}"
_PLACE = rf"(?P<only>{_CHARACTER})|\[(?P<low>{_CHARACTER})-(?P<high>{_CHARACTER})\]"
_STEP = re.compile(rf"(?P<open>\(\?:)?(?:{_PLACE})(?(open)\)\{{(?P<times>\d+),(?P=times)\}})")


def _code(character: str) -> int:
    return int(character[3:-1], 16) if character.startswith("\\") else ord(character)


def places_of(pattern: str) -> Places:
    """The lowest and highest byte for each place of a fixed pattern. Empty for any other kind of pattern."""
    steps = list(_STEP.finditer(pattern))
    if "".join(step[0] for step in steps) != pattern:
        return []
    ranges = ((_code(step["only"] or step["low"]), _code(step["only"] or step["high"])) for step in steps)
    return [place for place, step in zip(ranges, steps, strict=True) for _ in range(int(step["times"] or 1))]


def matches(text: pl.Series, places: Places) -> pl.Series:
    """Whether each text has exactly these places, each with a byte in its range. Null stays null."""
    has_length, content = bytes_of_length(text, len(places))
    lowest, highest = np.tile(np.array(places, np.uint8).T, min(_ROWS_AT_ONCE, len(text) + 1))
    fits, width, ranges = np.ones(len(content) // len(places), bool), len(lowest), highest - lowest
    for start in range(0, len(content), width):
        part = content[start : start + width]
        # Below its range, a byte's difference wraps round to a large one.
        fits[(start + np.flatnonzero(part - lowest[: len(part)] > ranges[: len(part)])) // len(places)] = False
    found = has_length.to_numpy(writable=True)
    if not fits.all():
        found[found] = fits
    return pl.Series(found).set(text.is_null(), None) if text.has_nulls() else pl.Series(found)
