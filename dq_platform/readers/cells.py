"""Converts one column of cells to its declared type. The plain form is tried first, as it is the quickest."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from dq_platform.expressions import types
from dq_platform.model.columns import Column, Slot
from dq_platform.readers import moments, numbers
from dq_platform.readers.conventions import Votes
from dq_platform.readers.raw import bytes_of

_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0"), False)


@dataclass(frozen=True)
class Cells:
    """One column's typed values, their text, which of them could not be read, and their votes."""

    value: pl.Series
    text: pl.Series | None
    unreadable: pl.Series | None
    votes: Votes

    def columns(self, slot: Slot) -> list[pl.Series | pl.Expr]:
        """Gives the slot's three fields. What is the same in every row is a constant, which takes no memory."""
        text = pl.lit(None, pl.String) if self.text is None else self.text
        unreadable = pl.lit(False) if self.unreadable is None else self.unreadable
        return [
            self.value.alias(slot.value.value),
            text.alias(slot.text.value),
            unreadable.alias(slot.unreadable.value),
        ]


def _in_case(text: pl.Series, case: str) -> pl.Series:
    if case == "lower":
        return text.str.to_lowercase()
    return text if bytes_of(text).max(initial=0) < ord("a") else text.str.to_uppercase()


def from_text(raw: pl.Series, column: Column, convention: str | None, is_bare: bool = False) -> Cells:
    """Types a column of text. `is_bare` promises that the cells are ASCII without white space, which saves looking."""
    # Most columns need no work. Whatever is not ASCII is negative here.
    lowest = ord("!") if is_bare else bytes_of(raw).view(np.int8).min(initial=127)
    text = raw if lowest > ord(" ") else raw.str.strip_chars()
    is_null = text.is_in(["", *column.nulls]) if column.nulls else text == ""
    text = text.set(is_null, None) if is_null.any() else text
    if column.type == types.STRING:
        text = _in_case(text, column.case) if column.case else text
        if lowest < 0:
            text = text.str.normalize("NFC")  # é is one key, whether it was typed on a Mac or not
        return Cells(text, None if text is raw else raw, None, Counter())

    if column.type == types.BOOLEAN:
        value = text.str.to_lowercase().replace_strict(_BOOLEANS, default=None, return_dtype=pl.Boolean)
        return Cells(value, raw, value.is_null() & text.is_not_null(), Counter())

    assert convention
    if column.type.is_number:
        value, votes = numbers.printed_numbers(text, column.type, convention)
        is_printed = True
        readers = [
            partial(read, type=column.type, mark=convention) for read in (numbers.plain_numbers, numbers.any_numbers)
        ]
    else:
        (value, is_printed), votes = moments.plain_moments(text, column), Counter()
        readers = [partial(moments.any_moments, column=column, order=convention)]
    kept = _only_where(raw, value.is_null()) if is_printed and text is raw else raw
    for read in readers:
        others = (value.is_null() & text.is_not_null()).arg_true()
        if len(others):
            found, more = read(text if len(others) == len(text) else text.gather(others))
            votes.update(more)
            value = _filled(value, others, found)
    return Cells(value, kept, value.is_null() & text.is_not_null(), votes)


def from_mixed(raw: pl.Series, is_number: pl.Series, column: Column, convention: str | None) -> Cells:
    """Types a column that the format stores partly as numbers and partly as text.

    Stored numbers have a point, and no say in the convention.
    """
    if not is_number.any():
        return from_text(raw, column, convention)
    stored = from_text(_only_where(raw, is_number), column, ".")
    if convention == ",":
        # Should the row be exported and read again, 1.234 must not become thousands.
        raw = raw.str.replace(".", ",", literal=True).zip_with(is_number, raw)
    elif is_number.all():
        return replace(stored, votes=Counter())
    texts = from_text(_only_where(raw, ~is_number), column, convention)
    value = stored.value.zip_with(is_number, texts.value)
    assert stored.unreadable is not None and texts.unreadable is not None
    return Cells(value, raw, stored.unreadable | texts.unreadable, texts.votes)


def _only_where(text: pl.Series, wanted: pl.Series) -> pl.Series:
    return text.to_frame().select(pl.when(wanted).then(pl.first())).to_series()


def _filled(values: pl.Series, places: pl.Series, found: pl.Series) -> pl.Series:
    if len(found) == len(values) or not found.count():
        return found if len(found) == len(values) else values
    return values.scatter(places, found)
