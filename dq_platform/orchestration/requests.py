"""Decides which run, if any, a dataset needs now. Sensors keep no cursor: the source is compared with the record."""

from datetime import UTC, datetime, timedelta

import dagster as dg

from dq_platform.connectors.folders import Listed
from dq_platform.ingest import attempts, bronze, watching
from dq_platform.ingest.sources import SourceFolder, undecided
from dq_platform.model.acts import SWEEPER
from dq_platform.model.dataset import Dataset
from dq_platform.model.records import Version
from dq_platform.orchestration import backlog, events
from dq_platform.orchestration.resources import DATASET_TAG, FILE_TAG, UNATTENDED_TAG
from dq_platform.project import Project
from dq_platform.record.database import Database
from dq_platform.sinks import shipping

# A sensor has a minute, so it hashes only a small file to name its partition.
LARGEST_TO_HASH = 200_000_000
_UNFINISHED = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED")]
_SILENCE_OF_THE_DEAD = timedelta(minutes=5)


def is_busy(database: Database, name: str, instance: dg.DagsterInstance) -> bool:
    """Whether a dataset has a writer, or an unattended run that is about to be one."""
    return database.is_locked(name) or has_live_run(instance, name)


def has_live_run(instance: dg.DagsterInstance, name: str) -> bool:
    """Whether an unattended run is under way. A killed one stays `started` and silent, and is marked as failed."""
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


def _waits_for_references(project: Project, dataset: Dataset, new: list[Listed]) -> bool:
    """Orders that land together with their customers are judged after them. Later customers are not waited for."""
    quiet = project.settings.sensors.quiet.total_seconds()
    horizon = max((entry.arrived for each in new for entry in each.files), default=0) + quiet
    for name in dataset.consulted:
        source = SourceFolder.of(project, name)
        ready = (each for each in source.untaken(source.deliveries()) if each.is_finished(0))
        if undecided(project, name) or any(all(entry.arrived <= horizon for entry in each.files) for each in ready):
            return True
    return False


def tags_for(dataset: Dataset) -> dict[str, str]:
    """The tags of an unattended run, with the priority of its tier."""
    return {UNATTENDED_TAG: "true", "dagster/priority": str(4 - dataset.tier)}


def request_for(
    source: SourceFolder, instance: dg.DagsterInstance, listed: list[Listed], sensor: str
) -> dg.RunRequest | None:
    """The run that a dataset needs. Only the sweeper tries again, so that a short outage does not use up the tries."""
    project, dataset = source.project, source.dataset
    name, record, tags = dataset.name, project.record(dataset.name), tags_for(dataset)
    project.declared.require_variables(dataset)
    if is_busy(project.database, name, instance):
        return None
    if dataset.is_watched:
        watching.discover(project, name)
    versions, new = undecided(project, name), source.finished_and_new(listed)[: backlog.FILES_A_RUN]
    first: list[attempts.Work] = [*versions[:1], *new[:1]]
    has_failed = any(attempts.tries(record, work) for work in first)
    if not first and sensor == SWEEPER and shipping.is_behind(dataset, record):
        return dg.RunRequest(job_name=f"sinks_{name}", tags=tags)
    if not first or (has_failed and sensor != SWEEPER) or _waits_for_references(project, dataset, new):
        return None
    if not attempts.claim(record, first[0], sensor):
        return None
    version = _only_version(project, name, versions, new) if not has_failed else None
    if version is None:
        config = backlog.run_config(dataset, [each.files[0].file for each in new])
        return dg.RunRequest(job_name=f"backlog_{name}", run_config=config, tags=tags)
    events.add_partition(instance, dataset, version)
    tags |= {FILE_TAG: new[0].place.uri} if new else {}
    return dg.RunRequest(job_name=f"ingest_{name}", partition_key=version, tags=tags)


def _only_version(project: Project, name: str, versions: list[Version], new: list[Listed]) -> str | None:
    """The partition for an ordinary asset run, if there is just one and it is cheap to name."""
    if len(versions) + len(new) > 1 or any(
        each.is_folder or each.files[0].size > LARGEST_TO_HASH or str(each.place) != each.place.uri for each in new
    ):
        return None
    if versions:
        return versions[0].id
    try:
        return bronze.version_id(project.record(name).versions, bronze.delivered_files(project, name, new[0]))
    except Exception:
        return None  # the backlog job counts its tries, and so gives up on a file that cannot be read
