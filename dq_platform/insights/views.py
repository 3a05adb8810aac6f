"""A build's inputs as DuckDB views. Nothing is copied, and DuckDB needs no extension for Delta or S3."""

from typing import Any

import pyarrow.dataset

from dq_platform.lake.location import Location
from dq_platform.tables.delta_log import for_duckdb

FILE = "inputs.json"


class Views:
    """The tables that a build reads, as DuckDB views."""

    def __init__(self, places: dict[str, dict[str, Any]]) -> None:
        """By `schema.name`: a Delta table's `uri` and `version`, or the `uri` of a folder of Parquet files."""
        self._rows = {name: self._open(**place) for name, place in places.items()}

    @staticmethod
    def _open(uri: str, version: int | None = None) -> Any:
        if version is None:
            return pyarrow.dataset.dataset("", format="parquet", filesystem=Location(uri).as_file_system())
        return for_duckdb(Location(uri), version)

    def register(self, connection: Any) -> None:
        """Each connection needs this."""
        connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        for name, rows in self._rows.items():
            connection.register(f"_{name.replace('.', '_')}", rows)

    def create(self, connection: Any) -> None:
        """Creates the views on a connection."""
        self.register(connection)
        for name in self._rows:
            schema, table = name.split(".")
            connection.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
            connection.execute(f'CREATE OR REPLACE VIEW {schema}."{table}" AS FROM _{schema}_{table}')
