"""An OpenLineage run event for each decision, with the verdicts as data-quality facets."""

import os
import uuid
from typing import Any

from dq_platform.connectors import channels
from dq_platform.model.alerts import OpenLineage
from dq_platform.model.declarations import RELEASE
from dq_platform.model.records import RETRACTED
from dq_platform.pipeline.context import Site
from dq_platform.record.alert_record import AlertRecord
from dq_platform.record.ledger import Ledger
from dq_platform.record.overview import Overview
from dq_platform.record.track_record import TrackRecord

ROUTE = "openlineage"
_SPEC = "https://openlineage.io/spec"
_BATCH = 50


def _producer() -> str:
    return f"pkg:generic/dq-platform@{RELEASE}"


def _facet(kind: str, **content: Any) -> dict[str, Any]:
    return {"_producer": _producer(), "_schemaURL": f"{_SPEC}/facets/1-0-0/{kind}.json#/$defs/{kind}", **content}


def _quality(site: Site, decided: Any) -> dict[str, Any]:
    ledger = Ledger(site.database, decided.dataset)
    judgement = ledger.judgement_by_id(decided.judgement)
    assert judgement
    profile = TrackRecord(site.database, decided.dataset).profile(judgement.id) or {"columns": {}}
    assertions = [
        {"assertion": each.verdict.assertion, "success": each.verdict.outcome == "pass"}
        | {"severity": "warn" if each.action == "advise" else "error"}
        for each in ledger.rulings(judgement)
    ]
    nulls = {name: {"nullCount": column["nulls"]} for name, column in profile["columns"].items()}
    return {
        "dataQualityAssertions": _facet("DataQualityAssertionsDatasetFacet", assertions=assertions),
        "dataQualityMetrics": _facet(
            "DataQualityMetricsInputDatasetFacet", rowCount=judgement.report.rows["valid"], columnMetrics=nulls
        ),
    }


def _event(site: Site, namespace: str, decided: Any) -> dict[str, Any]:
    name, retracts = decided.dataset.partition("@")[0], decided.reason == RETRACTED
    declared, is_served = site.project.datasets.get(name), decided.reason in (None, RETRACTED)

    def table(layer: str, dataset: str) -> dict[str, Any]:
        return {"namespace": namespace, "name": f"{layer}.{dataset}"}

    staged = table("staged", name) | {
        "facets": {"version": _facet("DatasetVersionDatasetFacet", datasetVersion=decided.version)},
        "inputFacets": _quality(site, decided),
    }
    others = [table("silver", each) for each in sorted(declared.inputs if declared else ())]
    return {
        "eventType": "COMPLETE" if is_served else "FAIL",
        "eventTime": decided.at.isoformat(),
        "producer": _producer(),
        "schemaURL": f"{_SPEC}/2-0-2/OpenLineage.json#/$defs/RunEvent",
        "run": {"runId": str(uuid.uuid5(uuid.NAMESPACE_URL, f"dq-platform:{decided.judgement}:{decided.id}"))},
        "job": {"namespace": namespace, "name": f"{'retract' if retracts else 'ingest'}_{name}"},
        "inputs": [] if retracts else [staged, *others],
        "outputs": [table("silver", name)] if is_served else [],
    }


def waiting(site: Site) -> list[tuple[int, dict[str, Any]]]:
    receiver, position = site.project.settings.openlineage, AlertRecord(site.database).position(ROUTE)
    assert receiver
    return [
        (row.id, _event(site, receiver.namespace, row))
        for row in Overview(site.database).decisions_after(position, _BATCH)
    ]


def send(receiver: OpenLineage, event: dict[str, Any]) -> None:
    channels.require_variables(receiver)
    key = receiver.api_key_env and os.environ[receiver.api_key_env].strip()
    channels.post(os.environ[receiver.url_env].strip(), event, {"Authorization": f"Bearer {key}"} if key else None)
