"""Splits one block of CSV bytes into rows of text, and decides which rows count and which are malformed."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from dq_platform import limits
from dq_platform.model.columns import MALFORMED_TEXT, NOT_DATA_CAUSES, ROW_CAUSE
from dq_platform.model.dataset import Dataset
from dq_platform.readers import exports, non_data_lines
from dq_platform.readers.blocks import Assumptions, Shape
from dq_platform.readers.grammar import Grammar, is_whole, leading
from dq_platform.readers.header import Layout
from dq_platform.readers.spans import ROW_TOO_LONG
from dq_platform.readers.text import BrokenBlock, wrong_encoding

_UNCLOSED = (
    "A quote that opens in the row on line {line} is never closed "
    f"(or not within the limit of {limits.ROW_BYTES // limits.MIB} MiB for a row). Close it, or remove it. "
    "If the file's quotes are only text, set `source.quote: none`."
)
_AFTER_A_QUOTE = "has text after a closing quote; see `source.quote` and `source.escape`"
_BYTES_IN_CACHE = 262_144


@dataclass(frozen=True)
class TextRows:
    """One block's rows as text, and what was noticed about their shape."""

    cells: pl.DataFrame
    """One column for each position that is declared, with MALFORMED_TEXT and ROW_CAUSE."""
    shape: Shape
    is_bare: bool = False
    """No cell has white space or anything but ASCII."""
    offsets: pl.Series | None = None
    """Where in the block each row starts. The quick parser does not know."""


@dataclass(frozen=True)
class _Bytes:
    """What is in a block, counted once."""

    separators: int
    line_feeds: int
    others: int
    """White space, quotes and whatever is not ASCII. Most machine-written files have none."""

    @classmethod
    def count(cls, data: bytes, separator: str) -> "_Bytes":
        """Counts a block's separators, line feeds and other bytes that need care."""
        content, totals = np.frombuffer(data, np.int8), np.zeros(3, np.int64)
        for start in range(0, len(data), _BYTES_IN_CACHE):
            part = content[start : start + _BYTES_IN_CACHE]
            totals += [
                np.count_nonzero(found) for found in (part == ord(separator) % 128, part == ord("\n"), part <= ord('"'))
            ]
        separators, line_feeds, low = totals.tolist()
        return cls(separators, line_feeds, low - line_feeds - (separators if separator <= '"' else 0))


def split_rows(
    data: bytes, dataset: Dataset, layout: Layout, assumed: Assumptions, not_rows: Mapping[int, str]
) -> TextRows:
    """Splits a block into rows and cells. `not_rows` gives the offset and the cause of lines that are to have none."""
    grammar, width = layout.grammar, layout.width + assumed.surplus_cells
    counted = _Bytes.count(data, grammar.separator)
    is_marked = any(each.encode() in data for each in grammar.quote + grammar.escape if counted.others or each != '"')
    try:
        text = data.decode() if is_marked or (counted.others and not data.isascii()) else ""
    except UnicodeDecodeError as error:
        raise BrokenBlock(wrong_encoding("UTF-8"), error.start) from None
    is_special = not (grammar.separator + grammar.quote).isascii() or (grammar.escape and grammar.escape in text)
    plain = None if layout.is_export or not_rows or is_special else _plain_rows(data, text, counted, layout, width)
    return plain or any_rows(text or data.decode(), dataset, layout, assumed, not_rows)


