"""Sensors, all on by default: one for each source, one for S3's events, and the sweeper."""

import json
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from typing import Any
from urllib.parse import unquote_plus

import dagster as dg

from dq_platform.alerting import dispatch
from dq_platform.history import backfill
from dq_platform.ingest import rechecks
from dq_platform.ingest.runner import Runner
from dq_platform.ingest.sources import SourceFolder
from dq_platform.lake import aws
from dq_platform.lake.location import Location
from dq_platform.model.acts import PLATFORM, SWEEPER, WHOLE_PROJECT
from dq_platform.model.dataset import Dataset
from dq_platform.model.declarations import Declarations
from dq_platform.model.sources import FileSource
from dq_platform.orchestration import afterwards, backlog, events
from dq_platform.orchestration.requests import has_live_run, is_busy, request_for, tags_for
from dq_platform.orchestration.resources import DATASET_TAG, S3
from dq_platform.orchestration.retroactive import HINDSIGHT, low_priority_tags
from dq_platform.project import Project
from dq_platform.quarantine import retention
from dq_platform.record.attempts import SWEEP, Attempts
from dq_platform.status import rules

Requests = Iterator[dg.RunRequest]
_MESSAGE_BATCHES = 50


def project_sensors(
    declared: Declarations, open_project: Callable[[], Project], jobs: Mapping[str, list[Any]]
) -> list[dg.SensorDefinition]:
    """The sensors that a project's sources and settings call for."""
    settings = declared.settings.sensors
    on_s3 = [
        name for name, ds in declared.datasets.items() if ds.takes_files and (ds.files.path or "").startswith("s3://")
    ]
    by_events = on_s3 if settings.queue else []

    def sensor(
        name: str, about: str, names: list[str], every: timedelta, look: Callable[..., Requests]
    ) -> dg.SensorDefinition:
        def evaluate(context: dg.SensorEvaluationContext) -> Requests:
            yield from look(context, open_project().running(s3=getattr(context.resources, S3)), names)

        return dg.SensorDefinition(
            name,
            evaluation_fn=evaluate,
            description=about,
            jobs=[job for each in names for job in jobs[each]],
            minimum_interval_seconds=int(every.total_seconds()),
            default_status=dg.DefaultSensorStatus.RUNNING,
            required_resource_keys={S3},
        )

    listed = [
        name for name, ds in declared.datasets.items() if name not in by_events and isinstance(ds.source, FileSource)
    ]
    sensors = [
        sensor(f"watch_{name}", "Takes what is new in the source.", [name], settings.every, _watch) for name in listed
    ]
    if by_events:
        sensors.append(sensor("s3_events", "Takes the objects that S3 announces.", by_events, settings.every, _listen))
    if declared.datasets:
        about = "Takes whatever has no decision, so that a lost event or a failed run is never a silent pass."
        sensors.append(sensor(SWEEPER, about, list(declared.datasets), settings.sweep, _sweep))
    if declared.datasets and (declared.settings.alerts or declared.settings.openlineage):
        about = "Opens and resolves incidents, and sends alerts and lineage events."
        sensors.append(sensor("alerts", about, list(declared.datasets)[:1], settings.every, _alert))
    return sensors


