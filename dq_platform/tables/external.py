"""A Delta table that someone else writes. Each commit that changes the data is a version, and nothing is written there.

Readers pin a whole snapshot, so the whole snapshot is judged: first by its metadata, then, if that leaves a question,
by its rows.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from dq_platform.checks.passes import NO_SCAN, passes_of
from dq_platform.checks.plan import compile_plan
from dq_platform.expressions.types import STRING
from dq_platform.gate.gate import Circumstances
from dq_platform.gate.rulings import rulings_for
from dq_platform.lake.delivery import DeliveredFile
from dq_platform.lake.location import Location
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import Unreadable, UsageError
from dq_platform.model.fields import fingerprint
from dq_platform.model.records import Judgement, Report, Verdict, Version
from dq_platform.readers import exports
from dq_platform.readers.names import Match, Names, heading_of, match_columns
from dq_platform.readers.renames import refuse_renamed
from dq_platform.record.decisions import StoredDecision
from dq_platform.tables.base import Table
from dq_platform.tables.delta_log import open_table
from dq_platform.validation.delivery import Delivery
from dq_platform.validation.unscanned_rules import UnscannedRules
from dq_platform.validation.validator import Validated, Validator


def version_prefix(table: DeltaTable) -> str:
    """What the ids of a table's versions start with. One that is dropped and made again gets another."""
    return f"{str(table.metadata().id)[:8]}-v"


def _commit_number(version: Version) -> int:
    return int(version.id.rsplit("-v", 1)[1])


def _check_types(dataset: Dataset, table: DeltaTable, positions: dict[int, int]) -> None:
    """Readers get the table's own values, so text that merely looks like a number is not one."""
    fields, slots = table.schema().fields, list(dataset.slots)
    for index, at in positions.items():
        declared = slots[index].spec.type
        if (getattr(fields[at].type, "type", None) == "string") != (declared == STRING):
            raise Unreadable(f"The table's column {fields[at].name} is not a {declared} column.")


def _counted(table: DeltaTable) -> int | None:
    """From the log, where that is exact."""
    if "deletionVectors" in (table.protocol().reader_features or []):
        return None
    counts = pl.DataFrame(table.get_add_actions())["num_records"]
    return None if counts.has_nulls() else int(counts.sum())


def _copy_rows(table: DeltaTable, names: list[str], target: Location) -> None:
    """delta-rs applies deletion vectors and column mapping. The extra column keeps rows of nulls in."""
    batches = pa.RecordBatchReader.from_stream(table.scan(columns=names))
    schema = batches.schema.append(pa.field(exports.ROW, pa.bool_()))
    with target.create() as file, pq.ParquetWriter(file, schema) as writer:
        for batch in batches:
            writer.write_batch(batch.append_column(exports.ROW, pa.repeat(True, batch.num_rows)))


class ExternalTable(Table):
    """A watched table. Promoting a commit only says that it is safe to pin."""

    terms = Circumstances(replaces_table=True, keeps_failing_rows=True)

    def check_takes_files(self) -> None:
        raise UsageError(f"{self.dataset.name} is a watched table, and takes no files. Use `dq run`.")

    def row_count(self) -> int:
        return sum(report["read"] for report in self.record.deliveries.reports(1))

    def rows(self, before: int | None = None) -> NoReturn:
        raise UsageError(f"{self.dataset.name} is a watched table, which no other dataset can be compared with.")

    def rows_at(self, delta_version: int) -> NoReturn:
        self.rows()

    def rows_of(self, promotions: Sequence[StoredDecision]) -> None:
        return None

    def publish(self, version: Version, judgement: Judgement) -> int:
        return _commit_number(version)

    def check_retractable(self, remaining: Sequence[StoredDecision]) -> NoReturn:
        raise UsageError("A watched table is its owner's to change. A later commit must mend it.")

    def retract(self, version: str, remaining: Sequence[StoredDecision]) -> NoReturn:
        self.check_retractable(remaining)

    def inspect(self, thorough: bool = False) -> None:
        return None

    def validate(self, validator: Validator, version: Version) -> Validated:
        dataset, copy = validator.dataset, validator.compute.scratch / "snapshot.parquet"
        plan = compile_plan(dataset.slots, dataset.assertions, version.arrived_at)

        def unscanned(report: Report, why: str, known: list[Verdict]) -> Validated:
            verdicts = [plan.verdict(name, "unknown", why) for name in plan.versions if name in dataset.checks]
            return Validated(report, rulings_for(dataset, [*verdicts, *known]))

        try:
            table = open_table(self.location, _commit_number(version))
            if table is None or not version.id.startswith(version_prefix(table)):
                raise Unreadable("The table has been dropped, or its log no longer goes back to this commit.")
            fields = json.loads(table.schema().to_json())["fields"]
            names = [field["name"] for field in fields]
            kinds = [
                kind if isinstance(kind := field["type"], str) else f"{kind['type']} {fingerprint(kind)[:6]}"
                for field in fields
            ]
            undeclared = Match(headings=tuple(map(heading_of, names, kinds)))
            match = match_columns(Names(dataset), names, stored_types=kinds) if dataset.columns else undeclared
            positions, drift = match.positions, list(match.drift)
            if earlier := validator.prior.earlier_headings:
                refuse_renamed(match, earlier)
            _check_types(dataset, table, positions)
            rows = _counted(table)
            if rows is None and not dataset.columns:
                rows = sum(batch.num_rows for batch in table.scan(columns=names[:1]))
            headings, files = list(match.headings), [DeliveredFile(copy.name, copy)]
            delivery = replace(Delivery.of(version, self.lake.root), files=files, headings=headings)
            metadata = UnscannedRules(dataset, delivery, plan, validator.prior, headings, rows or 0)
            unread = [
                name for each in passes_of(plan, dataset.slots) if each.kind == NO_SCAN for name in each.assertions
            ]
            known = [metadata.verdict(name) for name in unread if rows is not None]
            report = Report("metadata", read=rows or 0, drift=drift, headings=headings)
            if not dataset.columns:
                return unscanned(report, "no columns are declared", known)
            if any(ruling.blocks for ruling in rulings_for(dataset, known)):
                return unscanned(report, "the rows were not read, because the metadata already fails", known)
            _copy_rows(table, [names[at] for at in positions.values()], copy)
        except Unreadable as error:
            return unscanned(Report("metadata", unreadable=str(error)), "the table is unreadable", [])
        except (DeltaError, OSError, pa.ArrowException) as error:
            if "not found" not in str(error).lower():
                raise
            return unscanned(
                Report("metadata", unreadable="This commit's files have been vacuumed."), "they are gone", []
            )
        judged = validator.validate(delivery)
        return replace(judged, report=replace(judged.report, drift=drift))
