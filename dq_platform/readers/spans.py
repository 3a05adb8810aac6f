"""Cuts a CSV file into blocks of whole rows, without reading it from one end to the other in one process.

The file is cut at line ends. Each piece is then asked whether it ends inside a quoted cell, and a
cut that fell inside one is moved to the end of that row.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

from dq_platform import limits
from dq_platform.lake.location import Location
from dq_platform.model.errors import Unreadable
from dq_platform.readers.grammar import Grammar, is_whole, leading
from dq_platform.readers.text import line_at

ParallelMap = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]
ROW_TOO_LONG = f"The row on line {{line}} is longer than the limit of {limits.ROW_BYTES // limits.MIB} MiB."
_WINDOW = 65_536


@dataclass(frozen=True)
class Span:
    """A range of bytes in a file, without its end."""

    start: int
    end: int


def one_by_one(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Maps in this thread, as the `ParallelMap` for work that has no engine."""
    return list(map(function, items))


def at_line_ends(file: Location, body: Span, block_bytes: int) -> list[Span]:
    """Cuts a range into pieces of about `block_bytes` that end at line ends, whatever the quotes."""
    cuts = [body.start]
    while cuts[-1] < body.end:
        cuts.append(_after_line_end(file, cuts[-1] + block_bytes, body.end))
    return [Span(*pair) for pair in pairwise(cuts)]


def split(file: Location, body: Span, grammar: Grammar, block_bytes: int, parallel: ParallelMap) -> list[Span]:
    """Cuts a range into blocks of whole rows, never inside a quoted cell."""
    pieces = at_line_ends(file, body, block_bytes)
    if len(pieces) < 2:
        return pieces
    ends_open = parallel(partial(_ends_open, file, grammar), pieces)
    if not any(ends_open[:-1]):
        return pieces

    if_started_open = parallel(partial(_continuation, file, grammar), pieces)
    cuts, is_open, open_since = list[int](), False, 0
    for piece, from_closed, (row_end, from_open) in zip(pieces, ends_open, if_started_open, strict=True):
        if not is_open or row_end:
            cuts.append(piece.start + (row_end if is_open else 0))
            is_open, open_since = from_open if is_open else from_closed, piece.end
        elif piece.end - open_since > limits.ROW_BYTES:
            # The last block now ends inside a quote, and reading it reports the line.
            return [Span(*pair) for pair in pairwise([*cuts, open_since])]
    return [Span(start, end) for start, end in pairwise([*cuts, body.end]) if end > start]


def _after_line_end(file: Location, offset: int, size: int) -> int:
    for start in range(offset, size, _WINDOW):
        if found := re.search(rb"\r\n|\n|\r(?=.)", file.read(start, _WINDOW + 1), re.DOTALL):
            return start + found.end()
        if start - offset > limits.ROW_BYTES:
            raise Unreadable(ROW_TOO_LONG.format(line=line_at(file, offset)))
    return size


def _ends_open(file: Location, grammar: Grammar, piece: Span) -> bool:
    length, step = piece.end - piece.start, file.chunk_bytes
    if not any(b'"' in file.read(at, min(step, piece.end - at)) for at in range(piece.start, piece.end, step)):
        return False
    return not is_whole(file.read(piece.start, length).decode("latin-1") + "\n", f"(?:{grammar.row})*")


def _continuation(file: Location, grammar: Grammar, piece: Span) -> tuple[int, bool]:
    """For a piece that starts inside a quote: where that row ends (0 for never), and whether it ends in another."""
    # Latin-1 keeps one character for each byte, so lengths are offsets.
    text = '"' + file.read(piece.start, piece.end - piece.start).decode("latin-1")
    return max(0, len(leading(text, grammar.row)) - 1), not is_whole(text + "\n", f"(?:{grammar.row})*")
