"""Splits one block of CSV bytes into rows of text, and decides which rows count and which are malformed."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from dq_platform import limits
from dq_platform.model.columns import MALFORMED_TEXT
from dq_platform.model.dataset import Dataset
from dq_platform.readers import exports, non_data_lines
from dq_platform.readers.grammar import LINE_END, Grammar, is_whole, leading
from dq_platform.readers.header import Layout
from dq_platform.readers.spans import ROW_TOO_LONG
from dq_platform.readers.text import BrokenBlock, wrong_encoding

_UNCLOSED = (
    "A quote that opens in the row on line {line} is never closed "
    f"(or not within the limit of {limits.ROW_BYTES // limits.MIB} MiB for a row). Close it, or remove it."
)
_BYTES_IN_CACHE = 262_144


@dataclass(frozen=True)
class TextRows:
    """One block's rows as text, and what was noticed about their shape."""

    cells: pl.DataFrame
    """One column for each position that is declared, and MALFORMED_TEXT."""
    short: int = 0
    fewest_cells: int | None = None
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
                np.count_nonzero(found) for found in (part == ord(separator), part == ord("\n"), part <= ord('"'))
            ]
        separators, line_feeds, low = totals.tolist()
        return cls(separators, line_feeds, low - line_feeds - (separators if separator == "\t" else 0))


def split_rows(data: bytes, dataset: Dataset, layout: Layout, width: int, ends_file: bool) -> TextRows:
    """Splits a block into rows and cells. `width` is the header's, plus any empty cells that every row has."""
    counted = _Bytes.count(data, layout.grammar.separator)
    try:
        text = data.decode() if counted.others and (b'"' in data or not data.isascii()) else ""
    except UnicodeDecodeError as error:
        raise BrokenBlock(wrong_encoding("UTF-8"), error.start) from None
    has_footer = ends_file and non_data_lines.may_end_in_a_footer(data)
    plain = None if layout.is_export or has_footer else _plain_rows(data, text, counted, layout, width)
    return plain or _any_rows(text or data.decode(), dataset, layout, width, has_footer)


def row_offsets(data: bytes, dataset: Dataset, layout: Layout, width: int) -> pl.Series:
    """Gives the byte at which each row of `split_rows` starts."""
    offsets = _any_rows(data.decode(), dataset, layout, width, has_footer=False).offsets  # a footer is a row either way
    assert offsets is not None
    return offsets


def _plain_rows(data: bytes, text: str, counted: _Bytes, layout: Layout, width: int) -> TextRows | None:
    """Polars' own parser, for a block on which none of the rules in `_any_rows` has anything to say."""
    separator, quoted = layout.grammar.separator, '"' in text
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
            data, has_header=False, separator=separator, quote_char='"' if quoted else None, schema=schema
        )
        cells = parsed.select(list(dict.fromkeys([*declared, *surplus, str(width - 1)]))).collect()
    except pl.exceptions.PolarsError:
        return None
    # Polars pads short rows and may cut long ones. With none short, the total shows that none is long.
    none_short = not quoted and not cells[str(width - 1)].has_nulls()
    is_even = counted.separators == len(cells) * (width - 1) if none_short else _all_of_width(data, separator, width)
    if not is_even or len(cells) != counted.line_feeds or any(cells[at].count() for at in surplus):
        return None
    if _may_hold_a_row_to_skip(cells[declared], layout):
        return None
    rows = cells.select(*declared, pl.lit(None, pl.String).alias(MALFORMED_TEXT.value))
    return TextRows(rows, fewest_cells=width, is_bare=counted.others == returns)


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


def _all_of_width(data: bytes, separator: str, width: int) -> bool:
    skeleton = np.frombuffer(data.translate(None, bytes(set(range(256)) - set(f'{separator}"\n'.encode()))), np.uint8)
    quotes = skeleton == ord('"')
    outside: bytes = skeleton[~(np.logical_xor.accumulate(quotes) | quotes)].tobytes()
    return outside == f"{separator * (width - 1)}\n".encode() * outside.count(b"\n")


