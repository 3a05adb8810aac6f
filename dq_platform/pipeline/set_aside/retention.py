"""Removes rows that were set aside longer ago than the dataset's `quarantine_retention`.

Commit point: the act that says they expired. The files go after it, when nothing reads them any more.
"""

from dq_platform.gate.state import open_holds
from dq_platform.model import acts, clock
from dq_platform.model.records import SET_ASIDE_LAYERS
from dq_platform.pipeline.context import Context


def expire(context: Context) -> None:
    """A version that is still held keeps its rows, because someone has yet to look at them."""
    dataset, ledger = context.dataset, context.ledger
    if dataset.quarantine_retention is None:
        return
    with context.lock():
        standings = ledger.standings()
        busy = {each.id for each in open_holds(standings, dataset.appends)} | {
            each.id for each in standings if not each.decided
        }
        for id in sorted(context.files.set_aside_before(clock.now() - dataset.quarantine_retention) - busy):
            context.recorder.act(acts.EXPIRE, acts.PLATFORM, "quarantine_retention", ledger.version(id))
            context.log("expired", id)
        expired = ledger.arrivals_with(acts.EXPIRE)
        gone = {each.id for each in standings if each.arrival in expired}
        for layer in SET_ASIDE_LAYERS:
            for folder in context.lake.set_aside(layer, dataset).children() if gone else []:
                if folder.name in gone:
                    folder.remove()
