"""Reads a JSON Lines file as blocks of typed rows. Strings obey the rules for text; numbers need no convention."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import polars as pl

from dq_platform import limits
from dq_platform.lake.location import Location
from dq_platform.model.columns import MALFORMED_TEXT, Column
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable
from dq_platform.model.fields import plain_name
from dq_platform.model.records import Heading
from dq_platform.readers import cells, floats, json_objects, spans, text
from dq_platform.readers.blocks import Assumptions, Earlier, Survey, guessed_conventions
from dq_platform.readers.header import Supplied, headings_of, match_columns, spellings_of
from dq_platform.readers.spans import ParallelMap, Span

BLOCK_BYTES = 8 * limits.MIB
_HEAD_BYTES = 65_536
_ONE_TO_A_LINE = "JSON Lines has one whole object on each line"


def looks_like_json(head: bytes) -> bool:
    """Tells whether a file starts with a JSON object. A CSV file may start with a bracket too, as in `[id],[name]`."""
    return bool(re.match(rb'(?:\xef\xbb\xbf)?\s*(?:\[\s*)?\{\s*(?:\}|"(?:[^"\\]|\\.)*"\s*:)', head))


def follows_a_stray_line(head: bytes) -> bool:
    """Tells whether JSON objects come after a comment, a code fence or a broken line."""
    first, second, *_ = [*head.strip().splitlines(), b"", b""]
    return first.startswith((b"#", b"//", b"```", b"{", b"[")) and looks_like_json(second) and second.endswith(b"}")


def _refuse_a_document(file: Location) -> None:
    head = file.read(0, _HEAD_BYTES).decode("utf-8-sig", errors="replace").strip()
    try:
        end, least_lines = json_objects.DECODER.raw_decode(head)[1], 2
    except json.JSONDecodeError as error:
        end, least_lines = error.pos, 3  # a line that is cut short can take the next for its value
    except RecursionError:
        return
    is_array = head.startswith("[")
    if len(re.split(r"[\r\n]+", head[:end].strip())) >= least_lines or (is_array and "\n" not in head):
        kind = "one JSON array" if is_array else "a pretty-printed JSON document"
        raise Unreadable(f"The file is {kind}. {_ONE_TO_A_LINE}: `jq -c '.{'[]' * is_array}'` writes that.")


def _lines(file: Location, span: Span) -> pl.Series:
    data = file.read(span.start, span.end - span.start)
    try:
        lines = json_objects.lines_of(data.decode())
    except UnicodeDecodeError as error:
        raise text.BrokenBlock(text.wrong_encoding("UTF-8"), error.start) from None
    if len(long := lines.filter(lines.str.len_bytes() > limits.ROW_BYTES)):
        raise text.BrokenBlock(spans.ROW_TOO_LONG, data.find(long[0].encode()))
    return lines


def _keys_in(file: Location, span: Span) -> tuple[list[str], bool, str | None]:
    """The block's keys, whether it has any line, and why it is unreadable."""
    try:
        lines = _lines(file, span)
    except text.BrokenBlock as broken:
        return [], True, broken.message.format(line=text.line_at(file, span.start + broken.offset))
    return json_objects.keys_of(lines)[: limits.FILE_COLUMNS + 1], len(lines) > 0, None


def survey_keys(file: Location, parallel: ParallelMap) -> tuple[list[Span], dict[str, str]]:
    """Cuts a file into blocks, and maps each key as written to its name. Any line may bring a new key."""
    _refuse_a_document(file)
    blocks = spans.at_line_ends(file, Span(0, file.size() or 0), BLOCK_BYTES)
    keys: dict[str, str] = {}
    has_lines = False
    # The first block goes alone, so that a file that is wrong throughout is refused at once.
    for some in filter(None, (blocks[:1], blocks[1:])):
        for found, is_filled, unreadable in parallel(partial(_keys_in, file), some):
            if unreadable:
                raise Unreadable(unreadable)
            keys |= {key: json.loads(key) for key in found}
            has_lines |= is_filled
            if len(keys) > limits.FILE_COLUMNS:
                raise Unreadable(f"The file has more than the limit of {limits.FILE_COLUMNS:,} different keys.")
    if has_lines and not keys:
        raise Unreadable(f"No line of the file is a JSON object with keys. {_ONE_TO_A_LINE}.")
    return blocks if keys else [], keys


