"""Decides which run a dataset needs now, or what it is waiting for, by comparing its source with the record."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import dagster as dg

from dq_platform.connectors.folders import Listed
from dq_platform.ingest import attempts, commit_events, orphans, s3_events, watching
from dq_platform.ingest.bronze import source_name
from dq_platform.ingest.sources import SourceFolder, undecided
from dq_platform.lake.glance import Glance, glance_at
from dq_platform.lake.location import Location
from dq_platform.model.acts import SWEEPER
from dq_platform.model.dataset import Dataset
from dq_platform.orchestration import ingest_job
from dq_platform.orchestration.bursts import INGEST_JOB
from dq_platform.orchestration.keys import DATASET_TAG
from dq_platform.orchestration.liveness import live_runs
from dq_platform.orchestration.turns import Answer
from dq_platform.project import Project
from dq_platform.record.dataset_record import Record
from dq_platform.record.memos import IDLE, Memos
from dq_platform.sinks import shipping
from dq_platform.status.index import change_stamps

_DELIVERIES_NAMED = 3
_COMMIT_TAG = "dq/commit_events"
"""On a run that commit events have asked for. It holds their token."""
_ORPHANS_TAG = "dq/orphans"
"""On a run that was asked for because a parent has changed."""
_FILES_TAG = "dq/files"
"""On a run that has looked at its source, and found versions."""


def _awaited_parent(project: Project, dataset: Dataset, new: list[Listed]) -> str | None:
    """Orders that land together with their customers are judged after them. Later customers are not waited for."""
    quiet = project.settings.sensors.quiet.total_seconds()
    horizon = max((entry.arrived for each in new for entry in each.files), default=0) + quiet
    for name in sorted(dataset.consulted):
        source = SourceFolder.of(project, name)
        ready = (each for each in source.untaken(source.deliveries()) if each.is_finished(0)) if new else ()
        if undecided(project, name) or any(all(entry.arrived <= horizon for entry in each.files) for each in ready):
            return name
    return None


@dataclass
class Requests:
    """One tick's view of many datasets. What they share is read once, so that an idle one costs no query."""

    project: Project
    instance: dg.DagsterInstance
    names: Sequence[str]
    sensor: str

    def __post_init__(self) -> None:
        self.running = live_runs(self.instance, self.project.database)
        self._stamps = change_stamps(self.project, self.names)
        self._memos = Memos(self.project.database, IDLE)

    @cached_property
    def _idle(self) -> Mapping[str, Any]:
        return self._memos.all()

    @cached_property
    def _announced(self) -> dict[str, list[Location]]:
        return s3_events.announced(self.project) if self.project.settings.sensors.queue else {}

    @cached_property
    def _committed(self) -> dict[str, str]:
        return commit_events.waiting(self.project) if self.project.settings.kafka else {}

    def of(self, name: str) -> Sequence[Answer]:
        """The run that a dataset needs, or what it waits for."""
        project, memo = self.project, None if self.sensor == SWEEPER else self._idle.get(name)
        if memo and memo["stamp"] == self._stamps[name] and name not in self._announced and name not in self._committed:
            place, glance = Location(memo["place"]), memo["glance"]
            if not glance or Glance(**glance).still_holds(place, project.run.s3):
                return list(memo["reasons"])
        if errors := project.declared.why_stopped(name):
            return [f"it is stopped. {errors}"]
        source = SourceFolder.of(project, name)
        if self.sensor == SWEEPER and self._is_by_events(source):
            self._announce_the_rest(source)
        if run := self.running.get(name):
            return [f"its run {run.run_id[:8]} is {run.status.value.lower().replace('_', ' ')}."]
        if project.database.is_locked(name):
            return ["a command is writing to it."]
        answer = self._after_commits(source.dataset)
        return [answer] if isinstance(answer, dg.RunRequest) else [*filter(None, [answer]), *self._look(source)]

    def _after_commits(self, dataset: Dataset) -> Answer | None:
        """The run that commit events ask for. They wait until a run that was asked for after them has looked."""
        if not (token := self._committed.get(dataset.name)):
            return None
        tags = {DATASET_TAG: dataset.name, _COMMIT_TAG: token}
        last = next(iter(self.instance.get_runs(dg.RunsFilter(tags=tags), limit=1)), None)
        # A run that holds a version fails too. That version is on the record, which sees to it from then on.
        if dataset.takes_files or (last and (last.is_success or _FILES_TAG in last.tags)):
            commit_events.forget(self.project, dataset.name, token)
            return None
        if last and not last.is_finished:  # it was asked for after this tick began
            return None
        # One sensor asks first and the other again, so that they never both ask.
        if bool(last) != (self.sensor == SWEEPER):
            return "the run for its commit event failed, and the sweeper will try again." if last else None
        self.project.declared.require_variables(dataset)
        if parent := _awaited_parent(self.project, dataset, []):
            return f"its commit event waits for {parent} to be judged."
        request = ingest_job.request(dataset, extract=True)
        return dg.RunRequest(job_name=request.job_name, run_config=request.run_config, tags={**request.tags, **tags})

    def _is_by_events(self, source: SourceFolder) -> bool:
        return source.dataset.takes_files and not source.root.is_local and bool(self.project.settings.sensors.queue)

    def _announce_the_rest(self, source: SourceFolder) -> None:
        """Files whose events were lost join those that were announced, so that no later one overtakes them."""
        self.project.declared.require_variables(source.dataset)
        firsts = [each.files[0] for each in source.untaken(source.deliveries())]
        s3_events.announce(self.project, source.dataset.name, firsts)
        self._announced[source.dataset.name] = [each.file for each in firsts]

    def _look(self, source: SourceFolder) -> Sequence[Answer]:
        project, dataset, name, began = self.project, source.dataset, source.dataset.name, time.time()
        project.declared.require_variables(dataset)
        # A database is only queried on its schedule, or after an event.
        is_polled = dataset.is_watched and dataset.source.type != "table"
        if is_polled:
            watching.discover(project, project.table(name))
        announced = self._announced.get(name, [])[: 2 * ingest_job.FILES_A_RUN]
        by_events = self._is_by_events(source)
        entries, listed = ([], source.around(announced)) if by_events else source.listing()
        untaken = source.untaken(listed) if listed else []
        coming = {
            it.file for each in untaken if not each.waits_for for it in (*each.files, *each.markers, *each.manifests)
        }
        s3_events.forget(project, name, [file for file in announced if file not in coming])

        new, reasons = list[Listed](), list[str]()
        for each in untaken:
            if len(new) == ingest_job.FILES_A_RUN:
                break
            if awaited := source.waits_for(each):
                reasons.append(f"{source_name(dataset, each)} waits for {awaited}.")
            else:
                new.append(each)
        if answer := self._request(dataset, new):
            self._memos.update({}, forget=[name])
            return [answer]
        # A marker or a missing part shows in a glance when it comes. The end of a quiet time does not.
        is_listed = dataset.takes_files and not by_events
        glance = glance_at(source.root, entries, began) if is_listed and not coming else None
        reasons = reasons[:_DELIVERIES_NAMED]
        if coming or is_polled or (is_listed and not glance):
            self._memos.update({}, forget=[name] * (name in self._idle))
        else:
            memo = {"stamp": self._stamps[name], "place": source.root.uri, "reasons": reasons}
            self._memos.update({name: memo | {"glance": glance and asdict(glance)}})
        return reasons

    def _failed_early(self, record: Record, work: attempts.Work) -> bool:
        wanted = dg.RunsFilter(job_name=INGEST_JOB, tags={DATASET_TAG: record.record.partition("@")[0]})
        return attempts.was_requested(record, work) and any(
            it.is_failure for it in self.instance.get_runs(wanted, limit=1)
        )

    def _request(self, dataset: Dataset, new: list[Listed]) -> Answer | None:
        """Only the sweeper tries again, so that a short outage does not use up the tries."""
        project, record, is_sweeper = self.project, self.project.record(dataset.name), self.sensor == SWEEPER
        first: list[attempts.Work] = [*attempts.to_judge(project, dataset.name)[:1], *new[:1]]
        if not first and orphans.is_due(project, dataset.name):
            # Only the sweeper asks again after a run that has failed.
            wanted = dg.RunsFilter(job_name=INGEST_JOB, tags={DATASET_TAG: dataset.name, _ORPHANS_TAG: "true"})
            has_failed = any(run.is_failure for run in self.instance.get_runs(wanted, limit=1))
            if has_failed == is_sweeper:
                asked = ingest_job.request(dataset)
                return asked.with_replaced_attrs(tags={**asked.tags, _ORPHANS_TAG: "true"})
        if not first:
            return ingest_job.request(dataset) if is_sweeper and shipping.is_behind(project, dataset, record) else None
        if not is_sweeper and (any(attempts.tries(record, it) for it in first) or self._failed_early(record, first[0])):
            return "its last run failed, and the sweeper will try again."
        if parent := _awaited_parent(project, dataset, new):
            return f"it waits for the files that came with its own for {parent}."
        if not attempts.claim(record, first[0], self.sensor):
            return "another sensor has just asked for its run."
        return ingest_job.request(dataset, [each.files[0].file for each in new])
