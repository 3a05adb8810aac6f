"""Where promoted rows go after silver."""

import os
from pathlib import PurePosixPath
from typing import Literal, Self

from pydantic import Field, model_validator

from dq_platform.model.fields import Constant, Name, Place, Strict, Variable, fingerprint

FileFormat = Literal["csv", "parquet", "jsonl"]
_ENDINGS: dict[str, FileFormat] = {".csv": "csv", ".parquet": "parquet", ".jsonl": "jsonl", ".ndjson": "jsonl"}


class SinkSettings(Strict):
    """One entry of a dataset's `sinks`. A plugin's sink extends it."""

    type: str
    name: Name | None = None
    """Names its asset. Needed only to tell two sinks of one type apart."""

    @property
    def label(self) -> str:
        return self.name or self.type

    @property
    def identity(self) -> str:
        """A hash of the settings, by which the record knows the sink.

        A sink with other settings is another sink, and is sent everything.
        """
        return fingerprint(self.model_dump(mode="json", exclude={"name"}, exclude_defaults=True))

    @property
    def takes_whole_table(self) -> bool:
        """Whether it is sent all that is served each time, not one version."""
        return False

    @property
    def keeps_versions_apart(self) -> bool:
        """Whether it is refilled version by version, not with one shipment that replaces all."""
        return False

    @property
    def takes_changes(self) -> bool:
        """Whether, in merge mode, it is sent the keys to remove and the rows to add, not the whole table."""
        return False


class FileSink(SinkSettings):
    """Writes promoted rows to CSV, Parquet or JSON Lines files."""

    type: Literal["file"]
    path: Place
    """A folder, which gets a file for each version, or one file, which holds the whole table."""
    format: FileFormat | None = None
    """Default: by the path's ending, else Parquet."""
    spreadsheet_safe: bool = True
    """In CSV, text that a spreadsheet would run or reshape starts with an apostrophe."""

    @property
    def _ending(self) -> FileFormat | None:
        return _ENDINGS.get(PurePosixPath(self.path).suffix.lower())

    @property
    def takes_whole_table(self) -> bool:
        return self._ending is not None

    @property
    def keeps_versions_apart(self) -> bool:
        return self._ending is None

    @property
    def written_as(self) -> FileFormat:
        return self.format or self._ending or "parquet"

    @property
    def label(self) -> str:
        return self.name or self.written_as

    @model_validator(mode="after")
    def _ending_fits(self) -> Self:
        if self._ending not in (None, self.written_as):
            raise ValueError(f"the path ends like a {self._ending} file, and the format is {self.format}")
        if PurePosixPath(self.path).suffix.lower() in (".xlsx", ".json", ".gz", ".zst", ".tsv", ".txt"):
            raise ValueError("the path must be a folder, or end in .csv, .parquet or .jsonl")
        return self


class SqlSink(SinkSettings):
    """Writes promoted rows to a table in an SQL database."""

    type: Literal["sql"]
    connection_url_env: Variable
    """The environment variable that holds the database's SQLAlchemy URL."""
    table_name: Constant = Field(min_length=1)
    schema_name: Constant | None = Field(None, alias="schema", min_length=1)

    @property
    def takes_changes(self) -> bool:
        # Other databases take keys that differ in case or in trailing spaces for the same.
        return os.environ.get(self.connection_url_env, "").strip().startswith(("postgres", "sqlite"))
