"""Finds the lines of a CSV file that were never meant as rows: dashes under the header, totals, and notes at the end.

Only the file's two ends are looked at, unless one of them has a total.
"""

import re
from collections.abc import Mapping, Sequence
from statistics import median_high

from dq_platform.lake.location import Location
from dq_platform.model.columns import NOTE, RULE
from dq_platform.readers import totals
from dq_platform.readers.grammar import Grammar, as_text, has, is_whole, leading
from dq_platform.readers.header import Layout
from dq_platform.readers.spans import ParallelMap, Span
from dq_platform.readers.totals import Line

_SAMPLE_BYTES, _GLANCE_BYTES, _MOST_LINES = 65_536, 4096, 300
CLOSING_LINE = re.compile(
    r"(?i)```|\\\.|\(?[0-9]+ (?:rows?|records?)(?: affected| selected| in set.*)?[.)]?"
    r"|\W*(?:eof|end of (?:file|report))\W*"
)
DASHES = re.compile(r"[-=_+|:\s]*[-=_]{2}[-=_+|:\s]*")
_NOTE_WORDS = r"(?:data )?sources?|(?:foot)?notes?(?: [0-9]+)?|quelle|fuente|fonte|completion time"
_SURELY_A_NOTE = rf"(?:{_NOTE_WORDS}) ?:(?:\s|$)|\u00a9|copyright (?:\(c\)|\u00a9|[0-9]{{4}})"
_NOTE_START = re.compile(f"(?i){_SURELY_A_NOTE}")
_BLOCK_START = re.compile(rf"(?i){_SURELY_A_NOTE}|(?:{_NOTE_WORDS})$|(?:generated|printed|exported|prepared)\b")
_FOOTNOTE_MARK = re.compile(r"[*\u2020\u2021#\u00b9\u00b2\u00b3]|[(\[]?[0-9a-z]{1,2}[)\]] |[0-9]{1,2}\. ")
_WORTH_A_LOOK = rf"(?i){totals.WORDS}|{_SURELY_A_NOTE}|\n[\s,;|]*\n\S"


def find(
    file: Location, layout: Layout, blocks: Sequence[Span], parallel: ParallelMap, known: Mapping[int, str] = {}
) -> dict[int, str]:
    """Gives the offset of each line that is not a row, with its cause. `known` are those that the format marks."""
    found, keeps_totals = dict(known), layout.declared.dataset.files.keep_totals
    body = Span(blocks[0].start, blocks[-1].end) if blocks else Span(0, 0)
    if layout.is_export or not _may_have_any(file, body, layout.grammar):
        return found
    first = _first_lines(file, body, layout.grammar)
    if first and layout.names and DASHES.fullmatch("".join(first[0].cells)) and _underlines(first[0], layout):
        found[first[0].offset] = RULE
    last = [line for line in _last_lines(file, body, layout.grammar) if found.get(line.offset) != RULE]
    is_ended = file.read(body.end - 1, 1) in b"\r\n"
    notes = _block_of_notes(last) or _notes(last, layout.named_width, known, is_ended)
    found = dict.fromkeys((line.offset for line in notes), NOTE) | found
    first, last = ([line for line in lines if line.offset not in found] for lines in (first, last))
    if keeps_totals:
        return found
    return found | totals.find(file, layout.grammar, blocks, parallel, first[:3], last, found.keys())


def _underlines(line: Line, layout: Layout) -> bool:
    """A row of data may have `--` for each missing value, but not dashes as long as the names above them."""
    return len(set(map(len, line.filled))) > 1 or len(line.filled[0]) > 2 or max(map(len, layout.names)) <= 2


def _may_have_any(file: Location, body: Span, grammar: Grammar) -> bool:
    """Spares a clean file the parsing of its ends."""
    start = as_text(Span(body.start, min(body.end, body.start + _GLANCE_BYTES)).read(file))
    end = as_text(Span(max(body.start, body.end - _GLANCE_BYTES), body.end).read(file))
    last = (end.rstrip(f" \t\r\n{grammar.separator}{grammar.quote}").splitlines() or [""])[-1]
    label, _, rest = last.partition(grammar.separator)
    is_row = label.strip(' "') and rest and not (label.count('"') % 2 or DASHES.fullmatch(label))
    has_dashes = re.match(r"[^\w\n]*(?:--|==|__)", start.lstrip())
    return bool(start.strip() and (not is_row or has_dashes or has(f"{start.rstrip()} {end}", _WORTH_A_LOOK)))


def _first_lines(file: Location, body: Span, grammar: Grammar) -> list[Line]:
    text = as_text(Span(body.start, min(body.end, body.start + _SAMPLE_BYTES)).read(file)) + "\n"
    return _lines(leading(text, f"(?:{grammar.row})*"), body.start, grammar)[:_MOST_LINES]


