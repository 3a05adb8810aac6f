"""Finds what columns a delivery has, when no dataset says what to look for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median_high

import polars as pl

from dq_platform import limits
from dq_platform.expressions import types
from dq_platform.expressions.types import Type
from dq_platform.lake.delivery import DeliveredFile
from dq_platform.lake.location import Location
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable
from dq_platform.model.fields import plain_name
from dq_platform.model.sources import NONE, SEPARATORS
from dq_platform.readers import json_documents, json_lines, parquet_file, quoting
from dq_platform.readers.delivery import OpenDelivery, open_delivery
from dq_platform.readers.files import WORKBOOKS, OpenFile
from dq_platform.readers.footers import DASHES
from dq_platform.readers.grammar import Grammar, as_text, leading
from dq_platform.readers.header import HEAD_BYTES, find_layout, grammars_for, has_single_quotes
from dq_platform.readers.json_keys import Parents, closest_keys, name_of
from dq_platform.readers.likely_header import Rows, filled, is_data, last_filled, likely_header
from dq_platform.readers.parquet_columns import StoredColumn, stored_columns
from dq_platform.readers.parts import naming
from dq_platform.readers.spans import one_by_one
from dq_platform.readers.text import NOT_TEXT, EncodingInDoubt

_ANYTHING = Dataset.model_validate(
    {"version": 1, "name": "any", "source": {"header": False}, "columns": {"any": {"type": "string"}}}
)
_ROWS = 3 * limits.TITLE_LINES
_Settings = dict[str, str | bool]


@dataclass(frozen=True)
class Outline:
    """A delivery's columns, and the settings that are needed to read them."""

    names: list[str]
    """As written, so some may be blank or repeated."""
    stored: dict[str, Type | None] = field(default_factory=dict)
    """The format's own types, if it has any. None where a column does not hold single values."""
    source: _Settings = field(default_factory=dict)
    """Settings without which the file would be read otherwise."""
    usual_mark: str = "."


def outline(files: Sequence[DeliveredFile], scratch: Location) -> tuple[OpenDelivery, Outline]:
    """Opens a delivery, and finds its columns: those of its largest file, then those that its folders name."""
    try:
        delivery = open_delivery(_ANYTHING, files, scratch)
    except EncodingInDoubt:  # a draft says what it assumed, for its author to correct
        western = _ANYTHING.files.model_copy(update={"encoding": "cp1252"})
        delivery = open_delivery(_ANYTHING.changed(source=western), files, scratch)
    largest = max(delivery.parts, key=lambda part: part.file.expanded_size)
    with naming(largest.name if delivery.names else None):
        found = _of_file(largest.file)
    own, encoding = set(map(plain_name, found.names)), largest.file.encoding
    folders = {plain_name(name): name for part in delivery.parts for name in part.values}
    source = found.source | ({"encoding": encoding} if encoding and not encoding.startswith("utf") else {})
    names = [*found.names, *(folders[name] for name in folders if name not in own)]
    return delivery, replace(found, names=names, source=source)


def _of_file(opened: OpenFile) -> Outline:
    if opened.format == "csv":
        return _of_csv(opened)
    if opened.format in WORKBOOKS:
        return _of_workbook(opened)
    if opened.format == "jsonl":
        return _of_json(opened)
    stored = stored_columns(parquet_file.metadata_of(opened.content))
    return Outline([each.name for each in stored], {each.name: _own_type(each) for each in stored})


def _own_type(column: StoredColumn) -> Type | None:
    kind = column.kind
    if column.special == "UUID" or isinstance(kind, pl.Extension):
        return types.STRING
    if kind.is_nested() or kind == pl.Binary:
        return None
    if isinstance(kind, pl.Decimal):
        return types.decimal(kind.precision or types.MAX_PRECISION, kind.scale)
    if kind.is_integer():
        return types.decimal(20, 0) if kind == pl.UInt64 else types.INTEGER
    plain: dict[object, Type] = {pl.Boolean: types.BOOLEAN, pl.Date: types.DATE, pl.Datetime: types.TIMESTAMP}
    return types.FLOAT if kind.is_float() else plain.get(kind.base_type(), types.STRING)


def _of_json(file: OpenFile) -> Outline:
    """Of the array of objects with the most cells, if the file is one object around it."""
    start = json_documents.start_of(file.content)
    arrays = start.keys_in_arrays if start.is_one_value else {}
    records = max(arrays, key=lambda path: len(arrays[path]), default=None)
    lines = json_documents.as_lines(file.content, records, file.scratch)
    blocks, keys = json_lines.survey_keys(lines, one_by_one, Parents())
    columns = closest_keys(None, keys, partial(json_lines.share_lines, lines, blocks, one_by_one, Parents()))
    return Outline([name_of(each[0]) for each in columns], source={"records": records} if records else {})


