"""Reads a JSON Lines file as blocks of typed rows. Strings obey the rules for text; numbers need no convention."""

import re
from dataclasses import dataclass
from functools import partial

import polars as pl

from dq_platform import limits
from dq_platform.lake.location import Location
from dq_platform.model.columns import MALFORMED_TEXT, ROW_CAUSE, Column
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable
from dq_platform.readers import cells, floats, json_documents, json_objects, spans, text
from dq_platform.readers.blocks import WHOLE_ROW, Assumptions, FileReader, Survey
from dq_platform.readers.conventions import Convention
from dq_platform.readers.json_keys import Parents, closest_keys, name_of
from dq_platform.readers.names import Match, Names, Supplied, looks_like_a_value, match_columns, some
from dq_platform.readers.spans import ParallelMap, Span

BLOCK_BYTES = 8 * limits.MIB
_IS_EMPTY = r'^(?:null|"(?:\s|\\[tnr])*")$'


def looks_like_json(head: bytes) -> bool:
    """Tells whether a file starts with a JSON object. A CSV file may start with a bracket too, as in `[id],[name]`."""
    return bool(re.match(rb'(?:\xef\xbb\xbf)?\s*(?:\[\s*\]\s*$|(?:\[\s*)?\{\s*(?:\}|"(?:[^"\\]|\\.)*"\s*:))', head))


def follows_a_stray_line(head: bytes) -> bool:
    """Tells whether JSON objects come after a comment, a code fence or a broken line."""
    first, second, *_ = [*head.strip().splitlines(), b"", b""]
    return first.startswith((b"#", b"//", b"```", b"{", b"[")) and looks_like_json(second) and second.endswith(b"}")


def _lines(file: Location, span: Span) -> pl.Series:
    data = span.read(file)
    try:
        lines = json_objects.lines_of(data.decode())
    except UnicodeDecodeError as error:
        raise text.BrokenBlock(text.wrong_encoding("UTF-8"), error.start) from None
    if len(long := lines.filter(lines.str.len_bytes() > limits.ROW_BYTES)):
        raise text.BrokenBlock(spans.ROW_TOO_LONG, data.find(long[0].encode()))
    return lines


def _keys_in(file: Location, parents: Parents, span: Span) -> tuple[list[str], bool, str | None]:
    """The block's keys, whether it has any line, and why it is unreadable."""
    try:
        lines = _lines(file, span)
    except text.BrokenBlock as broken:
        return [], True, broken.message.format(line=text.line_at(file, span.start + broken.offset))
    keys = (
        parents.members(lines, for_names=True)[0]["key"].unique(maintain_order=True)
        if parents
        else json_objects.keys_of(lines)
    )
    return list(keys[: limits.FILE_COLUMNS + 1]), len(lines) > 0, None


def _sharing_a_line(file: Location, parents: Parents, groups: list[list[str]], span: Span) -> list[bool]:
    """For each group of keys, whether a line of the block has two of them."""
    members = parents.members(_lines(file, span))[0].select("line", "key").unique()
    return [members["line"].filter(members["key"].is_in(keys)).is_duplicated().any() for keys in groups]


def survey_keys(file: Location, parallel: ParallelMap, parents: Parents) -> tuple[list[Span], list[str]]:
    """Cuts a file into blocks, and lists its keys as written. Any line may bring a new key."""
    blocks = spans.at_line_ends(file, Span(0, file.size() or 0), BLOCK_BYTES, parallel)
    keys: dict[str, None] = {}
    has_lines = False
    # The first block goes alone, so that a file that is wrong throughout is refused at once.
    for some_blocks in filter(None, (blocks[:1], blocks[1:])):
        for found, is_filled, unreadable in parallel(partial(_keys_in, file, parents), some_blocks):
            if unreadable:
                raise Unreadable(unreadable)
            keys |= dict.fromkeys(found)
            has_lines |= is_filled
            if len(keys) > limits.FILE_COLUMNS:
                raise Unreadable(f"The file has more than the limit of {limits.FILE_COLUMNS:,} different keys.")
    if has_lines and not keys:
        raise Unreadable("The file has no JSON object with keys, and each row must be one.")
    return blocks if keys else [], list(keys)


def share_lines(
    file: Location, blocks: list[Span], parallel: ParallelMap, parents: Parents, groups: list[list[str]]
) -> list[bool]:
    """Tells, for each group of keys, whether any line has two of them. If none has, they are spellings of one."""
    found = parallel(partial(_sharing_a_line, file, parents, groups), blocks) if groups else []
    return [any(each) for each in zip(*found, strict=True)]


def _refuse_a_wrapper(file: Location, declared: Names) -> None:
    """Raises Unreadable if the file's first object seems to hold the rows, and not to be one."""

    def named(keys: list[str]) -> int:
        return len(declared.candidates(list(set(keys)))) + sum(map(declared.is_parent, set(keys)))

    start = json_documents.start_of(file)
    own, arrays = named(start.keys), {path: named(keys) for path, keys in start.keys_in_arrays.items()}
    if own and declared.dataset.files.format == "jsonl":
        return
    otherwise = " If the object itself is a row, set `source.format: jsonl`." * bool(own)
    path = max(arrays, key=arrays.__getitem__, default=None)
    # A row may have an array with some of its own keys, as an order has its items.
    if path is not None and arrays[path] > (max(0, own - 1) if start.is_one_value else 2 * own):
        key = "KEY" if any(map(looks_like_a_value, (path, *path.split(".")))) else path[:200]
        raise Unreadable(f"The rows are inside an object. Set `source.records: {key}`.{otherwise}")
    columns = [key for key in start.keys if "." not in key]
    if start.is_one_value and columns and all(f"{key}.0" in start.keys for key in columns[:100]):
        raise Unreadable(
            f"The file has an object for each column. Have pandas write it with orient='records'.{otherwise}"
        )


