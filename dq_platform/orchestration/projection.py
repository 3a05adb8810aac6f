"""Makes what Dagster shows of a dataset equal to the record, by writing only the differences.

Commit point: the bookmark in Dagster's own storage, written last. After a crash the same versions are compared again.
"""

import json
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import dagster as dg

from dq_platform.model import clock
from dq_platform.model.records import SET_ASIDE_LAYERS, STAGED
from dq_platform.orchestration.events import FAILED, MATERIALIZED, RUNNING, Events
from dq_platform.orchestration.keys import HINDSIGHT, SILVER, key, partitions
from dq_platform.orchestration.picture import (
    JUDGEMENT,
    STOPPED,
    Picture,
    check_names,
    state_result,
    why_not_served,
)
from dq_platform.project import Project
from dq_platform.status.facts import why_refused
from dq_platform.status.index import change_stamps
from dq_platform.status.timeline import VersionStatus
from dq_platform.tables.base import Table

_VERSIONS_AT_ONCE = 200


@dataclass(frozen=True)
class Bookmark:
    """How far an instance has been told about a dataset. It is plain JSON."""

    record: str = ""
    stamp: str = ""
    until: float | None = None
    """When time alone will change the state."""
    arrival: int = 0
    decision: int = 0
    verdict: int = 0
    troubled: list[int] = field(default_factory=list)
    resume: int | None = 0
    """The arrival from which every version is still to be compared, because the time ran out."""

    def is_current(self, stamp: str) -> bool:
        """Whether there is nothing to tell."""
        return (
            self.stamp == stamp and self.resume is None and not (self.until and self.until <= clock.now().timestamp())
        )


def _bookmarks(instance: dg.DagsterInstance, names: Iterable[str]) -> dict[str, Bookmark]:
    keys = {f"dq-platform {name}": name for name in names}
    stored = instance.daemon_cursor_storage.get_cursor_values(set(keys))
    return {name: Bookmark(**json.loads(stored.get(each, "{}"))) for each, name in keys.items()}


def behind(project: Project, instance: dg.DagsterInstance, names: Collection[str]) -> list[str]:
    """Those of these datasets whose record, YAML or state has changed since Dagster was told."""
    stamps, told = change_stamps(project, names), _bookmarks(instance, names)
    return [name for name in names if not told[name].is_current(stamps[name])]


@dataclass(frozen=True)
class Own:
    """The arrivals that a run has in hand."""

    leave: Collection[int] = ()
    """The run's outputs have told all about them."""
    again: Collection[int] = ()
    """They are the run's partitions, so Dagster expects all of their events."""
    failing: Collection[int] = ()
    """If one is not served, the run fails with the reason, and no report has to."""


