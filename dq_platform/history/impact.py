"""A corruption window's blast radius: what was built on it, who was sent it or read it, and what is left to do."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Any

from dq_platform.model import acts
from dq_platform.model.errors import UsageError
from dq_platform.model.fields import counted
from dq_platform.model.records import Version
from dq_platform.pipeline.context import Context, Site
from dq_platform.pipeline.standing import suspicion
from dq_platform.pipeline.standing.suspicion import INSIGHT, Mark, Window
from dq_platform.pipeline.stewardship.authority import record_act
from dq_platform.record.findings import Findings
from dq_platform.record.ledger import Ledger
from dq_platform.record.shipments import Shipments

DATASET, TABLE, SINK, MESSAGES, CONSUMER = "dataset", "insight", "sink", "messages", "consumer"
_MOST_NAMED = 20


@dataclass(frozen=True)
class Reached:
    kind: str
    name: str
    through: list[str]
    is_suspect: bool
    """Whether it still holds marked rows. What has left the platform is only known to have had them."""
    items: list[str]
    """Versions, builds, message ids or readings."""


@dataclass(frozen=True)
class Impact:
    window: int
    dataset: str
    rule: str
    opened_at: datetime
    opened_by: str
    reason: str
    closed_at: datetime | None
    spans: list[dict[str, Any]]
    reached: list[Reached]
    gaps: list[str]
    to_do: list[str]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


def _versions(marks: list[Mark], only_served: bool = False) -> list[str]:
    return list(dict.fromkeys(m.exposure.promotion.version for m in marks if not (only_served and m.exposure.end)))


def _ledger(site: Site, window: Window, name: str) -> Ledger:
    return Ledger(site.database, window.record) if name == window.dataset else site.of(name).ledger


def _is_current(site: Site, window: Window, name: str) -> bool:
    """A table that a new `schema_v` has left behind serves nobody by default."""
    return name in site.project.datasets and site.project.dataset(name).record == _ledger(site, window, name).record


def _beyond(site: Site, window: Window, found: dict[str, list[Mark]], name: str) -> Iterator[Reached]:
    """One dataset's sinks and named consumers."""
    ledger, marks = _ledger(site, window, name), found[name]
    declared = (
        {sink.identity for sink in site.project.dataset(name).sinks} if _is_current(site, window, name) else set()
    )
    sent: dict[tuple[str, str], list[int]] = {}
    for row in Shipments(site.database, ledger.record).every():
        sent.setdefault((row.sink, row.label), []).append(row.decision)
    for (sink, label), decisions in sent.items():
        held = [[m for m in marks if m.exposure.shows(decision)] for decision in decisions if decision]
        if any(held):
            versions = _versions([mark for each in held for mark in each])
            yield Reached(SINK, f"{name}/{label}", [name], bool(held[-1]) and sink in declared, versions)
    readings: dict[str, list[str]] = {}
    for act in ledger.acts(acts.PIN, acts.READ):
        if suspicion.read_marked(site, window, found, ledger.record, act.detail["delta_version"]):
            readings.setdefault(act.actor, []).append(
                f"{act.kind} of Delta version {act.detail['delta_version']} at {act.at:%Y-%m-%d %H:%M}"
            )
    yield from (Reached(CONSUMER, consumer, [name], False, items) for consumer, items in readings.items())


def _insights(site: Site, window: Window, found: dict[str, list[Mark]]) -> Iterator[Reached]:
    builds = site.insights.builds()
    marked = {build.id: suspicion.marked_tables(site, window, found, build) for build in builds}
    for table in sorted({name for tables in marked.values() for name in tables}):
        ids = [id for id, tables in marked.items() if table in tables]
        sources = sorted({source for id in ids for source in marked[id][table]})
        yield Reached(TABLE, INSIGHT + table, sources, builds[-1].id in ids, [f"build {id}" for id in ids])
        published = [each for each in site.insights.publications() if each.name == table]
        messages = [each.message_id(n) for each in published if each.build in ids for n in range(1, each.chunks + 1)]
        if messages:
            yield Reached(MESSAGES, f"outbox/{table}", [INSIGHT + table], published[-1].build in ids, messages)


