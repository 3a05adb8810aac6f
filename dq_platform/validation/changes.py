"""The parts of validation that only merge mode has: telling the router about a version, and staging by effect."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from dq_platform.checks.drift.profile import Profile
from dq_platform.checks.drift.profiling import profile_of
from dq_platform.checks.plan import Plan
from dq_platform.engines.base import BatchFrame, Engine, Relation
from dq_platform.expressions import tree, types
from dq_platform.gate.change_log import CAME, DELETE, HOLDER, IS_UPSERT, KIND, UPSERT
from dq_platform.gate.change_routing import EFFECT, WINS, Arriving
from dq_platform.gate.routing import FIRST
from dq_platform.lake.location import Location
from dq_platform.model import merge
from dq_platform.model.columns import ROW
from dq_platform.model.dataset import Dataset
from dq_platform.model.merge import ARRIVAL, PLACE, Merging
from dq_platform.model.records import COMPARISON, DataFile, Report
from dq_platform.validation.delivery import Delivery
from dq_platform.validation.erased import Filtered
from dq_platform.validation.prior_data import PriorData
from dq_platform.validation.writing import Destination

_COUNT, _IS_ERASED = tree.column("counted", types.INTEGER), tree.flag("is_erased")


def _has_effect(*effects: str) -> tree.Expr:
    return tree.test("in", EFFECT, value=effects).is_true()


def for_changes(plan: Plan, merging: Merging, delivery: Delivery) -> Plan:
    """The plan under which a delete needs only its key and order, and a key that has left its source only that."""
    if delivery.kind == COMPARISON:
        return plan.with_deletes(tree.TRUE, merging.key)
    return plan.with_deletes(merging.deletes, merging.deciding) if merging.deletes != tree.FALSE else plan


def arriving(
    merging: Merging, delivery: Delivery, is_export: bool, prior: PriorData, engine: Engine, scratch: Location
) -> Arriving:
    """Where a delivery's changes stand among all others."""
    came, places = prior.first_arrival(delivery.version), None
    if delivery.kind == COMPARISON:
        return Arriving(came, tree.TRUE, is_comparison=True)
    if is_export and not merging.ordered_by:
        (scratch / "places.parquet").write_parquet(prior.first_places(delivery))
        columns = {field.value: field for field in (ROW, ARRIVAL, PLACE)}
        places = engine.table(Relation("places", scratch, ["places.parquet"], columns))
    return Arriving(came, merging.deletes.is_true(), places=places)


