"""Takes a version out of silver. Bronze and the record keep it.

Commit point: the act in the audit log. The Delta commit and the decision follow from it, and after a crash the next
writer makes whichever is missing.
"""

import logging
from dataclasses import replace

from dq_platform.model import acts
from dq_platform.model.errors import UsageError
from dq_platform.model.records import RETRACTED, STAGED, Commit, Decision, Version
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.set_aside import holes, resolutions
from dq_platform.pipeline.standing import suspicion
from dq_platform.pipeline.stewardship.authority import record_act, require
from dq_platform.tables.delta import Silver


def _standing(context: Context) -> list[Commit]:
    commits = context.ledger.commits()
    gone = {commit.arrival for commit in commits if commit.retracts}
    return [commit for commit in commits if commit.arrival not in gone]


def _to_restore(context: Context, *arrivals: int) -> Commit | None:
    """The snapshot that is served once these have gone."""
    return next((commit for commit in reversed(_standing(context)) if commit.arrival not in arrivals), None)


def _refuse_if_unfit(context: Context, earlier: Commit) -> None:
    judgement = context.ledger.judgement_by_id(earlier.judgement)
    assert judgement
    if any((context.lake.root / file.path).size() is None for file in context.files.of(judgement, STAGED)):
        raise UsageError(
            "The snapshot before this one has been vacuumed. Replace this one with a corrected one instead."
        )
    if earlier.arrival in suspicion.once_bad(context.site, context.dataset.record):
        raise UsageError(f"The snapshot before this one, {earlier.version}, was found to be bad. Retract that first.")


def _refuse_if_replayed(context: Context, version: Version) -> None:
    heirs = resolutions.marks(context).filter(source_file_id=version.id, resolution="resolved")["resolved_by"].unique()
    if replays := sorted(id for id in heirs if context.ledger.version(id).is_replay):
        raise UsageError(
            f"Rows of this version were replayed as {', '.join(replays)}, and would stay behind. Retract that first; "
            "its rows from other versions are then open for another replay."
        )


def retract(context: Context, silver: Silver, version: Version, reason: str) -> None:
    """Call with the dataset's lock held."""
    require(context, acts.RETRACT, reason, version)
    decided = context.ledger.decision(version.arrival)
    if context.dataset.is_watched:
        raise UsageError("A watched table is its owner's to change. A later commit must mend it.")
    if not decided or decided.reason:
        raise UsageError(f"Version {version.id} is not served. `dq dismiss` does without one that is held.")
    # A snapshot may have been served more than once.
    arrivals = sorted(commit.arrival for commit in _standing(context) if commit.version == version.id)
    if context.dataset.appends:
        silver.files_by_version()  # raises, while nothing is on the record, if its rows cannot be found
        _refuse_if_replayed(context, version)
    elif earlier := _to_restore(context, *arrivals):
        _refuse_if_unfit(context, earlier)
    for arrival in arrivals or [version.arrival]:
        record_act(context, acts.RETRACT, reason, replace(version, arrival=arrival))
    finish(context, silver)


def finish(context: Context, silver: Silver) -> None:
    ledger = context.ledger
    for act in ledger.unfinished_retractions():
        assert act.arrival and act.version
        judgement = ledger.judgement_by_id(ledger.decision(act.arrival).judgement)
        assert judgement
        earlier = None if context.dataset.appends else _to_restore(context, act.arrival)
        if earlier:
            delta_version = silver.restore(earlier.delta_version)
        else:
            delta_version = silver.remove(act.version)
            holes.note_gaps(context, silver, act.arrival)
        decision = Decision(RETRACTED, f"{act.actor} retracted it. Only `dq ingest` takes these bytes again.")
        context.recorder.decision(judgement, decision, None, delta_version, context.run_id)
        context.log(RETRACTED, act.version, logging.WARNING, delta_version=delta_version)
