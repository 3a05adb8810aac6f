"""A dataset's sinks: an asset for each, and the job with which they catch up."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dagster as dg

from dq_platform.ingest.runner import Runner
from dq_platform.model.dataset import Dataset
from dq_platform.model.sinks import SinkSettings
from dq_platform.orchestration import events
from dq_platform.orchestration.resources import DATASET_TAG, RESOURCE_KEYS, in_run
from dq_platform.sinks import shipping


def sink_key(dataset: Dataset, sink: SinkSettings) -> dg.AssetKey:
    """The key of a sink's asset."""
    return dg.AssetKey(["sink", dataset.name, sink.label])


class SinksDown(dg.Failure):
    """Fails the step of sinks that are behind. What was promoted stays so."""


def ship(runner: Runner, sinks: Sequence[SinkSettings], own: str | None = None) -> Iterator[Any]:
    """Sends sinks what they lack, and then fails for those that are down. `own` is the step's partition."""
    done = runner.ship(sinks)
    for sink, sent in zip(sinks, done, strict=True):
        key = sink_key(runner.table.dataset, sink)
        yield from (dg.AssetMaterialization(key, partition=version) for version in sent.versions if version != own)
        if own and not sent.error:
            yield dg.MaterializeResult(asset_key=key)
    if down := shipping.failures(runner.name, done):
        raise SinksDown(down, allow_retries=False)


def sink_assets(dataset: Dataset, open_runner: Callable[[], Runner]) -> list[dg.AssetsDefinition]:
    """The assets of a dataset's sinks."""
    specs = [
        dg.AssetSpec(
            sink_key(dataset, sink),
            deps=[events.key(events.SILVER, dataset.name)],
            description="A copy of the promoted versions, outside the lake.",
            group_name=dataset.name,
            partitions_def=events.partitions(dataset),
            kinds={sink.type},
            skippable=True,
        )
        for sink in dataset.sinks
    ]

    def send(context: dg.AssetExecutionContext) -> Iterator[Any]:
        runner = in_run(open_runner(), context.op_execution_context)
        if not runner.record.decisions.promotions(versions=[context.partition_key]):
            raise dg.Failure("Sinks are sent only versions that were promoted.", allow_retries=False)
        chosen = [sink for sink in dataset.sinks if sink_key(dataset, sink) in context.selected_asset_keys]
        yield from ship(runner, chosen, context.partition_key)

    options: dict[str, Any] = {"can_subset": True, "required_resource_keys": RESOURCE_KEYS}
    return [dg.multi_asset(name=f"send_{dataset.name}", specs=specs, **options)(send)] if specs else []


def sinks_job(dataset: Dataset, open_runner: Callable[[], Runner]) -> dg.JobDefinition:
    """The job that sends a dataset's sinks what they have missed."""

    @dg.op(name=f"catch_up_{dataset.name}", required_resource_keys=RESOURCE_KEYS, out={})
    def catch_up(context: dg.OpExecutionContext) -> Iterator[Any]:
        yield from ship(in_run(open_runner(), context), dataset.sinks)

    @dg.job(
        name=f"sinks_{dataset.name}",
        description=f"Sends the sinks of {dataset.name} what they have missed.",
        executor_def=dg.in_process_executor,
        run_tags={DATASET_TAG: dataset.name},
    )
    def sinks() -> None:
        catch_up()

    return sinks
