"""One column of cells to its declared type. The plain form is tried first, and only the rest is thought about."""

from collections import Counter
from dataclasses import dataclass

import polars as pl

from dq_platform.model import types
from dq_platform.model.columns import Column, Slot
from dq_platform.reading import moments, numbers
from dq_platform.reading.conventions import Votes

_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0"), False)


@dataclass(frozen=True)
class Cells:
    value: pl.Series
    text: pl.Series | None
    unreadable: pl.Series | None
    votes: Votes

    def columns(self, slot: Slot) -> list[pl.Series]:
        length = len(self.value)
        text = pl.repeat(None, length, dtype=pl.String, eager=True) if self.text is None else self.text
        unreadable = pl.repeat(False, length, eager=True) if self.unreadable is None else self.unreadable
        return [
            self.value.alias(slot.value.value),
            text.alias(slot.text.value),
            unreadable.alias(slot.unreadable.value),
        ]


def _cleaned(text: pl.Series, column: Column, is_bare: bool) -> pl.Series:
    if not is_bare:
        text = text.str.strip_chars()
    if column.nulls or not is_bare:
        is_null = text.is_in(["", *column.nulls]) if column.nulls else text == ""
        text = text.set(is_null, None) if is_null.any() else text
    return text


def from_text(raw: pl.Series, column: Column, convention: str | None, is_bare: bool, is_ascii: bool) -> Cells:
    """`is_bare` promises that no cell is empty text or has white space, and `is_ascii` that none has an accent."""
    text = _cleaned(raw, column, is_bare)
    if column.type == types.STRING:
        if column.case:
            text = text.str.to_uppercase() if column.case == "upper" else text.str.to_lowercase()
        if not is_ascii and (text.str.len_bytes() != text.str.len_chars()).any():
            text = text.str.normalize("NFC")  # é is one key, whether it was typed on a Mac or not
        return Cells(text, None if text is raw else raw, None, Counter())

    votes: Votes = Counter()
    if column.type == types.BOOLEAN:
        value = text.str.to_lowercase().replace_strict(_BOOLEANS, default=None, return_dtype=pl.Boolean)
        return Cells(value, raw, value.is_null() & text.is_not_null(), votes)
    assert convention
    if column.type.is_number:
        value, votes = numbers.plain_numbers(text, column.type, convention)
    else:
        value = moments.plain_moments(text, column)
    others = (value.is_null() & text.is_not_null()).arg_true()
    if len(others):
        if column.type.is_number:
            found, more = numbers.any_numbers(text.gather(others), column.type, convention)
        else:
            found, more = moments.any_moments(text.gather(others), column, convention)
        votes.update(more)
        if found.null_count() < len(found):
            value = (
                value.to_physical().scatter(others, found.to_physical()).cast(value.dtype)
                if column.type.is_temporal
                else value.scatter(others, found)
            )
    return Cells(value, raw, value.is_null() & text.is_not_null(), votes)