@dataclass(frozen=True)
class Changes:
    """A version's routed rows. Every valid row that is not among them is inserted."""

    dataset: Dataset
    routed: BatchFrame
    keeps_order: bool

    def without_rows(self) -> BatchFrame:
        """The numbers of the rows that are set aside or are deletes, which rules on a version's values do not see."""
        return self.routed.where(EFFECT.is_null() | _has_effect(*merge.DELETES)).only(ROW)

    def as_it_would_be(self, own: BatchFrame, served: BatchFrame) -> BatchFrame:
        """The table after these changes, given the version's upserts and the served rows, which must have the key."""
        assert self.dataset.merging
        key = self.dataset.merging.key_fields
        gone = self.routed.where(_has_effect(*merge.REMOVE_ROWS)).only(*key)
        outdated = self.routed.where(_has_effect(merge.OUTDATED)).only(ROW)
        return own.join(outdated, [ROW], "anti").union(served.join(gone, key, "anti"))

    def withheld(
        self, engine: Engine, scan: Filtered, set_aside: BatchFrame, prior: PriorData, delivery: Delivery
    ) -> list[int]:
        """The numbers of the erased subjects' changes that are later than the row which their key will have."""
        assert prior.rows and prior.rows.changes
        log, came = prior.rows.changes.narrow, tree.literal(prior.first_arrival(delivery.version))
        merging, kind = log.merging, tree.choose(log.merging.deletes, tree.literal(DELETE), tree.literal(UPSERT))
        key, own = (
            merging.key_fields,
            {CAME: came, KIND: kind} | ({} if merging.ordered_by else {ARRIVAL: came, PLACE: ROW}),
        )
        fields = *merging.identity, CAME, KIND, ROW
        dropped = scan.dropped().derive(own).only(*fields).stored()
        valid = scan.rows(set_aside).join(dropped.only(*key), key, "semi").derive(own).only(*fields)
        staying = (
            log.latest(valid.union(log.to_keys(engine, dropped)))
            .where(IS_UPSERT)
            .derive({_IS_ERASED: tree.FALSE})
            .stored()
        )
        rivals = staying.union(dropped.join(staying.only(*key), key, "semi").derive({_IS_ERASED: tree.TRUE}))
        # Of two with one order, the one that stays is taken for the later.
        latest = log.latest(rivals.derive({CAME: tree.choose(_IS_ERASED, tree.literal(0), CAME)})).where(_IS_ERASED)
        return sorted(row for rows in latest.only(ROW).each_batch(pl.DataFrame.to_series) for row in rows)

    def stage(self, destination: Destination | None, read: int) -> tuple[list[DataFile], Profile]:
        """Writes the valid ones, in files of their own for each effect."""
        order = (ARRIVAL, PLACE) if self.keeps_order else ()
        valid = self.routed.where(EFFECT.is_set()).only(
            *(slot.value for slot in self.dataset.slots), ROW, EFFECT, *order
        )
        written = valid.each_batch(partial(_stage, self.dataset, destination, read))
        return [file for files, _ in written for file in files], sum((each for _, each in written), Profile())

    def counted(self, report: Report, version: str, table_rows: int) -> tuple[Report, int]:
        """The report with what its valid rows do, and the number of those that are no deletes."""
        groups = self.routed.where(EFFECT.is_set()).group([EFFECT, WINS, HOLDER], {_COUNT: tree.count_if(tree.TRUE)})
        valid = report.rows["valid"]
        effects, shift = Counter({merge.INSERTED: valid}), Counter({version: valid})
        for effect, wins, holder, rows in (row for batch in groups.each_batch(pl.DataFrame.rows) for row in batch):
            effects[merge.INSERTED] -= rows
            effects[effect] += rows
            shift[holder or version] -= rows if holder or not wins else 0
        changes = {each: effects[each] for each in (merge.INSERTED, merge.UPDATED, merge.DELETED, merge.OUTDATED)}
        changes[merge.OUTDATED] += effects[merge.IDLE]
        upserts = valid - sum(effects[each] for each in merge.DELETES)
        return replace(report, changes=changes, shift=dict(shift), table_rows=table_rows), upserts


def withheld_conflicts(
    dataset: Dataset, engine: Engine, scan: Filtered, set_aside: BatchFrame, prior: PriorData, _: Delivery
) -> list[int]:
    """In append mode, the numbers of the erased subjects' rows that would have had a key conflict."""
    assert prior.rows
    key = [dataset.slots[name].value for name in dataset.key]
    dropped = scan.dropped().only(*key, ROW).stored()
    served = engine.matching(prior.rows.silver, key, dropped.only(*key)).only(*key).derive({ROW: tree.literal(0)})
    holders = served.union(scan.rows(set_aside).join(dropped.only(*key), key, "semi"))
    later = dropped.join(holders.group(key, {FIRST: tree.smallest(ROW)}), key, "inner").where(
        tree.test("lt", FIRST, ROW)
    )
    return sorted(row for rows in later.only(ROW).each_batch(pl.DataFrame.to_series) for row in rows)


def _stage(
    dataset: Dataset, destination: Destination | None, read: int, rows: pl.DataFrame
) -> tuple[list[DataFile], Profile]:
    parts = rows.sort(ROW.value).partition_by(EFFECT.value, as_dict=True).items()
    files = [file for (effect,), part in parts for file in destination.write_valid(part, effect)] if destination else []
    return files, profile_of(rows.filter(~pl.col(EFFECT.value).is_in(merge.DELETES)), list(dataset.slots), read)
