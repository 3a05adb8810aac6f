"""Finds the erased rows that are later than the row which their key has, so that it is stale.

In append mode, those are the ones that had a key conflict.
"""

from collections.abc import Collection, Iterable, Iterator

import polars as pl

from dq_platform.engines.polars_engine import PolarsEngine, PolarsFrame
from dq_platform.erasure import tombstones
from dq_platform.erasure.key import erased_in
from dq_platform.gate.change_log import IS_UPSERT
from dq_platform.model.records import Judgement
from dq_platform.project import Project
from dq_platform.quarantine.missing_rows import finding_of
from dq_platform.record.dataset_record import Record
from dq_platform.record.findings import OVERTAKEN, STALE_ROWS, Finding, standing
from dq_platform.tables.base import Table
from dq_platform.tables.merge import MergeTable
from dq_platform.validation.compute import Compute


def _served_keys(table: MergeTable) -> Iterator[pl.LazyFrame]:
    rows = table.rows().reading(table.merging.key)
    return map(rows.read, rows.files)


def _findings(
    project: Project,
    table: MergeTable,
    compute: Compute,
    stones: pl.DataFrame,
    keys: Iterable[pl.LazyFrame],
    leaving: Collection[int] = (),
    coming: Judgement | None = None,
) -> Iterator[Finding]:
    """One for each version that has tombstones, as far as these keys go."""
    record, merging, engine = table.record, table.merging, PolarsEngine(compute.workspace)
    secret, names = erased_in(project.declared.root, record.erasures).key, [it.value for it in merging.key_fields]
    staying = [each for each in record.decisions.promotions() if each.arrival not in leaving]
    matches = [tombstones.with_keys(stones, secret, merging, it.select(names).collect()).select(names) for it in keys]
    stale = [stones.filter(pl.col("key_fields").is_null()).select("version", "row")]  # any row may have their key
    if any(map(len, matches)):
        log, wanted = table.log(staying, coming).narrow, pl.concat(matches, how="vertical_relaxed").unique()
        served = log.latest(log.to_keys(engine, PolarsFrame.of(wanted.lazy(), merging.key_fields))).where(IS_UPSERT)
        pairs = tombstones.with_keys(stones, secret, merging, served.only(*merging.identity).collect())
        stale.append(tombstones.newer(pairs, merging, if_unknown=True).select("version", "row"))
    arrivals = {each.version: each.arrival for each in staying} | ({coming.version: coming.arrival} if coming else {})
    for id in sorted(arrivals.keys() & set(stones["version"])):
        rows = pl.concat(stale).filter(version=id)["row"].unique()
        told = list(record.judgements.withheld(id)) if len(rows) else []  # those are owed already
        yield finding_of(arrivals[id], STALE_ROWS, rows.filter(~rows.is_in(told)), OVERTAKEN)


def _owed_in_other_tables(record: Record) -> Iterator[str]:
    """The versions for which the dataset's other tables have found such rows."""
    for other in record.siblings():
        owing = {each.arrival for each in standing(other.findings.all()) if each.subject == OVERTAKEN}
        yield from (each.version for each in other.versions.arrivals() if each.id in owing)


def _may_have_tombstones(table: Table) -> bool:
    return bool(table.mode.keeps_rows and table.dataset.key and table.record.erasures.tokens())


def _with_tombstones(table: Table, compute: Compute) -> Iterator[tuple[MergeTable, pl.DataFrame]]:
    """The table as a merged one, with its tombstones, if it has any that could make a row stale."""
    stones = tombstones.read(merged := tombstones.as_merged(table, compute))
    if merged is not table:  # few appended rows share a key, so those with another key count only if they did before
        had_conflicts = pl.col("version").is_in(list(_owed_in_other_tables(table.record)))
        stones = stones.filter(pl.col("key_fields").is_not_null() | had_conflicts)
    if merged.dataset.key and len(stones):
        yield merged, stones


def update(project: Project, table: Table, compute: Compute, leaving: Collection[int]) -> None:
    """Records them, for each promoted version but those whose arrivals are `leaving`."""
    if not _may_have_tombstones(table):
        return
    # In append mode no earlier row comes back, so a retraction can only end such a finding.
    is_owed = any(each.subject == OVERTAKEN for each in standing(table.record.findings.all()))
    if leaving and not (table.mode.updates_rows or is_owed):
        return
    for merged, stones in _with_tombstones(table, compute):
        table.record.findings.update(_findings(project, merged, compute, stones, _served_keys(merged), leaving))


def before_promotion(project: Project, table: Table, judgement: Judgement) -> None:
    """Records those that a version is about to cause, so that the table is never good without them."""
    if not _may_have_tombstones(table):
        return
    with project.compute(table.dataset.name) as compute:
        for merged, stones in _with_tombstones(table, compute):
            own = merged.log([], judgement).narrow.rows
            # The rows that this very judgement has filtered have been compared with the served rows.
            has_earlier = len(stones.filter(pl.col("judgement") != judgement.id, version=judgement.version))
            came = table.record.versions.first_arrivals()
            can_be_late = merged is table or came[judgement.version] < max(came.get(it, 0) for it in stones["version"])
            keys = [*map(own.read, own.files if can_be_late else ()), *(_served_keys(merged) if has_earlier else ())]
            found = _findings(project, merged, compute, stones, keys, coming=judgement)
            table.record.findings.update(each for each in found if each.rows)
