"""Finds a CSV file's header, and with it the separator and the quote."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, zip_longest

from dq_platform import limits
from dq_platform.expressions import types
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable
from dq_platform.model.fields import loose_name
from dq_platform.model.sources import AUTO, NONE, SEPARATORS, FileSource
from dq_platform.readers import exports
from dq_platform.readers.grammar import Grammar, as_text
from dq_platform.readers.names import Match, Names, Supplied, heading_of, looks_like_a_value, match_columns
from dq_platform.readers.text import NOT_TEXT

HEAD_BYTES = 4 * limits.MIB
_BOM = b"\xef\xbb\xbf"
_LINES_IN_A_HEADER = 20
_RARE_SEPARATORS = "~^\u00a6\u00a7\x01\x1f"


@dataclass(frozen=True)
class Layout:
    """Where a CSV file's rows start, how they are split, and where each declared column is in them."""

    grammar: Grammar
    names: tuple[str, ...]
    """The header's cells; none if the file has no header."""
    declared: Names
    match: Match
    width: int
    body_start: int
    upper_names: tuple[str, ...] = ()
    lower_names: tuple[str, ...] = ()
    """These two are the cells of a header in two rows, as they came."""

    @cached_property
    def positions(self) -> dict[int, int]:
        """Each declared column that the file has, by its slot, and its place in a row."""
        return self.match.positions

    @property
    def named_width(self) -> int:
        """The header's width, without the empty cells that spreadsheets pad it with."""
        return max((at + 1 for at, name in enumerate(self.names) if name.strip()), default=self.width)

    @property
    def is_export(self) -> bool:
        """Whether the header is that of a quarantine export."""
        return exports.MARKER in self.names


@dataclass(frozen=True)
class _Row:
    """One of a file's first rows, as one grammar splits it."""

    grammar: Grammar
    line: int
    end: int
    cells: list[str]
    parts: tuple[tuple[str, ...], ...] = ()
    """The two rows that were joined to make it, if they were."""


@dataclass(frozen=True)
class _Head:
    """The first bytes of a file, with the start of each line that is not empty."""

    data: bytes
    starts: list[int]

    def row(self, line: int, grammar: Grammar) -> _Row:
        """The row that starts on a line."""
        # It ends within these lines, and so is not searched for through the whole head each time.
        start, last = self.starts[line], line + _LINES_IN_A_HEADER
        piece = self.data[start : self.starts[last] if last < len(self.starts) else start + limits.MIB]
        text, cells = grammar.first_row(as_text(piece) + "\n")
        return _Row(grammar, line, min(start + len(text.encode()), len(self.data)), cells)

    def line(self, number: int) -> bytes:
        """The bytes of a line, with the empty lines below it."""
        start = self.starts[number]
        return self.data[start : self.starts[number + 1] if self.starts[number + 1 :] else start + limits.MIB]

    def below(self, row: _Row) -> _Row | None:
        """The row that starts where this one ends."""
        return self.row(self.starts.index(row.end), row.grammar) if row.end in self.starts else None


def grammars_for(source: FileSource, head: bytes) -> list[Grammar]:
    """Lists the grammars that a file with these first bytes may have, one for each possible separator."""
    quote = {AUTO: '"', NONE: ""}.get(source.quote, source.quote)
    escape = "" if source.escape in (AUTO, NONE, quote) else source.escape
    rare = (each for each in _RARE_SEPARATORS if each.encode() in head[:4096])
    # A database's tab-separated dump has escapes in place of quotes.
    tabs_quote = "" if escape and source.quote == AUTO and b'\t"' not in head and b'\n"' not in head else quote
    separators = source.separator or (*SEPARATORS, *rare)
    return [Grammar(each, tabs_quote if each == "\t" else quote, escape) for each in separators]


def find_layout(dataset: Dataset, data: bytes, supplied: Supplied = (), merged_up: Collection[int] = ()) -> Layout:
    """Finds a CSV file's layout from its first bytes, or raises Unreadable.

    `merged_up` has the lines of a sheet in which a cell is merged with the one above it.
    """
    if not data.removeprefix(_BOM).strip():
        raise Unreadable("The file is empty: it has no header and no rows.")
    skipped = len(_BOM) if data.startswith(_BOM) else 0
    lines = islice(re.finditer(rb"[^\r\n]+", data[skipped:]), limits.TITLE_LINES)
    head, declared = _Head(data, [skipped + line.start() for line in lines]), Names(dataset)
    is_export = exports.MARKER.encode() in head.line(0)
    grammars = grammars_for(FileSource() if is_export else dataset.files, data)
    if not (dataset.files.header or is_export):
        return _without_header(declared, head, grammars, supplied)

    header = _best_header(declared, head, grammars)
    if b"\0" in data[:4096] if header is None else "\0" in "".join(header.cells):
        raise Unreadable(NOT_TEXT)
    if header and exports.MASKED in header.cells:
        raise Unreadable("This export has its pii columns masked. Export it again with --show-pii, and correct that.")
    if header and dataset.files.quote == AUTO and has_single_quotes(header.cells):
        header = head.row(header.line, replace(header.grammar, quote="'"))
    if header and not is_export:
        header = _with_second_row(declared, head, header, merged_up)
        _refuse_a_row(declared, header, supplied)
    match = match_columns(declared, header.cells if header else [], supplied)
    assert header
    if header.line:
        match = replace(match, drift=(*match.drift, f"lines skipped above the header: {header.line}"))
    return Layout(header.grammar, tuple(header.cells), declared, match, len(header.cells), header.end, *header.parts)


def has_single_quotes(cells: Sequence[str]) -> bool:
    """Tells whether every name of a header stands between single quotes."""
    return all(re.fullmatch("'.*'", cell.strip()) for cell in cells if cell.strip())


