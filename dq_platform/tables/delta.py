"""The Delta table that readers see.

Commit point: the one Delta commit in `publish`. It carries the judgement's id as an application
transaction, so after a crash the table itself says what was promoted last, and two writers that
started from the same snapshot cannot both commit.
"""

import json
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from urllib.parse import unquote

import polars as pl
import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Schema, Transaction
from deltalake.exceptions import TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from dq_platform.expressions.types import Type
from dq_platform.lake import schemas
from dq_platform.lake.layout import Lake
from dq_platform.lake.location import Location
from dq_platform.model.columns import LINEAGE
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import DqError, UsageError
from dq_platform.model.records import STAGED, DataFile
from dq_platform.tables import bundles, evolution

_APPLICATION = "dq-platform"
# Opening a table reads every commit since the last checkpoint, which on S3 is a request each.
_PROPERTIES = {"delta.checkpointInterval": "10"}
# Delta would forget versions after 30 days, pinned or not.
_PROPERTIES["delta.enableExpiredLogCleanup"] = "false"


def open_table(location: Location, version: int | None = None) -> DeltaTable | None:
    if location.is_local and not (location / "_delta_log").children():
        return None  # delta-rs would create the folder
    try:
        return DeltaTable(location.url, version, location.storage_options)
    except TableNotFoundError:
        return None


@dataclass(frozen=True)
class _Scans:
    table: DeltaTable

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.table.scan().__arrow_c_stream__()


def for_duckdb(location: Location, version: int | None = None) -> object | None:
    """Something that DuckDB can scan any number of times."""
    if (table := open_table(location, version)) is None:
        return None
    # Other writers use deletion vectors and column mapping, which only delta-rs's own scan understands.
    is_plain = table.protocol().min_reader_version == 1
    return table.to_pyarrow_dataset(filesystem=location.as_file_system()) if is_plain else _Scans(table)


