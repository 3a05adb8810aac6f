"""Brings the record up to date with silver after a crash between the Delta commit and the database."""

from collections.abc import Sequence

from dq_platform.model.errors import DqError
from dq_platform.model.records import Decision, Judgement, Ruling
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.stewardship import retraction
from dq_platform.tables.delta import Silver


def doubt_in(rulings: Sequence[Ruling]) -> str | None:
    outcomes = {ruling.verdict.outcome for ruling in rulings if ruling.in_doubt}
    return "unknown" if "unknown" in outcomes else "degraded" if outcomes else None


def last_published(context: Context, silver: Silver) -> Judgement | None:
    """Raises if the table and the record do not belong together."""
    context.require_its_mode()
    if context.dataset.is_watched:
        return None
    if silver.table is None and context.ledger.last_promotion():
        raise DqError(
            f"The table at {silver.location} is gone, but the state database says that it is served. Restore it."
        )
    if silver.last_judgement is None:
        return None
    if judgement := context.ledger.judgement_by_id(silver.last_judgement):
        return judgement
    raise DqError(f"{silver.location} was written under another state database. Restore that one, or use another lake.")


def open_silver(context: Context) -> Silver:
    """Call with the dataset's lock held. Every writer does so first, so only the last commit can be unrecorded."""
    silver, ledger = Silver(context.lake, context.dataset), context.ledger
    if not (judgement := last_published(context, silver)):
        return silver
    retraction.finish(context, silver)
    assert silver.table
    if judgement.id not in ledger.promoted_judgements(judgement.version):
        decision = Decision(None, f"{judgement.report.rows['valid']:,} rows are served.")
        context.recorder.decision(
            judgement, decision, doubt_in(ledger.rulings(judgement)), silver.table.version(), context.run_id
        )
        context.log("recovered", judgement.version)
    return silver
