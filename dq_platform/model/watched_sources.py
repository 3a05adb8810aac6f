"""Tables that someone else writes, which are judged where they are."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, field_validator, model_validator

from dq_platform import limits
from dq_platform.model.fields import (
    ADDRESS,
    Constant,
    Cron,
    Duration,
    Place,
    Strict,
    Variable,
    fingerprint,
    resolved,
    shaped,
)

_PART = r"""(?:[^\W\d][\w$-]*|"(?:[^"\x00]|"")+"|`(?:[^`\x00]|``)+`)"""
TABLE_NAME = rf"{_PART}(?:\.{_PART}){{0,2}}"
_SECRET = re.compile(r"token$|credential$|secret|password|account-key|connection-string", re.IGNORECASE)


class WatchedSource(Strict):
    """A table that someone else writes. It is only read, and never copied."""

    type: str
    failing_rows: int = Field(default=1000, ge=0, le=limits.FAILING_ROWS)
    """The most failing rows of a version that are copied to quarantine. All are counted."""

    @property
    def address(self) -> str:
        """The table's name or path, as the YAML writes it."""
        raise NotImplementedError

    def origin(self, project: Path) -> str:
        """What tells the table from all others. Raises UsageError if that needs a variable which is not set."""
        return resolved(project, self.address)


class DeltaSource(WatchedSource):
    """A Delta table. Each commit that changes the data is a version."""

    type: Literal["delta"]
    path: Place
    """The table's folder, on disk or on S3."""

    @property
    def address(self) -> str:
        return self.path


class ParquetSource(WatchedSource):
    """A folder of Parquet files that make up one table. Each change to its files is a version."""

    type: Literal["parquet"]
    path: Place
    """The folder, on disk or on S3. Its `name=value` folders give column values."""

    @property
    def address(self) -> str:
        return self.path


def _properties(catalog: str | dict[str, str]) -> dict[str, str]:
    if isinstance(catalog, dict):
        return catalog
    return {"uri": catalog} if "://" in catalog else {}


class IcebergSource(WatchedSource):
    """An Iceberg table. Each snapshot that changes the data is a version."""

    type: Literal["iceberg"]
    catalog: Annotated[str | dict[str, Constant], ADDRESS]
    """A REST catalog's URL, `glue`, a name from .pyiceberg.yaml, or pyiceberg's properties.

    A property whose name ends in `_env`, such as `token_env`, names the variable that holds its value.
    """
    table: Annotated[Constant, shaped(r"[^.]+(\.[^.]+)+", "a namespace and a table, such as sales.orders")]

    @property
    def address(self) -> str:
        return self.table

    def origin(self, project: Path) -> str:
        return f"{self.table} in {fingerprint(self.catalog)}"

    @property
    def properties(self) -> dict[str, str]:
        """The catalog's properties, as far as the YAML gives them."""
        return _properties(self.catalog)

    def variables(self) -> set[str]:
        written = _properties(vars(self)["catalog"])
        return super().variables() | {value for name, value in written.items() if name.endswith("_env")}

    @model_validator(mode="after")
    def _no_secret(self) -> Self:
        for name, value in _properties(vars(self)["catalog"]).items():
            if not name.endswith("_env") and (
                _SECRET.search(name) or re.search(r"://[^/]*:[^/]*@|(password|token|secret)=", value)
            ):
                raise ValueError(f"a secret must not be in YAML; put it in a variable, and name that in `{name}_env`")
        return self


def _column_alone(cursor: Any) -> Any:
    return {"column": cursor} if isinstance(cursor, str) else cursor


class TableCursor(Strict):
    """The column that tells, without reading the others, which partitions have changed."""

    column: str
    """An integer, date or timestamp column that grows whenever a row is added or changed."""
    compare: Annotated[Duration | Literal["never"], WithJsonSchema({"type": "string"})] = timedelta(days=1)
    """How often all declared columns are read, to find changes that did not move the cursor."""


class TableSource(WatchedSource):
    """A table or view in a database, which runs the rules itself."""

    type: Literal["table"]
    connection_url_env: Variable
    """The environment variable that holds the database's SQLAlchemy URL."""
    table: str
    """Its name as the database's SQL writes it, such as sales.orders."""
    schedule: Cron | None = None
    """When to look at it, as a cron expression in UTC. Without it, only `dq run` and commit events do."""
    cursor: Annotated[
        TableCursor | None, BeforeValidator(_column_alone, json_schema_input_type=TableCursor | str | None)
    ] = None
    timeout: Duration = timedelta(hours=1)
    """The database stops any statement that runs for longer."""

    @property
    def address(self) -> str:
        return self.table

    def origin(self, project: Path) -> str:
        return f"{self.table} in {self.connection_url_env}"

    @field_validator("table")
    @classmethod
    def _is_a_name(cls, name: str) -> str:
        return table_name(name)


def table_name(text: str) -> str:
    """Returns the text if it names a table, and otherwise raises ValueError."""
    if not re.fullmatch(TABLE_NAME, text):
        raise ValueError(f"""'{text}' is not a table's name, such as sales.orders or sales."Order Lines\"""")
    return text
