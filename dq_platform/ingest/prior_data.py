"""What a delivery is compared with, as the record and the lake have it."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import polars as pl
import sqlalchemy as sa

from dq_platform.checks.drift.baseline import Observation
from dq_platform.checks.freshness import NewestData
from dq_platform.engines.base import Relation
from dq_platform.erasure.key import erased_in
from dq_platform.erasure.tombstones import with_older_changes
from dq_platform.gate.routing import PriorRows
from dq_platform.ingest import salt, sources
from dq_platform.ingest.observations import observations
from dq_platform.ingest.overlaps import check_overlap
from dq_platform.lake.location import Location
from dq_platform.model import acts, clock
from dq_platform.model.assertions.deliveries import Drift, Freshness
from dq_platform.model.assertions.outside import Pandera, Reconciles
from dq_platform.model.columns import Slots
from dq_platform.model.dataset import Dataset
from dq_platform.model.error_texts import described
from dq_platform.model.errors import Undecided, Unreadable, UsageError
from dq_platform.model.fields import fingerprint
from dq_platform.model.model_code import ModelCode
from dq_platform.model.records import Heading, Numbering
from dq_platform.model.settings import Price
from dq_platform.project import Project
from dq_platform.quarantine import duplicates, replaying
from dq_platform.quarantine.replaced_rows import replaced_rows
from dq_platform.readers.renames import EarlierHeadings
from dq_platform.record.dataset_record import Record
from dq_platform.status.drift_standings import Standings
from dq_platform.status.filling import unfilled
from dq_platform.status.freshness import newest_served
from dq_platform.tables.base import Table
from dq_platform.validation.delivery import Delivery
from dq_platform.validation.erased import Erased, slot_named
from dq_platform.validation.prior_data import NOT_YET, PriorData

TERABYTE = 10**12


def basis(project: Project, dataset: Dataset) -> str:
    """A digest that stays the same for as long as a judgement holds."""
    changes = [project.record(name).decisions.last_change() for name in sorted({dataset.name, *dataset.consulted})]
    record, learns = project.record(dataset.name), any(isinstance(rule, Drift) for rule in dataset.assertions)
    lessons = record.acts.of(acts.ACCEPT_DRIFT, acts.FALSE_POSITIVE, acts.CONFIRM, acts.WITHDRAW) if learns else []
    return fingerprint([dataset.fingerprint, changes, *record.erasures.tokens(), *(act.id for act in lessons)])


def allowance(dataset: Dataset, record: Record, price: Price) -> int | None:
    """The bytes that the dataset's budget has left, if it has one."""
    if (budget := dataset.budget) is None:
        return None
    whole = budget.scan if budget.cost is None else budget.cost * TERABYTE / price.per_tb
    spenders = (record.judgements, record.findings)
    spent = sum(each.spent_since(clock.now() - budget.per) for each in spenders) if budget.per else 0
    return max(0, int(whole or 0) - spent)


