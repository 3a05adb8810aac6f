"""Asks the gate, and on a yes makes the one commit that lets readers see a version.

Commit point: for a promotion, the Delta commit (see `storage.silver`); for a hold, the decision's row.
"""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from dq_platform.gate import gate
from dq_platform.model import acts, clock
from dq_platform.model.records import LISTED, SET_ASIDE_LAYERS, STAGED, Decision, Judgement, Report, Version
from dq_platform.pipeline import announcing
from dq_platform.pipeline.checking import check_contract
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.intake import watching
from dq_platform.pipeline.recovery import doubt_in, open_silver
from dq_platform.pipeline.set_aside import holes, resolutions
from dq_platform.pipeline.staging import current_judgement, is_final
from dq_platform.pipeline.stewardship import vindication
from dq_platform.tables.delta import Silver


def review(context: Context, version: Version) -> Decision:
    """Runs the contract and asks the gate. A hold is recorded; a yes is only acted on by `promote`."""
    with context.lock():
        silver = open_silver(context)
        was_final = is_final(context, version)
        judgement, decision = _review(context, version, silver)
        if was_final and decision.promoted and vindication.is_waived(context, version):
            vindication.judge_again(context, version, judgement, silver)
        return decision


def promote(context: Context, version: Version) -> Decision:
    """Asks the gate itself, because manual runs and backfills go straight past Dagster's checks."""
    with context.lock():
        silver = open_silver(context)
        was_final = is_final(context, version)
        judgement, decision = _review(context, version, silver)
        if not decision.promoted:
            return decision
        if not was_final:
            _record(context, version, judgement, decision, _publish(context, version, judgement, silver))
        holes.close_filled(context, silver, judgement)
        announcing.register_in_glue(context, version)
        announcing.mark_success(context, version)
        return decision


def _publish(context: Context, version: Version, judgement: Judgement, silver: Silver) -> int | None:
    """Returns the Delta version that readers can pin, if there is a new one."""
    if context.dataset.is_watched:
        return watching.commit_number(version)
    resolutions.mark(context, version, judgement)
    files = context.files.of(judgement, STAGED)
    return silver.publish(judgement.id, files) if files or silver.table is None or not context.dataset.appends else None


def tripping_code(context: Context, version: str, report: Report | None) -> str | None:
    """`report` is that of a version which is not on the record."""
    breaker, ledger = context.dataset.gate.breaker, context.ledger
    if breaker is None:
        return None
    since = clock.now() - breaker.within
    resumed = ledger.last_act(acts.RESUME)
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
    with ThreadPoolExecutor(1) as disk:
        syncing = disk.submit(_sync, context, version, judgement)
        check_contract(context, judgement)
    syncing.result()
    if not ledger.halted_by() and (code := tripping_code(context, version.id, None)):
        context.recorder.act(acts.HALT, acts.PLATFORM, code, version)
        context.log("breaker_opened", version.id, logging.WARNING, code=code)
    circumstances = gate.Circumstances(
        halted_by=ledger.halted_by(),
        approved=ledger.last_act(acts.APPROVE, arrival=version.arrival) is not None,
        superseded=_is_superseded(context, version),
        is_replay=version.is_replay,
    )
    decide = partial(gate.decide, dataset, version.id, judgement.report, ledger.rulings(judgement))
    decision = decide(circumstances)
    if vindication.is_waived(context, version):
        if decision.promoted:
            vindication.vindicate(context, version)
        elif ledger.last_act(acts.OVERRIDE, arrival=version.arrival).expires_at > clock.now():
            decision = decide(replace(circumstances, overridden=True))
    if not decision.promoted:
        if not last or (last.judgement, last.reason) != (judgement.id, decision.reason):
            _record(context, version, judgement, decision, None)
        announcing.mark_success(context, version)
    return judgement, decision


def _is_superseded(context: Context, version: Version) -> bool:
    promotion = context.ledger.last_promotion()
    if context.dataset.appends or promotion is None:
        return False
    served = context.ledger.version(promotion.version).stored_at
    # An object whose event was lost is found after newer ones.
    was_found_late = version.kind == LISTED and served and version.stored_at and version.stored_at < served
    return bool(promotion.arrival > version.arrival or was_found_late)


def _record(
    context: Context, version: Version, judgement: Judgement, decision: Decision, delta_version: int | None
) -> None:
    doubt = doubt_in(context.ledger.rulings(judgement))
    context.recorder.decision(judgement, decision, doubt, delta_version, context.run_id)
    level = logging.INFO if decision.promoted else logging.WARNING
    context.log(decision.name, judgement.version, level, reason=decision.reason, delta_version=delta_version)
    announcing.count_in_cloudwatch(context, version)


def _sync(context: Context, version: Version, judgement: Judgement) -> None:
    """A decision must not outlive, in a power cut, the files that it is about."""
    written = context.files.paths(judgement, STAGED, *SET_ASIDE_LAYERS)
    for path in filter(None, (version.bronze, *written)):
        (context.lake.root / path).sync()
