"""Reads the parts of an xlsx file, and a sheet's cells as they are stored.

Spreadsheet libraries give a formula that was never calculated, and some an error too, as an empty cell. So the XML is
streamed here, which also makes a sheet's stated dimension irrelevant.
"""

import posixpath
import re
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from xml.parsers import expat

from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.utils.cell import column_index_from_string, range_boundaries

from dq_platform import limits
from dq_platform.lake.location import Location
from dq_platform.model.errors import Unreadable
from dq_platform.readers import archives, text
from dq_platform.readers.sheet_xml import Area, Attributes, Cell, CellCollector, Row, local_name

_NOT_A_WORKBOOK = "The file is a zip archive, but not an xlsx workbook. Unpack it, or save it as xlsx."
_CHUNK = 65_536
_MERGED = re.compile(rb"""mergeCell\s+ref=["']([A-Z]{1,3})([0-9]+):[A-Z]{1,3}([0-9]+)["']""")
_EAST_ASIAN_DATES = dict.fromkeys([*range(27, 32), 36, *range(50, 55), 57, 58], "yyyy-mm-dd")


@dataclass(frozen=True)
class Sheet:
    """A worksheet's name, and its part in the archive."""

    name: str
    part: str
    is_visible: bool


@contextmanager
def opened(file: Location, most_bytes: int) -> Iterator["Book"]:
    """Opens a workbook, and turns any sign of damage while it is open into Unreadable."""
    try:
        with file.open() as stream, zipfile.ZipFile(stream) as archive:
            yield Workbook(archive, most_bytes)
    except (zipfile.BadZipFile, zlib.error, expat.ExpatError, EOFError, LookupError, ValueError, NotImplementedError):
        raise Unreadable(archives.DAMAGED) from None


def refuse_entities(*_: object) -> None:
    """Handles a document type declaration, whose entities could expand without end."""
    raise Unreadable("The workbook has a document type declaration, which no spreadsheet writes.")


class Book(ABC):
    """An open workbook of any format."""

    sheets: list[Sheet]
    expanded_size: int
    most_bytes: int
    starts_in_1904 = False

    @cached_property
    def number_formats(self) -> dict[int, str]:
        """The code of each style's number format."""
        return {}

    @abstractmethod
    def stored_rows(self, sheet: Sheet) -> Iterator[Row]:
        """Streams a sheet's rows, without empty cells and empty rows."""

    @abstractmethod
    def merged_areas(self, sheet: Sheet) -> list[Area]:
        """Lists a sheet's merged ranges."""

    def rows(self, sheet: Sheet) -> Iterator[Row]:
        """Streams a sheet's rows, in which a cell that is merged downwards is in every row that it spans."""
        waiting = sorted((area for area in self.merged_areas(sheet) if area.bottom > area.top), reverse=True)
        spanning: dict[int, tuple[int, Cell | None]] = {}
        for row in self.stored_rows(sheet):
            spanning = {column: it for column, it in spanning.items() if it[0] >= row.number}
            if spanning:
                own = (cell for cell in row.cells if cell[0] not in spanning)
                cells = sorted([*own, *(cell for _, cell in spanning.values() if cell)])
                row = row._replace(cells=cells, is_merged_up=True)
            while waiting and waiting[-1].top <= row.number:
                if (area := waiting.pop()).top == row.number:
                    spanning[area.column] = area.bottom, next((it for it in row.cells if it[0] == area.column), None)
            if row.cells:
                yield row


