"""The marks that corruption windows put on their versions, and on whatever was built while their rows were served.

Marks are worked out from the record, so nothing has to remember to set one, and no later run can clear one.
"""

import graphlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from dq_platform.model import acts
from dq_platform.model.acts import Act
from dq_platform.model.dataset import schema_of_record
from dq_platform.model.declarations import Declarations, reachable
from dq_platform.project import Project
from dq_platform.record.acts import acts_anywhere
from dq_platform.record.dataset_record import Record
from dq_platform.record.decisions import StoredDecision
from dq_platform.record.insight_record import Build
from dq_platform.status.dataset_tables import DatasetTables
from dq_platform.status.timeline import ServedInterval
from dq_platform.status.windows import Window, inside, windows


@dataclass(frozen=True)
class SuspectMark:
    """Says that a version was inside a window, or was built on one."""

    window: Window
    record: str
    interval: ServedInterval
    built_on: str | None
    """The dataset that passed it on. None for a version of the window itself."""
    until: datetime | None
    """When its interval ended, or another table took the place of its own."""

    @property
    def why(self) -> str:
        """The mark in words."""
        version, window = self.interval.promotion.version, self.window
        if self.built_on is None:
            return f"version {version} is inside the corruption window of {window.rule}"
        rule = f"{window.dataset}.{window.rule}"
        return f"version {version} was built on {self.built_on} during the corruption window of {rule}"


Marks = dict[str, list[SuspectMark]]


def lineage(declared: Declarations, window: Window) -> dict[str, set[str]]:
    """The inputs of each dataset downstream. What was declared when the window opened counts, even if it has gone."""
    inputs = {name: set(sources) for name, sources in window.opening.detail["lineage"].items()}
    for name, sources in declared.downstream_of(window.dataset).items():
        inputs[name] = inputs.get(name, set()) | sources
    return {name: sources for name, sources in inputs.items() if name != window.dataset}


def _overlaps(source: SuspectMark, built: StoredDecision, since: datetime, schema_v: str | None) -> bool:
    """Whether marked rows were served at some time from then until this promotion, which knew that `schema_v`."""
    end = source.interval.end and source.interval.end.decision.at
    until = end if schema_of_record(source.record) == schema_v else source.until
    return source.interval.start.decision.id < built.id and not (until and until < since)


def _marks_of(window: Window, tables: DatasetTables, why: Mapping[int, str | None]) -> list[SuspectMark]:
    """`why` has what each marked arrival was built on."""
    return [
        SuspectMark(window, record, each, why[each.promotion.arrival], tables.served_until(record, each))
        for record, timeline in tables.timelines.items()
        for each in timeline.intervals
        if each.promotion.arrival in why
    ]


def _built_on(window: Window, tables: DatasetTables, inputs: Marks, declared: Collection[str]) -> dict[int, str]:
    """The input from which each arrival has a mark. One that is only read again keeps that of its first reading."""
    cleared, found = _cleared(tables.first.acts.under_any_schema(acts.CLEAR), window, None), dict[int, str]()
    known = tables.first.judgements.inputs() if any(inputs.values()) else {}

    def tainting(built: StoredDecision, is_first: bool) -> str | None:
        consulted, upstream = known.get(built.judgement, ({}, {}))
        # Read again, only its rules have looked in other datasets afresh.
        names, since = (inputs.keys(), built.arrived_at) if is_first else (inputs.keys() & consulted, built.at)
        for name in sorted(names):
            schema_v = (upstream | consulted).get(name)
            has_gone = schema_v is None and name not in declared and since > window.opening.at
            if not has_gone and any(_overlaps(it, built, since, schema_v) for it in inputs[name]):
                return name
        return None

    for first, *again in tables.readings():
        source = tainting(first, True) if cleared.isdisjoint(each.arrival for each in (first, *again)) else None
        found |= {first.arrival: source} if source else {}
        for each in (each for each in again if each.arrival not in cleared):
            if by := source or tainting(each, False):
                found[each.arrival] = by
    return found


def marks(project: Project, window: Window, towards: Collection[str] | None = None) -> Marks:
    """A window's marks by dataset, upstream first, under any `schema_v`, and also on versions that are served no more.

    With `towards`, it follows only the ways that lead to those datasets, and raises Stopped if one of them is. Without,
    it leaves out the datasets that are stopped.
    """
    own = DatasetTables(Record(project.database, window.dataset), project.datasets.get(window.dataset))
    found = {window.dataset: _marks_of(window, own, dict.fromkeys(inside(project.database, window)))}
    inputs, declared = lineage(project.declared, window), project.declared.outlines
    if towards is None:
        inputs = {name: sources for name, sources in inputs.items() if not project.declared.why_stopped(name)}
    else:
        wanted = {*towards, *reachable(inputs, set(towards))}
        inputs = {name: sources for name, sources in inputs.items() if name in wanted}
    try:
        order = list(graphlib.TopologicalSorter(inputs).static_order())
    except graphlib.CycleError:  # a dependency has been turned round since
        order = list(inputs)
    for name in (name for name in order if name in inputs):
        tables = DatasetTables(Record(project.database, name), project.dataset(name) if name in declared else None)
        if why := _built_on(window, tables, {it: found[it] for it in inputs[name] if it in found}, declared):
            found[name] = _marks_of(window, tables, why)
    return {name: some for name, some in found.items() if name == window.dataset or (some and name in declared)}


def _cleared(clearings: Sequence[Act], window: Window, table: str | None) -> set[int]:
    return {
        id
        for act in clearings
        if window.heeds_clearings and act.detail.get("table") == table
        for id in act.detail["marks"].get(str(window.id), [])
    }


def read_marked(found: Marks, record: str, delta_version: int) -> bool:
    """Whether whoever read this Delta version of a table read marked rows."""
    some = found.get(record.partition("@")[0], [])
    return any(mark.record == record and mark.interval.covers(delta_version) for mark in some)


def marked_tables(project: Project, window: Window, found: Marks, build: Build) -> dict[str, list[str]]:
    """The insight tables of this build that read marked rows, with the datasets that they read them from."""
    pins = build.inputs.items()
    tainted = {name for name, pin in pins if read_marked(found, pin.record, pin.delta_version)}
    clearings = acts_anywhere(project.database, acts.CLEAR) if tainted else []
    return {
        name: sorted(tainted.intersection(table.datasets))
        for name, table in build.tables.items()
        if tainted.intersection(table.datasets)
        and not table.emptied
        and build.id not in _cleared(clearings, window, name)
    }


def marks_on_insight(project: Project, table: str, build: Build) -> Iterator[tuple[Window, list[str]]]:
    """Each open window that marks an insight table of this build, with the datasets through which it does."""
    for window in windows(project.database):
        found = marks(project, window, build.tables[table].datasets)
        if sources := marked_tables(project, window, found, build).get(table):
            yield window, sources


def marks_on(project: Project, dataset: str, record: str | None = None) -> list[SuspectMark]:
    """The marks that open windows put on the versions of a dataset, or only on those in one of its tables."""
    upstream = project.declared.upstream_of(dataset)
    reaching = (
        each
        for each in windows(project.database)
        if each.dataset in (dataset, *upstream) or dataset in each.opening.detail["lineage"]
    )
    found = (mark for window in reaching for mark in marks(project, window, [dataset]).get(dataset, []))
    return [mark for mark in found if record in (None, mark.record)]
