"""Named readers, noted so that a corruption window can say whom to tell."""

import re
from datetime import timedelta

from dq_platform.model import clock
from dq_platform.model.acts import Actor
from dq_platform.model.errors import UsageError
from dq_platform.record.readings import ASK, Reading, Readings
from dq_platform.status.state import State

_SAME_VISIT = timedelta(minutes=10)


def checked(consumer: str) -> str:
    """The name, if a consumer may have it."""
    if not re.fullmatch(r"[\w][\w .:/@-]{0,99}", consumer):
        raise UsageError("A consumer's name is at most 100 letters, digits, spaces and . : / @ - _")
    return consumer


def note(readings: Readings, kind: str, consumer: str, state: State, actor: Actor | None = None) -> None:
    """Records a `pin`, a `read` or an `ask`. One who keeps coming for the same version is noted now and then."""
    checked(consumer)
    if kind != ASK and state.delta_version is None:
        raise UsageError(f"{readings.dataset} has no version that is known to be good.")
    caller, now = actor.name if actor else None, clock.now()
    last = readings.last(kind, consumer, caller)
    if not last or last.delta_version != state.delta_version or now - last.at > _SAME_VISIT:
        readings.add(Reading(kind, consumer, caller, state.last_known_good, state.delta_version, now))