def _any_rows(text: str, dataset: Dataset, layout: Layout, width: int, has_footer: bool) -> TextRows:
    grammar, quoted, ended = layout.grammar, '"' in text, text.endswith(("\n", "\r"))
    rows = _tokenized(text if ended else text + "\n", grammar, quoted)
    cells, count = pl.col("cells"), pl.col("cells").list.len()
    is_last = pl.col("offset") == pl.col("offset").max()
    needed = max((layout.positions.get(slot.index, -1) + 1 for slot in dataset.slots if slot.required), default=0)
    rows = rows.with_columns(
        malformed=~pl.col("sound")
        | (count > width)
        | (count < needed)
        | ((count < layout.width) & is_last & (not ended))
    )
    if width > layout.width:
        rows = rows.with_columns(pl.col("malformed") | ~_is_blank(cells.list.slice(layout.width)))
    _refuse(rows, pl.col("row").str.len_bytes() > limits.ROW_BYTES, ROW_TOO_LONG)
    rows = rows.filter(~_is_blank(cells))
    rows = rows.filter(~pl.col("offset").is_in(non_data_lines.repeated_headers(rows, layout)))
    if quoted and len(tall := rows.filter(pl.col("row").str.contains(r"[\r\n]"))):
        _refuse(tall, non_data_lines.swallows_rows(dataset, layout, width), non_data_lines.SWALLOWED)
    rows = rows.with_columns(pl.col("malformed") | non_data_lines.splits_a_number(dataset, layout))
    if has_footer:
        rows = rows.with_columns(pl.col("malformed") | (is_last & non_data_lines.is_footer(layout)))
    declared = {at: cells.list.get(at, null_on_oob=True) for at in layout.positions.values()}
    if layout.is_export and exports.RAW_ROW in layout.names:
        original = exports.restored(cells.list.get(layout.names.index(exports.RAW_ROW), null_on_oob=True))
        untouched = (_is_blank(pl.concat_list(declared.values())) & (original != "")).fill_null(False)
        rows = rows.with_columns(
            pl.col("malformed") | untouched, row=pl.when(untouched).then(original).otherwise("row")
        )
    sound = ~pl.col("malformed")
    kept = rows.select(
        *(pl.when(sound & (cell != "")).then(cell).alias(str(at)) for at, cell in declared.items()),
        pl.when(~sound).then("row").alias(MALFORMED_TEXT.value),
    )
    short, fewest = rows.select(short=(sound & (count < layout.width)).sum(), fewest=count.min()).row(0)
    return TextRows(kept, short, fewest, offsets=rows["offset"])


def _tokenized(text: str, grammar: Grammar, quoted: bool) -> pl.DataFrame:
    pattern = grammar.row if quoted else rf"[^\r\n]*{LINE_END}"
    if quoted and not is_whole(text, f"(?:{pattern})*"):
        raise BrokenBlock(_UNCLOSED, len(leading(text, f"(?:{pattern})*").encode()))
    whole, size = pl.col("whole"), pl.col("whole").str.len_bytes()
    rows: pl.DataFrame = pl.Series([text]).str.extract_all(pattern).item().to_frame("whole")
    rows = rows.select(
        offset=size.cum_sum() - size,
        row=whole.str.strip_chars_end("\r\n").str.strip_prefix("\ufeff"),
        sound=whole.str.contains(rf"\A{grammar.sound_row}\z") if quoted else True,
    )
    cells = grammar.cells(pl.col("row"), quoted)
    return rows.with_columns(cells=cells.list.eval(grammar.unquoted(pl.element())) if quoted else cells)


def _is_blank(cells: pl.Expr) -> pl.Expr:
    return cells.list.join("").str.strip_chars() == ""


def _refuse(rows: pl.DataFrame, condition: pl.Expr, message: str) -> None:
    found = rows.filter(condition)
    if len(found):
        raise BrokenBlock(message, found["offset"][0])
