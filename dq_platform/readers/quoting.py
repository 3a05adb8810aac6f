"""Settles how a CSV file writes a quote inside a quoted cell, and refuses files that need to be told."""

import math
import re
from dataclasses import replace
from functools import partial

import polars as pl

from dq_platform.lake.location import Location
from dq_platform.model.errors import Unreadable
from dq_platform.readers import spans
from dq_platform.readers.grammar import Grammar, as_text, is_whole
from dq_platform.readers.spans import ParallelMap, Span

NULL_MARKER = "\\N"
UNTOLD_ESCAPES = (
    "Column {column} has a database's escapes, such as \\N for a null. Set `source.escape: '\\'`, with "
    "`source.quote: none` for PostgreSQL's COPY and MySQL's default. If they are text, set `source.escape: none`."
)
_AMBIGUOUS = (
    "A backslash stands before a quote, and the rows are well formed whether it is an escape or text. "
    "Set `source.escape: '\\'` or `source.escape: none`."
)
SINGLE_QUOTES = (
    "The cells stand between single quotes. Set `source.quote: \"'\"`, or `source.quote: '\"'` if those are text."
)


def with_best_escape(
    file: Location, body: Span, doubling: tuple[Grammar, list[Span]], block_bytes: int, parallel: ParallelMap
) -> tuple[Grammar, list[Span]]:
    """Gives the grammar and the blocks of the reading with fewer broken rows: doubled quotes, or backslashes."""
    grammar = replace(doubling[0], escape="\\")
    escaping = grammar, spans.split(file, body, grammar, block_bytes, parallel)[0]
    found = [parallel(partial(_faults, file, each), blocks) for each, blocks in (doubling, escaping)]
    if_doubled, if_escaped = (sum(broken for broken, _ in blocks) for blocks in found)
    if if_doubled == if_escaped == 0 and any(matters for _, matters in found[1]):
        raise Unreadable(_AMBIGUOUS)
    return escaping if if_escaped < if_doubled else doubling


def _faults(file: Location, grammar: Grammar, block: Span) -> tuple[float, bool]:
    """The rows with text after a closing quote, and whether a cell with an escaped quote starts with a quote."""
    text = as_text(block.read(file)) + "\n"
    if not is_whole(text, f"(?:{grammar.row})*"):
        return math.inf, True
    rows: pl.Series = pl.Series([text]).str.extract_all(grammar.row).item()
    quote, separator = pl.escape_regex(grammar.quote), rf"\x{{{ord(grammar.separator):x}}}"
    in_quotes = rows.str.contains(rf"(?:^|{separator})[ \t]*{quote}[^{quote}]*\\{quote}").any()
    return int((~rows.str.contains(rf"\A{grammar.sound_row}\z")).sum()), bool(in_quotes)


def has_escapes(cells: pl.Series, separator: str) -> bool:
    """Tells whether text has a database's null, or is tab-separated and has backslashes only as its escapes do."""
    marked = cells.filter(cells.str.contains("\\", literal=True))
    is_escaped = marked.str.contains(r"^(?:[^\\]|\\[\\tnr])*$") & ~marked.str.contains(r"^(?:[A-Za-z]:\\[tnr]|[{\[])")
    return (marked == NULL_MARKER).any() or (separator == "\t" and len(marked) > 0 and is_escaped.all())


def are_single_quoted(lines: list[str], separator: str) -> bool:
    """Tells whether each of a file's first rows has a cell between single quotes."""
    mark, filled = re.escape(separator), [line[:2000] for line in lines[:20] if line.strip()]
    quoted = re.compile(rf"(?:^|{mark}) *'(?:[^'\\]|\\.|'')*' *(?:{mark}|$)")
    return bool(filled) and all(quoted.search(line) and not re.search(f'(?:^|{mark})"', line) for line in filled)
