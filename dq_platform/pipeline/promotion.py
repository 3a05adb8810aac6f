"""Asks the gate, and on a yes makes the one commit that lets readers see a version.

Commit point: for a promotion, the Delta commit (see `storage.silver`); for a hold, the decision's row.
"""

import json
import logging
from datetime import UTC, datetime

from dq_platform.enforcement import gate
from dq_platform.model.records import STAGED, Decision, Judgement, Report, Version
from dq_platform.pipeline import holes
from dq_platform.pipeline.checking import check_contract
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.recovery import doubt_in, open_silver
from dq_platform.pipeline.results import result_of
from dq_platform.pipeline.staging import current_judgement, is_final
from dq_platform.storage import tables
from dq_platform.storage.silver import Silver

PLATFORM = "dq-platform"


def review(context: Context, version: Version) -> Decision:
    """Runs the contract and asks the gate. A hold is recorded; a yes is only acted on by `promote`."""
    with context.lock():
        return _review(context, version, open_silver(context))[1]


def promote(context: Context, version: Version) -> Decision:
    """Asks the gate itself, because manual runs and backfills go straight past Dagster's checks."""
    with context.lock():
        silver = open_silver(context)
        was_final = is_final(context, version)
        judgement, decision = _review(context, version, silver)
        if not decision.promoted:
            return decision
        if not was_final:
            files = context.ledger.files(judgement, STAGED)
            changes_silver = files or silver.table is None or not context.dataset.appends
            _record(context, judgement, decision, silver.publish(judgement.id, files) if changes_silver else None)
        holes.close_filled(context, silver, judgement)
        _mark_success(context, version)
        return decision


def tripping_code(context: Context, version: str, report: Report | None) -> str | None:
    """`report` is that of a version which is not on the record."""
    breaker, ledger = context.dataset.gate.breaker, context.ledger
    if breaker is None:
        return None
    since = datetime.now(UTC) - breaker.within
    resumed = ledger.last_act(tables.RESUME)
    recent = {
        each.version: each.report for each in ledger.judgements_since(max(since, resumed.at) if resumed else since)
    }
    recent |= {version: report} if report else {}
    return gate.tripping_code(context.dataset, [each.errors for each in recent.values() if not each.nothing_new])


def _review(context: Context, version: Version, silver: Silver) -> tuple[Judgement, Decision]:
    ledger, dataset = context.ledger, context.dataset
    judgement = current_judgement(context, version, silver)
    last = ledger.decision(version.arrival)
    if is_final(context, version):
        return judgement, Decision(last.reason, last.message) if last else Decision("dismissed", "It was dismissed.")
    check_contract(context, judgement)
    if not ledger.halted_by() and (code := tripping_code(context, version.id, None)):
        context.recorder.act(tables.HALT, PLATFORM, code, version)
        context.log("breaker_opened", version.id, logging.WARNING, code=code)
    served = ledger.last_promotion()
    circumstances = gate.Circumstances(
        halted_by=ledger.halted_by(),
        approved=ledger.last_act(tables.APPROVE, arrival=version.arrival) is not None,
        superseded=not dataset.appends and served is not None and served.arrival > version.arrival,
    )
    decision = gate.decide(dataset, version.id, judgement.report, ledger.rulings(judgement), circumstances)
    if not decision.promoted:
        if not last or (last.judgement, last.reason) != (judgement.id, decision.reason):
            _record(context, judgement, decision, None)
        _mark_success(context, version)
    return judgement, decision


def _record(context: Context, judgement: Judgement, decision: Decision, delta_version: int | None) -> None:
    doubt = doubt_in(context.ledger.rulings(judgement))
    context.recorder.decision(judgement, decision, doubt, delta_version, context.run_id)
    level = logging.INFO if decision.promoted else logging.WARNING
    context.log(decision.name, judgement.version, level, reason=decision.reason, delta_version=delta_version)


def _mark_success(context: Context, version: Version) -> None:
    now = datetime.now(UTC)
    metrics = result_of(context, version).as_json() | {"bytes": version.size, "finished_at": now.isoformat()}
    metrics["seconds_since_arrival"] = round((now - version.arrived_at).total_seconds(), 3)
    try:
        context.lake.success_marker(context.dataset.name, version.id).write(json.dumps(metrics, indent=2).encode())
    except OSError as error:
        context.log("metrics_not_written", version.id, logging.WARNING, error=str(error))