def extract_schedule(dataset: Dataset, cron: str, open_runner: Callable[[], Runner]) -> dg.ScheduleDefinition:
    """The schedule on which a dataset's source is asked for its rows."""

    def evaluate(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if is_busy(open_runner().project.database, dataset.name, context.instance):
            return dg.SkipReason("The last run has not ended.")
        return dg.RunRequest(run_config=backlog.run_config(dataset, [], extract=True), tags=tags_for(dataset))

    return dg.ScheduleDefinition(
        f"extract_{dataset.name}",
        cron_schedule=cron,
        job_name=f"backlog_{dataset.name}",
        execution_fn=evaluate,
        execution_timezone="UTC",
        default_status=dg.DefaultScheduleStatus.RUNNING,
        description="Asks the source for its rows.",
    )


def _watch(tick: dg.SensorEvaluationContext, project: Project, names: list[str]) -> Requests:
    for source in (SourceFolder.of(project, name) for name in names):
        if request := request_for(source, tick.instance, source.deliveries(), "watch"):
            yield request


def _sweep(tick: dg.SensorEvaluationContext, project: Project, names: list[str]) -> Requests:
    for source in (SourceFolder.of(project, name) for name in names):
        name = source.dataset.name
        try:
            if not project.database.is_locked(name):
                yield from _look_after(project, name, tick.instance)
            if request := request_for(source, tick.instance, source.deliveries(), SWEEPER):
                yield request
        except Exception:  # one source that is down must not leave the others unswept
            tick.log.exception("%s could not be swept", name)
    Attempts(project.database, WHOLE_PROJECT).add(SWEEP, PLATFORM)
    try:
        dispatch.keep_watch(project)
    except Exception:  # Dagster drops the runs of a tick that fails
        tick.log.exception("Incidents could not be reviewed")


def _alert(tick: dg.SensorEvaluationContext, project: Project, names: list[str]) -> Requests:
    for fault in dispatch.keep_watch(project, thorough=False):
        tick.log.warning(fault)
    yield from ()


def _look_after(project: Project, name: str, instance: dg.DagsterInstance) -> Requests:
    """What needs doing although nothing has landed."""
    runner = Runner(project, name)
    with runner.record.lock():
        if not runner.recover(thorough=True):
            runner.settle_keys()
        rules.record_changes(project, name)
    retention.expire(project, name)
    events.report_freshness(project, name, instance)
    afterwards.report(project, name, lambda: instance)
    tags = low_priority_tags(project.dataset(name))
    if (backfill.due(project, name) or rechecks.is_due(project, name)) and not has_live_run(
        instance, tags[DATASET_TAG]
    ):
        yield dg.RunRequest(job_name=f"{HINDSIGHT}_{name}", tags=tags)


def announced(body: str) -> list[Location]:
    """The objects that a message names, from S3 or through SNS. Test events and other messages name nothing."""
    try:
        event = json.loads(body)
        records = json.loads(event["Message"])["Records"] if "Message" in event else event["Records"]
        return [
            Location(f"s3://{each['s3']['bucket']['name']}/{unquote_plus(each['s3']['object']['key'])}")
            for each in records
        ]
    except (ValueError, KeyError, TypeError):
        return []


def _listen(tick: dg.SensorEvaluationContext, project: Project, names: list[str]) -> Requests:
    """A message is deleted only once its objects are on the record. Until then it comes back at each tick."""
    settings, sqs = project.settings.sensors, aws.client("sqs")
    messages: dict[str, list[Location]] = {}
    for _ in range(_MESSAGE_BATCHES):
        reply = sqs.receive_message(
            QueueUrl=settings.queue, MaxNumberOfMessages=10, VisibilityTimeout=60, WaitTimeSeconds=1
        )
        if not reply.get("Messages"):
            break
        messages |= {message["ReceiptHandle"]: announced(message["Body"]) for message in reply["Messages"]}
    waiting: set[Location] = set()
    files = {file for named in messages.values() for file in named}
    for source in (SourceFolder.of(project, name) for name in names):
        listed = [each for each in source.untaken(source.around(files)) if not each.waits_for]
        waiting |= {entry.file for each in listed for entry in (*each.files, *each.markers, *each.manifests)}
        if request := request_for(source, tick.instance, listed, "s3_events"):
            yield request
    for receipt, named in messages.items():
        if waiting.intersection(named):
            sqs.change_message_visibility(QueueUrl=settings.queue, ReceiptHandle=receipt, VisibilityTimeout=0)
        else:
            sqs.delete_message(QueueUrl=settings.queue, ReceiptHandle=receipt)
