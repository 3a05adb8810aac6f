"""Finds the erased changes of a merged table that are later than the row which their key has, so that it is stale."""

from collections.abc import Collection, Iterable, Iterator

import polars as pl

from dq_platform.engines.polars_engine import PolarsEngine, PolarsFrame
from dq_platform.erasure import tombstones
from dq_platform.erasure.key import erased_in
from dq_platform.gate.change_log import IS_UPSERT
from dq_platform.model.records import Judgement
from dq_platform.project import Project
from dq_platform.quarantine.missing_rows import finding_of
from dq_platform.record.findings import OVERTAKEN, STALE_ROWS, Finding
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


def update(project: Project, table: Table, compute: Compute, leaving: Collection[int]) -> None:
    """Records them, for each promoted version but those whose arrivals are `leaving`."""
    if isinstance(table, MergeTable) and len(stones := tombstones.read(table)):
        table.record.findings.update(_findings(project, table, compute, stones, _served_keys(table), leaving))


def before_promotion(project: Project, table: Table, judgement: Judgement) -> None:
    """Records those that a version is about to cause, so that the table is never good without them."""
    if not isinstance(table, MergeTable) or (stones := tombstones.read(table)).is_empty():
        return
    own = table.log([], judgement).narrow.rows
    keys = list(map(own.read, own.files))
    # The changes that this very judgement has filtered have been compared with the served rows.
    if len(stones.filter(pl.col("judgement") != judgement.id, version=judgement.version)):
        keys += _served_keys(table)
    with project.compute(table.dataset.name) as compute:
        found = _findings(project, table, compute, stones, keys, coming=judgement)
        table.record.findings.update(each for each in found if each.rows)