def _plain_rows(data: bytes, text: str, counted: _Bytes, layout: Layout, width: int) -> TextRows | None:
    """Polars' own parser, for a block on which none of the rules in `any_rows` has anything to say."""
    grammar = layout.grammar
    separator, quoted = grammar.separator, grammar.bears_on(text)
    returns = data.count(b"\r") if counted.others and b"\r" in data else 0
    if not data.endswith(b"\n") or "\ufeff" in text or (returns and returns != data.count(b"\r\n")):
        return None
    if (quoted and not is_whole(text, layout.grammar.plain_rows)) or _may_hold_a_long_row(data):
        return None
    surplus = [str(at) for at in {*range(layout.width, width), layout.named_width} if at < width]
    declared = [str(at) for at in sorted(layout.positions.values())]
    schema = dict.fromkeys(map(str, range(width)), pl.String)
    try:
        parsed = pl.scan_csv(
            data, has_header=False, separator=separator, quote_char=grammar.quote if quoted else None, schema=schema
        )
        cells = parsed.select(list(dict.fromkeys([*declared, *surplus, str(width - 1)]))).collect()
    except pl.exceptions.PolarsError:
        return None
    # Polars pads short rows and may cut long ones. With none short, the total shows that none is long.
    none_short = not quoted and not cells[str(width - 1)].has_nulls()
    is_even = counted.separators == len(cells) * (width - 1) if none_short else _all_of_width(data, grammar, width)
    if not is_even or len(cells) != counted.line_feeds or any(cells[at].count() for at in surplus):
        return None
    if layout.upper_names or _may_hold_a_row_to_skip(cells[declared], layout):
        return None
    rows = cells.select(*declared, *(pl.lit(None, pl.String).alias(each.value) for each in (MALFORMED_TEXT, ROW_CAUSE)))
    last = cells[str(layout.width - 1)] if str(layout.width - 1) in cells else cells[str(width - 1)]
    return TextRows(
        rows,
        Shape(len(cells), 0, last.null_count() + (int((last == "").sum()) if quoted else 0), width),
        is_bare=counted.others == returns,
    )


def _may_hold_a_long_row(data: bytes) -> bool:
    half = limits.ROW_BYTES // 2
    return any(data.find(b"\n", start, start + half) < 0 for start in range(0, len(data), half))


def _may_hold_a_row_to_skip(cells: pl.DataFrame, layout: Layout) -> bool:
    """An empty row or a repeated header. The range of the first column usually rules out both."""
    first = cells.to_series()
    lowest, highest = str(first.min() or ""), str(first.max() or "")
    if (
        non_data_lines.may_be_a_name(lowest, highest, layout)
        and first.str.contains(non_data_lines.name_pattern(layout)).any()
    ):
        return True
    if not first.has_nulls() and lowest >= "!" and highest < "\x85":
        return False
    doubtful = cells.filter(first.is_null() | (first < "!") | (first >= "\x85"))
    return bool(doubtful.select(pl.all_horizontal(pl.all().str.strip_chars().fill_null("") == "").any()).item())


def _all_of_width(data: bytes, grammar: Grammar, width: int) -> bool:
    separator, kept = grammar.separator, f"{grammar.separator}{grammar.quote}\n".encode()
    skeleton = np.frombuffer(data.translate(None, bytes(set(range(256)) - set(kept))), np.uint8)
    quotes = skeleton == ord(grammar.quote or "\0")
    outside: bytes = skeleton[~(np.logical_xor.accumulate(quotes) | quotes)].tobytes()
    return outside == f"{separator * (width - 1)}\n".encode() * outside.count(b"\n")


