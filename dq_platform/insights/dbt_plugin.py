"""Runs inside dbt, and shows it the pinned inputs as the schemas `silver` and `totals`."""

import json
import os
from pathlib import Path
from typing import Any

from dbt.adapters.duckdb.plugins import BasePlugin

from dq_platform.insights.views import FILE, Views


class Plugin(BasePlugin):
    """Gives dbt's DuckDB connections the pinned tables as views."""

    def initialize(self, plugin_config: dict[str, Any]) -> None:
        listed = Path(os.environ["DQ_DBT_SCRATCH"], FILE)
        self._views = Views(json.loads(listed.read_text()) if listed.exists() else {})

    def configure_connection(self, conn: Any) -> None:
        self._views.create(conn)

    def configure_cursor(self, cursor: Any) -> None:
        self._views.register(cursor)