def _named(declared: Names, cells: Sequence[str]) -> int:
    return len(declared.candidates(cells))


def _worth_trying(grammars: list[Grammar], line: bytes) -> list[Grammar]:
    """Without quotes or escapes, the separators that a line lacks all leave it whole, so one stands for them."""
    if any(each.bears_on(as_text(line)) for each in grammars):
        return grammars
    lacking = [each for each in grammars if each.separator.encode() not in line]
    return [each for each in grammars if each not in lacking[1:]]


def _best_header(declared: Names, head: _Head, grammars: list[Grammar]) -> _Row | None:
    """The line that names the most columns. Titles can name a few, as in `Region:,North`."""
    best, most = None, 0
    for number in range(len(head.starts)):
        line = head.line(number)
        letters = loose_name(line.decode(errors="replace"))
        if best and line.count(b'"') % 2 == 0 and sum(name in letters for name in declared.loose) <= most:
            continue
        for row in sorted(
            (head.row(number, each) for each in _worth_trying(grammars, line)), key=lambda it: -len(it.cells)
        ):
            named = _named(declared, row.cells)
            if named > most and best and _heads_rows(best, list(map(head.line, range(best.line + 1, number)))):
                return best  # so this is a second header, which reading the rows will report
            best, most = (row, named) if named > most else (best, most)
        if most == len(declared.slots):
            break
    return best


def _heads_rows(header: _Row, below: list[bytes]) -> bool:
    separator = header.grammar.separator.encode()
    return len(header.cells) > 1 and any(
        line.count(separator) >= len(header.cells) - 1 and line.strip(b" \t\r\n" + separator) for line in below
    )


def _with_second_row(declared: Names, head: _Head, header: _Row, merged_up: Collection[int]) -> _Row:
    """Joins a header with the row above or below it, where the two name more columns than it does alone."""
    places = declared.candidates(header.cells)
    is_complete = len(places) == len(declared.slots) and all(len(found) == 1 for found in places.values())
    if is_complete and header.line + 1 not in merged_up:
        return header
    above = head.row(header.line - 1, header.grammar) if header.line else None
    best, most = header, len(places)
    for upper, lower in ((above, header), (header, head.below(header))):
        if upper and lower and upper.end == head.starts[lower.line] and (names := _joined(declared, upper, lower)):
            named = _named(declared, names)
            if named > most or (named == most and lower.line in merged_up):
                parts = tuple(upper.cells), tuple(lower.cells)
                best, most = _Row(header.grammar, upper.line, lower.end, names, parts), named
    return best


def _joined(declared: Names, upper: _Row, lower: _Row) -> list[str] | None:
    """Each column's name in a header of two rows, or None if the lower one is data.

    A name in the upper row spans the empty cells to its right.
    """
    names, group = [], ""
    for over, under in zip_longest(map(str.strip, upper.cells), map(str.strip, lower.cells), fillvalue=""):
        group = over or group
        if under and under != group and (both := [it for it in _pairs(group, under) if declared.claims(it)]):
            names.append(both[0])
        elif under and not declared.claims(under) and declared.claims(over):
            if "".join(upper.cells[len(names) + 1 : len(names) + 2] or "-").strip():
                return None  # the name above spans no other column, so this is its value
            names.append(f"{over} {under}")
        else:
            names.append(under or over)
    return names


def _pairs(group: str, name: str) -> list[str]:
    return [f"{group} {name}", f"{name} {group}"] if group else []


def _refuse_a_row(declared: Names, header: _Row, supplied: Supplied) -> None:
    """In a file with no header, a cell of some row may happen to be a column's name."""
    found = declared.candidates(header.cells)
    expected = [slot for slot in declared.slots if slot.index not in supplied]
    if len(found) != 1 or len(expected) < 2 or len(header.cells) != len(expected):
        return
    (((index, _), places),) = found.items()
    slot, others = declared.slots[index], [cell for at, cell in enumerate(header.cells) if at not in places]
    others = [cell for cell in others if not declared.is_ignored(cell)]
    is_in_its_place = slot in expected and places == [expected.index(slot)]
    if slot.spec.type == types.STRING and (any(map(looks_like_a_value, others)) or (is_in_its_place and others[1:])):
        raise Unreadable(
            f"Line {header.line + 1} names only the column {slot.name}, and may be a row of data. If the file has no "
            "header, set `source.header: false`. If that is its header, "
            "list its other names in `aliases` or `source.ignore_columns`."
        )


def _without_header(declared: Names, head: _Head, grammars: list[Grammar], supplied: Supplied) -> Layout:
    every = [slot.index for slot in declared.slots]
    own = [index for index in every if index not in supplied] or every
    rows = [head.row(line, each) for line in range(min(len(head.starts), _LINES_IN_A_HEADER)) for each in grammars]
    widths = {len(every), len(own)} - {1}
    fitting = Counter(row.grammar for row in rows if len(row.cells) in widths).most_common(2)
    if fitting[1:] and 2 * fitting[1][1] > fitting[0][1]:
        one, other = (grammar.separator for grammar, _ in fitting)
        raise Unreadable(f"The rows can be split at {one!r} or at {other!r}. Set `source.separator`.")
    grammar = fitting[0][0] if fitting else max(rows, key=lambda row: len(row.cells) if widths else 0).grammar
    # Only the number of cells can tell whether the file repeats what its folders say.
    counts = Counter(len(row.cells) for row in rows if row.grammar == grammar)
    slots = every if counts[len(every)] > counts[len(own)] else own
    names = [declared.slots[index].name for index in slots]
    match = Match({index: [at] for at, index in enumerate(slots)}, tuple(map(heading_of, names)))
    return Layout(grammar, (), declared, match, len(slots), head.starts[0])
