"""Empties each insight table that was built on retracted or erased rows and has not been built again.

Nothing tells which of its rows came from those, so all go. It needs no dbt, which may be what is broken.

Commit point: a build's row in the state database, which serves the empty Delta version. What is due follows from the
record, so after a crash the next call does whatever is missing.
"""

import logging
from dataclasses import replace

import pyarrow as pa
from deltalake import write_deltalake

from dq_platform.insights import copying, inputs, purging
from dq_platform.model.error_texts import described
from dq_platform.model.errors import DqError
from dq_platform.project import Project
from dq_platform.record.insight_record import INSIGHTS, Build
from dq_platform.status.index import insight_state
from dq_platform.status.windows import INSIGHT
from dq_platform.tables.delta_log import open_table


def due(project: Project) -> dict[str, str]:
    """The tables whose served rows must go, with the reason."""
    served = project.insights.served().items()
    return {table: why for table, build in served if (why := inputs.why_withdrawn(project, table, build))}


def _empty(project: Project, table: str, why: str) -> None:
    record = project.insights
    served, place = record.served(), project.lake.insight(table)
    build = served.pop(table)
    stored = open_table(place, build.tables[table].delta_version)
    assert stored
    nothing = pa.schema(stored.schema().to_arrow()).empty_table()
    write_deltalake(
        place.url, nothing, mode="overwrite", schema_mode="overwrite", storage_options=place.storage_options
    )
    stored = open_table(place)
    assert stored
    built = replace(build.tables[table], delta_version=stored.version(), rows=0, emptied=why)
    kept = {name: each.id for name, each in served.items()}
    # With no basis, it is never taken for what a build would make.
    record.add(Build("", build.pins_of(table), {table: built}, None, project.run.id, kept, record.withheld()))
    project.log("emptied", level=logging.WARNING, table=table, why=why)


def _remove_unserved(project: Project) -> None:
    """Removes the tables of deleted models if they have such rows, since readers of Delta could still find them."""
    served = project.insights.served()
    left = [each for each in project.lake.insights().children() if each.name not in served]
    last = {table: build for build in (project.insights.builds() if left else ()) for table in build.tables}
    for folder in (each for each in left if each.name in last):
        if inputs.why_withdrawn(project, folder.name, last[folder.name]):
            folder.remove()


def withdraw(project: Project, refills: bool = True) -> None:
    """Takes retracted and erased rows out of the insight tables and their sinks. Call it after a try at building.

    Without `refills`, the sinks of tables that have been built again are left to the step that publishes.
    """
    faults = []
    with project.database.lock(INSIGHTS):
        for table, why in due(project).items():
            try:
                _empty(project, table, why)
            except Exception as error:  # the other tables, and all sinks, must still lose their rows
                faults.append(f"{INSIGHT}{table} must be emptied, because {why}, and could not be. {described(error)}")
        asked = (each for each in copying.copies(project) if refills or each.build.tables[each.table].emptied)
        for table in sorted({each.table for each in asked if each.has_withdrawn_rows()}):
            copying.catch_up(project, table)
        _remove_unserved(project)
        purging.purge(project)
    if faults:
        raise DqError("\n".join(faults))


def notices(project: Project) -> list[str]:
    """A line for each table that is empty, and for each sink that has yet to lose its rows."""
    emptied = (table for table, build in project.insights.served().items() if build.tables[table].emptied)
    lines = [f"{INSIGHT}{table} is blocked: {insight_state(project, table).why}." for table in emptied]
    return lines + sink_notices(project)


def sink_notices(project: Project, table: str | None = None) -> list[str]:
    """A line for each sink of this table, or of any, that has yet to lose retracted or erased rows."""
    return [
        f"The sink {each.sink.label} of {INSIGHT}{each.table} may still have retracted or erased rows. "
        f"Run `dq sink {INSIGHT}{each.table}`."
        for each in copying.copies(project)
        if table in (None, each.table) and each.has_withdrawn_rows()
    ]
