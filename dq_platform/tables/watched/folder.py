"""A folder of Parquet files that is one table. It has no log, so a version is the folder when it was judged."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from dq_platform.lake.damage import if_damaged
from dq_platform.lake.delivery import NULL_FOLDER, TEMPORARY
from dq_platform.lake.listing import Entry, files_under
from dq_platform.lake.location import Location
from dq_platform.lake.results import StoredResults
from dq_platform.lake.schemas import dtype
from dq_platform.lake.snapshot import Snapshot, TableFile, read_parquet
from dq_platform.model import clock
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import DqError, Unreadable
from dq_platform.model.fields import fingerprint
from dq_platform.model.records import Version
from dq_platform.readers.names import Names
from dq_platform.tables.watched.base import Look
from dq_platform.tables.watched.files import FilesTable
from dq_platform.validation.delivery import Delivery
from dq_platform.validation.validator import Validated, Validator

# What Spark, Hive and Arrow pass over when they read a folder.
_HIDDEN = re.compile(r"(^|/)(\.|_(?![^/]*=[^/]*/))|\$folder\$$")


@dataclass(frozen=True)
class _FolderFile:
    """Reads one file, with the values that its folders give."""

    file: Location
    schema: pa.Schema
    constants: Mapping[str, str | None]

    def exists(self) -> bool:
        return self.file.size() is not None

    def read(self, names: Sequence[str]) -> Iterator[pa.Table]:
        fields = [self.schema.field(name) for name in names]
        given = {
            it.name: pa.scalar(self.constants[it.name], pa.string()).cast(it.type)
            for it in fields
            if it.name in self.constants
        }
        return read_parquet(self.file, fields, {}, given)


def _footer(file: Location, name: str) -> tuple[int, str]:
    """A file's number of rows, and its columns as text."""
    with file.open() as stream:
        with if_damaged(f"{name} is not a Parquet file, or is cut short."):
            parquet = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")
        plain = [
            pa.field(it.name, getattr(it.type, "value_type", it.type) if pa.types.is_dictionary(it.type) else it.type)
            for it in parquet.schema_arrow
        ]
        return parquet.metadata.num_rows, pa.schema(plain).serialize().to_pybytes().hex()


def folder_snapshot(
    folder: Location, entries: Sequence[Entry], dataset: Dataset | None, known: StoredResults
) -> Snapshot:
    """The columns and the files of a folder. Columns that come from folders' names have the types that are declared."""
    paths = {fingerprint([each.file.relative_to(folder), each.stamp]): each.file for each in entries}
    stored = known.document("footers")
    schemas, footers = stored.get("schemas", {}), stored.get("files", {})
    for id in paths.keys() - footers.keys():
        rows, columns = _footer(paths[id], paths[id].name)
        schemas[fingerprint(columns)], footers[id] = columns, [rows, fingerprint(columns)]
    schemas = {digest: schemas[digest] for digest in dict.fromkeys(footers[id][1] for id in paths)}
    known.store_document("footers", {"schemas": schemas, "files": {id: footers[id] for id in paths}})
    try:
        every = [pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(each))) for each in schemas.values()]
        schema = pa.unify_schemas(every, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        raise Unreadable("The files do not agree on the type of a column.") from None
    pairs = {
        id: [part.split("=", 1) for part in file.relative_to(folder).split("/")[:-1] if "=" in part]
        for id, file in paths.items()
    }
    values = {id: {unquote(k): None if v == NULL_FOLDER else unquote(v) for k, v in some} for id, some in pairs.items()}
    for name in dict.fromkeys(name for each in values.values() for name in each if name not in schema.names):
        schema = schema.append(pa.field(name, _declared(dataset, name)))
    files = [(id, _FolderFile(file, schema, values[id])) for id, file in paths.items()]
    kinds = [str(it.type).removeprefix("large_").removesuffix("_view") for it in schema]
    return Snapshot(schema, kinds, [TableFile(id, footers[id][0], it.read, it.exists) for id, it in files], folder.uri)


def _declared(dataset: Dataset | None, name: str) -> pa.DataType:
    slots = (
        (list(dataset.slots)[claim.slot] for claim in Names(dataset).claims(name))
        if dataset and dataset.columns
        else iter(())
    )
    slot = next(slots, None)
    if not slot or slot.spec.type.kind == "string":
        return pa.string()
    return pl.Series(dtype=dtype(slot.spec.type)).to_arrow().type


def data_files(folder: Location, entries: Sequence[Entry]) -> list[Entry]:
    """Those of a folder's entries that readers take for data."""
    return [each for each in entries if each.size and not _HIDDEN.search(each.file.relative_to(folder))]


class WatchedFolder(FilesTable):
    """It keeps no earlier versions, so it has nothing to pin."""

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.location = Location(self.origin)

    def _listing(self) -> tuple[list[Entry], str, bool]:
        """The data files, a digest of them, and whether a job is writing."""
        entries = files_under(self.location, self.s3)
        files = data_files(self.location, entries)
        is_written = any(f"/{TEMPORARY}/" in each.file.uri.removeprefix(self.location.uri) for each in entries)
        return files, fingerprint(sorted([each.file.uri, each.stamp] for each in files)), is_written

    def _snapshot(self, files: Sequence[Entry]) -> Snapshot:
        if not files:
            raise Unreadable("The folder has no data files.")
        return folder_snapshot(self.location, files, self.dataset, StoredResults(self.lake.results(self.dataset.name)))

    def snapshot(self, version: Version) -> Snapshot:
        (files, digest, _), judgement = self._listing(), self.record.judgements.of(version)
        if not judgement or judgement.report.listing != digest:
            raise Unreadable("The folder has changed since, and keeps no earlier versions.")
        return self._snapshot(files)

    def validate(self, validator: Validator, version: Version) -> Validated:
        files, digest, _ = self._listing()
        try:
            found = self._validate(validator, version, self._snapshot(files))
        except Unreadable as error:
            found = self._unreadable(validator, Delivery.of(version, self.lake.root), error)
        return replace(found, report=replace(found.report, listing=digest))

    def describe(self) -> str:
        if not (files := self._listing()[0]):
            raise DqError(f"{self.location} has no data files")
        return f"{self.location} can be listed; files in it: {len(files):,}"

    def discover(self, look: Look) -> None:
        (files, digest, is_written), (is_waiting, newest) = self._listing(), self._newest()
        if not (files or newest or is_waiting):
            raise DqError(f"There are no Parquet files in {self.location}.")
        if is_waiting or (newest and newest.listing == digest and self._last_here() and not self._is_outdated(look)):
            return
        # On S3, each file of a job appears by itself.
        is_quiet = all(clock.now().timestamp() - it.arrived >= look.quiet for it in files)
        if look.is_asked_for or (is_quiet and not is_written):
            made_at = datetime.fromtimestamp(files[-1].modified, UTC) if files else None
            self._add(f"{digest[:8]}-v{self._next_number()}", f"{len(files):,} files", look, digest, made_at)
