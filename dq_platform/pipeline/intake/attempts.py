"""Counts unattended tries, so that a file which keeps crashing is given up on where people see it.

A try is recorded before it starts, because a process that is killed records nothing afterwards.
"""

import logging
import secrets
from datetime import timedelta

from dq_platform.lake.listing import Entry
from dq_platform.model import acts, clock
from dq_platform.model.fields import fingerprint
from dq_platform.model.records import PLACEHOLDER, Decision, Judgement, Report, Version
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.recovery import open_silver

MOST_TRIES = 3
GIVEN_UP = "given_up"
_CLAIM_LASTS = timedelta(minutes=1)

Work = Version | Entry


def _label(work: Work) -> str:
    return f"judge {work.arrival}" if isinstance(work, Version) else f"land {work.file} {work.stamp}"


def tries(context: Context, work: Work) -> int:
    return context.ledger.attempts(_label(work))


def claim(context: Context, work: Work, sensor: str) -> bool:
    """False if another sensor has just asked for this same try. Its run takes a moment to show in Dagster."""
    label = f"{_label(work)} after {tries(context, work)}"
    with context.lock():
        last = context.ledger.last_act(acts.REQUEST)
        if last and last.reason == label and last.actor != sensor and clock.now() - last.at < _CLAIM_LASTS:
            return False
        context.recorder.act(acts.REQUEST, sensor, label)
        return True


def may_try(context: Context, work: Work) -> bool:
    """Records the try, or gives the work up if it has had its share."""
    with context.lock():
        if tries(context, work) < MOST_TRIES:
            context.recorder.act(acts.ATTEMPT, acts.PLATFORM, _label(work))
            return True
        _give_up(context, work if isinstance(work, Version) else _placeholder(context, work))
        return False


def _placeholder(context: Context, entry: Entry) -> Version:
    id = fingerprint(_label(entry))
    context.recorder.landing(
        id,
        versions={"sha256": "", "bronze": "", "size": entry.size},
        arrivals={"source": entry.file.name, "kind": PLACEHOLDER, "run_id": context.run_id},
        sightings={"origin": str(entry.file), "stamp": entry.stamp},
    )
    return context.ledger.version(id)


def _give_up(context: Context, version: Version) -> None:
    open_silver(context)  # the last try may have got as far as its commit
    if context.ledger.decision(version.arrival):
        return
    name, judgement = context.dataset.name, context.ledger.judgement(version)
    message = (
        f"{version.source} crashed {MOST_TRIES} runs, whose logs are in Dagster. "
        f"After a fix, run `dq run {name}`; to do without it, run `dq dismiss {name} {version.id} --reason REASON`."
    )
    if judgement is None:
        # With no basis, it holds for no later run.
        judgement = Judgement(secrets.randbits(62), version.id, version.arrival, context.run_id, "", Report())
        context.recorder.judgement(judgement, [], [], {})
    context.recorder.decision(judgement, Decision(GIVEN_UP, message), None, None, context.run_id)
    context.log(GIVEN_UP, version.id, logging.ERROR, source=version.source)
