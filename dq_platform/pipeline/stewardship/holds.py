"""What a person can do about a held version, an override that has run out, or an open breaker."""

from datetime import timedelta

from dq_platform.gate.gate import OVERRIDABLE
from dq_platform.model import acts, clock
from dq_platform.model.errors import UsageError
from dq_platform.model.fields import spoken
from dq_platform.model.records import RETRACTED, Standing, Version
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.stewardship.authority import record_act, require


def standing_of(context: Context, version: Version) -> Standing:
    return next(each for each in context.ledger.standings() if each.id == version.id)


def _held(context: Context, version: Version) -> Standing:
    standing = standing_of(context, version)
    if standing.promoted:
        raise UsageError(f"Version {version.id} has already been promoted.")
    if standing.reason == RETRACTED or context.ledger.last_act(acts.DISMISS, arrival=version.arrival):
        ending = "retracted" if standing.reason == RETRACTED else "dismissed"
        raise UsageError(f"Version {version.id} was {ending}. Ingest its file again to bring it back.")
    return standing


def approve(context: Context, version: Version, reason: str) -> None:
    """Records the approval. The version still has to pass the gate as things are now."""
    require(context, acts.APPROVE, reason, version)
    if (standing := _held(context, version)).reason != "awaiting_approval":
        raise UsageError(f"Version {version.id} is not waiting for approval. {standing.message}")
    record_act(context, acts.APPROVE, reason, version)


def override(context: Context, version: Version, lasting: timedelta, reason: str) -> None:
    """Records the override. A version that is held must then go through the gate; one that is served needs no more."""
    require(context, acts.OVERRIDE, reason, version)
    if lasting > (longest := context.project.settings.longest_override):
        raise UsageError(f"An override lasts at most {spoken(longest)}. It can be given again when it has run out.")
    standing = standing_of(context, version)
    if not (standing.promoted and standing.waived) and _held(context, version).reason not in OVERRIDABLE:
        raise UsageError(f"Version {version.id} is not held for anything that an override lifts. {standing.message}")
    record_act(context, acts.OVERRIDE, reason, version, expires_at=clock.now() + lasting)


def dismiss(context: Context, version: Version, reason: str) -> None:
    if context.dataset.is_watched:
        raise UsageError("A commit stays in a watched table, so it cannot be dismissed. A later commit must mend it.")
    if not any(gap.arrival == version.arrival for gap in context.ledger.gaps()):
        _held(context, version)
    record_act(context, acts.DISMISS, reason, version)


def resume(context: Context, reason: str) -> list[Version]:
    """Closes the breaker. Returns the versions that it held, oldest first, which should now meet the gate."""
    halted = [each for each in context.ledger.standings() if each.reason == "halted" and not each.settled]
    if context.ledger.halted_by():
        record_act(context, acts.RESUME, reason)
    return [context.ledger.version(each.id) for each in halted]
