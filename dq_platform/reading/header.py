"""Finds the header, the separator and where each declared column is."""

import difflib
import re
from dataclasses import dataclass
from itertools import islice

import polars as pl

from dq_platform.model import limits
from dq_platform.model.dataset import SEPARATORS, Dataset
from dq_platform.model.errors import Unreadable
from dq_platform.model.fields import plain_name
from dq_platform.reading import exports
from dq_platform.reading.grammar import Grammar, leading
from dq_platform.reading.text import NOT_TEXT

HEAD_BYTES = 4 * limits.MIB
_BOM = b"\xef\xbb\xbf"
_NAMES_SHOWN = 10


@dataclass(frozen=True)
class Layout:
    grammar: Grammar
    names: tuple[str, ...]
    """The header's cells; none if the file has no header."""
    positions: dict[int, int]
    """Each declared column that the file has, by its slot, and its place in a row."""
    width: int
    body_start: int
    drift: tuple[str, ...] = ()

    @property
    def is_export(self) -> bool:
        return exports.MARKER in self.names


def _spellings(dataset: Dataset) -> dict[str, int]:
    return {plain_name(name): slot.index for slot in dataset.slots for name in (slot.name, *slot.spec.aliases)}


def match_columns(dataset: Dataset, names: list[str]) -> tuple[dict[int, int], list[str]]:
    """The place of each declared column among `names`, and notes on what differs from the declaration."""
    if len(names) > limits.FILE_COLUMNS:
        raise Unreadable(f"The file has more than the limit of {limits.FILE_COLUMNS:,} columns.")
    spellings, declared = _spellings(dataset), list(dataset.columns)
    positions: dict[int, int] = {}
    undeclared = []
    for position, name in enumerate(names):
        index = spellings.get(plain_name(name))
        if index is None:
            undeclared += [name.strip()] if name.strip() and name not in exports.COLUMNS else []
        elif positions.setdefault(index, position) != position:
            raise Unreadable(
                f"The file has {declared[index]} twice, as columns {positions[index] + 1} and {position + 1}."
            )
    absent = [slot for slot in dataset.slots if slot.index not in positions]
    if not positions:
        raise Unreadable(
            f"The file has none of the declared columns ({', '.join(declared)}). "
            "If it has no header, set `source.header: false`; if it names them otherwise, add `aliases`."
        )
    if missing := [slot.name for slot in absent if slot.required]:
        near = [(name, close) for name in missing for close in difflib.get_close_matches(name, undeclared, n=1)]
        hints = "".join(f" If '{close}' is {name}, add it to that column's `aliases`." for name, close in near)
        raise Unreadable(f"The file lacks the required columns {', '.join(missing)}.{hints}")
    notes = {"undeclared columns": undeclared, "absent optional columns": [slot.name for slot in absent]}
    return positions, [f"{note}: {_some(found)}" for note, found in notes.items() if found]


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(name[:60] for name in names[:_NAMES_SHOWN]) + more


@dataclass(frozen=True)
class _Row:
    grammar: Grammar
    line: int
    end: int
    cells: list[str]


def _row_at(head: bytes, start: int, line: int, grammar: Grammar) -> _Row:
    row = leading(head[start:].decode("latin-1") + "\n", grammar.row).encode("latin-1")
    cells = grammar.cells(pl.lit(row.decode(errors="replace").rstrip("\r\n")), quoted=b'"' in row)
    found = pl.select(cells.list.eval(grammar.unquoted(pl.element()))).item().to_list()
    return _Row(grammar, line, min(start + len(row), len(head)), found)


def find_layout(dataset: Dataset, head: bytes) -> Layout:
    if not head.removeprefix(_BOM).strip():
        raise Unreadable("The file is empty: it has no header and no rows.")
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise Unreadable("The file is a workbook or a zip archive. Save the sheet as CSV.")
    skipped = len(_BOM) if head.startswith(_BOM) else 0
    lines = islice(re.finditer(rb"[^\r\n]+", head[skipped:]), limits.TITLE_LINES)
    starts = [skipped + line.start() for line in lines]
    grammars = [Grammar(separator) for separator in SEPARATORS if dataset.source.separator in (None, separator)]
    if not dataset.source.header and exports.MARKER.encode() not in head[: starts[1] if starts[1:] else None]:
        return _without_header(dataset, [_row_at(head, starts[0], 0, grammar) for grammar in grammars], skipped)

    header = _best_header(dataset, head, starts, grammars)
    if header is None and b"\0" in head[:4096]:
        raise Unreadable(NOT_TEXT)
    if header and exports.MASKED in header.cells:
        raise Unreadable("This export has its pii columns masked. Export it again with --show-pii, and correct that.")
    if header and exports.MARKER in header.cells and not dataset.appends:
        raise Unreadable("This is an export of some rows, and would replace the whole snapshot. Correct the snapshot.")
    positions, drift = match_columns(dataset, header.cells if header else [])
    assert header
    drift += [f"lines skipped above the header: {header.line}"] if header.line else []
    return Layout(header.grammar, tuple(header.cells), positions, len(header.cells), header.end, tuple(drift))


def _best_header(dataset: Dataset, head: bytes, starts: list[int], grammars: list[Grammar]) -> _Row | None:
    spellings = _spellings(dataset)
    required = {slot.index for slot in dataset.slots if slot.required}
    scored: list[tuple[set[int], _Row]] = []
    for line, start in enumerate(starts):
        # A header is within these lines, and so is not searched for through the whole head each time.
        window = head[: starts[line + 20]] if line + 20 < len(starts) else head[: start + limits.MIB]
        rows = [_row_at(window, start, line, grammar) for grammar in grammars]
        found = [
            ({spellings[name] for name in map(plain_name, set(row.cells)) if name in spellings}, row) for row in rows
        ]
        scored.append(max(found, key=lambda pair: (len(pair[0]), len(pair[1].cells))))
        if required <= scored[-1][0] and 2 * len(scored[-1][0]) > len(dataset.columns):
            return scored[-1][1]
    matched, row = max(scored, key=lambda pair: len(pair[0]))
    return row if matched else None


def _without_header(dataset: Dataset, first_rows: list[_Row], body_start: int) -> Layout:
    width = len(dataset.columns)
    row = max(first_rows, key=lambda row: (len(row.cells) == width, len(row.cells)))
    return Layout(row.grammar, (), {index: index for index in range(width)}, width, body_start)
