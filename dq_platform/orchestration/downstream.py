"""For users' own Dagster code: assets that wait for safe input, and runs that start on promotion."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from typing import Any

import dagster as dg

from dq_platform.model.dataset import FIRST_SCHEMA
from dq_platform.orchestration.keys import SILVER, key
from dq_platform.project import Project
from dq_platform.status.facts import status_of
from dq_platform.status.index import states_of

Opener = Callable[[], Project]


def _unsafe(open_project: Opener, datasets: Sequence[str]) -> str:
    project = open_project()
    if stopped := [f"{name} is stopped: {why}" for name in datasets if (why := project.declared.why_stopped(name))]:
        return "; ".join(stopped)
    states = states_of(project, datasets)
    return "; ".join(f"{name} is {now.state}: {now.why}" for name, now in states.items() if now.state != "good")


def safe_asset(open_project: Opener, datasets: Sequence[str], **options: Any) -> Callable[..., dg.AssetsDefinition]:
    """A decorator for an asset that is skipped while one of these datasets is not good."""

    def decorate(compute: Callable[..., Any]) -> dg.AssetsDefinition:
        @wraps(compute)
        def guarded(*args: Any, **kwargs: Any) -> Iterator[Any]:
            if why := _unsafe(open_project, datasets):
                dg.get_dagster_logger().warning("Skipped, because %s", why)
                return
            result = compute(*args, **kwargs)
            if inspect.isgenerator(result):
                yield from result
            else:
                yield result if isinstance(result, dg.Output | dg.MaterializeResult) else dg.Output(result)

        deps = [*(key(SILVER, name) for name in datasets), *options.get("deps", ())]
        settings: dict[str, Any] = options | {"deps": deps, "output_required": False}
        asset: dg.AssetsDefinition = dg.asset(**settings)(guarded)
        return asset

    return decorate


def on_promotion(
    open_project: Opener, datasets: Sequence[str], target: Any, name: str, seconds: int
) -> dg.SensorDefinition:
    """A sensor that fires on new good data. It follows the record, so no crash or repeated backfill can fool it."""

    @dg.sensor(
        name=name, target=target, minimum_interval_seconds=seconds, default_status=dg.DefaultSensorStatus.RUNNING
    )
    def promoted(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if why := _unsafe(open_project, datasets):
            return dg.SkipReason(why)
        project = open_project()
        states = list(states_of(project, datasets).values())
        # Compaction moves the Delta version to pin, and is not new data.
        goods = (status_of(project, each).known_good for each in datasets if not project.dataset(each).is_watched)
        own = [good and good.commit.delta_version for good in goods]
        # A new table can have the same versions under the same numbers.
        tables = [it.record for it in map(project.dataset, datasets) if it.schema_v != FIRST_SCHEMA]
        position = repr([own, [now.last_known_good for now in states], *tables])
        if position == context.cursor:
            return dg.SkipReason("Nothing has been promoted since the last run.")
        context.update_cursor(position)
        return dg.RunRequest(
            tags={f"dq/{each}": str(now.last_known_good) for each, now in zip(datasets, states, strict=True)}
        )

    return promoted