class Workbook(Book):
    """An open xlsx file, whose sheets can be streamed."""

    def __init__(self, archive: zipfile.ZipFile, most_bytes: int) -> None:
        self._archive, self.most_bytes, self._merged = archive, most_bytes, dict[Sheet, list[Area]]()
        # zipfile reads no more than a part's stated size, so the sizes can be believed.
        self.expanded_size = sum(part.file_size for part in archive.infolist())
        if self.expanded_size > most_bytes:
            raise Unreadable(text.EXPANDS_TOO_FAR)
        if any(not 0 <= part.header_offset <= most_bytes for part in archive.infolist()):
            raise Unreadable(archives.DAMAGED)
        if any(part.flag_bits & 1 for part in archive.infolist()):
            raise Unreadable(archives.ENCRYPTED)
        # Other methods expand a whole chunk at once, whatever size is stated.
        if any(part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for part in archive.infolist()):
            raise Unreadable(_NOT_A_WORKBOOK)
        main = next((part for kind, part in self._links("").values() if kind == "officeDocument"), "")
        found = self._elements(main) if main.endswith(".xml") else []
        if not any(name == "workbook" for name, _ in found):
            raise Unreadable(_NOT_A_WORKBOOK)
        links, settings = self._links(main), dict(found)
        self._parts = dict(links.values())
        self.starts_in_1904 = settings.get("workbookPr", {}).get("date1904") in ("1", "true")
        self._awaits_calculation = settings.get("calcPr", {}).get("fullCalcOnLoad") in ("1", "true")
        self.sheets = [
            Sheet(sheet["name"], links[sheet["id"]][1], sheet.get("state", "visible") == "visible")
            for name, sheet in found
            if name == "sheet" and sheet.get("id") in links and links[sheet["id"]][0] == "worksheet"
        ]

    def _parse(
        self,
        part: str,
        start: Callable[[str, Attributes], None],
        end: Callable[[str], None] | None = None,
        characters: Callable[[str], None] | None = None,
    ) -> Iterator[None]:
        """Pauses after each chunk."""
        parser = expat.ParserCreate()
        parser.buffer_text, parser.StartDoctypeDeclHandler = True, refuse_entities
        parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, characters
        with self._archive.open(part) as stream:
            for chunk in text.chunks(stream, _CHUNK):
                parser.Parse(chunk)
                if stream.tell() - parser.CurrentByteIndex > limits.MIB:
                    raise Unreadable(archives.DAMAGED)  # a tag without end, which would be parsed anew with each chunk
                yield
        parser.Parse(b"", True)
        yield

    def _elements(self, part: str) -> list[tuple[str, Attributes]]:
        found: list[tuple[str, Attributes]] = []
        for _ in self._parse(
            part, lambda name, of: found.append((local_name(name), {local_name(k): of[k] for k in of}))
        ):
            if len(found) > limits.WORKBOOK_SETTINGS:
                raise Unreadable(f"The workbook has more than {limits.WORKBOOK_SETTINGS:,} styles or names, the limit.")
        return found

    def _links(self, part: str) -> dict[str, tuple[str, str]]:
        """The kind and the path of the parts that one points to, by their id."""
        folder, file = posixpath.split(part)
        listing = posixpath.join(folder, "_rels", f"{file}.rels")
        return {
            link["Id"]: (
                posixpath.basename(link["Type"]),
                posixpath.normpath(posixpath.join(folder, link["Target"])).lstrip("/"),
            )
            for name, link in (self._elements(listing) if listing in self._archive.namelist() else [])
            if name == "Relationship"
        }

    @cached_property
    def number_formats(self) -> dict[int, str]:
        """The code of each style's number format."""
        codes, used, section = {**BUILTIN_FORMATS, **_EAST_ASIAN_DATES}, [], ""
        for name, of in self._elements(self._parts["styles"]) if "styles" in self._parts else []:
            section = name if name in ("numFmts", "cellStyleXfs", "cellXfs", "dxfs") else section
            if (section, name) == ("numFmts", "numFmt"):
                codes[int(of["numFmtId"])] = of["formatCode"]
            elif (section, name) == ("cellXfs", "xf"):
                used.append(int(of.get("numFmtId", 0)))
        return {style: codes.get(code, "General") for style, code in enumerate(used)}

    @cached_property
    def _shared_strings(self) -> list[str]:
        handler = CellCollector([], False)
        if "sharedStrings" in self._parts:
            for _ in self._parse(self._parts["sharedStrings"], handler.start, handler.end, handler.characters):
                pass
        return handler.strings

    def merged_areas(self, sheet: Sheet) -> list[Area]:
        """Finds a sheet's merged ranges by a pattern, since they come after all its cells, which are slow to parse."""
        if sheet not in self._merged:
            found, rest = set[tuple[bytes, ...]](), b""
            with self._archive.open(sheet.part) as stream:
                for chunk in text.chunks(stream, limits.MIB):
                    found.update(_MERGED.findall(rest + chunk))
                    rest = chunk[-100:]
            self._merged[sheet] = [Area(int(a), int(b), column_index_from_string(c.decode()) - 1) for c, a, b in found]
        return self._merged[sheet]

    def _totals_rows(self, sheet: Sheet) -> dict[int, set[int]]:
        """The rows that the sheet's tables define as their totals, each with the columns of those tables."""
        parts, found = (
            (part for kind, part in self._links(sheet.part).values() if kind == "table"),
            dict[int, set[int]](),
        )
        for of in (of for part in parts for name, of in self._elements(part) if name == "table"):
            left, _, right, bottom = range_boundaries(of["ref"])
            if of.get("totalsRowCount", "0") != "0" and left and right and bottom:
                found.setdefault(bottom, set()).update(range(left - 1, right))
        return found

    def stored_rows(self, sheet: Sheet) -> Iterator[Row]:
        handler, totals = CellCollector(self._shared_strings, self._awaits_calculation), self._totals_rows(sheet)
        for _ in self._parse(sheet.part, handler.start, handler.end, handler.characters):
            for row in handler.rows:
                yield (
                    row._replace(total_columns={*row.total_columns, *more}) if (more := totals.get(row.number)) else row
                )
            handler.rows.clear()
