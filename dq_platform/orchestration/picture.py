"""What Dagster should show of a dataset, by its status: counts, schemas and verdicts, and never a row's values."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

import dagster as dg

from dq_platform import limits
from dq_platform.lake import schemas
from dq_platform.model import clock, records
from dq_platform.model.dataset import Dataset
from dq_platform.model.records import CONDEMNED, QUARANTINE, STAGED
from dq_platform.orchestration.keys import BRONZE, SILVER, STATE_CHECK, freshness_key, key, partition_key, sink_key
from dq_platform.project import Project
from dq_platform.record.verdicts import StoredVerdict
from dq_platform.status.index import Derived, stamped
from dq_platform.status.timeline import VersionStatus
from dq_platform.tables.base import Table

Metadata = dict[str, Any]
ERROR, WARN = dg.AssetCheckSeverity.ERROR, dg.AssetCheckSeverity.WARN
ROWS, OWN_ROWS = "dagster/row_count", "dagster/partition_row_count"
STOPPED = "stopped"
JUDGEMENT, TABLE_VERSION = "judgement", "newest delta version"
_CODE_OR_MARKUP = re.compile(r"(`[^`\n]+`)|([\\`*\[\]<~&]|\b_|_\b)")


def as_markdown(message: str) -> str:
    """A message as a result's description, which is read as Markdown. A file's name in it must not become a link."""
    return _CODE_OR_MARKUP.sub(lambda found: found[1] or f"\\{found[2]}", message)


def column_schema(layer: str, dataset: Dataset) -> Metadata:
    """The columns of silver or of quarantine, for the UI."""
    declared = {slot.name: slot for slot in dataset.slots} if layer == SILVER else {}
    columns = []
    for name, kind in (schemas.silver_schema if layer == SILVER else schemas.set_aside_schema)(dataset).items():
        if slot := declared.get(name):
            constraints = dg.TableColumnConstraints(nullable=not slot.required, unique=dataset.key == [name])
            tags = {"pii": ""} if slot.spec.pii else {}
            columns.append(dg.TableColumn(name, str(slot.spec.type), slot.spec.description, constraints, tags))
        else:
            columns.append(dg.TableColumn(name, type(kind).__name__.lower()))
    return {"dagster/column_schema": dg.TableSchema(columns)}


def check_names(dataset: Dataset) -> list[str]:
    """The names of the checks that each version has."""
    return [*dataset.checks, records.GATE_CHECK]


def state_result(name: str, state: str, why: str) -> dg.AssetCheckResult:
    """The result of silver's `state` check, which passes only if the state is `good`."""
    return dg.AssetCheckResult(
        asset_key=key(SILVER, name),
        check_name=STATE_CHECK,
        passed=state == "good",
        severity=WARN if state in ("unknown", "degraded") else ERROR,
        description=as_markdown(f"{name} is {state}: {why}"),
        metadata={"state": state},
    )


def why_not_served(version: VersionStatus) -> str:
    """The reason for a hold or a retraction, as a run's last words."""
    what = "is no longer served" if version.reason == records.RETRACTED else f"is held ({version.reason})"
    return f"{version.source} {what}. {version.message}" if version.reason else f"{version.source} was dismissed."


