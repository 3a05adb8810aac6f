"""Finds the rows of a merged table that no gate would pass today.

A retraction may bring back a row whose unique value another has taken. And rows may have been served before
`delete_when` said that they are deletes, or be older than a change that was erased.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from dq_platform.checks import across_versions, passes
from dq_platform.checks.across_versions import VERSION
from dq_platform.engines.base import BatchFrame
from dq_platform.expressions import tree
from dq_platform.ingest import overtaken_rows
from dq_platform.model.assertions.identity import Unique
from dq_platform.model.columns import ROW
from dq_platform.project import Project
from dq_platform.quarantine.missing_rows import finding_of
from dq_platform.record import notes
from dq_platform.record.findings import FAILING_ROWS, OVERTAKEN, STALE_ROWS, UNDELETED, Finding, standing
from dq_platform.status import rules
from dq_platform.tables.base import Table
from dq_platform.validation.compute import Compute


def _is_new_condition(table: Table) -> bool:
    last = table.record.notes.last(notes.DELETES_CHECKED)
    return not last or last.detail["condition"] != table.dataset.merge.delete_when


def may_have_changed(table: Table) -> bool:
    """Whether some were found, which a later change may have mended, or none were sought under this `delete_when`."""
    if not table.mode.updates_rows:
        return False
    uniques, found = [it for it in table.dataset.assertions if isinstance(it, Unique)], table.record.findings.all()
    is_owed = any(each.subject in (UNDELETED, OVERTAKEN) for each in standing(found))
    return is_owed or bool(table.record.findings.failing(uniques, found)) or _is_new_condition(table)


def update(project: Project, table: Table, compute: Compute, leaving: Collection[int] = ()) -> None:
    """Records them, for each promoted version. `leaving` are the arrivals whose rows have just left silver."""
    overtaken_rows.update(project, table, compute, leaving)
    if not (merging := table.dataset.merging):
        return
    dataset, look = rules.in_force(project, table.dataset.name).dataset, partial(_findings, table, compute)
    found = list(look([merging.deletes], lambda rows: rows.where(merging.deletes), STALE_ROWS, UNDELETED))
    for rule in (it for it in dataset.assertions if isinstance(it, Unique) and dataset.action_of(it) != "advise"):
        table.record.judgements.define(rule)
        parts = rule.meaning(dataset.slots).parts if rule.across == "silver" else ()
        found += look(parts, partial(across_versions.repeats, parts=parts, across=True), FAILING_ROWS, rule.version)
    table.record.findings.update(found, rules=dataset.assertions)
    # Until its first commit in this mode, the order may be changed, or the mode taken back.
    if _is_new_condition(table) and table.record.decisions.mode() == table.mode:
        table.record.notes.add(notes.DELETES_CHECKED, condition=table.dataset.merge.delete_when)


def _findings(
    table: Table,
    compute: Compute,
    reads: Sequence[tree.Expr],
    choose: Callable[[BatchFrame], BatchFrame],
    kind: str,
    subject: str,
) -> Iterator[Finding]:
    promotions, used, numbers = (
        table.record.decisions.promotions(),
        table.dataset.slots.used_by(*reads),
        defaultdict(list),
    )
    if used and (rows := table.rows_of(promotions)) and rows.files:
        with compute.open(compute.engine_for(table.row_count() * passes.row_bytes(used))) as engine:
            chosen = choose(engine.table(replace(rows.reading(used, numbered=True), number=VERSION))).only(VERSION, ROW)
            for id, row in (pair for batch in chosen.each_batch(pl.DataFrame.rows) for pair in batch):
                numbers[id].append(row)
    return (finding_of(it.arrival, kind, pl.Series(numbers[it.id], dtype=pl.Int64), subject) for it in promotions)
