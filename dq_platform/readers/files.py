"""Opens a landed file, whatever its compression, encoding and format."""

import codecs
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from dq_platform.lake.location import Location
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable
from dq_platform.model.protocols import ReadFile
from dq_platform.readers import (
    archives,
    arrow_formats,
    exports,
    fixed_width,
    json_lines,
    parquet_file,
    text,
)
from dq_platform.readers.blocks import FileReader
from dq_platform.readers.csv_file import CsvReader, with_our_quoting
from dq_platform.readers.names import Supplied
from dq_platform.readers.spans import ParallelMap

MAGIC_BYTES = 5
WORKBOOKS = ("xlsx", "xls", "ods")
_OFFICE_97 = b"\xd0\xcf\x11\xe0"
_HEAD_BYTES = 65_536
_KINDS = {"parquet": "a Parquet file", "avro": "an Avro file", "orc": "an ORC file", "jsonl": "JSON", "json": "JSON"}
_KINDS |= {"xlsx": "a workbook or zip archive", "xls": "an .xls workbook", "ods": "an .ods workbook"}


@dataclass(frozen=True)
class OpenFile:
    """A file that has been expanded and decoded, and whose format is known."""

    dataset: Dataset
    format: str
    """That of `content`, which may be a copy in another format than the one that came."""
    content: Location
    scratch: Location
    expanded_size: int
    encoding: str | None = None
    """None for binary formats."""
    most_bytes: int | None = None
    """What a Parquet file's text may expand to."""
    sheet: str | None = None
    """The workbook's sheet, if it has been chosen."""

    def reader(self, parallel: ParallelMap, scale: float = 1, supplied: Supplied = ()) -> FileReader:
        """Finds the file's columns and blocks. They have `scale` times their usual size, if the format allows."""
        dataset, content = self.dataset, self.content
        if self.format == "parquet":
            return parquet_file.ParquetReader.open(dataset, content, scale, supplied, self.most_bytes)
        if self.format == "jsonl":
            return json_lines.JsonLinesReader.open(dataset, content, self.scratch, parallel, supplied)
        if self.format in WORKBOOKS:
            from dq_platform.readers import sheets  # openpyxl is slow to import

            return sheets.open_sheet(dataset, self.format, content, self.sheet, self.scratch, parallel, supplied)
        return CsvReader.open(
            with_our_quoting(dataset) if self.format == "fixed" else dataset, content, parallel, supplied, scale
        )

    def tables(self) -> list["OpenFile"]:
        """Gives a workbook once for each sheet if `source.sheet` has a wildcard, and otherwise the file itself."""
        if self.format not in WORKBOOKS or self.sheet or "*" not in (self.dataset.files.sheet or ""):
            return [self]
        from dq_platform.readers import sheets

        names = sheets.fitting(self.dataset, self.format, self.content)
        size = self.expanded_size // len(names)
        return [
            replace(self, sheet=name, scratch=self.scratch / f"sheet-{at}", expanded_size=size)
            for at, name in enumerate(names)
        ]


def open_file(dataset: Dataset, file: Location, scratch: Location) -> OpenFile:
    """Expands and decodes one file into `scratch`, and finds its format."""
    content = text.expanded(file, scratch)
    return open_content(dataset, content, content.read(0, MAGIC_BYTES), scratch, lambda: text.most_expanded(file))