@dataclass(frozen=True)
class JsonLinesReader(FileReader):
    """The reader of a JSON Lines file in UTF-8."""

    dataset: Dataset
    file: Location
    spans: tuple[Span, ...]
    parents: Parents
    place_of: dict[str, int]
    """By each declared key, as it is written, its place in the match."""
    found: Match
    has_lines: bool
    omits_unused = True

    @property
    def section(self) -> str:
        """The key of the array that holds the rows, if one is named."""
        return self.dataset.files.records or ""

    @classmethod
    def open(
        cls, dataset: Dataset, sent: Location, scratch: Location, parallel: ParallelMap, supplied: Supplied = ()
    ) -> "JsonLinesReader":
        """Finds the file's keys, and matches them with the declared columns."""
        declared = Names(dataset, is_nested=True)
        if not dataset.files.records:
            _refuse_a_wrapper(sent, declared)
        file = json_documents.as_lines(sent, dataset.files.records, scratch)
        parents, has_lines = Parents.of(declared), file == sent
        blocks, keys = survey_keys(file, parallel, parents)
        if not keys:
            return cls(dataset, file, (), parents, {}, Match(), has_lines)
        columns = closest_keys(declared, keys, partial(share_lines, file, blocks, parallel, parents))
        names = [name_of(spellings[0]) for spellings in columns]
        if not declared.candidates(names):
            raise Unreadable(
                f"The file has none of the declared columns ({some(list(dataset.columns))}) as keys. If it names them "
                "otherwise, add `aliases`, or `path` for those that are nested."
            )
        match = match_columns(declared, names, supplied)
        place_of = {key: at for places in match.places.values() for at in places for key in columns[at]}
        return cls(dataset, file, tuple(blocks), parents, place_of, match, has_lines)

    @property
    def blocks(self) -> int:
        """The number of blocks."""
        return len(self.spans)

    @property
    def match(self) -> Match:
        """Which of the declared columns the file has."""
        return self.found

    def read(self, block: int, assumed: Assumptions) -> tuple[pl.DataFrame, Survey]:
        """Reads one block as typed rows, and surveys it."""
        values, is_row = self._values(_lines(self.file, self.spans[block]))
        rows = values.filter(is_row)
        columns, votes = [], {}
        for slot in self.dataset.slots:
            typed = _typed(rows[str(slot.index)], slot.spec, assumed.conventions[slot.index])
            columns += typed.columns(slot)
            votes[slot.index] = typed.votes
        return rows.select(*columns, *WHOLE_ROW).rechunk(), Survey(len(rows), votes)

    def row_offsets(self, data: bytes, assumed: Assumptions) -> pl.Series:
        """Gives the byte at which each row starts, in the bytes of one block."""
        block = data.decode()
        return json_objects.line_offsets(block).filter(self._values(json_objects.lines_of(block))[1])

    def _values(self, lines: pl.Series) -> tuple[pl.DataFrame, pl.Series]:
        """A column of values as written for each slot, with the fields of WHOLE_ROW, and which lines count as rows."""
        members, is_object = self.parents.members(lines)
        place = pl.col("key").replace_strict(self.place_of, default=None, return_dtype=pl.Int16)
        by_place = members.select("line", "value", place=place).partition_by("place", as_dict=True)
        nothing, is_sound, values = lines.clear(len(lines)), is_object.clone(), []
        for index in range(len(self.dataset.columns)):
            chosen = nothing
            for at in reversed(self.match.places.get(index, [])):
                line, value, *_ = by_place.get((at,), members.drop("key").clear()).get_columns()
                if not (line.diff() > 0).all():
                    is_sound = is_sound.scatter(line.filter(line.is_duplicated()), False)
                    line, value = pl.DataFrame([line, value]).unique("line").sort("line").get_columns()
                own = value if len(line) == len(lines) else nothing.clone().scatter(line, value)
                chosen = own if chosen is nothing else chosen.zip_with(own.str.contains(_IS_EMPTY).fill_null(True), own)
            values.append(chosen.alias(str(index)))
        filled = members["line"].filter(~members["value"].str.contains(_IS_EMPTY))
        cause = pl.when(~is_object).then(pl.lit("is not one whole JSON object"))
        rows = pl.DataFrame(values).select(
            pl.when(is_sound).then(pl.all()).name.keep(),
            pl.when(~is_sound).then(lines).alias(MALFORMED_TEXT.value),
            cause.when(~is_sound).then(pl.lit("has a declared key twice")).alias(ROW_CAUSE.value),
        )
        return rows, (~is_sound & (lines != "null")).scatter(filled, True)  # Kafka writes a tombstone so


def _typed(values: pl.Series, column: Column, convention: Convention) -> cells.Cells:
    written = json_objects.unquoted(values)
    if not (column.type.is_number or column.formats):
        return cells.from_text(written, column, convention)
    if column.type.kind != "float" and len(exponents := values.str.contains("^-?[0-9.]+[eE]").arg_true()):
        written = written.scatter(exponents, list(map(floats.written_out, written.gather(exponents))))
    is_number = values.str.contains("^-?[0-9]").fill_null(False) & column.type.is_number
    return cells.from_mixed(written, is_number, column, convention)
