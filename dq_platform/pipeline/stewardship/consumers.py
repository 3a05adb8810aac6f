"""Named readers, noted so that a corruption window can say whom to tell."""

import re
from datetime import timedelta

from dq_platform.gate.state import State
from dq_platform.model import acts, clock
from dq_platform.model.acts import Act
from dq_platform.model.errors import UsageError
from dq_platform.pipeline.context import Context

_SAME_VISIT = timedelta(minutes=10)


def checked(consumer: str) -> str:
    if not re.fullmatch(r"[\w][\w .:/@-]{0,99}", consumer):
        raise UsageError("A consumer's name is at most 100 letters, digits, spaces and . : / @ - _")
    return consumer


def note(context: Context, kind: str, consumer: str, state: State) -> None:
    """`kind` is `pin`, `read` or `ask`. A consumer that keeps coming for the same version is noted now and then."""
    checked(consumer)
    if kind != acts.ASK and state.delta_version is None:
        raise UsageError(f"{context.dataset.name} has no version that is known to be good.")
    caller = context.actor.name if context.actor else None  # so that nobody moves another's pin
    detail, now = {"delta_version": state.delta_version}, clock.now()
    last = context.ledger.last_act(kind, actor=consumer, subject=caller)
    if not last or last.detail != detail or now - last.at > _SAME_VISIT:
        context.recorder.acts([Act(kind, consumer, "", now, state.last_known_good, None, caller, detail)])
