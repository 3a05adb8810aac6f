"""Corruption windows, and the marks that they put on whatever was built while their rows were served.

Marks are worked out from the record, so nothing has to remember to set one, and no later run can clear one.
"""

import graphlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from dq_platform.model import acts
from dq_platform.model.acts import Act
from dq_platform.model.dataset import Dataset, schema_of_record
from dq_platform.model.declarations import Declarations, reachable
from dq_platform.project import Project
from dq_platform.record.acts import Acts, acts_anywhere
from dq_platform.record.database import Database
from dq_platform.record.dataset_record import Record
from dq_platform.record.decisions import StoredDecision
from dq_platform.record.insight_record import Build
from dq_platform.status.dataset_tables import DatasetTables
from dq_platform.status.timeline import ServedInterval, Timeline

INSIGHT = "insight."


@dataclass(frozen=True)
class Window:
    """The time in which a dataset served what a confirmed rule fails."""

    opening: Act
    closing: Act | None
    heeds_clearings: bool = True
    """False gives the marks as they would be if nobody had cleared any."""

    @property
    def id(self) -> int:
        """The id of the act that opened it."""
        return self.opening.id

    @property
    def record(self) -> str:
        """The record of the table that it is about."""
        return self.opening.dataset

    @property
    def dataset(self) -> str:
        """The dataset's name."""
        return self.record.partition("@")[0]

    @property
    def is_void(self) -> bool:
        """Whether its rule turned out to be wrong."""
        return bool(self.closing and self.closing.kind == acts.WITHDRAW)

    @property
    def rule(self) -> str:
        """The name of the rule that found it."""
        return str(self.opening.subject)

    def declaration(self, declared: Declarations) -> Dataset:
        """Its dataset. One that has left the project keeps the owner that it had."""
        owner, schema_v = self.opening.detail.get("owner"), schema_of_record(self.record)
        departed = Dataset.model_construct(version=1, name=self.dataset, owner=owner, schema_v=schema_v)
        return declared.dataset(self.dataset) if self.dataset in declared.outlines else departed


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


def windows(database: Database, also_closed: bool = False) -> list[Window]:
    """The open windows of the whole project, oldest first."""
    found: dict[int, Window] = {}
    for act in acts_anywhere(database, acts.CONFIRM, acts.CLOSE, acts.WITHDRAW):
        if act.kind == acts.CONFIRM:
            found[act.id] = Window(act, None)
        for id in act.detail.get("windows", []):
            found[id] = Window(found[id].opening, act)
    return [window for window in found.values() if also_closed or not window.closing]


def let_through(outcome: str, action: str, judges_rows: bool) -> bool:
    """Whether a promoted version served what a verdict found. An enforcing row rule set its rows aside."""
    return outcome == "fail" and (action == "advise" or not judges_rows)


def false_positives(done: Acts, rule_version: str) -> set[int | None]:
    """The arrivals on which a person has said that this version of a rule was wrong."""
    return {act.arrival for act in done.of(acts.FALSE_POSITIVE) if act.detail["version"] == rule_version}


def accepted_drift(done: Acts, name: str, rule_version: str, until: datetime | None = None) -> set[str]:
    """The versions whose change `dq rules accept` has accepted for a rule, which may have been changed or renamed."""
    return {
        version
        for act in done.under_any_schema(acts.ACCEPT_DRIFT)
        if (act.subject == name or act.detail["version"] == rule_version) and (not until or act.at < until)
        for version in act.detail["versions"]
    }


def spans(database: Database, window: Window, of: str = "") -> list[tuple[list[StoredDecision], StoredDecision | None]]:
    """Each run of versions from a failing one to the next that passes, with that one. `of` names another table."""
    record, detail = Record(database, of or window.record), window.opening.detail
    own = record.verdicts.by_judgement(window.rule, detail["version"])
    excused = false_positives(record.acts, detail["version"])
    accepted = accepted_drift(record.acts, window.rule, detail["version"], window.opening.at)
    # Once the rule has been changed, its later versions say where the window ends.
    later = record.verdicts.by_judgement(window.rule, None)
    runs: list[tuple[list[StoredDecision], StoredDecision | None]] = []
    for commit in (each.decision for each in Timeline.read(record).commits):
        is_moot = not commit.promoted or (commit.is_our_own and detail["judges_the_delivery"])
        if is_moot or (window.closing and commit.at > window.closing.at):
            continue
        is_open = bool(runs) and runs[-1][1] is None
        verdict = own.get(commit.judgement) or (later.get(commit.judgement) if is_open else None)
        fails = verdict and let_through(verdict.outcome, verdict.action, detail["judges_rows"])
        if fails and commit.arrival not in excused and commit.version not in accepted:
            runs += [] if is_open else [([], None)]
            runs[-1][0].append(commit)
        elif is_open and verdict and verdict.outcome in ("pass", "fail"):
            runs[-1] = (runs[-1][0], commit)
        elif is_open:  # it was not judged, and follows one that failed
            runs[-1][0].append(commit)
    return runs


