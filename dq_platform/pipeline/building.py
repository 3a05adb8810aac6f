"""Makes components from their settings. Nothing is opened until one of them is used."""

from typing import Any

from dq_platform.model.declarations import Declarations
from dq_platform.model.fields import Strict
from dq_platform.model.sinks import FileSink, SqlSink
from dq_platform.model.sources import SqlSource


def build(project: Declarations, settings: Strict) -> Any:
    from dq_platform.connectors.sql_source import SqlRows
    from dq_platform.sinks.file_sink import Files
    from dq_platform.sinks.sql_sink import SqlTable

    built_in: dict[type[Strict], Any] = {SqlSource: SqlRows, FileSink: Files, SqlSink: SqlTable}
    return (built_in | project.registry.builders)[type(settings)](settings, project.root)
