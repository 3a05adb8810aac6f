"""Corruption windows, and the marks that they put on whatever was built while their rows were served.

Marks are worked out from the record, so nothing has to remember to set one, and no later run can clear one.
"""

import graphlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dq_platform.gate.exposure import Exposure, exposures
from dq_platform.model import acts
from dq_platform.model.acts import Act
from dq_platform.model.dataset import Dataset, schema_of_record
from dq_platform.model.records import Commit
from dq_platform.pipeline.context import Context, Site
from dq_platform.record.findings import Findings, acts_anywhere
from dq_platform.record.insight_record import Build
from dq_platform.record.ledger import Ledger

INSIGHT = "insight."


@dataclass(frozen=True)
class Window:
    opening: Act
    closing: Act | None

    @property
    def id(self) -> int:
        return self.opening.id

    @property
    def record(self) -> str:
        return self.opening.dataset

    @property
    def dataset(self) -> str:
        return self.record.partition("@")[0]

    @property
    def is_void(self) -> bool:
        """Its rule turned out to be wrong."""
        return bool(self.closing and self.closing.kind == acts.WITHDRAW)

    @property
    def rule(self) -> str:
        return str(self.opening.subject)


@dataclass(frozen=True)
class Mark:
    exposure: Exposure
    built_on: str | None
    """The dataset that passed it on. None for a version of the window itself."""


def windows(site: Site, also_closed: bool = False) -> list[Window]:
    found: dict[int, Window] = {}
    for act in acts_anywhere(site.database, acts.CONFIRM, acts.CLOSE, acts.WITHDRAW):
        if act.kind == acts.CONFIRM:
            found[act.id] = Window(act, None)
        for id in act.detail.get("windows", []):
            found[id] = Window(found[id].opening, act)
    return [window for window in found.values() if also_closed or not window.closing]


def answering_for(site: Site, window: Window) -> Context:
    """Where acts on a window are recorded. A dataset that has left the project keeps the owner that it had."""
    project, name = site.project, window.dataset
    if name not in project.datasets:
        owner, schema_v = window.opening.detail.get("owner"), schema_of_record(window.record)
        departed = Dataset.model_construct(version=1, name=name, owner=owner, schema_v=schema_v)
        project = replace(project, datasets=project.datasets | {name: departed})
    return replace(site, project=project).of(name)


def let_through(verdict: Any, judges_rows: bool) -> bool:
    """Whether a promoted version served what the verdict found. An enforcing row rule set its rows aside."""
    return bool(verdict.outcome == "fail" and (verdict.action == "advise" or not judges_rows))


def false_positives(ledger: Ledger, rule_version: str) -> set[int | None]:
    return {act.arrival for act in ledger.acts(acts.FALSE_POSITIVE) if act.detail["version"] == rule_version}


def spans(site: Site, window: Window) -> list[tuple[list[Commit], Commit | None]]:
    """Each run of versions from a failing one to the next that passes, with that one."""
    ledger, findings = Ledger(site.database, window.record), Findings(site.database, window.record)
    detail = window.opening.detail
    own, excused = findings.by_judgement(window.rule, detail["version"]), false_positives(ledger, detail["version"])
    # Once the rule has been changed, its later versions say where the window ends.
    later = findings.by_judgement(window.rule, None)
    runs: list[tuple[list[Commit], Commit | None]] = []
    for commit in ledger.commits():
        is_moot = commit.retracts or (commit.is_replay and detail["judges_the_delivery"])
        if is_moot or (window.closing and commit.at > window.closing.at):
            continue
        is_open = bool(runs) and runs[-1][1] is None
        verdict = own.get(commit.judgement) or (later.get(commit.judgement) if is_open else None)
        if verdict and let_through(verdict, detail["judges_rows"]) and commit.arrival not in excused:
            runs += [] if is_open else [([], None)]
            runs[-1][0].append(commit)
        elif is_open and verdict and verdict.outcome in ("pass", "fail"):
            runs[-1] = (runs[-1][0], commit)
        elif is_open:  # it was not judged, and follows one that failed
            runs[-1][0].append(commit)
    return runs