def _inside(database: Database, window: Window) -> set[int]:
    """The arrivals inside a window, with the other readings of their versions that its rule has not found sound."""
    detail, records = window.opening.detail, [own := Record(database, window.record), *own.siblings()]
    later = [each.record for each in records if each is own or _serves_since(each, window.opening.at)]
    bad = [commit for record in later for commits, _ in spans(database, window, record) for commit in commits]
    found = {commit.arrival for commit in bad}
    again = [some for some in DatasetTables(own, None).readings() if some[1:] and found & {it.arrival for it in some}]
    verdicts = {id: it for each in records if again for id, it in each.verdicts.by_judgement(window.rule, None).items()}
    excused = {id for each in records if again for id in false_positives(each.acts, detail["version"])}
    for reading in (each for some in again for each in some if not (window.closing and each.at > window.closing.at)):
        verdict = verdicts.get(reading.judgement)
        is_sound = (
            verdict
            and verdict.is_conclusive
            and not let_through(verdict.outcome, verdict.action, detail["judges_rows"])
        )
        found |= set() if is_sound or reading.arrival in excused else {reading.arrival}
    return found


def _serves_since(record: Record, moment: datetime) -> bool:
    return bool((last := record.decisions.last_promotion()) and last.at > moment)


def once_bad(database: Database, record: str, opened_before: datetime | None = None) -> set[int]:
    """The arrivals inside windows that have been closed. Closing one does not make its versions good."""
    opened = (each for each in windows(database, True) if not opened_before or each.opening.at < opened_before)
    own = (each for each in opened if each.dataset == record.partition("@")[0])
    return {arrival for each in own if each.closing and not each.is_void for arrival in _inside(database, each)}


def lineage(declared: Declarations, window: Window) -> dict[str, set[str]]:
    """The inputs of each dataset downstream. What was declared when the window opened counts, even if it has gone."""
    inputs = {name: set(sources) for name, sources in window.opening.detail["lineage"].items()}
    for name, sources in declared.downstream_of(window.dataset).items():
        inputs[name] = inputs.get(name, set()) | sources
    return {name: sources for name, sources in inputs.items() if name != window.dataset}


def _overlaps(source: SuspectMark, built: StoredDecision, since: datetime) -> bool:
    """Whether marked rows were served at some time from then until this promotion."""
    return source.interval.start.decision.id < built.id and not (source.until and source.until < since)


def _marks_of(window: Window, tables: DatasetTables, why: Mapping[int, str | None]) -> list[SuspectMark]:
    """`why` has what each marked arrival was built on."""
    return [
        SuspectMark(window, record, each, why[each.promotion.arrival], tables.served_until(record, each))
        for record, timeline in tables.timelines.items()
        for each in timeline.intervals
        if each.promotion.arrival in why
    ]


def _built_on(window: Window, tables: DatasetTables, inputs: Marks) -> dict[int, str]:
    """The input from which each arrival has a mark. One that is only read again keeps that of its first reading."""
    cleared, found = _cleared(tables.first.acts.under_any_schema(acts.CLEAR), window, None), dict[int, str]()
    consulted = tables.declared.consulted if tables.declared else ()

    def tainting(names: Iterable[str], built: StoredDecision, since: datetime) -> str | None:
        return next((name for name in sorted(names) if any(_overlaps(it, built, since) for it in inputs[name])), None)

    for first, *again in tables.readings():
        is_cleared = not cleared.isdisjoint(each.arrival for each in (first, *again))
        source = None if is_cleared else tainting(inputs, first, first.arrived_at)
        found |= {first.arrival: source} if source else {}
        for each in (each for each in again if each.arrival not in cleared):
            # Its rules have looked in other datasets afresh.
            if by := source or tainting(inputs.keys() & consulted, each, each.at):
                found[each.arrival] = by
    return found


def marks(project: Project, window: Window, towards: Collection[str] | None = None) -> Marks:
    """A window's marks by dataset, upstream first, under any `schema_v`, and also on versions that are served no more.

    With `towards`, it follows only the ways that lead to those datasets, and raises Stopped if one of them is. Without,
    it leaves out the datasets that are stopped.
    """
    own = DatasetTables(Record(project.database, window.dataset), project.datasets.get(window.dataset))
    found = {window.dataset: _marks_of(window, own, dict.fromkeys(_inside(project.database, window)))}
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
        if why := _built_on(window, tables, {it: found[it] for it in inputs[name] if it in found}):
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


def marks_on(project: Project, dataset: str) -> list[SuspectMark]:
    """The marks that open windows put on the versions of one dataset's declared table."""
    record, upstream = project.dataset(dataset).record, project.declared.upstream_of(dataset)
    reaching = (
        each
        for each in windows(project.database)
        if each.dataset in (dataset, *upstream) or dataset in each.opening.detail["lineage"]
    )
    found = (mark for window in reaching for mark in marks(project, window, [dataset]).get(dataset, []))
    return [mark for mark in found if mark.record == record]
