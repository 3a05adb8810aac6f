"""Reads and writes the events from which Dagster draws a dataset.

Dagster has no public way to fail a partition, to aim a result at a materialization, or to read results by partition.
What does so is all here, and its minor version is pinned.
"""

import uuid
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import Any

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import AssetCheckEvaluationTargetMaterializationData
from dagster._core.event_api import PartitionKeyFilter
from dagster._core.events import AssetMaterializationPlannedData, StepMaterializationData

from dq_platform.orchestration.event_log import EventLog
from dq_platform.orchestration.keys import DATASET_TAG

REPORT_JOB = "dq_report"
MATERIALIZED, FAILED, RUNNING = "MATERIALIZED", "FAILED", "IN_PROGRESS"
UNFINISHED = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED", "CANCELING")]
_Kind = dg.DagsterEventType


@cache
def _report_job() -> dg.JobDefinition:
    """A report's job. Without one, its page shows an error."""
    about = "Tells Dagster what the record says. It is never executed."
    return dg.GraphDefinition(REPORT_JOB, description=about).to_job()


@dataclass
class Events:
    """One dataset's events in an instance. They are written in the run that is given, or else in a report."""

    instance: dg.DagsterInstance
    dataset: str
    run: dg.DagsterRun | None = None
    step: str | None = None
    report_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    _report: dg.DagsterRun | None = None

    @classmethod
    def of_step(cls, context: dg.OpExecutionContext, dataset: str) -> "Events":
        """The events of a dataset, written in the run that a step is in."""
        return cls(context.instance, dataset, context.run, context.op_handle.name)

    def statuses(
        self, asset: dg.AssetKey, partitions: Sequence[str], definition: dg.PartitionsDefinition[Any]
    ) -> dict[str, str]:
        """What the UI shows for each of these partitions, unless that is "missing"."""
        made, planned = (
            self.instance.get_latest_storage_id_by_partition(asset, kind, set(partitions))
            for kind in (_Kind.ASSET_MATERIALIZATION, _Kind.ASSET_MATERIALIZATION_PLANNED)
        )
        if all(made.get(partition, 0) > event for partition, event in planned.items()):
            return dict.fromkeys(made, MATERIALIZED)
        # This reads the events of all partitions again whenever one has been added, so it is asked last.
        found = self.instance.get_status_by_partition(asset, partitions, definition) or {}
        return {partition: status.name for partition, status in found.items() if status}

    def outcomes(self, checks: list[dg.AssetCheckKey], partitions: Sequence[str]) -> dict[tuple[str, str], bool | None]:
        """Whether the UI shows each check as passed on each partition, with None while a run is to say."""
        found = self.instance.event_log_storage.get_asset_check_partition_info(checks, partition_keys=partitions)
        planned = list({it.latest_planned_run_id for it in found if it.latest_execution_status.name == "PLANNED"})
        running = self.instance.get_run_ids(dg.RunsFilter(run_ids=planned, statuses=UNFINISHED)) if planned else []
        outcomes: dict[tuple[str, str], bool | None] = {}
        for each in found:
            place, status = (each.check_key.name, str(each.partition_key)), each.latest_execution_status.name
            if status == "PLANNED" and each.latest_planned_run_id in running:
                outcomes[place] = None
            elif status != "PLANNED" and each.is_current:
                outcomes[place] = status == "SUCCEEDED"
        return outcomes

    def last_result(self, result: dg.AssetCheckResult, partition: str | None) -> dg.AssetCheckEvaluation | None:
        """The newest result of the same check on a partition, unless a run has planned another since."""
        assert result.asset_key and result.check_name
        check, history = dg.AssetCheckKey(result.asset_key, result.check_name), self.instance.event_log_storage
        found = history.get_asset_check_execution_history(check, 1, partition_filter=PartitionKeyFilter(key=partition))
        return found[0].evaluation if found and found[0].status.name != "PLANNED" else None

    def last_materialization(self, asset: dg.AssetKey, partition: str | None = None) -> dg.EventLogRecord | None:
        """An asset's newest materialization, of one partition or of any."""
        wanted = dg.AssetRecordsFilter(asset, asset_partitions=None if partition is None else [partition])
        return next(iter(self.instance.fetch_materializations(wanted, limit=1).records), None)

    def together(self) -> AbstractContextManager[None]:
        """Stores a few events at once, where the storage can. Other writers wait meanwhile."""
        storage = self.instance.event_log_storage
        return storage.together() if isinstance(storage, EventLog) else nullcontext()

    def materialize(
        self, asset: dg.AssetKey, partition: str | None, metadata: dict[str, Any], at: datetime | None = None
    ) -> None:
        """Stores a materialization, by default as of now."""
        data = StepMaterializationData(dg.AssetMaterialization(asset, metadata=metadata, partition=partition))
        self._write(self.run, _Kind.ASSET_MATERIALIZATION, data, f"Materialized {asset.to_user_string()}.", at)

    def evaluate(self, result: dg.AssetCheckResult, partition: str | None, of: dg.EventLogRecord | None) -> None:
        """Stores a check's result on a materialization. Without that aim, the UI would show it as missing."""
        assert result.asset_key and result.check_name
        target = of and AssetCheckEvaluationTargetMaterializationData(
            storage_id=of.storage_id, run_id=of.run_id, timestamp=of.timestamp
        )
        told = result.passed, result.metadata, target, result.severity, result.description
        data = dg.AssetCheckEvaluation(result.asset_key, result.check_name, *told, partition=partition)
        # Dagster keeps one result for each run, check and partition. Only a check without partitions can do without.
        if partition is not None and not (self.run or self._report):
            self._report = self._new_run(self.report_id, {})
        run = None if partition is None else self.run or self._report
        message = f"{result.check_name} {'passed' if result.passed else 'did not pass'}. {result.description or ''}"
        self._write(run, _Kind.ASSET_CHECK_EVALUATION, data, message)

    def fail(self, assets: Collection[dg.AssetKey], partition: str, why: str | None) -> None:
        """Fails a partition, as a run does that plans it and then fails.

        That is a report which ends with `why`. Without a reason it is the step's own run, which must then fail.
        """
        run = self._new_run(str(uuid.uuid4()), {"dagster/partition": partition}) if why else self.run
        for asset in assets:
            planned = AssetMaterializationPlannedData(asset, partition)
            self._write(run, _Kind.ASSET_MATERIALIZATION_PLANNED, planned, f"{asset.to_user_string()}: {partition}")
        if why and run:
            self.instance.report_run_failed(run, why)

    def copy_from(self, other: dg.DagsterInstance) -> None:
        """Stores the materializations and results of the runs in another instance, which have no partitions."""
        for entry in (entry for run in other.get_runs() for entry in other.all_logs(run.run_id)):
            data = entry.dagster_event and entry.dagster_event.event_specific_data
            if made := entry.asset_materialization:
                self.materialize(made.asset_key, None, dict(made.metadata))
            elif isinstance(data, dg.AssetCheckEvaluation):
                said = {
                    name: getattr(data, name) for name in ("asset_key", "check_name", "passed", "metadata", "severity")
                }
                self.evaluate(dg.AssetCheckResult(**said), None, self.last_materialization(data.asset_key))

    def close(self) -> None:
        """Ends the report, if one was needed."""
        if self._report:
            self._write(
                self._report, _Kind.RUN_SUCCESS, None, f"Dagster has what the record says about {self.dataset}."
            )
        self._report, self.report_id = None, str(uuid.uuid4())

    def end_unfinished(self) -> None:
        """Fails the reports that a crash has left open, whose partitions would be in progress for ever."""
        left = dg.RunsFilter(
            job_name=REPORT_JOB, statuses=[dg.DagsterRunStatus.MANAGED], tags={DATASET_TAG: self.dataset}
        )
        for run in self.instance.get_runs(left):
            self.instance.report_run_failed(run, "The report's process has gone.")

    def _new_run(self, id: str, tags: dict[str, str]) -> dg.DagsterRun:
        """A report executes nothing, so it takes no place in the queue, and neither monitoring nor retries apply."""
        tags |= {DATASET_TAG: self.dataset, "dagster/max_retries": "0"}
        return self.instance.create_run_for_job(_report_job(), run_id=id, status=dg.DagsterRunStatus.MANAGED, tags=tags)

    def _write(self, run: dg.DagsterRun | None, kind: Any, data: Any, message: str, at: datetime | None = None) -> None:
        step = self.step if run and run is self.run else None
        event = dg.DagsterEvent(
            kind.value, run.job_name if run else "", event_specific_data=data, message=message, step_key=step
        )
        self.instance.report_dagster_event(
            event, run.run_id if run else "", timestamp=max(at.timestamp(), 1) if at else None
        )
