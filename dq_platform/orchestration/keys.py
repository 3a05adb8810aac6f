"""The names by which Dagster knows a project's assets, partitions and runs."""

import re
from collections.abc import Sequence

import dagster as dg

from dq_platform.model.records import Version
from dq_platform.model.sinks import SinkSettings
from dq_platform.status.timeline import VersionStatus

BRONZE, SILVER, HINDSIGHT = "bronze", "silver", "hindsight"
SINK, FRESHNESS = "sink", "freshness"
STATE_CHECK = "state"

DATASET_TAG = "dq/dataset"
"""Also the name of the lock that the run of a sensor, a schedule or a command holds while it is alive."""
ENGINE_TAG, UNATTENDED_TAG, COMMAND_TAG = "dq/engine", "dq/unattended", "dq/command"
SLOW_LANE = {"dq/lane": "slow", "dagster/priority": "-1"}

_LONGEST_NAME, _FILES_NAMED = 80, 3
# Dagster refuses some of these, and its field for a range of partitions reads the rest as syntax.
_SYNTAX = re.compile(r'\.{3,}|[,\[\]|"\\*?]')


def key(layer: str, dataset: str) -> dg.AssetKey:
    """The key of a dataset's asset in one layer."""
    return dg.AssetKey([layer, dataset])


def sink_key(dataset: str, sink: SinkSettings) -> dg.AssetKey:
    """The key of a sink's asset."""
    return dg.AssetKey([SINK, dataset, sink.label])


def freshness_key(dataset: str, rule: str) -> dg.AssetKey:
    """The key of the asset that carries a freshness rule."""
    return dg.AssetKey([FRESHNESS, dataset, rule])


def partitions(record: str) -> dg.DynamicPartitionsDefinition:
    """A table's partitions, which are its versions."""
    return dg.DynamicPartitionsDefinition(name=f"{record}_versions")


def run_tags(dataset: str, files: Sequence[str]) -> dict[str, str]:
    """The tags that name a run's dataset and its first files."""
    named = ", ".join(files[:_FILES_NAMED]) + f" and {len(files) - _FILES_NAMED} more" * bool(files[_FILES_NAMED:])
    return {DATASET_TAG: dataset} | ({"dq/files": named} if files else {})


def partition_key(record: str, version: Version | VersionStatus) -> str:
    """A version's partition, such as `2026-02-10 tuesday.csv 897dd2fd`. The day is that of its arrival, in UTC.

    A later `schema_v` is added, because Dagster keeps results by asset and key, and all tables have one asset.
    """
    if not (name := version.source[:_LONGEST_NAME]).isprintable():
        name = "".join(letter if letter.isprintable() else "_" for letter in name)
    schema_v = record.partition("@")[2]
    return f"{version.arrived_at.date()} {_SYNTAX.sub('_', name)} {version.id[:8]} {schema_v}".rstrip()