@dataclass
class Projection:
    """Brings one instance up to date on one dataset."""

    project: Project
    events: Events
    table: Table | None = None
    """The dataset's table, if the caller has it open."""
    seconds: float = 10
    """After this long, the remaining versions are left for the next time."""
    seen: Picture | None = None
    """One that the caller has just read, which serves unless the record has changed since."""

    def sync(self, thorough: bool = False, **own: Collection[int]) -> None:
        """Compares the versions that have changed since the bookmark, or all if it is `thorough`.

        A run says with the fields of `Own` how its own versions are to be treated.
        """
        project, name, instance = self.project, self.events.dataset, self.events.instance
        with project.database.lock(f"{name} (dagster)"), closing(self.events):
            stamp, told = change_stamps(project, [name])[name], _bookmarks(instance, [name])[name]
            if told.is_current(stamp) and not (thorough or own):
                return
            if thorough:
                self.events.end_unfinished()
            if why := project.declared.why_stopped(name) or why_refused(project, name):
                self._state(state_result(name, STOPPED, why))
                told = replace(told, stamp=stamp, until=None, record="", resume=None)
            else:
                told = replace(self._compare(told, stamp, thorough, Own(**own)), stamp=stamp)
            instance.daemon_cursor_storage.set_cursor_values({f"dq-platform {name}": json.dumps(asdict(told))})

    def _compare(self, told: Bookmark, stamp: str, thorough: bool, own: Own) -> Bookmark:
        table = self.table or self.project.table(self.events.dataset)
        told = told if told.record == table.dataset.record else Bookmark(table.dataset.record)
        # Read first, so that a verdict which comes meanwhile is told the next time. A restore may have lowered the ids.
        judged = table.record.verdicts.judged_after(0 if thorough else told.verdict)
        picture = self.seen if self.seen and self.seen.stamp == stamp else Picture.of(self.project, table)
        troubled = set(told.troubled).symmetric_difference(picture.troubles)

        def has_changed(version: VersionStatus) -> bool:
            it = version.decision
            is_new = it and (it.id > told.decision or judged.get(it.judgement, 0) > told.verdict)
            return bool(is_new or version.arrival > told.arrival or version.arrival in troubled)

        start = told.resume if told.resume is not None or not thorough else 0
        try:
            added, versions = self._partitions(picture), picture.partitions
            changed = {each.arrival for each in versions.values() if has_changed(each) or each.arrival in own.again}
            chosen = [
                each
                for partition, each in versions.items()
                if each.arrival not in own.leave
                and (each.arrival in changed or partition in added or (start is not None and each.arrival >= start))
            ]
            resume = self._versions(picture, chosen, changed, own)
            self._totals(picture)
            self._freshness(picture)
        finally:  # the state needs only the record, and must show even if the lake cannot be read
            self._state(picture.state(), picture.now.state.overdue)
        timeline, until = picture.now.status.timeline, picture.now.until
        decided = max((each.id for each in timeline.decisions), default=0)
        changes = max((each.id for each in timeline.decisions if each.delta_version is not None), default=0)
        return replace(
            told,
            until=until.timestamp() if until else None,
            arrival=max((each.id for each in timeline.arrivals), default=0),
            decision=min([decided, *(at for at in picture.shipped.values() if at < changes)]),
            verdict=max(judged.values(), default=0 if thorough else told.verdict),
            troubled=sorted(picture.troubles),
            resume=resume,
        )

    def _partitions(self, picture: Picture) -> set[str]:
        """Adds and removes partitions, and returns the new ones. Dagster lists them in the order of adding."""
        instance, name = self.events.instance, str(partitions(picture.table.dataset.record).name)
        present, wanted = instance.get_dynamic_partitions(name), list(picture.partitions)
        kept = [each for each in present if each in picture.partitions]
        same = next((at for at, each in enumerate(kept) if each != wanted[at]), len(kept))
        for partition in set(present).difference(kept[:same]):
            instance.delete_dynamic_partition(name, partition)
        if wanted[same:]:
            instance.add_dynamic_partitions(name, wanted[same:])
        return set(wanted).difference(present)

    def _versions(
        self, picture: Picture, chosen: Sequence[VersionStatus], changed: Collection[int], own: Own
    ) -> int | None:
        """Returns the arrival at which the time ran out, if it did."""
        events, name, deadline = self.events, picture.name, time.monotonic() + self.seconds
        definition = partitions(picture.table.dataset.record)
        checks = [dg.AssetCheckKey(key(STAGED, name), check) for check in check_names(picture.table.dataset)]
        for start in range(0, len(chosen), _VERSIONS_AT_ONCE):
            some = chosen[start : start + _VERSIONS_AT_ONCE]
            keys, results = list(map(picture.key_of, some)), picture.results(some)
            assets = {asset for each in some for asset in picture.assets_of(each)}
            assets |= set(self._after_the_gate(picture)) if not all(each.promoted for each in some) else set()
            statuses = {asset: events.statuses(asset, keys, definition) for asset in assets}
            outcomes = events.outcomes(checks, keys)
            for partition, version in zip(keys, some, strict=True):
                if version is not chosen[0] and version.arrival not in own.failing and time.monotonic() > deadline:
                    return version.arrival
                shown = {asset: found.get(partition) for asset, found in statuses.items()}
                passed = {it.name: outcomes[it.name, partition] for it in checks if (it.name, partition) in outcomes}
                if version.arrival in own.again:
                    shown, passed = dict.fromkeys(shown), {}
                self._version(picture, version, shown, passed, results[version.arrival], version.arrival in changed)
                if version.decision and not version.promoted:
                    self._not_served(picture, version, shown, version.arrival in own.failing)
        return None

    def _version(
        self,
        picture: Picture,
        version: VersionStatus,
        shown: dict[dg.AssetKey, str | None],
        passed: dict[str, bool | None],
        results: Sequence[dg.AssetCheckResult],
        has_changed: bool,
    ) -> None:
        events, partition, staged = self.events, picture.key_of(version), key(STAGED, picture.name)
        assets = picture.assets_of(version)
        lacking = {asset for asset in assets if shown[asset] not in (MATERIALIZED, RUNNING)}
        if has_changed and version.decision and shown[staged] == MATERIALIZED:
            last = _metadata(events.last_materialization(staged, partition))
            if last.get(JUDGEMENT) != f"{version.decision.judgement:x}":
                lacking |= {key(layer, picture.name) for layer in (STAGED, *SET_ASIDE_LAYERS)}

        def differs(result: dg.AssetCheckResult) -> bool:
            if (outcome := passed.get(str(result.check_name), not result.passed)) is None:
                return False
            if staged in lacking or outcome != result.passed:
                return True
            return has_changed and not _says_the_same(events.last_result(result, partition), result)

        metadata = dict(picture.metadata(version, [asset for asset in assets if asset in lacking]) if lacking else ())
        different = list(filter(differs, results))
        with events.together():
            # Checks come before silver, so that whatever a promotion starts finds their results.
            for asset in filter(lacking.__contains__, assets[:4]):
                events.materialize(asset, partition, metadata[asset])
            target = events.last_materialization(staged, partition) if different else None
            for result in different:
                events.evaluate(result, partition, target)
            for asset in filter(lacking.__contains__, assets[4:]):
                events.materialize(asset, partition, metadata[asset])

    def _after_the_gate(self, picture: Picture) -> list[dg.AssetKey]:
        return [key(SILVER, picture.name), *picture.shipped, key(HINDSIGHT, picture.name)]

    def _not_served(
        self, picture: Picture, version: VersionStatus, shown: dict[dg.AssetKey, str | None], in_this_run: bool
    ) -> None:
        """Fails a held or retracted version on silver, and on whatever had it from there."""
        silver, *others = self._after_the_gate(picture)
        assets = [silver] * (shown[silver] not in (FAILED, RUNNING)) + [
            it for it in others if shown[it] == MATERIALIZED
        ]
        if silver in assets and version.decision and version.decision.retracts:
            # The table has changed, which whatever reads it must hear of.
            for asset, metadata in picture.metadata(version, [silver]):
                self.events.materialize(asset, picture.key_of(version), metadata)
        if assets:
            self.events.fail(assets, picture.key_of(version), None if in_this_run else why_not_served(version))

    def _totals(self, picture: Picture) -> None:
        """Materializes the newest partition again where a table's size has changed without a new version."""
        for layer, totals in picture.totals.items() if not picture.now.status.table_change else ():
            asset = key(layer, picture.name)
            last = _metadata(self.events.last_materialization(asset))
            if last and any(last.get(name) != value for name, value in totals.items()):
                having = (each for each in reversed(picture.partitions.values()) if asset in picture.assets_of(each))
                if version := next(having, None):
                    self.events.materialize(
                        asset, picture.key_of(version), dict(picture.metadata(version, [asset]))[asset]
                    )

    def _freshness(self, picture: Picture) -> None:
        for asset, moment in picture.newest_data().items():
            metadata = {"newest data": moment.isoformat()}
            if _metadata(self.events.last_materialization(asset)) != metadata:
                self.events.materialize(asset, None, metadata, at=moment)

    def _state(self, result: dg.AssetCheckResult, is_late: bool = False) -> None:
        """While data is late, the reason says by how much, and that alone is no news."""
        assert result.asset_key
        last, target = self.events.last_result(result, None), self.events.last_materialization(result.asset_key)
        aim = last and last.target_materialization_data
        is_aimed = last and (aim and aim.storage_id) == (target and target.storage_id)
        if not (last and is_aimed and (last.metadata == result.metadata if is_late else _says_the_same(last, result))):
            self.events.evaluate(result, None, target)


def _metadata(record: dg.EventLogRecord | None) -> dict[str, Any]:
    found = record and record.asset_materialization
    return {name: each.value for name, each in found.metadata.items()} if found else {}


def _says_the_same(shown: dg.AssetCheckEvaluation | None, result: dg.AssetCheckResult) -> bool:
    return bool(shown and (shown.description, shown.severity) == (result.description, result.severity))