@dataclass(frozen=True)
class Picture:
    """One reading of a dataset's status, in Dagster's terms."""

    project: Project
    table: Table
    stamp: str
    """That of the record just before it was read."""
    now: Derived

    @classmethod
    def of(cls, project: Project, table: Table) -> "Picture":
        """Reads the record."""
        return cls(project, table, *stamped(project, table.dataset.name))

    @property
    def name(self) -> str:
        """The dataset's name."""
        return self.table.dataset.name

    def key_of(self, version: VersionStatus) -> str:
        """The key of a version's partition."""
        return partition_key(self.table.dataset.record, version)

    @cached_property
    def partitions(self) -> dict[str, VersionStatus]:
        """The versions that are partitions, in the order of their arrival.

        A hold that has been settled is none, or silver would stay red, and `eager` would wait for it for ever.
        """
        timeline, start = self.now.status.timeline, clock.now() - self.project.settings.look_back
        unsettled = {each.arrival for each in (*timeline.held, *timeline.waiting)}
        past = [
            each.arrival
            for each in timeline.versions
            if each.promoted or (each.decision and each.decision.retracts and each.decision.at > start)
        ]
        shown = unsettled.union(past[-limits.PARTITIONS :])
        last = {self.key_of(each): each for each in timeline.versions if each.arrival in shown}
        return dict(sorted(last.items(), key=lambda item: item[1].arrival))

    @cached_property
    def troubles(self) -> dict[int, str]:
        """Why a version that is served should not be, by its arrival."""
        status = self.now.status
        found = {each.promotion.arrival: each.why for each in status.owed if each.taints}
        found |= {act.arrival or 0: f"the override of version {act.version} has expired" for act in status.expired}
        return found | {mark.interval.promotion.arrival: mark.why for mark in status.suspect}

    @cached_property
    def totals(self) -> dict[str, Metadata]:
        """What each of the tables has as a whole. Dagster takes that from an asset's newest materialization."""
        newest = [each.delta_version for each in self.now.status.timeline.commits[-1:]]
        set_aside = {layer: {ROWS: rows} for layer, rows in self.table.record.files.rows_set_aside().items()}
        return set_aside | {SILVER: {ROWS: self.table.row_count(), TABLE_VERSION: newest[0]} if newest else {}}

    @cached_property
    def shipped(self) -> dict[dg.AssetKey, int]:
        """The decision up to which each sink has been served."""
        sinks, shipments = self.table.dataset.sinks, self.table.record.shipments
        return {sink_key(self.name, sink): shipments.position(sink.identity) for sink in sinks}

    def assets_of(self, version: VersionStatus) -> list[dg.AssetKey]:
        """The assets that have a version, upstream first."""
        decision, layers = version.decision, [BRONZE]
        layers += [STAGED, QUARANTINE, CONDEMNED] if decision else []
        if not (decision and decision.promoted):
            return [key(layer, self.name) for layer in layers]
        sinks = (sink for sink, at in self.shipped.items() if at >= decision.id or decision.delta_version is None)
        return [*(key(layer, self.name) for layer in (*layers, SILVER)), *sinks]

    def metadata(self, version: VersionStatus, assets: Iterable[dg.AssetKey]) -> Iterator[tuple[dg.AssetKey, Metadata]]:
        """What each of these assets' materializations of a version says."""
        record, decision = self.table.record, version.decision
        about: Metadata = {"file": version.source, "version": version.id}
        report = record.judgements.get(decision.judgement).report if decision else records.Report()
        for asset in assets:
            own: Metadata = {}
            if (layer := asset.path[0]) == BRONZE:
                if (content := record.versions.content(version.id)) and content.bronze:
                    path = dg.MetadataValue.path(str(self.table.lake.root / content.bronze))
                    own = {"bytes": content.size, "path": path}
            elif decision and layer == STAGED:
                own = {OWN_ROWS: report.rows["valid"], "rows read": report.read, "engine": report.engine}
                own |= {"encoding": report.encoding, "conventions": report.conventions, "drift": report.drift}
                own[JUDGEMENT] = f"{decision.judgement:x}"
            elif layer in records.SET_ASIDE_LAYERS:
                codes = (code for code in report.errors if (code in records.CONDEMNING_CODES) == (layer == CONDEMNED))
                errors = {code: report.errors[code].rows for code in codes}
                own = {OWN_ROWS: sum(errors.values()), "errors": errors} | self.totals[layer]
            elif decision and layer == SILVER:
                own = {OWN_ROWS: report.rows["valid"] * decision.promoted, "delta version": decision.delta_version}
                own |= {"engine": report.engine, "decision": decision.reason or "promoted"} | self.totals[SILVER]
            yield asset, about | own

    def results(self, versions: Sequence[VersionStatus]) -> dict[int, list[dg.AssetCheckResult]]:
        """The results of each version's checks, by its arrival. A rule that has not judged a version gives none."""
        verdicts = defaultdict[tuple[int, str], list[StoredVerdict]](list)
        for each in self.table.record.verdicts.on(*(each.decision.judgement for each in versions if each.decision)):
            verdicts[each.judgement, each.assertion].append(each)
        found: dict[int, list[dg.AssetCheckResult]] = {version.arrival: [] for version in versions}
        for version in versions:
            if decision := version.decision:
                own = filter(None, (verdicts[decision.judgement, name] for name in self.table.dataset.checks))
                found[version.arrival] = [*(self._of_rule(version, each) for each in own), self._of_gate(version)]
        return found

    @cached_property
    def _in_force(self) -> set[str]:
        return {rule.version for rule in self.now.rules.dataset.assertions}

    def _of_rule(self, version: VersionStatus, verdicts: Sequence[StoredVerdict]) -> dg.AssetCheckResult:
        """Where a changed rule is on probation beside the version that enforces, a failure of either shows."""
        last: dict[str, StoredVerdict] = {}
        for each in verdicts:
            if each.is_conclusive or not last.get(each.assertion_version, each).is_conclusive:
                last[each.assertion_version] = each
        current = [each for id, each in last.items() if id in self._in_force and version.promoted] or last.values()
        verdict = min(current, key=lambda each: (each.outcome == "pass", bool(each.status), -each.id))
        metadata = {name: getattr(verdict, name) for name in ("outcome", "measured", "fraction", "action", "status")}
        metadata |= {"retroactive": verdict.retroactive, "file": version.source}
        return dg.AssetCheckResult(
            asset_key=key(STAGED, self.name),
            check_name=verdict.assertion,
            passed=verdict.outcome == "pass",
            severity=ERROR if verdict.ruling.blocks and not version.promoted else WARN,
            description=as_markdown(verdict.detail),
            metadata={name: value for name, value in metadata.items() if value is not None},
        )

    def _of_gate(self, version: VersionStatus) -> dg.AssetCheckResult:
        trouble = self.troubles.get(version.arrival)
        return dg.AssetCheckResult(
            asset_key=key(STAGED, self.name),
            check_name=records.GATE_CHECK,
            passed=version.promoted and not trouble,
            severity=ERROR,
            description=as_markdown(f"It is still served, but {trouble}." if trouble else version.message),
            metadata={"decision": version.reason or "promoted", "file": version.source},
        )

    def state(self) -> dg.AssetCheckResult:
        """The result of silver's `state` check."""
        return state_result(self.name, self.now.state.state, self.now.state.why)

    def newest_data(self) -> dict[dg.AssetKey, datetime]:
        """The time of the newest data by each freshness rule, which is the time at which its asset is materialized."""
        declared = {rule.name for rule in self.table.dataset.assertions}
        verdicts = (each.verdict for each in self.now.freshness if each.verdict.assertion in declared)
        return {
            freshness_key(self.name, it.assertion): datetime.fromisoformat(it.measured)
            for it in verdicts
            if it.measured
        }
