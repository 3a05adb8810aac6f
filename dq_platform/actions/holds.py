"""What a person can do about a held version, an override that has run out, an open breaker, or what is owed."""

from datetime import timedelta

from dq_platform.authority import Authority
from dq_platform.gate.gate import OVERRIDABLE
from dq_platform.model import acts, clock
from dq_platform.model.errors import UsageError
from dq_platform.model.fields import spoken
from dq_platform.model.records import KEY_CONFLICT, RETRACTED, Report, Version
from dq_platform.project import Project
from dq_platform.status.facts import status_of, timeline_of
from dq_platform.status.obligations import UNCHECKED
from dq_platform.status.timeline import VersionStatus


def _status(project: Project, version: Version) -> VersionStatus:
    return timeline_of(project, version.dataset).latest[version.id]


def _held(status: VersionStatus) -> VersionStatus:
    if status.promoted:
        raise UsageError(f"Version {status.id} has already been promoted.")
    if status.reason == RETRACTED or status.dismissed:
        ending = "retracted" if status.reason == RETRACTED else "dismissed"
        raise UsageError(f"Version {status.id} was {ending}. Ingest its file again to bring it back.")
    return status


def approve(project: Project, version: Version, reason: str) -> None:
    """Records the approval. The version still has to pass the gate as things are now."""
    authority = Authority.over(project, version.dataset)
    authority.require(acts.APPROVE, reason, version)
    if (status := _held(_status(project, version))).reason != "awaiting_approval":
        raise UsageError(f"Version {version.id} is not waiting for approval. {status.message}")
    authority.record(acts.APPROVE, reason, version)


def serves_nothing(report: Report) -> bool:
    """Whether all of a version's rows are set aside, which no override changes."""
    return bool(report.set_aside and not report.rows["valid"] and not report.is_in_place)


def _require_rows(project: Project, version: Version) -> None:
    from dq_platform.ingest import trial  # loads Polars, which answering a state does not need

    if serves_nothing(report := trial.report_now(project, version)):
        way = (
            f"If it corrects a served version, run `dq replace {version.dataset} OLD {version.id} --reason REASON`."
            if KEY_CONFLICT in report.errors
            else "Send a corrected file, or change the rule that its rows fail."
        )
        raise UsageError(f"An override would serve nothing, since every row of {version.source} is set aside. {way}")


def override(project: Project, version: Version, lasting: timedelta, reason: str) -> None:
    """Records the override. A version that is held must then go through the gate; one that is served needs no more."""
    authority = Authority.over(project, version.dataset)
    authority.require(acts.OVERRIDE, reason, version)
    if lasting > (longest := project.settings.longest_override):
        raise UsageError(f"An override lasts at most {spoken(longest)}. It can be given again when it has run out.")
    status = _status(project, version)
    if not (status.promoted and status.override) and _held(status).reason not in OVERRIDABLE:
        raise UsageError(f"Version {version.id} is not held for anything that an override lifts. {status.message}")
    if not (status.promoted or project.dataset(version.dataset).is_watched):
        _require_rows(project, version)
    seen = {"judgement": f"{status.decision.judgement:x}"} if status.decision else {}
    held_as = status.override.detail.get("held_as") if status.promoted and status.override else status.reason
    authority.record(
        acts.OVERRIDE, reason, version, detail=seen | {"held_as": held_as}, expires_at=clock.now() + lasting
    )


def dismiss(project: Project, version: Version, reason: str) -> None:
    """Does without a held version, or accepts a served one although rows of it are unjudged, failing or not applied."""
    name, authority = version.dataset, Authority.over(project, version.dataset)
    owed = [
        each
        for each in status_of(project, name).owed
        if each.promotion.version == version.id and each.kind != UNCHECKED
    ]
    if owed:
        about = project.record(name).versions.by_arrival([arrival := owed[0].promotion.arrival])[arrival]
        authority.record(acts.DISMISS, reason, about, detail={"owed": [each.token for each in owed]})
        from dq_platform.ingest.runner import Runner  # loads Polars, which answering a state does not need

        Runner(project, name).settle_keys()  # the same correction may have come in other versions too
        return
    if project.dataset(name).is_watched:
        raise UsageError("A commit stays in a watched table, so it cannot be dismissed. A later commit must mend it.")
    _held(_status(project, version))
    authority.record(acts.DISMISS, reason, version)


def resume(project: Project, name: str, reason: str) -> list[Version]:
    """Closes the breaker. Returns the versions that it held, oldest first, which should now meet the gate."""
    record, versions = project.record(name), timeline_of(project, name).latest.values()
    if record.acts.halted_by():
        Authority.over(project, name).record(acts.RESUME, reason)
    return [record.versions.get(each.id) for each in versions if each.reason == "halted" and not each.settled]