@dataclass(frozen=True)
class StoredPriorData(PriorData):
    """Reads from the stores what validation asks for."""

    project: Project
    table: Table
    before: int | None = None
    """A decision's id, to judge a version against this dataset as it stood then."""
    others_before: int | None = None
    """The same for other datasets."""
    pardons: bool = False
    """Judge as if no row had failed before."""
    joins: Relation | None = None
    """The served rows, if they are not to be those that `before` gives."""
    remembers: bool = False
    """Record the digests that have to be worked out again."""
    has_budget: bool = True
    unrecorded: Mapping[int, bool] = field(default_factory=dict)
    """In a look at the past by one rule: whether it has just failed each earlier judgement."""

    @cached_property
    def rows(self) -> PriorRows | None:
        found = self.table.prior_rows(self.before, self.pardons)
        return replace(found, silver=self.joins) if found and self.joins else found

    @cached_property
    def conventions(self) -> Mapping[str, set[str]]:
        return self.table.record.judgements.conventions(self.before)

    @cached_property
    def erased(self) -> Erased:
        found, dataset = erased_in(self.project.declared.root, self.table.record.erasures), self.table.dataset
        if lost := sorted(name for name in found.named_by if not slot_named(dataset, name)):
            raise UsageError(
                f"Erased subjects of {dataset.name} are known by {lost[0]}, which is no longer declared. Add it to the "
                "`aliases` of the column that has its values now, or declare it and leave it out with `select_columns`."
            )
        return with_older_changes(found, self.table)

    def withheld(self, version: str) -> Collection[int]:
        return self.table.record.judgements.withheld(version)

    def _reliable(self, dataset: str) -> Table:
        other = self.project.table(dataset)
        if not other.record.decisions.last_promotion(self.others_before):
            raise Undecided(f"{dataset} has no promoted version to look in")
        if old := unfilled(other.dataset, other.record):
            raise Undecided(f"the new table of {dataset} lacks versions of {old.schema_v}")
        if (found := other.inspect()) and found.change:
            raise Undecided(f"{dataset} cannot be relied on: {found.change}")
        return other

    def served(self, dataset: str) -> tuple[Relation, Slots]:
        other = self._reliable(dataset)
        return other.rows(self.others_before), other.dataset.slots

    def row_count(self, dataset: str) -> int:
        return (self.table if dataset == self.table.dataset.name else self.project.table(dataset)).row_count()

    def declaration(self, dataset: str) -> Dataset:
        return self.project.dataset(dataset)

    def may_name_pii(self, query: str) -> bool:
        declared = self.project.declared
        names = (name for each in declared.outlines.values() for name in each.private)
        return declared.has_guesses or any(name.lower() in query.lower() for name in names)

    def allowance(self, version: str) -> tuple[int | None, bool]:
        record = self.table.record
        left = allowance(self.table.dataset, record, self.project.settings.price) if self.has_budget else None
        return left, bool(left and record.verdicts.newest(1, version=version))

    def has_same_rows(self, digest: str, digest_of: Callable[[Delivery], str]) -> bool:
        record, (rows, columns, _) = self.table.record, digest.split("-")
        known = record.digests.starting(f"{rows}-", self.before)
        if not self.rows:
            last = record.decisions.last_promotion(self.before) if known else None
            return bool(last and digest in known.get(last.version, ()))
        for id, digests in known.items():
            # One of this size that had other columns is read again, once.
            if not any(each.startswith(f"{rows}-{columns}-") for each in digests):
                try:
                    again = digest_of(Delivery.of(record.versions.get(id), self.table.lake.root))
                except (Unreadable, FileNotFoundError):
                    again = f"{rows}-{columns}-unreadable"
                digests.add(again)
                if self.remembers:
                    record.digests.add(id, again)
        return bool(duplicates.holders(self.table, [id for id in known if digest in known[id]], self.before))

    def check_overlap(self, delivery: Delivery, empty: Collection[str]) -> None:
        check_overlap(self.table, delivery, empty, self.before)

    def replaced_rows(self, version: str, now: Numbering) -> pl.Series:
        return replaced_rows(self.table.record, self.table.lake, version, now, self.before)

    def first_arrival(self, version: str) -> int:
        return self.table.record.versions.first_arrivals(version).get(version, NOT_YET)

    def first_places(self, export: Delivery) -> pl.DataFrame:
        return replaying.first_places(self.table, export)

    def check_export(self, delivery: Delivery, headings: Sequence[Heading]) -> None:
        if self.before is None:
            replaying.check_export(self.table, delivery, headings)

    def headings(self) -> Iterable[Sequence[Heading]]:
        return self.table.record.deliveries.headings(self.before)

    @property
    def earlier_headings(self) -> EarlierHeadings | None:
        return self.headings if self.before is None else None

    def observations(self, rule: Drift) -> Iterable[Observation]:
        return observations(Standings.read(self.project, self.table.record, rule, self.before, self.unrecorded))

    def newest(self, rule: Freshness) -> NewestData:
        return newest_served(self.table.dataset, self.table.record.deliveries, rule, self.before)

    def profile_salt(self) -> bytes | None:
        return salt.stored(self.project)

    def control_file(self, rule: Reconciles, source: str) -> Location | None:
        file = sources.control_file(self.project.declared, rule, source)
        return None if file.size() is None else file

    def answer(self, rule: Reconciles, parameters: Mapping[str, str]) -> Iterator[Sequence[Any]]:
        from dq_platform import query  # brings DuckDB
        from dq_platform.connectors import mysql, outside_database
        from dq_platform.expressions import queries

        sql = str(rule.against.query)
        if variable := rule.against.connection_url_env:
            with outside_database.connected(variable, self.project.declared.root) as connection:
                outside_database.only_read(connection, rule.timeout)
                sql, singles = mysql.with_whole_floats(connection, sql, parameters)
                rows = connection.execution_options(stream_results=True).execute(sa.text(sql), parameters)
                yield from mysql.as_written(rows, rows.keys(), singles)
            return
        for name in rule.against.datasets - {self.table.dataset.name}:
            self._reliable(name)
        try:
            for batch in query.query(self.project, queries.for_duckdb(sql, dict(parameters)), rule.timeout):
                yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)
        except UsageError as error:
            raise Undecided(f"the query failed: {described(error.__cause__ or error)}") from None

    def model_code(self, rule: Pandera) -> ModelCode:
        declared, digest = self.project.declared, rule.code_digest or ""
        if (
            today := declared.models.get(digest) or ModelCode.read(declared.root, rule.model)
        ).digest == digest or not digest:
            return today
        kept = self.table.lake.model_source(digest)
        earlier = ModelCode(today.folder, json.loads(kept.content() or "{}"))
        if earlier.digest != digest:
            raise Undecided("the code of this version of the model is no longer in the lake")
        return earlier
