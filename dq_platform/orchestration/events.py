"""What Dagster is told about a version: counts, schemas and verdicts. Never a row's values."""

from collections.abc import Iterable, Iterator
from typing import Any

import dagster as dg

from dq_platform.ingest import freshness
from dq_platform.lake import schemas
from dq_platform.lake.layout import Lake
from dq_platform.model import records
from dq_platform.model.dataset import Dataset
from dq_platform.model.records import CONDEMNED, QUARANTINE, STAGED, Decision, Judgement, Ruling, Version
from dq_platform.project import Project
from dq_platform.tables.base import Table

BRONZE, SILVER = "bronze", "silver"
Metadata = dict[str, Any]
Event = dg.AssetMaterialization | dg.AssetCheckEvaluation
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def key(layer: str, dataset: str) -> dg.AssetKey:
    """The key of a dataset's asset in one layer."""
    return dg.AssetKey([layer, dataset])


def partitions(dataset: Dataset) -> dg.DynamicPartitionsDefinition:
    """A dataset's partitions, which are its versions."""
    return dg.DynamicPartitionsDefinition(name=f"{dataset.record}_versions")


def add_partition(instance: dg.DagsterInstance, dataset: Dataset, version: str) -> None:
    """Makes a version a partition."""
    instance.add_dynamic_partitions(str(partitions(dataset).name), [version])


def column_schema(layer: str, dataset: Dataset) -> Metadata:
    """The columns of one layer, for the UI."""
    stored = {STAGED: schemas.staged_schema, SILVER: schemas.silver_schema}.get(layer, schemas.set_aside_schema)(
        dataset
    )
    declared = {slot.name: slot for slot in dataset.slots}
    columns = []
    for name, kind in stored.items():
        if (slot := declared.get(name)) and layer in (STAGED, SILVER):
            constraints = dg.TableColumnConstraints(nullable=not slot.required, unique=dataset.key == [name])
            tags = {"pii": ""} if slot.spec.pii else {}
            columns.append(dg.TableColumn(name, str(slot.spec.type), slot.spec.description, constraints, tags))
        else:
            columns.append(dg.TableColumn(name, type(kind).__name__.lower()))
    return {"dagster/column_schema": dg.TableSchema(columns)}


def bronze_metadata(lake: Lake, version: Version) -> Metadata:
    """The name, size and place of a version's delivery."""
    if not version.bronze:
        return {"source": version.source}
    return {
        "source": version.source,
        "bytes": version.size,
        "path": dg.MetadataValue.path(str(lake.root / version.bronze)),
    }


def staged_metadata(dataset: Dataset, judgement: Judgement) -> Iterator[tuple[str, Metadata]]:
    """The counts of the staged, quarantine and condemned layers."""
    report = judgement.report
    reading: Metadata = {
        "rows read": report.read,
        "encoding": report.encoding,
        "conventions": report.conventions,
        "drift": report.drift,
    }
    for layer, count in ((STAGED, "valid"), (QUARANTINE, "quarantined"), (CONDEMNED, "condemned")):
        codes = {
            code: tally.rows
            for code, tally in report.errors.items()
            if (code in records.CONDEMNING_CODES) == (layer == CONDEMNED)
        }
        counts: Metadata = {
            "dagster/row_count": report.rows[count],
            "dagster/partition_row_count": report.rows[count],
            "engine": report.engine,
        }
        yield layer, counts | (reading if layer == STAGED else {"errors": codes}) | column_schema(layer, dataset)


def silver_metadata(table: Table, version: Version) -> Metadata:
    """The rows of a promoted version, and of the whole table."""
    decided, judgement = table.record.decisions.on(version.arrival), table.record.judgements.of(version)
    assert decided and judgement
    rows = judgement.report.rows["valid"]
    return {
        "dagster/row_count": table.row_count() if table.mode.keeps_rows else rows,
        "dagster/partition_row_count": rows,
        "delta version": decided.delta_version,
        "engine": judgement.report.engine,
        **column_schema(SILVER, table.dataset),
    }


def check_names(dataset: Dataset) -> list[str]:
    """The names of a dataset's asset checks."""
    return [*dataset.checks, records.GATE_CHECK]


def _ruling_metadata(ruling: Ruling) -> Metadata:
    verdict = ruling.verdict
    return {
        "outcome": verdict.outcome,
        "measured": verdict.measured,
        "fraction": verdict.fraction,
        "action": ruling.action,
    }


def later_result(
    dataset: str, version: str, check: str, passed: bool, description: str, metadata: Metadata
) -> dg.AssetCheckEvaluation:
    """A check's result that came after the version's run. It only warns, since there is no run left to stop."""
    return dg.AssetCheckEvaluation(
        key(STAGED, dataset),
        check,
        passed,
        metadata,
        severity=dg.AssetCheckSeverity.WARN,
        description=description,
        partition=version,
    )


def send(instance: dg.DagsterInstance, dataset: str, found: Iterable[Event]) -> None:
    """Stores events that no run of the dataset's assets has made. Of a check's results for a version, the last counts.

    They get a run of their own, because Dagster keeps only one result without a run for each check and partition.
    """
    last = {(each.asset_key, getattr(each, "check_name", None), each.partition): each for each in found}

    @dg.op(name=f"report_on_{dataset}", out={})
    def tell() -> Iterator[Any]:
        yield from last.values()

    @dg.job(name=f"report_{dataset}", description="Tells what has happened to versions since their runs.")
    def job() -> None:
        tell()

    if last:
        job.execute_in_process(QUIET, instance)


def report_freshness(project: Project, name: str, instance: dg.DagsterInstance) -> None:
    """Records the freshness verdicts that time has changed, and tells Dagster."""
    found = []
    for version, ruling in freshness.record_changes(project, name):
        it = ruling.verdict
        found += [later_result(name, version, it.assertion, it.outcome == "pass", it.detail, _ruling_metadata(ruling))]
    send(instance, name, found)


def check_results(table: Table, version: Version, decision: Decision) -> Iterator[dict[str, Any]]:
    """The result of each check. Only what holds the version is an ERROR, and one that did not run never passes."""
    judgement = table.record.judgements.of(version)
    every = table.record.verdicts.rulings(judgement) if judgement else []
    # Where a changed rule is on probation, the check is that of the version which enforces.
    rulings = {ruling.verdict.assertion: ruling for ruling in sorted(every, key=lambda ruling: not ruling.status)}
    for name in check_names(table.dataset):
        metadata: Metadata
        if name == records.GATE_CHECK:
            passed, holds, description = decision.promoted, True, decision.message
            metadata = {"decision": decision.name, "reason": decision.reason}
        elif ruling := rulings.get(name):
            verdict = ruling.verdict
            passed, holds, description = verdict.outcome == "pass", ruling.blocks, verdict.detail
            on_trial = (each for each in every if each.status and each.verdict.assertion == name)
            metadata = _ruling_metadata(ruling) | {
                each.status: each.verdict.outcome for each in on_trial if each.status
            }
        else:
            passed, holds, description = (
                False,
                False,
                "This assertion is newer than the version, and has not judged it.",
            )
            metadata = {"outcome": "unknown"}
        severity = dg.AssetCheckSeverity.ERROR if holds and not decision.promoted else dg.AssetCheckSeverity.WARN
        yield {
            "check_name": name,
            "passed": passed,
            "severity": severity,
            "description": description,
            "metadata": metadata,
        }
