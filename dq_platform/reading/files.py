"""Opens a landed file, whatever its compression, encoding and format."""

from dataclasses import dataclass

from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable
from dq_platform.reading import parquet_file, text
from dq_platform.reading.blocks import Reader
from dq_platform.reading.csv_file import CsvReader
from dq_platform.reading.spans import ParallelMap
from dq_platform.storage.location import Location


@dataclass(frozen=True)
class OpenFile:
    dataset: Dataset
    content: Location
    expanded_size: int
    encoding: str | None
    """None for Parquet."""

    def reader(self, parallel: ParallelMap) -> Reader:
        if self.encoding is None:
            return parquet_file.ParquetReader.open(self.dataset, self.content)
        return CsvReader.open(self.dataset, self.content, parallel)


def open_file(dataset: Dataset, file: Location, scratch: Location) -> OpenFile:
    content = text.expanded(file, scratch)
    head = content.read(0, 5)
    # The fifth byte tells Parquet from a header that starts with a column called PAR1.
    found = "parquet" if head[:4] == parquet_file.MAGIC and head[4:] in (b"\x15", b"") else "csv"
    if dataset.source.format not in (None, found):
        kind = "a Parquet file" if found == "parquet" else "not a Parquet file"
        raise Unreadable(f"This is {kind}, and `source.format` is {dataset.source.format}.")
    if found == "parquet":
        return OpenFile(dataset, content, parquet_file.expanded_size(content), None)
    encoding = dataset.source.encoding or text.encoding_of(content)
    return OpenFile(dataset, text.as_utf8(content, encoding, scratch), content.size() or 0, encoding)
