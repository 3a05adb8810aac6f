"""Recognises lines that are valid CSV but are not the rows they seem to be, such as repeated headers.

The expressions here work on `row`, a row's text, and `cells`, the list of its cells.
"""

import os
import re
from collections.abc import Sequence

import polars as pl

from dq_platform.model.dataset import Dataset
from dq_platform.model.fields import loose_name
from dq_platform.readers.header import Layout
from dq_platform.readers.text import BrokenBlock

SWALLOWED = (
    "A quote that opens in the row on line {line} is not closed there, and takes in the rows below it. Close it, "
    "or remove it. If a cell is meant to hold such lines, set `source.rows_in_cells: true`."
)
_SECOND_HEADER = "Line {line} is a second header, with the columns in other places. Split the file there."
# Fewer separators than this inside a cell may well be an address.
_SUSPICIOUS_SEPARATORS = 4
_NOT_IN_A_NAME = r"[^\pL\pN]*"

_ROW, _CELLS = pl.col("row"), pl.col("cells")


def _cell(at: int) -> pl.Expr:
    return _CELLS.list.get(at, null_on_oob=True)


def _plain_names(layout: Layout) -> list[str]:
    written = {*layout.names, *layout.upper_names, *layout.lower_names}
    return [name for name in {*layout.declared.loose, *map(loose_name, written)} if name] if written else []


def may_be_a_name(lowest: str, highest: str, layout: Layout) -> bool:
    """Tells whether any text between these two could be a column's name. Numbers and prefixed ids cannot."""
    names, shared = _plain_names(layout), os.path.commonprefix([lowest, highest])  # noqa: RUF071
    if "0" <= lowest <= highest < ":":
        names = [name for name in names if name[0].isdigit()]
    return any(name.startswith(loose_name(f"x{shared}")[1:]) or name == shared for name in names)


def name_pattern(layout: Layout) -> str:
    """Gives a pattern that matches at least every spelling of a column's name, by how it starts."""
    starts = {re.match("[a-z0-9]{0,4}", name)[0] for name in _plain_names(layout)}  # type: ignore[index]
    letters = (
        [rf"(?:{letter}|[\xc0-\x{{17f}}])" if letter.isalpha() else letter for letter in it] for it in sorted(starts)
    )
    spaced = (_NOT_IN_A_NAME.join(start) if start else r"[^\x00-\x7f]|[^\pL\pN]$" for start in letters)
    return f"(?i)^{_NOT_IN_A_NAME}(?:{'|'.join(spaced)})"


def repeated_headers(rows: pl.DataFrame, layout: Layout) -> list[int]:
    """Gives the offsets of the rows that repeat the header.

    One with the columns elsewhere is refused, as it would put every row after it under the wrong names.
    """
    if not layout.names:
        return []
    names, cell = set(_plain_names(layout)), _CELLS.list.eval(pl.element().str.strip_chars()).list
    first = (
        cell.filter(pl.element() != "").list.first() if layout.upper_names else _cell(min(layout.positions.values()))
    )
    candidates = rows.filter(first.str.contains(name_pattern(layout)))
    spellings = [text for text in candidates.select(first.unique()).to_series() if loose_name(text) in names]
    headers = [_filled(each) for each in (layout.names, layout.upper_names, layout.lower_names) if each]
    own, repeats = layout.declared.candidates(layout.names), []
    for offset, cells in candidates.filter(first.is_in(spellings)).select("offset", "cells").iter_rows():
        places, filled = layout.declared.candidates(cells), _filled(cells)
        if filled in headers[1:] or (places == own and (len(places) > 1 or filled == headers[0])):
            repeats.append(offset)
        elif places != own and (sorted(filled) == sorted(headers[0]) or 2 * len(places) > max(2, len(own))):
            raise BrokenBlock(_SECOND_HEADER, offset)
    return repeats


def _filled(cells: Sequence[str]) -> list[str]:
    return list(filter(None, map(loose_name, cells)))


def swallows_rows(dataset: Dataset, layout: Layout, width: int, is_malformed: pl.Expr) -> pl.Expr:
    """Tells whether a row of several lines comes from a stray quote that a later stray quote closes."""
    separator = layout.grammar.separator
    lines = _ROW.str.extract_all(r"[^\r\n]+")
    counts = lines.list.eval(pl.element().str.count_matches(separator, literal=True))
    later, is_full = counts.list.slice(1), pl.element() >= width - 1
    starts_like_a_row = counts.list.first() >= width - 1
    mostly_rows = starts_like_a_row & (2 * later.list.eval(is_full).list.sum() > later.list.len() - 1) & (width > 1)

    first_cell = pl.element().str.split(separator).list.first().str.strip_chars(' "')
    shapes = lines.list.eval(first_cell.str.replace_all("[0-9]+", "9")).list.unique()
    numbered_alike = (shapes.list.len() == 1) & shapes.list.first().str.contains("9", literal=True)
    ditto_mark = _CELLS.list.eval(
        pl.element().str.starts_with(separator) & pl.element().str.ends_with(separator)
    ).list.any()
    like_rows = mostly_rows & ((later.list.sum() >= _SUSPICIOUS_SEPARATORS) | numbered_alike | ditto_mark)

    typed = [
        at
        for slot in dataset.slots
        if slot.spec.type.kind != "string" and (at := layout.positions.get(slot.index)) is not None
    ]
    in_a_typed_cell = [_cell(at).str.contains(r"\S\s*[\r\n]\s*\S") for at in typed]
    broken = pl.any_horizontal(is_malformed, *in_a_typed_cell) & (later.list.max() >= (width - 1) // 2)
    # Short only because the quote took in the separators of the rows that it swallowed.
    shortened = (_CELLS.list.len() < layout.width) & starts_like_a_row
    return broken | shortened | (like_rows & (not dataset.files.rows_in_cells))


def splits_a_number(dataset: Dataset, layout: Layout) -> pl.Expr:
    """Tells whether a row has a number that was split at its comma.

    Under a padded header, an unquoted 1,250.00 leaves the count right and pushes a cell into the padding.
    """
    if layout.grammar.separator != "," or layout.named_width == layout.width:
        return pl.lit(False)
    numbers = [
        at
        for slot in dataset.slots
        if slot.spec.type.is_number and (at := layout.positions.get(slot.index)) is not None
    ]
    halves = (
        _cell(at).str.contains(r"^\D*[0-9]+$") & _cell(at + 1).str.contains(r"^[0-9]{1,3}(?:\.[0-9]+)?\)?$")
        for at in numbers
    )
    return ((_cell(layout.named_width).str.strip_chars() != "") & pl.any_horizontal(False, *halves)).fill_null(False)
