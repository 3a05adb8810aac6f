"""Finds what calamine does not tell of an .ods workbook: its merged cells, and how far its repeated cells reach."""

import zipfile
import zlib
from typing import BinaryIO
from xml.parsers import expat

from dq_platform.model.errors import Unreadable
from dq_platform.readers import archives
from dq_platform.readers.sheet_xml import Area, Attributes
from dq_platform.readers.workbook import refuse_entities


class OdsLayout:
    """The merged ranges of each sheet, and the number of cells in the rectangles that their values span."""

    def __init__(self, stream: BinaryIO) -> None:
        self.merged: dict[str, list[Area]] = {}
        self._reach: dict[str, tuple[int, int]] = {}
        self._sheet, self._top, self._bottom, self._column = "", 0, 0, 0
        parser = expat.ParserCreate()
        parser.StartElementHandler, parser.StartDoctypeDeclHandler = self._start, refuse_entities
        try:
            with zipfile.ZipFile(stream) as archive, archive.open("content.xml") as content:
                parser.ParseFile(content)
        except (zipfile.BadZipFile, zlib.error, expat.ExpatError, EOFError, ValueError, RuntimeError):
            raise Unreadable(archives.DAMAGED) from None

    @property
    def cells(self) -> int:
        """The number of cells that calamine would hold in memory."""
        return sum(rows * columns for rows, columns in self._reach.values())

    def _start(self, name: str, of: Attributes) -> None:
        if name == "table:table":
            self._sheet, self._bottom = of.get("table:name", ""), 0
        elif name == "table:table-row":
            self._top, self._column = self._bottom + 1, 0
            self._bottom += int(of.get("table:number-rows-repeated", 1))
        elif name in ("table:table-cell", "table:covered-table-cell"):
            if (rows := int(of.get("table:number-rows-spanned", 1))) > 1:
                self.merged.setdefault(self._sheet, []).append(Area(self._top, self._top + rows - 1, self._column))
            self._column += int(of.get("table:number-columns-repeated", 1))
            if "office:value-type" in of:
                self._reach[self._sheet] = self._bottom, max(self._column, self._reach.get(self._sheet, (0, 0))[1])
