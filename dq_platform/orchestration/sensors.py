"""Sensors, all on by default: one for each source, one for S3's events, and the sweeper."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any
from urllib.parse import unquote_plus

import dagster as dg

from dq_platform.alerting import dispatch
from dq_platform.history import backfill
from dq_platform.lake import aws
from dq_platform.lake.listing import entry_for
from dq_platform.lake.location import Location
from dq_platform.model.acts import PLATFORM, SWEEP, SWEEPER, WHOLE_PROJECT
from dq_platform.model.dataset import Dataset
from dq_platform.model.declarations import Declarations
from dq_platform.model.sources import FileSource
from dq_platform.orchestration import backlog, events
from dq_platform.orchestration.rejudging import HINDSIGHT, low_priority_tags
from dq_platform.orchestration.requests import has_live_run, is_busy, request_for, tags_for
from dq_platform.orchestration.resources import DATASET_TAG, S3
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.intake import sources
from dq_platform.pipeline.judging import rules_in_force
from dq_platform.pipeline.set_aside import retention
from dq_platform.record.recorder import Recorder

Openers = Mapping[str, Callable[[], Context]]
Requests = Iterator[dg.RunRequest]
_MESSAGE_BATCHES = 50


def project_sensors(
    project: Declarations, openers: Openers, jobs: Mapping[str, list[Any]]
) -> list[dg.SensorDefinition]:
    settings = project.settings.sensors
    on_s3 = [
        name for name, ds in project.datasets.items() if ds.takes_files and (ds.files.path or "").startswith("s3://")
    ]
    by_events = on_s3 if settings.queue else []

    def sensor(
        name: str, about: str, names: list[str], every: timedelta, look: Callable[..., Requests]
    ) -> dg.SensorDefinition:
        def evaluate(context: dg.SensorEvaluationContext) -> Requests:
            s3 = getattr(context.resources, S3)
            yield from look(context, [replace(openers[each](), s3=s3) for each in names])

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
        name for name, ds in project.datasets.items() if name not in by_events and isinstance(ds.source, FileSource)
    ]
    sensors = [
        sensor(f"watch_{name}", "Takes what is new in the source.", [name], settings.every, _watch) for name in listed
    ]
    if by_events:
        sensors.append(sensor("s3_events", "Takes the objects that S3 announces.", by_events, settings.every, _listen))
    if project.datasets:
        about = "Takes whatever has no decision, so that a lost event or a failed run is never a silent pass."
        sensors.append(sensor(SWEEPER, about, list(project.datasets), settings.sweep, _sweep))
    if project.datasets and (project.settings.alerts or project.settings.openlineage):
        about = "Opens and resolves incidents, and sends alerts and lineage events."
        sensors.append(sensor("alerts", about, list(project.datasets)[:1], settings.every, _alert))
    return sensors


def extract_schedule(dataset: Dataset, cron: str, open_context: Callable[[], Context]) -> dg.ScheduleDefinition:
    def evaluate(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if is_busy(open_context(), context.instance):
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


def _watch(tick: dg.SensorEvaluationContext, contexts: list[Context]) -> Requests:
    yield from filter(
        None, (request_for(context, tick.instance, sources.files_in_source(context), "watch") for context in contexts)
    )


def _sweep(tick: dg.SensorEvaluationContext, contexts: list[Context]) -> Requests:
    for context in contexts:
        try:
            if not context.database.is_locked(context.dataset.name):
                retention.expire(context)
                events.report_freshness(context, tick.instance)
                yield from _look_back(context, tick.instance)
            if request := request_for(context, tick.instance, sources.files_in_source(context), SWEEPER):
                yield request
        except Exception:  # one source that is down must not leave the others unswept
            tick.log.exception("%s could not be swept", context.dataset.name)
    site = contexts[0].site
    Recorder(site.database, WHOLE_PROJECT).act(SWEEP, PLATFORM, "")
    try:
        dispatch.keep_watch(site)
    except Exception:  # Dagster drops the runs of a tick that fails
        tick.log.exception("Incidents could not be reviewed")


def _alert(tick: dg.SensorEvaluationContext, contexts: list[Context]) -> Requests:
    for fault in dispatch.keep_watch(contexts[0].site, thorough=False):
        tick.log.warning(fault)
    yield from ()


def _look_back(context: Context, instance: dg.DagsterInstance) -> Requests:
    with context.lock():
        rules_in_force.record_changes(context)
    tags = low_priority_tags(context.dataset)
    if backfill.due(context) and not has_live_run(instance, tags[DATASET_TAG]):
        yield dg.RunRequest(job_name=f"{HINDSIGHT}_{context.dataset.name}", tags=tags)


def announced(body: str) -> list[Location]:
    """From S3 directly or through SNS. Test events and strangers' messages name nothing."""
    try:
        event = json.loads(body)
        records = json.loads(event["Message"])["Records"] if "Message" in event else event["Records"]
        return [
            Location(f"s3://{each['s3']['bucket']['name']}/{unquote_plus(each['s3']['object']['key'])}")
            for each in records
        ]
    except (ValueError, KeyError, TypeError):
        return []


def _listen(tick: dg.SensorEvaluationContext, contexts: list[Context]) -> Requests:
    """A message is deleted only once its objects are on the record. Until then it comes back at each tick."""
    settings, sqs = contexts[0].project.settings.sensors, aws.client("sqs")
    messages: dict[str, list[Location]] = {}
    for _ in range(_MESSAGE_BATCHES):
        reply = sqs.receive_message(
            QueueUrl=settings.queue, MaxNumberOfMessages=10, VisibilityTimeout=60, WaitTimeSeconds=1
        )
        if not reply.get("Messages"):
            break
        messages |= {message["ReceiptHandle"]: announced(message["Body"]) for message in reply["Messages"]}
    waiting: set[Location] = set()
    for context in contexts:
        files = set(filter(sources.belonging(context), (file for named in messages.values() for file in named)))
        entries = sources.untaken(context, sorted(filter(None, (entry_for(file, context.s3) for file in files))))
        waiting |= {entry.file for entry in entries}
        if request := request_for(context, tick.instance, entries, "s3_events"):
            yield request
    for receipt, named in messages.items():
        if waiting.intersection(named):
            sqs.change_message_visibility(QueueUrl=settings.queue, ReceiptHandle=receipt, VisibilityTimeout=0)
        else:
            sqs.delete_message(QueueUrl=settings.queue, ReceiptHandle=receipt)