def _of_workbook(file: OpenFile) -> Outline:
    """Of the visible sheet that is the fullest at its top."""
    from dq_platform.readers import sheets  # openpyxl is slow to import

    tops = sheets.visible_tops(file.format, file.content)
    if not tops:
        raise Unreadable("The workbook is empty: no visible sheet has a header or rows.")
    sheet = max(tops, key=lambda name: sum(map(filled, tops[name])))
    source: _Settings = {"sheet": sheet} if len(tops) > 1 else {}
    if is_data(header := likely_header(tops[sheet])):
        names = [f"column_{number}" for number in range(1, max(map(last_filled, tops[sheet])) + 1)]
        return Outline(names, source=source | {"header": False})
    return Outline(header, source=source)


def _of_csv(file: OpenFile) -> Outline:
    head = file.content.read(0, HEAD_BYTES)
    find_layout(_ANYTHING, head)  # refuses empty files
    if b"\0" in head[:4096]:
        raise Unreadable(NOT_TEXT)
    text = as_text(head).removeprefix("\ufeff") + "\n"
    grammars = grammars_for(_ANYTHING.files, head)
    usual, rare = grammars[: len(SEPARATORS)], grammars[len(SEPARATORS) :]
    # On a tie the comma loses, because it is the one that also stands inside numbers and prose.
    splits = {grammar: _rows(text, grammar) for grammar in (*reversed(usual), *rare)}
    found = max(splits, key=lambda it: (_evenness(splits[it]), it.separator == "," and not _evenness(splits[it])))
    grammar = _with_best_quoting(text, found, splits[found])
    if not (rows := _rows(text, grammar)):
        raise Unreadable("The file is empty: it has no header and no rows.")
    header, mark = likely_header(rows), "," if grammar.separator == ";" else "."
    source: _Settings = {} if grammar.quote == '"' else {"quote": grammar.quote or NONE}
    source |= {"escape": grammar.escape} if grammar.escape else {}
    if is_data(header):
        names = [f"column_{number}" for number in range(1, max(len(header), median_high(map(len, rows))) + 1)]
        return Outline(names, source={"header": False, "separator": grammar.separator, **source}, usual_mark=mark)
    return Outline(header, source=source, usual_mark=mark)


def _with_best_quoting(text: str, grammar: Grammar, rows: Rows) -> Grammar:
    """The usual quoting, unless the file has single quotes or a database's escapes, or another fits more rows."""
    lines = text.splitlines()[:_ROWS]
    if rows and (has_single_quotes(rows[0]) or quoting.are_single_quoted(lines[1:], grammar.separator)):
        grammar = replace(grammar, quote="'")
    start, is_tabbed = "\n".join(lines) + "\n", grammar.separator == "\t"
    cells = pl.Series([cell for row in rows for cell in row], dtype=pl.String)
    if is_tabbed and '\t"' not in start and quoting.has_escapes(cells, "\t"):
        return replace(grammar, quote="", escape="\\")
    if len(leading(text, f"(?:{grammar.sound_row})*")) >= len(start) - 1:
        return grammar
    options = [grammar, replace(grammar, escape="\\"), *([replace(grammar, quote="")] if is_tabbed else [])]
    return max(options, key=lambda each: _evenness(_rows(start, each, only_sound=True)))


def _rows(text: str, grammar: Grammar, only_sound: bool = False) -> Rows:
    lines: pl.Series = pl.Series([text]).str.extract_all(grammar.row).item().head(_ROWS)
    rows = grammar.rows(lines.str.join("").item()).filter(pl.col("sound") | (not only_sound)) if len(lines) else None
    split = [] if rows is None else rows["cells"].list.eval(pl.element().str.strip_chars()).to_list()
    return [row for row in split if any(row) and not (len(row) == 1 and DASHES.fullmatch(row[0]))]


def _evenness(rows: Rows) -> int:
    table = [row for row in rows if not row[0].startswith("# ")] or rows
    widths = Counter(len(row) for row in table if len(row) > 1)
    ends_evenly = len(table) > 3 and len({len(row) for row in table[-4:]}) == 1 and len(table[-1]) > 1
    return widths.total() + max(widths.values()) if 3 * widths.total() > len(table) or ends_evenly else 0