def any_rows(
    text: str, dataset: Dataset, layout: Layout, assumed: Assumptions, not_rows: Mapping[int, str]
) -> TextRows:
    """Splits a block by every rule, and notes where each row starts."""
    grammar, width, ended = layout.grammar, layout.width + assumed.surplus_cells, text.endswith(("\n", "\r"))
    text, cells, cause = text if ended else text + "\n", pl.col("cells"), pl.col(ROW_CAUSE.value)
    if grammar.bears_on(text) and not is_whole(text, f"(?:{grammar.row})*"):
        raise BrokenBlock(_UNCLOSED, len(leading(text, f"(?:{grammar.row})*").encode()))
    rows = grammar.rows(text)
    rows = rows.with_columns(_fault_of_shape(dataset, layout, width, ended).alias(ROW_CAUSE.value))
    _refuse(rows, pl.col("row").str.len_bytes() > limits.ROW_BYTES, ROW_TOO_LONG)
    rows = rows.filter(~_is_blank(cells))
    rows = rows.filter(~pl.col("offset").is_in(non_data_lines.repeated_headers(rows, layout)))
    known = pl.col("offset").replace_strict(dict(not_rows), default=None, return_dtype=pl.String)
    if grammar.quote and len(tall := rows.filter(pl.col("row").str.contains(r"[\r\n]") & known.is_null())):
        swallows = non_data_lines.swallows_rows(dataset, layout, width, cause.is_not_null())
        _refuse(tall, swallows, non_data_lines.SWALLOWED)
    split = pl.when(non_data_lines.splits_a_number(dataset, layout)).then(pl.lit("has a number split at its comma"))
    rows = rows.with_columns(pl.coalesce(known, cause, split).alias(ROW_CAUSE.value))
    declared = {at: cells.list.get(at, null_on_oob=True) for at in layout.positions.values()}
    if layout.is_export and exports.RAW_ROW in layout.names:
        original = exports.restored(cells.list.get(layout.names.index(exports.RAW_ROW), null_on_oob=True))
        untouched = (_is_blank(pl.concat_list(declared.values())) & (original != "")).fill_null(False)
        unmended = pl.when(untouched).then(pl.lit("has not had its cells filled in")).otherwise(cause)
        rows = rows.with_columns(
            unmended.alias(ROW_CAUSE.value), row=pl.when(untouched).then(original).otherwise("row")
        )
    count, sound = cells.list.len(), cause.is_null()
    shape = rows.select(
        full=(sound & (count >= layout.width)).sum(),
        short=(sound & (count < layout.width)).sum(),
        padded=(sound & (cells.list.get(layout.width - 1, null_on_oob=True) == "")).sum(),
        fewest=count.filter(~cause.is_in(NOT_DATA_CAUSES).fill_null(False)).min(),
    )
    if assumed.short_rows_fail:
        lost = pl.when(count < layout.width).then(_cell_count(layout))
        rows = rows.with_columns(pl.coalesce(cause, lost).alias(ROW_CAUSE.value))
    kept = rows.select(
        *(pl.when(sound & (cell != "")).then(cell).alias(str(at)) for at, cell in declared.items()),
        pl.when(~sound).then("row").alias(MALFORMED_TEXT.value),
        cause,
    )
    return TextRows(kept, Shape(*shape.row(0)), offsets=rows["offset"])


def _cell_count(layout: Layout) -> pl.Expr:
    count, expected = pl.col("cells").list.len(), "the header" if layout.names else "the declaration"
    noun = pl.when(count == 1).then(pl.lit("cell")).otherwise(pl.lit("cells"))
    return pl.format(f"has {{}} {{}}, {expected} {layout.width}", count, noun)


def _fault_of_shape(dataset: Dataset, layout: Layout, width: int, ended: bool) -> pl.Expr:
    cells, count = pl.col("cells"), pl.col("cells").list.len()
    needed = max((layout.positions.get(slot.index, -1) + 1 for slot in dataset.slots if slot.required), default=0)
    is_cut_short = (count < layout.width) & (pl.col("offset") == pl.col("offset").max()) & (not ended)
    misfits = (count > width) | (count < needed) | is_cut_short
    if width > layout.width:
        misfits |= ~_is_blank(cells.list.slice(layout.width))
    return pl.when(~pl.col("sound")).then(pl.lit(_AFTER_A_QUOTE)).when(misfits).then(_cell_count(layout))


def _is_blank(cells: pl.Expr) -> pl.Expr:
    return cells.list.join("").str.strip_chars() == ""


def _refuse(rows: pl.DataFrame, condition: pl.Expr, message: str) -> None:
    found = rows.filter(condition)
    if len(found):
        raise BrokenBlock(message, found["offset"][0])
