"""What is told to the outside after a decision. None of it can undo one, so a failure here is a warning."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from dq_platform.connectors import aws_services
from dq_platform.model import clock
from dq_platform.model.records import Version
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.results import result_of


@contextmanager
def _only_a_warning(context: Context, version: Version, event: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        context.log(event, version.id, logging.WARNING, error=str(error))


def _seconds_since_arrival(version: Version) -> float:
    return round((clock.now() - version.arrived_at).total_seconds(), 3)


def mark_success(context: Context, version: Version) -> None:
    metrics = result_of(context, version).as_json() | {"bytes": version.size}
    metrics |= {"finished_at": clock.now().isoformat(), "seconds_since_arrival": _seconds_since_arrival(version)}
    with _only_a_warning(context, version, "metrics_not_written"):
        context.lake.success_marker(context.dataset, version.id).write(json.dumps(metrics, indent=2).encode())


def count_in_cloudwatch(context: Context, version: Version) -> None:
    if settings := context.project.settings.cloudwatch:
        result = result_of(context, version)
        with _only_a_warning(context, version, "cloudwatch_not_reached"):
            aws_services.put_metrics(
                settings, version.dataset, result.decision, result.report, _seconds_since_arrival(version)
            )


def register_in_glue(context: Context, version: Version) -> None:
    if (settings := context.project.settings.glue) and not context.dataset.is_watched:
        with _only_a_warning(context, version, "glue_not_reached"):
            aws_services.register_table(settings, context.dataset, context.lake.silver(context.dataset).uri)