def _gaps(site: Site, window: Window, found: dict[str, list[Mark]]) -> Iterator[str]:
    verdicts = Findings(site.database, window.record).by_judgement(window.rule, window.opening.detail["version"])
    commits = Ledger(site.database, window.record).commits()
    retracted = {commit.arrival for commit in commits if commit.retracts}
    promoted = [commit for commit in commits if commit.arrival not in retracted]
    if unjudged := [
        c for c in promoted if c.judgement not in verdicts or verdicts[c.judgement].outcome not in ("pass", "fail")
    ]:
        yield f"The rule, as it was confirmed, has not judged {counted(len(unjudged), 'version')} of {window.dataset}."
    for name in suspicion.lineage(site, window):
        if site.project.dataset(name).upstream:
            yield f"{name} is made elsewhere. Its versions are marked by when they arrived, not by what they read."
    build = site.insights.served()
    for table, built in build.tables.items() if build else ():
        if built.untraced:
            yield f"{INSIGHT}{table} also reads {', '.join(built.untraced)}, whose origin is not known."
    yield f"Readers of {', '.join(found)} that gave no name, through Delta or `dq query`, are not listed."
    if build:
        yield "Readers of insight tables are not recorded."


def _to_do(window: Window, found: dict[str, list[Mark]], reached: Reached) -> str:
    clear = f"`dq clear {reached.name} --reason REASON`"
    if reached.kind == DATASET:
        served = _versions(found[reached.name], only_served=True)
        more = f" and {len(served) - _MOST_NAMED} more" if served[_MOST_NAMED:] else ""
        step = f"`dq retract {reached.name} VERSION --reason REASON` for {', '.join(served[:_MOST_NAMED])}{more}"
        step += "" if window.opening.detail["appends"] else ", or send a corrected snapshot"
        return f"{reached.name}: {step}" + (
            "." if reached.name == window.dataset else f", or say why it is sound with {clear}."
        )
    if reached.kind == SINK:
        return f"{reached.name}: once its dataset is sound, run `dq sink {reached.through[0]}`."
    return f"{reached.name}: once its inputs are sound, run `dq insights`" + (
        f", or {clear}." if reached.kind == TABLE else "."
    )


def of(site: Site, window: Window) -> Impact:
    found, reached = suspicion.marks(site, window), []
    for name, marks in found.items():
        through = sorted({mark.built_on for mark in marks if mark.built_on})
        is_served = bool(_versions(marks, only_served=True)) and _is_current(site, window, name)
        reached += [Reached(DATASET, name, through, is_served, _versions(marks)), *_beyond(site, window, found, name)]
    reached += _insights(site, window, found)
    reached = [replace(each, is_suspect=False) if window.closing else each for each in reached]
    spans = [
        {"versions": list(dict.fromkeys(commit.version for commit in commits)), "from": commits[0].arrived_at}
        | {"until": end and end.arrived_at, "first_passing": end and end.version}
        for commits, end in suspicion.spans(site, window)
    ]
    opening, closed_at = window.opening, window.closing.at if window.closing else None
    to_do = [_to_do(window, found, each) for each in reached if each.is_suspect]
    gaps = list(_gaps(site, window, found))
    return Impact(
        window.id,
        window.dataset,
        window.rule,
        opening.at,
        opening.actor,
        opening.reason,
        closed_at,
        spans,
        reached,
        gaps,
        to_do,
    )


def clear_dataset(context: Context, reason: str, version: Version | None = None) -> None:
    """A person's word that what is marked here was not harmed. A window's own versions cannot be cleared."""
    with context.lock():
        marks: dict[str, list[int]] = {}
        for window, mark in suspicion.marks_on(context.site, context.dataset.name):
            if mark.built_on and (version is None or version.id == mark.exposure.promotion.version):
                marks.setdefault(str(window.id), []).append(mark.exposure.promotion.arrival)
        if not marks:
            raise UsageError(
                "Nothing there is marked for being built on suspect data. `dq retract` takes a bad version out."
            )
        record_act(context, acts.CLEAR, reason, version, detail={"marks": marks})


def clear_table(site: Site, table: str, reason: str) -> None:
    """An insight table has no owner, so the owner of each window's dataset answers for it."""
    build = site.insights.served()
    opened = [
        w
        for w in suspicion.windows(site)
        if build and table in suspicion.marked_tables(site, w, suspicion.marks(site, w), build)
    ]
    if not (build and opened):
        raise UsageError(f"{INSIGHT}{table} is not marked as suspect.")
    for window in opened:
        record_act(
            suspicion.answering_for(site, window),
            acts.CLEAR,
            reason,
            detail={"table": table, "marks": {str(window.id): [build.id]}},
        )