def once_bad(site: Site, record: str) -> set[int]:
    """The arrivals inside windows that have been closed. Closing one does not make its versions good."""
    closed = (each for each in windows(site, True) if each.record == record and each.closing and not each.is_void)
    return {commit.arrival for window in closed for commits, _ in spans(site, window) for commit in commits}


def lineage(site: Site, window: Window) -> dict[str, set[str]]:
    """The inputs of each dataset downstream. What was declared when the window opened counts, even if it has gone."""
    inputs = {name: set(sources) for name, sources in window.opening.detail["lineage"].items()}
    for name, sources in site.project.downstream_of(window.dataset).items():
        inputs[name] = inputs.get(name, set()) | sources
    return {
        name: sources for name, sources in inputs.items() if name in site.project.datasets and name != window.dataset
    }


def _overlaps(source: Exposure, built: Commit) -> bool:
    return source.start.id < built.id and not (source.end and source.end.at < built.arrived_at)


def marks(site: Site, window: Window) -> dict[str, list[Mark]]:
    """By dataset, upstream first. It includes versions that are no longer served, since others were built on them."""
    bad = {commit.arrival for commits, _ in spans(site, window) for commit in commits}
    own = exposures(Ledger(site.database, window.record).commits(), window.opening.detail["appends"])
    found = {window.dataset: [Mark(each, None) for each in own if each.promotion.arrival in bad]}
    inputs = lineage(site, window)
    try:
        order = list(graphlib.TopologicalSorter(inputs).static_order())
    except graphlib.CycleError:  # a dependency has been turned round since
        order = list(inputs)
    for context in (site.of(name) for name in order if name in inputs):
        name, cleared = context.dataset.name, _cleared(context.ledger.acts(acts.CLEAR), window, None)
        for each in exposures(context.ledger.commits(), context.dataset.appends):
            tainted = (
                s for s in sorted(inputs[name]) if any(_overlaps(m.exposure, each.promotion) for m in found.get(s, []))
            )
            if each.promotion.arrival not in cleared and (source := next(tainted, None)):
                found.setdefault(name, []).append(Mark(each, source))
    return found


def _cleared(clearings: Sequence[Act], window: Window, table: str | None) -> set[int]:
    return {
        id
        for act in clearings
        if act.detail.get("table") == table
        for id in act.detail["marks"].get(str(window.id), [])
    }


def read_marked(site: Site, window: Window, found: dict[str, list[Mark]], record: str, delta_version: int) -> bool:
    name = record.partition("@")[0]
    current = window.record if name == window.dataset else name in found and site.project.dataset(name).record
    return record == current and any(mark.exposure.covers(delta_version) for mark in found.get(name, []))


def marked_tables(site: Site, window: Window, found: dict[str, list[Mark]], build: Build) -> dict[str, list[str]]:
    """The insight tables of this build that read marked rows, with the datasets that they read them from."""
    tainted = {
        name for name, pin in build.inputs.items() if read_marked(site, window, found, pin.record, pin.delta_version)
    }
    clearings = acts_anywhere(site.database, acts.CLEAR) if tainted else []
    return {
        name: sorted(tainted.intersection(table.datasets))
        for name, table in build.tables.items()
        if tainted.intersection(table.datasets) and build.id not in _cleared(clearings, window, name)
    }


def marks_on(site: Site, dataset: str) -> list[tuple[Window, Mark]]:
    record, upstream = site.project.dataset(dataset).record, site.project.upstream_of(dataset)
    reaching = (
        each
        for each in windows(site)
        if each.record == record or each.dataset in upstream or dataset in each.opening.detail["lineage"]
    )
    return [(window, mark) for window in reaching for mark in marks(site, window).get(dataset, [])]
