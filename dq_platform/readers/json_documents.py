"""Copies the rows of a JSON array or document to JSON Lines, holding only one of them in memory at a time."""

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from dq_platform import limits
from dq_platform.lake.location import Location
from dq_platform.model.errors import Unreadable
from dq_platform.readers import text
from dq_platform.readers.json_objects import DECODER

_HEAD_BYTES, _DEEPEST_WRAPPER = 65_536, 3
_SPACE = re.compile(r"[ \t\r\n]*")
_DAMAGED = "The JSON is damaged or cut short, on line {line:,}."


def _is_a_document(file: Location) -> bool:
    """Tells whether a JSON file starts with an array, or with an object of several lines."""
    head = file.read(0, _HEAD_BYTES).decode("utf-8-sig", errors="replace").strip()
    try:
        end, least_lines = DECODER.raw_decode(head)[1], 2
    except json.JSONDecodeError as error:
        end, least_lines = error.pos, 3  # a line that is cut short can take the next for its value
    except RecursionError:
        return False
    is_array = bool(re.match(r"\[\s*(?:\{|\]$)", head))
    return is_array or len(re.split(r"[\r\n]+", head[:end].strip())) >= least_lines


@dataclass
class Start:
    """What the first value of a JSON file has, as far as its first megabyte shows."""

    keys: list[str] = field(default_factory=list)
    """The paths of the members, if it is an object."""
    keys_in_arrays: dict[str, list[str]] = field(default_factory=dict)
    """By the path of each array in it, the keys of that array's objects, with repeats."""
    is_one_value: bool = True


def start_of(file: Location) -> Start:
    """Surveys the start of a JSON file."""
    reader, found = _Values(iter([file.read(0, limits.MIB).decode(errors="ignore").encode()])), Start()
    with suppress(Unreadable):
        if reader.peek() == "{":
            reader.survey((), found)
            found.is_one_value = not reader.peek()
    return found


def as_lines(file: Location, records: str | None, scratch: Location) -> Location:
    """Copies a file into `scratch` as JSON Lines, unless it is that already. Numbers stay as they came.

    `records` is the path of the rows in each of its documents.
    """
    if not (records or _is_a_document(file)):
        return file
    target = scratch / "rows.jsonl"
    with file.open() as stream, target.create() as out:
        reader, lines = _Values(text.chunks(stream, limits.MIB)), list[str]()
        try:
            while reader.peek():
                for row in reader.rows(records.split(".") if records else []):
                    lines.append(row.replace("\n", " ").replace("\r", " ") + "\n")
                    if len(lines) > 1000 or len(row) > _HEAD_BYTES:
                        out.write("".join(lines).encode())
                        lines.clear()
        except UnicodeDecodeError:
            raise Unreadable(text.wrong_encoding("UTF-8").format(line=f"{reader.line:,} or a later one")) from None
        out.write("".join(lines).encode())
    return target


class _Values:
    """Walks through a stream of JSON, one value at a time."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._text, self._at, self._lines_before = codecs.iterdecode(chunks, "utf-8-sig"), "", 0, 0

    @property
    def line(self) -> int:
        """The line that has been reached, from 1."""
        return self._lines_before + self._text.count("\n", 0, self._at) + 1

    def _read_on(self) -> bool:
        if len(self._text) - self._at > limits.ROW_BYTES:
            raise Unreadable(
                f"The JSON value on line {self.line:,} is damaged, or longer than the limit of "
                f"{limits.ROW_BYTES // limits.MIB} MiB. If it holds the rows, give their key in `source.records`."
            )
        more, self._lines_before = next(self._chunks, ""), self.line - 1
        self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while (found := _SPACE.match(self._text, self._at)) and found.end() == len(self._text):
            self._at = found.end()
            if not self._read_on():
                return ""
        self._at = found.end() if found else self._at
        return self._text[self._at]

    def _take(self, expected: str) -> str:
        if not (found := self.peek()) or found not in expected:
            raise Unreadable(_DAMAGED.format(line=self.line))
        self._at += 1
        return found

    def _value(self) -> tuple[Any, str]:
        """The next value, parsed and as written."""
        self.peek()
        while True:
            try:
                value, end = DECODER.raw_decode(self._text, self._at)
            except (json.JSONDecodeError, RecursionError):
                if not self._read_on():
                    raise Unreadable(_DAMAGED.format(line=self.line)) from None
                continue
            # A number may go on in the next chunk.
            written = self._text[self._at : end]
            if len(self._text) - end > 2 or not self._read_on():
                self._at += len(written)
                return value, written

    def _items(self, brackets: str) -> Iterator[None]:
        """Stops before each item of an array or an object."""
        self._take(brackets[0])
        if self.peek() == brackets[1]:
            self._take(brackets[1])
            return
        yield
        while self._take("," + brackets[1]) == ",":
            if self.peek() != brackets[1]:  # people leave a comma after the last
                yield

    def _keys(self) -> Iterator[str]:
        for _ in self._items("{}"):
            key = str(self._value()[0])
            self._take(":")
            yield key

    def _skip(self) -> None:
        for _ in self._items("[]") if self.peek() == "[" else [None]:
            self._value()

    def rows(self, path: list[str]) -> Iterator[str]:
        """The rows in the next document, as written."""
        if not path:
            yield from (self._value()[1] for _ in (self._items("[]") if self.peek() == "[" else [None]))
            return
        # An API's pages may have been put into one array.
        for _ in self._items("[]") if self.peek() == "[" else [None]:
            is_found = False
            for key in self._keys() if self.peek() == "{" else ():
                steps = key.split(".")  # a key may have points of its own, as odata.value has
                if steps == path[: len(steps)] and self.peek() in "[{":
                    is_found = True
                    yield from self.rows(path[len(steps) :])
                else:
                    self._skip()
            if not is_found:
                raise Unreadable(f"The JSON has no array under the key {path[0]}, which `source.records` names.")

    def survey(self, path: tuple[str, ...], found: Start) -> None:
        """Notes what the next object has."""
        for key in self._keys():
            found.keys.append(name := ".".join((*path, key)))
            if self.peek() == "{" and len(path) < _DEEPEST_WRAPPER:
                self.survey((*path, key), found)
            elif self.peek() == "[":
                for row in (self._value()[0] for _ in self._items("[]")):
                    if isinstance(row, dict):
                        found.keys_in_arrays.setdefault(name, []).extend(row)
            else:
                self._value()