def open_content(
    dataset: Dataset, content: Location, head: bytes, scratch: Location, most_bytes: Callable[[], int]
) -> OpenFile:
    """Opens a file that is not compressed, and starts with `head`. A binary one may expand to `most_bytes`."""
    is_particular = dataset.files.format or dataset.files.sheet
    if (
        is_particular
        and head.startswith(archives.MAGIC)
        and (export := _export(dataset, content, scratch, most_bytes()))
    ):
        return export
    if converted := _conversion(dataset, content, head):
        copy = arrow_formats.as_parquet(content, *converted, scratch / "converted.parquet", most_bytes())
        return OpenFile(dataset, "parquet", copy, scratch, parquet_file.expanded_size(copy))
    # The fifth byte tells Parquet from a header that starts with a column called PAR1.
    if head[:4] == parquet_file.MAGIC and head[4:] in (b"\x15", b""):
        most = most_bytes() if dataset.takes_files else None  # a query's or a table's rows are packed by us
        found, size = _as_declared(dataset, "parquet"), parquet_file.expanded_size(content, most)
        return OpenFile(dataset, found, content, scratch, size, most_bytes=most)
    if head.startswith((_OFFICE_97, *archives.MAGIC)):
        from dq_platform.readers import sheets  # openpyxl is slow to import

        found = _as_declared(dataset, "xls" if head.startswith(_OFFICE_97) else archives.workbook_format(content))
        with sheets.opened(found, content, most_bytes()) as book:
            return OpenFile(dataset, found, content, scratch, book.expanded_size)
    declared = None if head.startswith(codecs.BOM_UTF8) else dataset.files.encoding
    encoding = declared or text.encoding_of(content)
    utf8 = text.as_utf8(content, encoding, scratch)
    opened = OpenFile(dataset, _text_format(dataset, utf8), utf8, scratch, content.size() or 0, encoding)
    if opened.format == "fixed":
        return replace(opened, content=fixed_width.as_csv(utf8, dataset.files.widths, scratch / "fixed.csv"))
    return opened


def _export(dataset: Dataset, content: Location, scratch: Location, most_bytes: int) -> OpenFile | None:
    """A quarantine export's workbook, which is read whatever format and sheet the source has."""
    from dq_platform.readers import sheets  # openpyxl is slow to import

    with suppress(Unreadable), sheets.opened("xlsx", content, most_bytes) as book:
        if any(sheet.name == exports.SHEET for sheet in book.sheets):
            return OpenFile(dataset, "xlsx", content, scratch, book.expanded_size, sheet=exports.SHEET)
    return None


def _conversion(dataset: Dataset, content: Location, head: bytes) -> tuple[str, ReadFile] | None:
    """The name and the reader of a format that is read through Arrow."""
    own, plugins = str(dataset.files.format), dataset.files.plugin_formats
    if own in plugins and exports.MARKER.encode() not in content.read(0, _HEAD_BYTES):
        return own, plugins[own]
    if head.startswith(arrow_formats.AVRO_MAGIC):
        return _as_declared(dataset, "avro"), arrow_formats.read_avro
    # A header may start with ORC too, but only the format ends with it.
    if head.startswith(arrow_formats.ORC_MAGIC):
        end = content.read(max(0, (content.size() or 0) - 4), 4)
        if end[:3] == arrow_formats.ORC_MAGIC or b"\0" in content.read(0, _HEAD_BYTES):
            return _as_declared(dataset, "orc"), arrow_formats.read_orc
    return None


def _text_format(dataset: Dataset, file: Location) -> str:
    head, source = file.read(0, _HEAD_BYTES), dataset.files
    if json_lines.looks_like_json(head):
        # Without a header, the first cell of a CSV file may be JSON.
        return "csv" if source.format == "csv" and not source.header else _as_declared(dataset, "jsonl")
    if exports.MARKER.encode() in head:
        return "csv"
    if source.widths:
        return "fixed"
    if re.match(rb"(?:\xef\xbb\xbf)?\s*(?:#|//|```)[^\r\n]*\s+(?:\[\s*\{|\{\s*[\r\n])", head):
        raise Unreadable("The first line is a comment or a code fence, which JSON does not allow. Remove it.")
    is_json = source.format in ("json", "jsonl") or (not source.format and json_lines.follows_a_stray_line(head))
    return "jsonl" if is_json else _as_declared(dataset, "csv")


def _as_declared(dataset: Dataset, found: str) -> str:
    if (declared := dataset.files.format) not in (None, found) and (declared, found) != ("json", "jsonl"):
        kind = f"not {_KINDS[declared]}" if declared and found == "csv" else _KINDS[found]
        raise Unreadable(f"This is {kind}, and `source.format` is {declared}.")
    return found
