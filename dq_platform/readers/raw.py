"""Gives a column of text as plain bytes, for questions that are quicker to ask of all its cells at once."""

import numpy as np
import polars as pl
from numpy.typing import NDArray


def bytes_of(text: pl.Series) -> NDArray[np.uint8]:
    """Gives the cells end to end, perhaps with bytes that nulls hide."""
    return np.frombuffer(text.to_arrow(compat_level=pl.CompatLevel.oldest()).buffers()[2] or b"", np.uint8)


def bytes_of_length(text: pl.Series, length: int) -> tuple[pl.Series, NDArray[np.uint8]]:
    """Tells which cells have this many bytes, and gives those cells end to end."""
    has_length = (text.str.len_bytes() == length).fill_null(False)
    # A null may still have bytes behind it, so it is filtered out too.
    return has_length, bytes_of(text if has_length.all() else text.filter(has_length))
