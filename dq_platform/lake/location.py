"""A file or folder, on disk or on S3. It is only a string, so it can be sent to another process."""

import base64
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from itertools import chain, takewhile
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

import polars as pl
import pyarrow as pa
from pyarrow import fs

from dq_platform.lake import aws, s3_memory, s3_reading, s3_writing
from dq_platform.lake.outages import reaching
from dq_platform.lake.s3_reading import S3Reader, names_of
from dq_platform.limits import MIB

_DISK = fs.LocalFileSystem()


class FileInfo(NamedTuple):
    """What a listing says of a file."""

    size: int
    mtime: datetime


def arrow_schema(schema: pl.Schema) -> pa.Schema:
    """The Arrow schema of such columns, with each Enum as text."""
    return _as_arrow(tuple((name, pl.String() if kind == pl.Enum else kind) for name, kind in schema.items()))


@lru_cache(32)
def _as_arrow(columns: tuple[tuple[str, pl.DataType], ...]) -> pa.Schema:
    return pl.DataFrame(schema=columns).to_arrow().schema


@dataclass(frozen=True, order=True)
class Location:
    """The address of a file or folder, with what can be done to it."""

    uri: str

    def __str__(self) -> str:
        """The address as valid text, which a name on disk need not be."""
        return self.uri.encode(errors="surrogateescape").decode(errors="backslashreplace")

    def __truediv__(self, child: str) -> "Location":
        if ".." in child.split("/"):
            raise ValueError(f"{child} would leave {self}")
        return Location(f"{self.uri.rstrip('/')}/{child}")

    @property
    def name(self) -> str:
        """The last part of the path."""
        return str(self).rsplit("/", 1)[-1]

    @property
    def parent(self) -> "Location":
        """The folder that it is in."""
        return Location(self.uri.rsplit("/", 1)[0])

    @property
    def is_local(self) -> bool:
        """Whether it is on disk rather than on S3."""
        return not self.uri.startswith("s3://")

    @property
    def url(self) -> str:
        """Its address with a scheme, as Delta wants it."""
        return Path(self.uri).as_uri() if self.is_local else self.uri

    def relative_to(self, folder: "Location") -> str:
        """The path from a folder above it."""
        return self.uri.removeprefix(f"{folder.uri}/")

    def _listed(self, **how: Any) -> Iterator[tuple["Location", Any]]:
        """The objects and the prefixes under this folder on S3."""
        bucket, key = names_of(f"{self.uri.rstrip('/')}/").values()
        with reaching(self.uri):
            pages = aws.bucket(self.uri).client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=bucket, Prefix=key, **how):
                for found in (*page.get("Contents", ()), *page.get("CommonPrefixes", ())):
                    yield Location(f"s3://{bucket}/{found.get('Key') or found['Prefix']}"), found

    def as_file_system(self) -> Any:
        """An Arrow file system that starts at this folder."""
        system = _DISK if self.is_local else aws.bucket(self.uri).for_arrow()
        return fs.SubTreeFileSystem(self.uri.removeprefix("s3://"), system)

    def size(self) -> int | None:
        """The size in bytes, or None if there is no such file."""
        if self.is_local:
            info = _DISK.get_file_info(self.uri)
            return int(info.size) if info.is_file else None
        with suppress(FileNotFoundError):
            return s3_reading.head(self.uri).size if names_of(self.uri)["Key"] else None
        return None

    def exists(self) -> bool:
        """Whether a file or a folder is there."""
        if self.is_local:
            return bool(_DISK.get_file_info(self.uri).type != fs.FileType.NotFound)
        return self.size() is not None or any(self._listed(PaginationConfig={"PageSize": 1}))

    def content(self) -> bytes | None:
        """Reads a small file as it is now, in one request. None if there is no such file."""
        with suppress(FileNotFoundError):
            return Path(self.uri).read_bytes() if self.is_local else s3_reading.fetch(self.uri)
        return None

    def open(self) -> Any:
        """Opens the file for reading at any offset. Use it in a `with` block, which no failed read gets past."""
        return pa.OSFile(os.fsencode(self.uri)) if self.is_local else S3Reader.of(self.uri)

    @property
    def chunk_bytes(self) -> int:
        """How much to read at a time: what stays in the cache, or what is worth a request."""
        return MIB if self.is_local else 16 * MIB

    def read(self, start: int, length: int) -> bytes:
        """Reads up to `length` bytes from `start`."""
        with self.open() as file:
            return bytes(file.read_at(max(0, min(length, file.size() - start)), start))

    def create(self, size: int | None = None) -> Any:
        """Opens the file for writing, and makes its folder. Only with its `size` can it be S3's largest object."""
        if not self.is_local:
            return s3_writing.S3Writer(self.uri, size)
        Path(self.uri).parent.mkdir(parents=True, exist_ok=True)
        return _DISK.open_output_stream(self.uri, compression=None)

    def write(self, content: bytes) -> None:
        """Writes a small file. Readers see all of the content or none."""
        partial = self.parent / f".{self.name}.{os.getpid()}" if self.is_local else self
        with partial.create() as file:
            file.write(content)
        if self.is_local:
            Path(partial.uri).replace(self.uri)

    @contextmanager
    def replaced(self, size: int | None = None) -> Iterator[BinaryIO]:
        """Writes a file of any size. Readers see the old file or all of the new one, and after an error the old."""
        if not self.is_local:
            with self.create(size) as upload:
                yield cast(BinaryIO, upload)
            return
        partial = Path(self.uri).with_name(f".{self.name}.partial")
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.uri)
        finally:
            partial.unlink(missing_ok=True)

    def shares_region_with(self, other: "Location") -> bool:
        """Whether both are on S3 in one region. A VPC endpoint refuses to copy between regions."""
        return not (self.is_local or other.is_local) and aws.bucket(self.uri).region == aws.bucket(other.uri).region

    def link_or_copy(self, source: "Location") -> None:
        """Gives this file the content of another in the same store, without passing its bytes through this process."""
        if not self.is_local:
            s3_writing.copy(source.uri, self.uri)
            return
        target = Path(self.uri)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        try:
            target.hardlink_to(source.uri)
        except OSError:  # not every file system has links
            shutil.copyfile(source.uri, target)
        target.touch()  # vacuum spares a file that no commit names yet only if it is new
        self.sync()

    def children(self) -> list["Location"]:
        """The files and folders directly in a folder."""
        if not self.is_local:
            return sorted({Location(each.uri.rstrip("/")) for each, _ in self._listed(Delimiter="/")} - {self})
        found = _DISK.get_file_info(fs.FileSelector(self.uri, allow_not_found=True))
        return sorted(self / info.base_name for info in found)

    def walk(self) -> dict["Location", FileInfo]:
        """The files in a folder and in all below it, in order."""
        if self.is_local:
            found = _DISK.get_file_info(fs.FileSelector(self.uri, allow_not_found=True, recursive=True))
            files = {Location(it.path): FileInfo(it.size, it.mtime) for it in found if it.is_file}
        else:
            files = {file: FileInfo(it["Size"], it["LastModified"]) for file, it in self._listed() if file.name}
        return dict(sorted(files.items(), key=lambda each: each[0].uri))

    def sizes_of(self, files: Sequence["Location"]) -> list[int | None]:
        """The sizes of some files in and below this folder. On S3, several take one listing and no request each."""
        if self.is_local or sum(not s3_memory.recall(file.uri) for file in files) < 2:
            return [file.size() for file in files]
        listed = {file: s3_memory.Known(it["Size"], it["ETag"]) for file, it in self._listed()}
        return [s3_memory.note(it.uri, listed[it]).size if it in listed else it.size() for it in files]

    def files_after(self, name: str) -> list["Location"]:
        """The objects in and below a folder on S3 whose paths from there come after this name."""
        return [file for file, _ in self._listed(StartAfter=names_of((self / name).uri)["Key"]) if file.name]

    def sizes(self, without: str) -> dict[str, int]:
        """The size of each file in and below a folder, by its path from there. One folder in it is left unlisted."""
        if self.is_local:
            inside = _DISK.get_file_info(fs.FileSelector(self.uri, allow_not_found=True))
            below = (it.path for it in inside if not it.is_file and it.base_name != without)
            inside += [it for folder in below for it in _DISK.get_file_info(fs.FileSelector(folder, True, True))]
            return {it.path.removeprefix(f"{self.uri}/"): it.size for it in inside if it.is_file}
        # Keys come in order, so the listing stops at that folder and starts again behind it.
        skipped, after = (self / without).uri + "/", names_of((self / without).uri)["Key"] + "/\U0010ffff"
        first = takewhile(lambda each: each[0].uri < skipped, self._listed())
        return {file.relative_to(self): it["Size"] for file, it in chain(first, self._listed(StartAfter=after))}

    def remove(self) -> None:
        """Removes a folder with all that it holds, if it is there."""
        if self.is_local:
            shutil.rmtree(self.uri, ignore_errors=True)
            return
        for file, _ in list(self._listed()):
            file.delete()

    def sync(self) -> None:
        """Waits until a local file would survive a power cut."""
        if self.is_local:
            with suppress(FileNotFoundError), Path(self.uri).open("rb") as file:
                os.fsync(file.fileno())

    @property
    def storage_options(self) -> dict[str, str] | None:
        """The settings for delta-rs. They change when temporary credentials are renewed."""
        return None if self.is_local else aws.bucket(self.uri).for_delta()

    def delete(self) -> None:
        """Removes a file, if it is there."""
        if not self.is_local:
            s3_memory.forget(self.uri)
            with suppress(FileNotFoundError), reaching(self.uri):
                aws.bucket(self.uri).client.delete_object(**names_of(self.uri))
        elif self.size() is not None:
            Path(self.uri).unlink(missing_ok=True)

    def scan_parquet(self) -> pl.LazyFrame:
        """The rows of a Parquet file, unread."""
        if not self.is_local and (known := s3_memory.recall(self.uri)) and known.content is not None:
            return pl.scan_parquet(known.content)
        access = {} if self.is_local else aws.bucket(self.uri).for_polars()
        return pl.scan_parquet(self.uri, glob=False, hive_partitioning=False, **access)

    def write_parquet(self, rows: pl.DataFrame) -> int:
        """Writes rows, and returns the size in bytes. An Enum column is quick to write, and is read back as text."""
        metadata = {"ARROW:schema": base64.b64encode(arrow_schema(rows.schema).serialize()).decode()}
        if self.is_local:
            rows.write_parquet(self.uri, compression="snappy", metadata=metadata, mkdir=True)
            return Path(self.uri).stat().st_size
        with self.create() as file:
            rows.write_parquet(file, compression="snappy", metadata=metadata)
            return int(file.tell())