class Silver:
    """One snapshot of the table."""

    def __init__(self, lake: Lake, dataset: Dataset, version: int | None = None) -> None:
        self._lake, self._dataset = lake, dataset
        self.location = lake.silver(dataset)
        self.table = open_table(self.location, version)

    def _load(self) -> DeltaTable | None:
        return open_table(self.location)

    @property
    def last_judgement(self) -> int | None:
        return self.table.transaction_version(_APPLICATION) if self.table else None

    def stored_files(self) -> list[DataFile]:
        """As Delta lists them."""
        if self.table is None:
            return []
        names = self.table.metadata().partition_columns
        return [
            DataFile(
                STAGED,
                (self.location / unquote(action["path"])).relative_to(self._lake.root),
                action["size_bytes"],
                action["num_records"],
                {name: None if (part := action[f"partition.{name}"]) is None else str(part) for name in names},
            )
            for action in pl.DataFrame(self.table.get_add_actions(flatten=True)).iter_rows(named=True)
        ]

    def _own_files(self) -> list[DataFile]:
        return [each for file in self.stored_files() for each in bundles.contents(self._lake, file)]

    def files(self) -> list[str]:
        """Each holds rows of one version. Relative to the lake."""
        return [file.path for file in self._own_files()]

    @property
    def rows(self) -> int:
        return int(pl.DataFrame(self.table.get_add_actions())["num_records"].sum()) if self.table else 0

    def files_by_version(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path in self.files():
            if "/_staged/" not in path:
                raise DqError(
                    f"Something else has written to {self.location}, so its files no longer say which version they "
                    "hold. Undo that with Delta's RESTORE. `dq tidy` compacts it safely."
                )
            found.setdefault(path.partition("/_staged/")[2].partition("/")[0], []).append(path)
        return found

    def files_of(self, versions: Collection[str]) -> list[str]:
        return [path for version, paths in self.files_by_version().items() if version in versions for path in paths]

    def _swap(self, old: Sequence[DataFile], new: Sequence[DataFile], changes_rows: bool) -> int:
        assert self.table
        if old:
            paths = ((self._lake.root / file.path).relative_to(self.location) for file in old)
            removals = (RemoveAction(path, changes_rows, int(time.time() * 1000)) for path in paths)
            actions: list[AddAction | RemoveAction] = [*removals, *(self._action(file, changes_rows) for file in new)]
            self.table.create_write_transaction(
                actions,
                "append",
                self.table.schema(),
                self.table.metadata().partition_columns,
            )
        return self._reloaded()

    def remove(self, version: str) -> int:
        """In one commit, which undoes the bundles that hold its rows. Returns the Delta version."""
        gone = set(self.files_of({version}))
        parts = ((file, bundles.contents(self._lake, file)) for file in self.stored_files())
        touched = [(file, own) for file, own in parts if any(each.path in gone for each in own)]
        rest = [each for _, own in touched for each in own if each.path not in gone]
        return self._swap([file for file, _ in touched], rest, changes_rows=True)

    def compact(self, groups: Sequence[Sequence[DataFile]]) -> int:
        assert self.table
        made = [bundles.write(self._lake, self.location, self.table.version() + 1, group) for group in groups]
        return self._swap([file for group in groups for file in group], made, changes_rows=False)

    def restore(self, delta_version: int) -> int:
        """Serves an earlier snapshot again, in one commit, unless it is the one that is served."""
        assert self.table
        if set(Silver(self._lake, self._dataset, delta_version).files()) != set(self.files()):
            self.table.restore(delta_version)
        return self._reloaded()

    def _reloaded(self) -> int:
        self.table = self._load()
        assert self.table
        (self.location / f"_delta_log/{self.table.version():020}.json").sync()
        return self.table.version()

    @property
    def _schema(self) -> Schema:
        return Schema.from_arrow(pa.schema(pl.DataFrame(schema=schemas.silver_schema(self._dataset)).to_arrow().schema))

    @property
    def columns(self) -> dict[str, Type]:
        """Those that are served, less the platform's own."""
        if self.table is None:
            return {}
        own = {*LINEAGE, *self.table.metadata().partition_columns}
        stored = pl.DataFrame(pa.schema(self.table.schema().to_arrow()).empty_table()).schema
        return {name: schemas.type_of(kind) for name, kind in stored.items() if name not in own}

    def changes(self) -> list[evolution.Change]:
        if self.table is None:
            return []
        return evolution.changes(self.columns, bool(self.table.metadata().partition_columns), self._dataset)

    def check_fit(self) -> None:
        if refused := [change.what for change in self.changes() if not change.is_compatible]:
            name, following = self._dataset.name, f"v{int(self._dataset.schema_v[1:]) + 1}"
            raise UsageError(
                f"The declaration of {name} no longer fits the table that it serves: {'; '.join(refused)}. "
                f"Change it back, or set `schema_v: {following}` to start a new table beside the old one."
            )

    def _widened(self, judgement: int) -> list[DataFile]:
        """Few Delta readers can widen a type as they read, so the served files are written again."""
        wanted, rewritten = schemas.staged_schema(self._dataset), []
        for file in self._own_files():
            old = self._lake.root / file.path
            stored, new = old.scan_parquet(), old.parent / f"{judgement:x}/{old.name}"
            size = new.write_parquet(stored.cast({name: wanted[name] for name in stored.collect_schema()}).collect())
            new.sync()
            rewritten.append(replace(file, path=new.relative_to(self._lake.root), size=size))
        return rewritten

    def publish(self, judgement: int, files: Sequence[DataFile]) -> int:
        """Returns the Delta version."""
        self.check_fit()
        widens = self._dataset.appends and any(change.rewrites for change in self.changes())
        actions = [self._action(file) for file in (*(self._widened(judgement) if widens else ()), *files)]
        try:
            self._commit(
                actions,
                self._dataset.appends and not widens,
                CommitProperties(app_transactions=[Transaction(_APPLICATION, judgement)]),
            )
        except Exception:
            # The commit may have landed although its answer, or the checkpoint after it, did not.
            self.table = self._load()
            if self.last_judgement != judgement:
                raise
        return self._reloaded()

    def _commit(self, actions: list[AddAction], appends: bool, properties: CommitProperties) -> None:
        schema, partitions = self._schema, schemas.partition_columns(self._dataset)
        table = self.table
        if table and appends:
            served = {field.name for field in table.schema().fields}
            if added := [field for field in schema.fields if field.name not in served]:
                table.alter.add_columns(added)
            table.create_write_transaction(
                [*actions], "append", table.schema(), partitions, commit_properties=properties
            )
        elif table and table.metadata().partition_columns == partitions:
            table.create_write_transaction([*actions], "overwrite", schema, partitions, commit_properties=properties)
        else:
            create_table_with_add_actions(
                self.location.url,
                schema,
                actions,
                "overwrite" if table else "error",
                partitions,
                configuration=_PROPERTIES,
                storage_options=self.location.storage_options,
                commit_properties=properties,
            )

    def _action(self, file: DataFile, changes_rows: bool = True) -> AddAction:
        location = self._lake.root / file.path
        # Delta would accept a file that is not there.
        if location.size() != file.size:
            raise DqError(f"The staged file {file.path} is missing or was changed. Ingest the file again.")
        stats = json.dumps({"numRecords": file.rows})
        return AddAction(
            location.relative_to(self.location), file.size, file.partition, int(time.time() * 1000), changes_rows, stats
        )
