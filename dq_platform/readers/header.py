"""Finds the header, the separator and where each declared column is."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import polars as pl

from dq_platform import limits
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable
from dq_platform.model.fields import fingerprint, plain_name
from dq_platform.model.records import Heading
from dq_platform.model.sources import SEPARATORS
from dq_platform.readers import exports
from dq_platform.readers.grammar import Grammar, leading
from dq_platform.readers.text import NOT_TEXT

HEAD_BYTES = 4 * limits.MIB
_BOM = b"\xef\xbb\xbf"
_NAMES_SHOWN = 10
_LINES_IN_A_HEADER = 20

Supplied = Collection[int]
"""The slots of the columns that a file may lack, because its folders give their values."""


@dataclass(frozen=True)
class Layout:
    """Where a CSV file's rows start, how they are split, and where each declared column is in them."""

    grammar: Grammar
    names: tuple[str, ...]
    """The header's cells; none if the file has no header."""
    positions: dict[int, int]
    """Each declared column that the file has, by its slot, and its place in a row."""
    width: int
    spellings: dict[str, int]
    """Every plain name of a declared column, and its slot."""
    body_start: int
    drift: tuple[str, ...] = ()

    @property
    def named_width(self) -> int:
        """The header's width, without the empty cells that spreadsheets pad it with."""
        return max((at + 1 for at, name in enumerate(self.names) if name.strip()), default=self.width)

    @property
    def is_export(self) -> bool:
        """Whether the header is that of a quarantine export."""
        return exports.MARKER in self.names


def spellings_of(dataset: Dataset) -> dict[str, int]:
    """Maps the plain form of every declared name and alias to its slot."""
    return {plain_name(name): slot.index for slot in dataset.slots for name in (slot.name, *slot.spec.aliases)}


def identity_of(name: str) -> str:
    """Hashes a column's name. The hash is too short to give it away, should the header really be a row."""
    return fingerprint(plain_name(name))[:6]


def _may_be_private(dataset: Dataset, matched: int, undeclared: int) -> bool:
    """A line that matches weakly may be a title or a row, whose cells must not be repeated."""
    is_certain = matched == len(dataset.columns) and matched > undeclared
    return not is_certain and any(slot.spec.pii for slot in dataset.slots)


def headings_of(
    dataset: Dataset, names: Sequence[str], positions: Mapping[int, int], types: Sequence[str] = ()
) -> tuple[Heading, ...]:
    """Describes a file's columns for the record, leaving out names that might be private values."""
    declared = {positions[slot.index]: slot.name for slot in dataset.slots if slot.index in positions}
    named = {at: name.strip() for at, name in enumerate(names) if name.strip() and name not in exports.COLUMNS}
    is_private = _may_be_private(dataset, len(declared), len(named.keys() - declared.keys()))
    return tuple(
        Heading(
            identity_of(name),
            name if at in declared else f"column {at + 1}" if is_private else name[:60],
            types[at] if types else None,
        )
        for at, name in sorted((named | declared).items())
    )


def match_columns(dataset: Dataset, names: list[str], supplied: Supplied = ()) -> tuple[dict[int, int], list[str]]:
    """Finds each declared column among `names`, and notes what differs from the declaration."""
    if len(names) > limits.FILE_COLUMNS:
        raise Unreadable(f"The file has more than the limit of {limits.FILE_COLUMNS:,} columns.")
    spellings, declared = spellings_of(dataset), list(dataset.columns)
    positions: dict[int, int] = {}
    undeclared = []
    for position, name in enumerate(names):
        index = spellings.get(plain_name(name))
        if index is None:
            undeclared += [name.strip()] if name.strip() and name not in exports.COLUMNS else []
        elif positions.setdefault(index, position) != position:
            raise Unreadable(
                f"The file has {declared[index]} twice, as columns {positions[index] + 1} and {position + 1}. "
                "Rename or remove one of them in the file."
            )
    absent = [slot for slot in dataset.slots if slot.index not in positions and slot.index not in supplied]
    if not positions:
        raise Unreadable(
            f"The file has none of the declared columns ({', '.join(declared)}). "
            "If it has no header, set `source.header: false`; if it names them otherwise, add `aliases`."
        )
    if missing := [slot.name for slot in absent if slot.required]:
        near = [(name, close) for name in missing for close in difflib.get_close_matches(name, undeclared, n=1)]
        hints = "".join(f" If '{close}' is {name}, add it to that column's `aliases`." for name, close in near)
        if undeclared and not near:
            # Where most of the declared names match, the line is a header, and its cells are no row's values.
            is_header = 2 * len(positions) > len(declared) or not _may_be_private(dataset, 0, 0)
            hints = f" It has the undeclared {_some(undeclared)}; `aliases` gives a column other names." * is_header
        raise Unreadable(f"The file lacks the required column{'s' * (len(missing) > 1)} {', '.join(missing)}.{hints}")
    if undeclared and _may_be_private(dataset, len(positions), len(undeclared)):
        undeclared = [f"{len(undeclared)} (not named, as the dataset has pii)"]
    notes = {"undeclared columns": undeclared, "absent optional columns": [slot.name for slot in absent]}
    return positions, [f"{note}: {_some(found)}" for note, found in notes.items() if found]


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(name[:60] for name in names[:_NAMES_SHOWN]) + more


