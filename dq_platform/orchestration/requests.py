"""Decides which run, if any, a dataset needs now. Sensors keep no cursor: the source is compared with the record."""

from datetime import UTC, datetime, timedelta

import dagster as dg

from dq_platform.lake.listing import Entry
from dq_platform.model.acts import SWEEPER
from dq_platform.model.dataset import Dataset
from dq_platform.model.records import Version
from dq_platform.orchestration import backlog, events
from dq_platform.orchestration.resources import DATASET_TAG, FILE_TAG, UNATTENDED_TAG
from dq_platform.pipeline import landing, shipping
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.intake import attempts, sources, watching
from dq_platform.pipeline.judging import precedent

# A sensor has a minute, so it hashes only a small file to name its partition.
LARGEST_TO_HASH = 200_000_000
_UNFINISHED = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED")]
_SILENCE_OF_THE_DEAD = timedelta(minutes=5)


def is_busy(context: Context, instance: dg.DagsterInstance) -> bool:
    return context.database.is_locked(context.dataset.name) or has_live_run(instance, context.dataset.name)


def has_live_run(instance: dg.DagsterInstance, name: str) -> bool:
    """For when the lock is free. A killed run stays `started` for ever, logs nothing, and is marked as failed."""
    busy = False
    for record in instance.get_run_records(dg.RunsFilter(statuses=_UNFINISHED, tags={DATASET_TAG: name})):
        run = record.dagster_run
        if run.status == dg.DagsterRunStatus.STARTED and _silence(instance, run) > _SILENCE_OF_THE_DEAD:
            instance.report_run_failed(run, "The run's process has gone.")
        elif UNATTENDED_TAG in run.tags:
            busy |= run.status == dg.DagsterRunStatus.QUEUED or _silence(instance, run) <= _SILENCE_OF_THE_DEAD
    return busy


def _silence(instance: dg.DagsterInstance, run: dg.DagsterRun) -> timedelta:
    last = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
    return datetime.now(UTC) - datetime.fromtimestamp(last[0].timestamp if last else 0, UTC)


def _waits_for_references(context: Context, files: list[Entry]) -> bool:
    """Orders that land together with their customers are judged after them. Later customers are not waited for."""
    quiet = context.project.settings.sensors.quiet.total_seconds()
    horizon = max((entry.arrived for entry in files), default=0) + quiet
    for other in map(context.of, precedent.referenced_datasets(context)):
        new = sources.untaken(other, sources.files_in_source(other))
        if sources.undecided(other) or any(entry.arrived <= horizon and entry.is_finished(0) for entry in new):
            return True
    return False


def tags_for(dataset: Dataset) -> dict[str, str]:
    return {UNATTENDED_TAG: "true", "dagster/priority": str(4 - dataset.tier)}


def request_for(
    context: Context, instance: dg.DagsterInstance, entries: list[Entry], sensor: str
) -> dg.RunRequest | None:
    """Only the sweeper tries again, so that a short outage does not use up a file's tries. Later files wait."""
    dataset = context.dataset
    context.project.require_variables(dataset)
    if is_busy(context, instance):
        return None
    if dataset.is_watched:
        watching.discover(context)
    versions, files = sources.undecided(context), sources.finished_and_new(context, entries)[: backlog.FILES_A_RUN]
    first: list[attempts.Work] = [*versions[:1], *files[:1]]
    has_failed = any(attempts.tries(context, work) for work in first)
    tags = tags_for(dataset)
    if not first and sensor == SWEEPER and shipping.behind(context):
        return dg.RunRequest(job_name=f"sinks_{dataset.name}", tags=tags)
    if not first or (has_failed and sensor != SWEEPER) or _waits_for_references(context, files):
        return None
    if not attempts.claim(context, first[0], sensor):
        return None

    version = _only_version(versions, files) if not has_failed else None
    if version is None:
        config = backlog.run_config(dataset, [entry.file for entry in files])
        return dg.RunRequest(job_name=f"backlog_{dataset.name}", run_config=config, tags=tags)
    events.add_partition(instance, dataset, version)
    tags |= {FILE_TAG: files[0].file.uri} if files else {}
    return dg.RunRequest(job_name=f"ingest_{dataset.name}", partition_key=version, tags=tags)


def _only_version(versions: list[Version], files: list[Entry]) -> str | None:
    """The partition for an ordinary asset run, if there is just one and it is cheap to name."""
    if len(versions) + len(files) > 1 or any(
        entry.size > LARGEST_TO_HASH or str(entry.file) != entry.file.uri for entry in files
    ):
        return None
    try:
        return versions[0].id if versions else landing.sha256_of(files[0].file)[: landing.VERSION_LENGTH]
    except Exception:
        return None  # the backlog job counts its tries, and so gives up on a file that cannot be read
