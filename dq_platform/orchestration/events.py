"""What Dagster is told about a version: counts, schemas and verdicts. Never a row's values."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from dq_platform.lake import schemas
from dq_platform.model import records
from dq_platform.model.dataset import Dataset
from dq_platform.model.records import CONDEMNED, QUARANTINE, STAGED, Decision, Judgement, Ruling, Version
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.judging import freshness

BRONZE, SILVER = "bronze", "silver"
Metadata = dict[str, Any]


def key(layer: str, dataset: str) -> dg.AssetKey:
    return dg.AssetKey([layer, dataset])


def partitions(dataset: Dataset) -> dg.DynamicPartitionsDefinition:
    return dg.DynamicPartitionsDefinition(name=f"{dataset.record}_versions")


def add_partition(instance: dg.DagsterInstance, dataset: Dataset, version: str) -> None:
    instance.add_dynamic_partitions(str(partitions(dataset).name), [version])


def column_schema(layer: str, dataset: Dataset) -> Metadata:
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


def bronze_metadata(context: Context, version: Version) -> Metadata:
    if not version.bronze:
        return {"source": version.source}
    return {
        "source": version.source,
        "bytes": version.size,
        "path": dg.MetadataValue.path(str(context.lake.root / version.bronze)),
    }


def staged_metadata(dataset: Dataset, judgement: Judgement) -> Iterator[tuple[str, Metadata]]:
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


def silver_metadata(context: Context, version: Version) -> Metadata:
    ledger = context.ledger
    decided, judgement = ledger.decision(version.arrival), ledger.judgement(version)
    assert judgement
    rows = judgement.report.rows["valid"]
    return {
        "dagster/row_count": context.files.promoted_rows() if context.dataset.appends else rows,
        "dagster/partition_row_count": rows,
        "delta version": decided.delta_version,
        "engine": judgement.report.engine,
        **column_schema(SILVER, context.dataset),
    }


def check_names(dataset: Dataset) -> list[str]:
    return [*dataset.checks, records.GATE_CHECK]


def _ruling_metadata(ruling: Ruling) -> Metadata:
    verdict = ruling.verdict
    return {
        "outcome": verdict.outcome,
        "measured": verdict.measured,
        "fraction": verdict.fraction,
        "action": ruling.action,
    }


def report_freshness(context: Context, instance: dg.DagsterInstance) -> None:
    """Time passes without a run, so its verdicts come without one."""
    for version, ruling in freshness.record_changes(context):
        evaluation = dg.AssetCheckEvaluation(
            key(STAGED, context.dataset.name),
            ruling.verdict.assertion,
            ruling.verdict.outcome == "pass",
            _ruling_metadata(ruling),
            severity=dg.AssetCheckSeverity.WARN,
            description=ruling.verdict.detail,
            partition=version,
        )
        instance.report_runless_asset_event(evaluation)


def check_results(context: Context, version: Version, decision: Decision) -> Iterator[dict[str, Any]]:
    """An ERROR stops the run, so only what holds the version is one. A check that did not run never passes."""
    judgement = context.ledger.judgement(version)
    every = context.ledger.rulings(judgement) if judgement else []
    # Where a changed rule is on probation, the check is that of the version which enforces.
    rulings = {ruling.verdict.assertion: ruling for ruling in sorted(every, key=lambda ruling: not ruling.status)}
    for name in check_names(context.dataset):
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
