"""The Delta table that readers see.

Commit point: the one Delta commit in `publish`. It carries the judgement's id as an application
transaction, so after a crash the table itself says what was promoted last, and two writers that
started from the same snapshot cannot both commit.
"""

import json
import time
from collections.abc import Sequence
from urllib.parse import unquote

import polars as pl
import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Schema, Transaction
from deltalake.exceptions import TableNotFoundError
from deltalake.transaction import AddAction, create_table_with_add_actions

from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import DqError, UsageError
from dq_platform.model.records import DataFile
from dq_platform.storage import schemas
from dq_platform.storage.lake import Lake
from dq_platform.storage.location import Location

_APPLICATION = "dq-platform"
# Opening a table reads every commit since the last checkpoint, which on S3 is a request each.
_PROPERTIES = {"delta.checkpointInterval": "10"}


def open_table(location: Location, version: int | None = None) -> DeltaTable | None:
    if location.is_local and not (location / "_delta_log").children():
        return None  # delta-rs would create the folder
    try:
        return DeltaTable(location.url, version, location.storage_options)
    except TableNotFoundError:
        return None


class Silver:
    """One snapshot of the table."""

    def __init__(self, lake: Lake, dataset: Dataset) -> None:
        self._lake, self._dataset = lake, dataset
        self.location = lake.silver(dataset.name)
        self.table = self._load()

    def _load(self) -> DeltaTable | None:
        return open_table(self.location)

    @property
    def last_judgement(self) -> int | None:
        return self.table.transaction_version(_APPLICATION) if self.table else None

    def files(self) -> list[str]:
        """Relative to the lake."""
        paths = pl.DataFrame(self.table.get_add_actions())["path"].to_list() if self.table else []
        return [(self.location / unquote(path)).relative_to(self._lake.root) for path in paths]

    @property
    def _schema(self) -> Schema:
        return Schema.from_arrow(pa.schema(pl.DataFrame(schema=schemas.silver_schema(self._dataset)).to_arrow().schema))

    def check_fit(self) -> None:
        """Columns may come and go. Rows that are already served cannot change their types or partitions."""
        if self.table is None or not self._dataset.appends:
            return
        served = {field.name.lower(): field for field in self.table.schema().fields}
        changed = [
            field.name
            for field in self._schema.fields
            if (old := served.get(field.name.lower())) and (old.name, old.type) != (field.name, field.type)
        ]
        if self.table.metadata().partition_columns != schemas.partition_columns(self._dataset):
            changed.append("partition_by")
        if changed:
            raise UsageError(
                f"The declaration of {self._dataset.name} no longer fits the rows that it serves: {', '.join(changed)} "
                "changed. Change it back, or declare the new shape under another name. The file is kept in bronze."
            )

    def publish(self, judgement: int, files: Sequence[DataFile]) -> int:
        """Returns the Delta version."""
        actions = [self._action(file) for file in files]
        try:
            self._commit(actions, CommitProperties(app_transactions=[Transaction(_APPLICATION, judgement)]))
        except Exception:
            # The commit may have landed although its answer, or the checkpoint after it, did not.
            self.table = self._load()
            if self.last_judgement != judgement:
                raise
        self.table = self._load()
        assert self.table
        (self.location / f"_delta_log/{self.table.version():020}.json").sync()
        return self.table.version()

    def _commit(self, actions: list[AddAction], properties: CommitProperties) -> None:
        schema, partitions = self._schema, schemas.partition_columns(self._dataset)
        table = self.table
        if table and self._dataset.appends:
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

    def _action(self, file: DataFile) -> AddAction:
        location = self._lake.root / file.path
        # Delta would accept a file that is not there.
        if location.size() != file.size:
            raise DqError(f"The staged file {file.path} is missing or was changed. Ingest the file again.")
        stats = json.dumps({"numRecords": file.rows})
        return AddAction(
            location.relative_to(self.location), file.size, file.partition, int(time.time() * 1000), True, stats
        )
