"""Finds the served rows that break a `unique` rule, as those that a retraction brings back in merge mode can."""

from collections import defaultdict
from dataclasses import replace

import polars as pl

from dq_platform.checks import across_versions, passes
from dq_platform.checks.across_versions import VERSION
from dq_platform.model.assertions.identity import Unique
from dq_platform.model.columns import ROW
from dq_platform.project import Project
from dq_platform.quarantine.missing_rows import finding_of
from dq_platform.record.findings import FAILING_ROWS
from dq_platform.status import rules
from dq_platform.status.timeline import Timeline
from dq_platform.tables.base import Table
from dq_platform.validation.compute import Compute


def are_open(table: Table) -> bool:
    """Whether some rows were found to, which a later change may have mended."""
    versions = {rule.version for rule in table.dataset.assertions if isinstance(rule, Unique)}
    found = {each.key: each for each in table.record.findings.all()} if versions and table.mode.updates_rows else {}
    return any(each.rows and each.subject in versions for each in found.values())


def update(project: Project, table: Table, compute: Compute, timeline: Timeline) -> None:
    """Records, for each promoted version, its rows that repeat the values of an earlier one."""
    if not table.mode.updates_rows:
        return
    dataset, promotions = rules.in_force(project, table.dataset.name).dataset, timeline.unretracted
    for rule in dataset.assertions:
        if not (isinstance(rule, Unique) and rule.across == "silver" and dataset.action_of(rule) != "advise"):
            continue
        parts, rows, numbers = rule.meaning(dataset.slots).parts, table.rows_of(promotions), defaultdict(list)
        assert rows
        used = dataset.slots.used_by(*parts)
        with compute.open(compute.engine_for(table.row_count() * passes.row_bytes(used))) as engine:
            served = engine.table(replace(rows.reading(used, numbered=True), number=VERSION))
            for batch in across_versions.repeats(served, parts, True).only(VERSION, ROW).each_batch(pl.DataFrame.rows):
                for id, row in batch:
                    numbers[id].append(row)
        table.record.findings.update(
            finding_of(each.arrival, FAILING_ROWS, pl.Series(numbers[each.id], dtype=pl.Int64), rule.version)
            for each in promotions
        )