def _last_lines(file: Location, body: Span, grammar: Grammar) -> list[Line]:
    start = max(body.start, body.end - _SAMPLE_BYTES)
    data = Span(start, body.end).read(file) + b"\n"
    if start == body.start:
        text = as_text(data)
        return _lines(text, start, grammar)[-_MOST_LINES:] if is_whole(text, f"(?:{grammar.row})*") else []
    # The sample may start inside a quoted cell. From there, the quotes would not pair up.
    for line_end in list(re.finditer(rb"\r\n|\n|\r", data))[:_MOST_LINES]:
        if is_whole(text := as_text(data[line_end.end() :]), f"(?:{grammar.row})*"):
            return _lines(text, start + line_end.end(), grammar)[-_MOST_LINES:]
    return []


def _lines(text: str, start: int, grammar: Grammar) -> list[Line]:
    lines, follows_a_gap = [], False
    for offset, cells in grammar.rows(text).select("offset", "cells").iter_rows() if text else ():
        line = Line.of(start + offset, cells, follows_a_gap)
        lines += [line] if line.filled else []
        follows_a_gap = not line.filled
    return lines


def _block_of_notes(lines: list[Line]) -> list[Line]:
    """The lines after the data's only gap, if a heading such as Notes starts them and none is a full row."""
    gap = next((at for at, line in enumerate(lines) if at and line.follows_a_gap), None)
    if gap is None or not _BLOCK_START.match(lines[gap].filled[0]):
        return []
    fewest = min(len(line.filled) for line in lines[:gap] if not line.label or line is lines[0])
    return lines[gap:] if all(len(it.filled) < fewest or _NOTE_START.match(it.filled[0]) for it in lines[gap:]) else []


def _notes(lines: list[Line], width: int, totals: Mapping[int, str], is_ended: bool) -> list[Line]:
    """The lines from the first note on, where nothing that could be a row follows it."""
    end = len(lines)
    while end and (_says_so(lines[end - 1]) or _may_be_a_note(lines[end - 1], width)):
        end -= 1
    follows_a_total = bool(end) and lines[end - 1].offset in totals
    for at in range(end, len(lines)):
        rows, may_be_cut = [line for line in lines[:at] if line.offset not in totals], not (is_ended or lines[at + 1 :])
        if _says_so(lines[at]) or follows_a_total or _is_unlike(lines[at], rows, may_be_cut):
            return lines[at:]
    return []


def _says_so(line: Line) -> bool:
    joined = " ".join(line.filled)
    is_rule = len(line.filled[0]) > 2 and DASHES.fullmatch(joined)
    return bool(CLOSING_LINE.fullmatch(joined) or is_rule or (len(line.filled) < 3 and _NOTE_START.match(joined)))


def _may_be_a_note(line: Line, width: int) -> bool:
    """A lone cell, or a sentence that its own commas have split."""
    is_split = len(line.cells) < width and len(line.filled[0].split()) > 1
    return width > 1 and (len(line.filled) == 1 or is_split or (line.filled[0].endswith(":") and not line.filled[2:]))


def _is_unlike(line: Line, rows: list[Line], may_be_cut: bool) -> bool:
    """Whether a line differs so much from the rows above that it cannot be one with its other cells empty."""
    text = line.filled[0]
    at = line.cells.index(text)
    above = [row.cells[at] for row in rows if row.cells[at : at + 1] not in ([], [""])]
    if not (rows and re.search(r"[^\W\d_]{2}", text)):
        return False
    if line.follows_a_gap and not any(row.follows_a_gap for row in rows[1:]):
        return len(line.filled) < median_high(len(row.filled) for row in rows)
    words, most_words = len(text.split()), max((len(cell.split()) for cell in above), default=0)
    is_long = len(line.filled) == 1 and words > max(2, most_words + may_be_cut)
    is_marked = _FOOTNOTE_MARK.match(text) and not any(map(_FOOTNOTE_MARK.match, above))
    fewest_cells, fewest_filled = min(len(row.cells) for row in rows), min(len(row.filled) for row in rows)
    if len(line.filled) >= fewest_filled and len(line.cells) >= fewest_cells:  # a row above has just this shape
        return bool(is_marked or (is_long and words > 2 * most_words))
    is_labelled = re.search(":(?: |$)", text) and not any(re.search(":(?: |$)", cell) for cell in above)
    lacks_digits = above and all(re.search("[0-9]", cell) for cell in above) and not re.search("[0-9]", text)
    is_alone = words > 2 and not may_be_cut and (len(line.cells) < fewest_cells or fewest_filled > 2)
    return bool(is_marked or is_labelled or is_long or (len(line.filled) == 1 and (lacks_digits or is_alone)))