@dataclass(frozen=True)
class _Row:
    """One of a file's first rows, as one separator splits it."""

    grammar: Grammar
    line: int
    end: int
    cells: list[str]


def _row_at(head: bytes, start: int, line: int, grammar: Grammar) -> _Row:
    row = leading(head[start:].decode("latin-1") + "\n", grammar.row).encode("latin-1")
    cells = grammar.cells(pl.lit(row.decode(errors="replace").rstrip("\r\n")), quoted=b'"' in row)
    found = pl.select(cells.list.eval(grammar.unquoted(pl.element()))).item().to_list()
    return _Row(grammar, line, min(start + len(row), len(head)), found)


def find_layout(dataset: Dataset, head: bytes, supplied: Supplied = ()) -> Layout:
    """Finds a CSV file's layout from its first bytes, or raises Unreadable."""
    if not head.removeprefix(_BOM).strip():
        raise Unreadable("The file is empty: it has no header and no rows.")
    skipped = len(_BOM) if head.startswith(_BOM) else 0
    lines = islice(re.finditer(rb"[^\r\n]+", head[skipped:]), limits.TITLE_LINES)
    starts = [skipped + line.start() for line in lines]
    grammars = [Grammar(separator) for separator in SEPARATORS if dataset.files.separator in (None, separator)]
    if not dataset.files.header and exports.MARKER.encode() not in head[: starts[1] if starts[1:] else None]:
        return _without_header(dataset, head, starts, grammars, supplied)

    header = _best_header(dataset, head, starts, grammars)
    if b"\0" in head[:4096] if header is None else "\0" in "".join(header.cells):
        raise Unreadable(NOT_TEXT)
    if header and exports.MASKED in header.cells:
        raise Unreadable("This export has its pii columns masked. Export it again with --show-pii, and correct that.")
    positions, drift = match_columns(dataset, header.cells if header else [], supplied)
    assert header
    drift += [f"lines skipped above the header: {header.line}"] if header.line else []
    names = tuple(header.cells)
    return Layout(header.grammar, names, positions, len(names), spellings_of(dataset), header.end, tuple(drift))


def _rows_at(head: bytes, starts: list[int], line: int, grammars: list[Grammar]) -> list[_Row]:
    # A row ends within these lines, and so is not searched for through the whole head each time.
    end = starts[line + _LINES_IN_A_HEADER] if line + _LINES_IN_A_HEADER < len(starts) else starts[line] + limits.MIB
    return [_row_at(head[:end], starts[line], line, grammar) for grammar in grammars]


def _best_header(dataset: Dataset, head: bytes, starts: list[int], grammars: list[Grammar]) -> _Row | None:
    """The line that names the most columns. Titles can name a few, as in `Region:,North`."""
    spellings, best, most = spellings_of(dataset), None, 0
    lines = [head[start:end] for start, end in zip(starts, [*starts[1:], starts[-1] + limits.MIB], strict=True)]
    for number, line in enumerate(lines):
        letters = plain_name(line.decode(errors="replace"))
        if best and line.count(b'"') % 2 == 0 and sum(name in letters for name in spellings) <= most:
            continue
        for row in sorted(_rows_at(head, starts, number, grammars), key=lambda row: -len(row.cells)):
            named = len({spellings[name] for name in map(plain_name, set(row.cells)) if name in spellings})
            if named > most and best and _heads_rows(best, lines[best.line + 1 : number]):
                return best  # so this is a second header, which reading the rows will report
            best, most = (row, named) if named > most else (best, most)
        if most == len(dataset.columns):
            break
    return best


def _heads_rows(header: _Row, below: list[bytes]) -> bool:
    separator = header.grammar.separator.encode()
    return len(header.cells) > 1 and any(
        line.count(separator) >= len(header.cells) - 1 and line.strip(b", ;|\t\r\n") for line in below
    )


def _without_header(
    dataset: Dataset, head: bytes, starts: list[int], grammars: list[Grammar], supplied: Supplied
) -> Layout:
    every = list(range(len(dataset.columns)))
    own = [index for index in every if index not in supplied] or every
    rows = [
        row for line in range(min(len(starts), _LINES_IN_A_HEADER)) for row in _rows_at(head, starts, line, grammars)
    ]
    widths = {len(every), len(own)} - {1}
    fitting = Counter(row.grammar for row in rows if len(row.cells) in widths).most_common(2)
    if fitting[1:] and 2 * fitting[1][1] > fitting[0][1]:
        one, other = (grammar.separator for grammar, _ in fitting)
        raise Unreadable(f"The rows can be split at {one!r} or at {other!r}. Set `source.separator`.")
    grammar = fitting[0][0] if fitting else max(rows, key=lambda row: len(row.cells) if widths else 0).grammar
    # Only the number of cells can tell whether the file repeats what its folders say.
    counts = Counter(len(row.cells) for row in rows if row.grammar == grammar)
    slots = every if counts[len(every)] > counts[len(own)] else own
    return Layout(grammar, (), {index: at for at, index in enumerate(slots)}, len(slots), {}, starts[0])
