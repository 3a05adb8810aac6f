"""Finds what columns a delivery has, when no dataset says what to look for."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import median_high

import polars as pl

from dq_platform import limits
from dq_platform.expressions import types
from dq_platform.expressions.types import Type
from dq_platform.lake.delivery import DeliveredFile
from dq_platform.lake.location import Location
from dq_platform.model.columns import Column
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable
from dq_platform.model.fields import plain_name
from dq_platform.model.sources import SEPARATORS
from dq_platform.readers import cells, json_lines
from dq_platform.readers.delivery import OpenDelivery, open_delivery
from dq_platform.readers.files import OpenFile
from dq_platform.readers.grammar import Grammar
from dq_platform.readers.header import HEAD_BYTES, find_layout
from dq_platform.readers.parts import naming
from dq_platform.readers.spans import one_by_one
from dq_platform.readers.text import NOT_TEXT

_ANYTHING = Dataset.model_validate(
    {"version": 1, "name": "any", "source": {"header": False}, "columns": {"any": {"type": "string"}}}
)
_ROWS = 3 * limits.TITLE_LINES
_NEARBY = 8
_Rows = list[list[str]]


@dataclass(frozen=True)
class Outline:
    """A delivery's columns, and the settings that are needed to read them."""

    names: list[str]
    """As written, so some may be blank or repeated."""
    stored: dict[str, Type | None] = field(default_factory=dict)
    """The format's own types, if it has any. None where a column does not hold single values."""
    source: dict[str, str | bool] = field(default_factory=dict)
    """Settings without which the file would be read otherwise."""
    usual_mark: str = "."


def outline(files: Sequence[DeliveredFile], scratch: Location) -> tuple[OpenDelivery, Outline]:
    """Opens a delivery, and finds its columns: those of its largest file, then those that its folders name."""
    delivery = open_delivery(_ANYTHING, files, scratch)
    largest = max(delivery.parts, key=lambda part: part.file.expanded_size)
    with naming(largest.name if delivery.names else None):
        found = _of_file(largest.file)
    own = set(map(plain_name, found.names))
    folders = {plain_name(name): name for part in delivery.parts for name in part.values}
    return delivery, replace(found, names=[*found.names, *(folders[name] for name in folders if name not in own)])


def _of_file(opened: OpenFile) -> Outline:
    if opened.format == "csv":
        return _of_csv(opened)
    if opened.format == "xlsx":
        return _of_workbook(opened)
    if opened.format == "jsonl":
        _, keys = json_lines.survey_keys(opened.content, one_by_one)
        return Outline(list({plain_name(name): name for name in keys.values()}.values()))
    schema = opened.content.scan_parquet().collect_schema()
    return Outline(schema.names(), {name: _own_type(kind) for name, kind in schema.items()})


def _own_type(kind: pl.DataType) -> Type | None:
    if kind.is_nested() or kind == pl.Binary:
        return None
    if isinstance(kind, pl.Decimal):
        return types.decimal(kind.precision or types.MAX_PRECISION, kind.scale)
    if kind.is_integer():
        return types.decimal(20, 0) if kind == pl.UInt64 else types.INTEGER
    plain: dict[object, Type] = {pl.Boolean: types.BOOLEAN, pl.Date: types.DATE, pl.Datetime: types.TIMESTAMP}
    return types.FLOAT if kind.is_float() else plain.get(kind.base_type(), types.STRING)


def _of_workbook(file: OpenFile) -> Outline:
    """Of the visible sheet that is the fullest at its top."""
    from dq_platform.readers import xlsx_file  # openpyxl is slow to import

    tops = xlsx_file.visible_tops(file.content)
    if not tops:
        raise Unreadable("The workbook is empty: no visible sheet has a header or rows.")
    sheet = max(tops, key=lambda name: sum(map(_filled, tops[name])))
    source: dict[str, str | bool] = {"sheet": sheet} if len(tops) > 1 else {}
    if _is_data(header := _header(tops[sheet])):
        names = [f"column_{number}" for number in range(1, max(map(_last_filled, tops[sheet])) + 1)]
        return Outline(names, source=source | {"header": False})
    return Outline(header, source=source)


def _of_csv(file: OpenFile) -> Outline:
    head = file.content.read(0, HEAD_BYTES)
    find_layout(_ANYTHING, head)  # refuses empty files
    if b"\0" in head[:4096]:
        raise Unreadable(NOT_TEXT)
    text = head.decode("utf-8-sig", errors="replace") + "\n"
    # On a tie the comma loses, because it is the one that also stands inside numbers and prose.
    splits = {separator: _rows(text, Grammar(separator)) for separator in reversed(SEPARATORS)}
    separator = max(splits, key=lambda each: (_evenness(splits[each]), each == "," and not _evenness(splits[each])))
    rows = splits[separator]
    if not rows:
        raise Unreadable("The file is empty: it has no header and no rows.")
    header, mark = _header(rows), "," if separator == ";" else "."
    if _is_data(header):
        names = [f"column_{number}" for number in range(1, max(len(header), median_high(map(len, rows))) + 1)]
        return Outline(names, source={"header": False, "separator": separator}, usual_mark=mark)
    return Outline(header, usual_mark=mark)


def _rows(text: str, grammar: Grammar) -> _Rows:
    lines = pl.Series([text]).str.extract_all(grammar.row).item().head(_ROWS).str.strip_chars_end("\r\n")
    split = grammar.cells(pl.first(), quoted=True).list.eval(grammar.unquoted(pl.element()).str.strip_chars())
    return [row for row in lines.to_frame().select(split).to_series().to_list() if any(row)]


def _evenness(rows: _Rows) -> int:
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return widths.total() + max(widths.values()) if 3 * widths.total() > len(rows) else 0


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _header(rows: _Rows) -> list[str]:
    """The first row that is about as full as the others, unless it is a title with names soon after it."""
    usual, width = median_high(map(_filled, rows)), median_high(map(_last_filled, rows))
    # A data frame's index has no name.
    at = next(at for at, row in enumerate(rows) if _filled(row) + (not row[0] and len(row) == 2) > 0.6 * usual)
    for later in range(at + 1, min(at + _NEARBY, len(rows) - 1)):
        row, below = rows[at], rows[later + 1 : later + _NEARBY]
        is_title = row[0].endswith(":") or _last_filled(row) < width
        could_head = _filled(rows[later]) >= max(usual, _filled(row)) and _last_filled(rows[later]) >= width
        if not (is_title or _is_data(row)):
            break
        if could_head and not _is_data(rows[later]) and (is_title or all(map(_is_data, below))):
            at = later
    return rows[at]


def _last_filled(row: list[str]) -> int:
    return max(at for at, cell in enumerate(row, 1) if cell)


def _is_data(row: list[str]) -> bool:
    """Numbers, dates and email addresses name no column, except for a run of years or days."""
    text = pl.Series(row, dtype=pl.String)
    if text.str.contains(r"^\S+@\S+\.\w+$").any():
        return True
    text = text.filter(text.str.contains("[0-9]"))
    if numbers := _readable(text, types.FLOAT, ".", ","):
        return not all(re.fullmatch("(?:19|20)[0-9]{2}", number) for number in numbers)
    return 0 < len(_readable(text, types.TIMESTAMP, "dmy", "mdy")) < 3


def _readable(text: pl.Series, kind: Type, *ways: str) -> set[str]:
    readings = (cells.from_text(text, Column(type=kind), way).value for way in ways if len(text))
    return {cell for values in readings for cell in text.filter(values.is_not_null())}