@dataclass(frozen=True)
class JsonLinesReader:
    """The reader of a JSON Lines file in UTF-8."""

    dataset: Dataset
    file: Location
    spans: tuple[Span, ...]
    slot_of: dict[str, int]
    """By each declared key, as it is written."""
    drift: tuple[str, ...] = ()
    headings: tuple[Heading, ...] = ()
    is_export = False
    has_lines = True

    @classmethod
    def open(
        cls, dataset: Dataset, file: Location, parallel: ParallelMap, supplied: Supplied = ()
    ) -> "JsonLinesReader":
        """Finds the file's keys, and matches them with the declared columns."""
        blocks, keys = survey_keys(file, parallel)
        if not keys:
            return cls(dataset, file, (), {})
        spellings = spellings_of(dataset)
        slot_of = {key: spellings[plain] for key, name in keys.items() if (plain := plain_name(name)) in spellings}
        if not slot_of:
            raise Unreadable(
                f"The file has none of the declared columns ({', '.join(dataset.columns)}) as keys. "
                f"{_ONE_TO_A_LINE}, and each is a row. If it names the columns otherwise, add `aliases`."
            )
        # Lines may spell one column in different ways.
        names = list({slot_of.get(key, plain_name(name)): name for key, name in keys.items()}.values())
        positions, drift = match_columns(dataset, names, supplied)
        return cls(dataset, file, tuple(blocks), slot_of, tuple(drift), headings_of(dataset, names, positions))

    @property
    def blocks(self) -> int:
        """The number of blocks."""
        return len(self.spans)

    @property
    def own_slots(self) -> Collection[int]:
        """The slots of the declared columns that the file has."""
        return set(self.slot_of.values())

    def guess(self, earlier: Earlier) -> Assumptions:
        """Guesses the conventions from earlier versions alone."""
        return Assumptions(guessed_conventions(self.dataset, Survey(), earlier))

    def surplus_cells(self, survey: Survey) -> int:
        """Gives 0, as this format has no surplus cells."""
        return 0

    def read(self, block: int, assumed: Assumptions) -> tuple[pl.DataFrame, Survey]:
        """Reads one block as typed rows, and surveys it."""
        values, is_row = self._values(_lines(self.file, self.spans[block]))
        rows = values.filter(is_row)
        columns, votes = [], {}
        for slot in self.dataset.slots:
            typed = _typed(rows[str(slot.index)], slot.spec, assumed.conventions[slot.index])
            columns += typed.columns(slot)
            votes[slot.index] = typed.votes
        return rows.select(*columns, MALFORMED_TEXT.value).rechunk(), Survey(len(rows), votes)

    def row_offsets(self, data: bytes, assumed: Assumptions) -> pl.Series:
        """Gives the byte at which each row starts, in the bytes of one block."""
        block = data.decode()
        return json_objects.line_offsets(block).filter(self._values(json_objects.lines_of(block))[1])

    def _values(self, lines: pl.Series) -> tuple[pl.DataFrame, pl.Series]:
        """A column of values as written for each slot, with MALFORMED_TEXT, and which lines count as rows."""
        members, is_sound = json_objects.members(lines)
        slot = pl.col("key").replace_strict(self.slot_of, default=None, return_dtype=pl.Int16)
        by_slot = members.select("line", "value", slot=slot).partition_by("slot", as_dict=True)
        nothing, values = lines.clear(len(lines)), []
        for index in range(len(self.dataset.columns)):
            line, value, *_ = by_slot.get((index,), members.drop("key").clear()).get_columns()
            if not (line.diff() > 0).all():
                is_sound = is_sound.scatter(line.filter(line.is_duplicated()), False)
                line, value = pl.DataFrame([line, value]).unique("line").sort("line").get_columns()
            spread = value if len(line) == len(lines) else nothing.clone().scatter(line, value)
            values.append(spread.alias(str(index)))
        filled = members["line"].filter(~members["value"].str.contains(r'^(?:null|"(?:\s|\\[tnr])*")$'))
        rows = pl.DataFrame(values).select(
            pl.when(is_sound).then(pl.all()).name.keep(), pl.when(~is_sound).then(lines).alias(MALFORMED_TEXT.value)
        )
        return rows, (~is_sound).scatter(filled, True)


def _typed(values: pl.Series, column: Column, convention: str | None) -> cells.Cells:
    written = json_objects.unquoted(values)
    if not column.type.is_number:
        return cells.from_text(written, column, convention)
    if column.type.is_exact and len(exponents := values.str.contains("^-?[0-9.]+[eE]").arg_true()):
        written = written.scatter(exponents, list(map(floats.written_out, written.gather(exponents))))
    return cells.from_mixed(written, values.str.contains("^-?[0-9]").fill_null(False), column, convention)
