"""A file or folder, on disk or on S3. It is only a string, so it can be sent to another process."""

import base64
import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl
import pyarrow as pa
from pyarrow import fs

from dq_platform.lake import aws
from dq_platform.limits import MIB

_Environment = tuple[tuple[str, str], ...]


def _environment() -> _Environment:
    return (*(item for item in os.environ.items() if item[0].startswith("AWS_")), *aws.s3_settings().items())


@cache
def _s3(_: _Environment) -> Any:
    settings = aws.s3_settings()
    keys = dict(zip(("access_key", "secret_key", "session_token"), map(settings.get, aws.CREDENTIALS), strict=True))
    return fs.S3FileSystem(
        endpoint_override=settings.get("endpoint_url"),
        region=settings.get("region_name"),
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=settings["max_attempts"]),
        **keys,
    )


@cache
def _s3_client(_: _Environment) -> Any:
    return aws.client("s3")


class _S3Object(io.RawIOBase):
    """Read through boto3. Arrow does not retry a throttled read if the error is longer than the range asked for."""

    def __init__(self, path: str) -> None:
        self._client, self._at = _s3_client(_environment()), 0
        self._name = dict(zip(("Bucket", "Key"), path.split("/", 1), strict=True))
        self._size: int = self._client.head_object(**self._name)["ContentLength"]

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        end = self._size if size < 0 else min(self._at + size, self._size)
        if end <= self._at:
            return b""
        wanted, self._at = f"bytes={self._at}-{end - 1}", end
        return bytes(self._client.get_object(**self._name, Range=wanted)["Body"].read())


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

    @property
    def _path(self) -> str:
        return self.uri.removeprefix("s3://")

    @property
    def _system(self) -> Any:
        if self.is_local:
            return fs.LocalFileSystem()
        return _s3(_environment())

    def as_file_system(self) -> Any:
        """An Arrow file system that starts at this folder."""
        return fs.SubTreeFileSystem(self._path, self._system)

    def size(self) -> int | None:
        """The size in bytes, or None if there is no such file."""
        info = self._system.get_file_info(self._path)
        return int(info.size) if info.type == fs.FileType.File else None

    def exists(self) -> bool:
        """Whether a file or a folder is there."""
        return bool(self._system.get_file_info(self._path).type != fs.FileType.NotFound)

    def open(self) -> Any:
        """Opens the file for reading at any offset."""
        return pa.OSFile(os.fsencode(self.uri)) if self.is_local else pa.PythonFile(_S3Object(self._path), mode="r")

    @property
    def chunk_bytes(self) -> int:
        """How much to read at a time: what stays in the cache, or what is worth a request."""
        return MIB if self.is_local else 16 * MIB

    def read(self, start: int, length: int) -> bytes:
        """Reads up to `length` bytes from `start`."""
        with self.open() as file:
            return bytes(file.read_at(max(0, min(length, file.size() - start)), start))

    def create(self) -> Any:
        """Opens the file for writing, and makes its folder."""
        if self.is_local:
            Path(self.uri).parent.mkdir(parents=True, exist_ok=True)
        return self._system.open_output_stream(self._path, compression=None)

    def write(self, content: bytes) -> None:
        """Writes a small file. Readers see all of the content or none."""
        partial = self.parent / f".{self.name}.{os.getpid()}" if self.is_local else self
        with partial.create() as file:
            file.write(content)
        if self.is_local:
            Path(partial.uri).replace(self.uri)

    @contextmanager
    def replaced(self) -> Iterator[BinaryIO]:
        """Writes a file of any size. Readers see the old file or all of the new one, and after an error the old."""
        if not self.is_local:
            with tempfile.TemporaryFile() as spool:
                yield spool
                spool.seek(0)
                _s3_client(_environment()).upload_fileobj(spool, *self._path.split("/", 1))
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

    def link_or_copy(self, source: "Location") -> None:
        """Gives this file the content of another in the same store, without passing its bytes through this process."""
        if not self.is_local:
            names = dict(zip(("Bucket", "Key"), source._path.split("/", 1), strict=True))
            _s3_client(_environment()).copy(names, *self._path.split("/", 1))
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
        found = self._system.get_file_info(fs.FileSelector(self._path, allow_not_found=True))
        return sorted(self / info.base_name for info in found)

    def walk(self) -> dict["Location", Any]:
        """The files in a folder and in all below it, in order, each with its `size` and `mtime`."""
        found = self._system.get_file_info(fs.FileSelector(self._path, allow_not_found=True, recursive=True))
        files = sorted((info for info in found if info.is_file), key=lambda info: info.path)
        return {Location(info.path if self.is_local else f"s3://{info.path}"): info for info in files}

    def remove(self) -> None:
        """Removes a folder with all that it holds, if it is there."""
        if self.is_local:
            shutil.rmtree(self.uri, ignore_errors=True)
            return
        for file in self.walk():
            self._system.delete_file(file._path)

    def sync(self) -> None:
        """Waits until a local file would survive a power cut."""
        if self.is_local:
            with suppress(FileNotFoundError), Path(self.uri).open("rb") as file:
                os.fsync(file.fileno())

    @property
    def storage_options(self) -> dict[str, str] | None:
        """The settings for delta-rs and Polars, which bring S3 clients of their own."""
        if self.is_local:
            return None
        settings = aws.s3_settings()
        endpoint, options = settings.get("endpoint_url"), {"max_retries": str(settings["max_attempts"] - 1)}
        options |= {name: settings[name] for name in aws.CREDENTIALS if name in settings}
        options |= {"aws_region": settings["region_name"]} if "region_name" in settings else {}
        return options | ({"aws_endpoint_url": endpoint, "aws_allow_http": "true"} if endpoint else {})

    def delete(self) -> None:
        """Removes a file, if it is there."""
        if self.size() is not None:
            self._system.delete_file(self._path)

    def scan_parquet(self) -> pl.LazyFrame:
        """The rows of a Parquet file, unread."""
        given = self.storage_options
        options = {**given, "max_retries": int(given["max_retries"])} if given else None
        return pl.scan_parquet(self.uri, glob=False, hive_partitioning=False, storage_options=options)

    def write_parquet(self, rows: pl.DataFrame) -> int:
        """Writes rows, and returns the size in bytes. An Enum column is quick to write, and is read back as text."""
        plain = rows.clear().cast({pl.selectors.enum(): pl.String}).to_arrow().schema
        metadata = {"ARROW:schema": base64.b64encode(plain.serialize()).decode()}
        if self.is_local:
            rows.write_parquet(self.uri, compression="snappy", metadata=metadata, mkdir=True)
            return Path(self.uri).stat().st_size
        with self.create() as file:
            rows.write_parquet(file, compression="snappy", metadata=metadata)
            return int(file.tell())
