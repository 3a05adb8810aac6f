"""Opens a landed file, whatever its compression, encoding and format."""

from collections.abc import Callable
from dataclasses import dataclass

from dq_platform.lake.location import Location
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable
from dq_platform.readers import archives, exports, json_lines, parquet_file, text
from dq_platform.readers.blocks import FileReader
from dq_platform.readers.csv_file import CsvReader
from dq_platform.readers.header import Supplied
from dq_platform.readers.spans import ParallelMap

MAGIC_BYTES = 5
_OFFICE_97 = b"\xd0\xcf\x11\xe0"
_HEAD_BYTES = 65_536
_KINDS = {"parquet": "a Parquet file", "jsonl": "JSON", "xlsx": "a workbook or zip archive"}


@dataclass(frozen=True)
class OpenFile:
    """A file that has been expanded and decoded, and whose format is known."""

    dataset: Dataset
    format: str
    content: Location
    scratch: Location
    expanded_size: int
    encoding: str | None = None
    """None for Parquet and workbooks."""

    def reader(self, parallel: ParallelMap, frugal: bool = False, supplied: Supplied = ()) -> FileReader:
        """Finds the file's columns and blocks. `frugal` gives up some speed for memory, where the format lets it."""
        if self.format == "parquet":
            return parquet_file.ParquetReader.open(self.dataset, self.content, frugal, supplied)
        if self.format == "jsonl":
            return json_lines.JsonLinesReader.open(self.dataset, self.content, parallel, supplied)
        if self.format == "xlsx":
            from dq_platform.readers import xlsx_file  # openpyxl is slow to import

            return xlsx_file.open_sheet(self.dataset, self.content, self.scratch, parallel, supplied)
        return CsvReader.open(self.dataset, self.content, parallel, supplied)


def open_file(dataset: Dataset, file: Location, scratch: Location) -> OpenFile:
    """Expands and decodes one file into `scratch`, and finds its format."""
    content = text.expanded(file, scratch)
    return open_content(dataset, content, content.read(0, MAGIC_BYTES), scratch, lambda: text.most_expanded(file))


def open_content(
    dataset: Dataset, content: Location, head: bytes, scratch: Location, most_bytes: Callable[[], int]
) -> OpenFile:
    """Opens a file that is not compressed, and starts with `head`. A workbook may expand to `most_bytes`."""
    # The fifth byte tells Parquet from a header that starts with a column called PAR1.
    if head[:4] == parquet_file.MAGIC and head[4:] in (b"\x15", b""):
        return OpenFile(
            dataset, _as_declared(dataset, "parquet"), content, scratch, parquet_file.expanded_size(content)
        )
    if head.startswith(_OFFICE_97):
        raise Unreadable("The file is an .xls workbook, or an encrypted one. Save it as xlsx, without a password.")
    if head.startswith(archives.MAGIC):
        from dq_platform.readers import workbook  # openpyxl is slow to import

        found = _as_declared(dataset, "xlsx")
        with workbook.opened(content, most_bytes()) as book:
            return OpenFile(dataset, found, content, scratch, book.expanded_size)
    encoding = dataset.files.encoding or text.encoding_of(content)
    utf8 = text.as_utf8(content, encoding, scratch)
    return OpenFile(dataset, _text_format(dataset, utf8), utf8, scratch, content.size() or 0, encoding)


def _text_format(dataset: Dataset, file: Location) -> str:
    head = file.read(0, _HEAD_BYTES)
    if json_lines.looks_like_json(head):
        # Without a header, the first cell of a CSV file may be JSON.
        is_a_cell = dataset.files.format == "csv" and not dataset.files.header
        return "csv" if is_a_cell else _as_declared(dataset, "jsonl")
    if exports.MARKER.encode() in head:
        return "csv"
    is_json = dataset.files.format == "jsonl" or (not dataset.files.format and json_lines.follows_a_stray_line(head))
    return "jsonl" if is_json else _as_declared(dataset, "csv")


def _as_declared(dataset: Dataset, found: str) -> str:
    if (declared := dataset.files.format) not in (None, found):
        kind = f"not {_KINDS[declared]}" if declared and found == "csv" else _KINDS[found]
        raise Unreadable(f"This is {kind}, and `source.format` is {declared}.")
    return found
