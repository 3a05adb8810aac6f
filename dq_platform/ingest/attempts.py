"""Counts unattended tries, so that a delivery which keeps crashing is given up on where people see it.

A try is recorded before it starts, because a process that is killed records nothing afterwards.
"""

import logging
from datetime import timedelta

from dq_platform.connectors.folders import Listed
from dq_platform.ingest.bronze import source_name
from dq_platform.ingest.runner import Runner
from dq_platform.ingest.sources import released, undecided
from dq_platform.ingest.staging import without_judging
from dq_platform.model import acts, clock
from dq_platform.model.fields import fingerprint
from dq_platform.model.records import PLACEHOLDER, TABLE_CHANGED, Decision, Version
from dq_platform.project import Project
from dq_platform.record.attempts import REQUEST, TRY
from dq_platform.record.dataset_record import Record
from dq_platform.record.versions import Arrival, Content

MOST_TRIES = 3
GIVEN_UP = "given_up"
_CLAIM_LASTS = timedelta(minutes=1)

Work = Version | Listed


def _label(record: Record, work: Work) -> str:
    if isinstance(work, Version):  # a try that came to a decision was no crash
        return f"judge {work.arrival}" + (f" after {last.id}" if (last := record.decisions.on(work.arrival)) else "")
    stamps = [entry.stamp for entry in work.files]
    # Nor was one that landed it. A snapshot comes again when the path is changed back.
    seen = record.versions.last_sighting(origin=str(work.files[0].file), stamp=stamps[0]) if stamps else None
    label = f"land {work.place} {fingerprint(stamps) if work.is_folder else stamps[0]}"
    return f"{label} after {seen.id}" if seen else label


def tries(record: Record, work: Work) -> int:
    """How often this has been tried unattended."""
    return record.attempts.tries(_label(record, work))


def to_judge(project: Project, name: str) -> list[Version]:
    """The versions that an unattended run takes through the gate, oldest first."""
    again = (each for each in released(project, name) if tries(project.record(name), each) < MOST_TRIES)
    return sorted([*undecided(project, name), *again], key=lambda version: version.arrival)


def _next_try(record: Record, work: Work) -> str:
    return f"{_label(record, work)} after {tries(record, work)}"


def was_requested(record: Record, work: Work) -> bool:
    """Whether the last run that was asked for was for this, and has not got as far as trying."""
    last = record.attempts.last(REQUEST)
    return bool(last and last.work == _next_try(record, work))


def claim(record: Record, work: Work, sensor: str) -> bool:
    """Notes that a sensor asks for a try. False if another just has, whose run takes a moment to show in Dagster."""
    label = _next_try(record, work)
    with record.lock():
        last = record.attempts.last(REQUEST)
        if last and last.work == label and last.actor != sensor and clock.now() - last.at < _CLAIM_LASTS:
            return False
        record.attempts.add(REQUEST, sensor, label)
        return True


def may_try(runner: Runner, work: Work) -> bool:
    """Records the try, or gives the work up if it has had its share."""
    with runner.record.lock():
        if tries(runner.record, work) < MOST_TRIES:
            runner.record.attempts.add(TRY, acts.PLATFORM, _label(runner.record, work))
            return True
        _give_up(runner, work if isinstance(work, Version) else _placeholder(runner, work))
        return False


def _placeholder(runner: Runner, listed: Listed) -> Version:
    id, versions = fingerprint(_label(runner.record, listed)), runner.record.versions
    content = Content(size=sum(entry.size for entry in listed.files))
    arrival = Arrival(id, source_name(runner.table.dataset, listed), PLACEHOLDER, runner.project.run.id)
    versions.add(id, content, arrival, {str(entry.file): entry.stamp for entry in listed.files})
    return versions.get(id)


def _give_up(runner: Runner, version: Version) -> None:
    runner.recover()  # the last try may have got as far as its commit
    record, name, run_id = runner.record, runner.name, runner.project.run.id
    if (last := record.decisions.on(version.arrival)) and last.reason != TABLE_CHANGED:
        return
    message = (
        f"{version.source} crashed {MOST_TRIES} runs, whose logs are in Dagster. "
        f"After a fix, run `dq run {name}`; to do without it, run `dq dismiss {name} {version.id} --reason REASON`."
    )
    judgement = without_judging(record, version, run_id)
    record.decisions.add([judgement], Decision(GIVEN_UP, message), runner.table.mode, run_id)
    runner.project.log(GIVEN_UP, name, version.id, logging.ERROR, source=version.source)
