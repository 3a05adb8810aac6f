"""A corruption window's blast radius: what was built on it, who was sent it or read it, and what is left to do."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Any

from dq_platform.history import other_tools
from dq_platform.model import acts
from dq_platform.model.dataset import schema_of_record
from dq_platform.model.fields import counted
from dq_platform.project import Project
from dq_platform.record.acts import acts_anywhere
from dq_platform.record.dataset_record import Record
from dq_platform.record.readings import PIN, READ
from dq_platform.status import suspicion, windows
from dq_platform.status.dataset_tables import DatasetTables
from dq_platform.status.suspicion import Marks, SuspectMark
from dq_platform.status.timeline import Timeline
from dq_platform.status.windows import INSIGHT, Window

DATASET, TABLE, SINK, MESSAGES, CONSUMER = "dataset", "insight", "sink", "messages", "consumer"
_MOST_NAMED = 20


@dataclass(frozen=True)
class Reached:
    """One dataset, insight, sink, outbox or consumer that a window's rows got to, or another tool's job or output."""

    kind: str
    name: str
    through: list[str]
    is_suspect: bool
    """Whether it still holds marked rows. What has left the platform is only known to have had them."""
    items: list[str]
    """Versions, builds, message ids or readings, or another tool's runs."""
    is_cleared: bool = False
    """Whether a person has said that it, or what it had the rows from, was not harmed."""

    @property
    def is_to_tell(self) -> bool:
        """Whether it is outside the platform, so that only its owner can say if it has been mended."""
        return self.kind in (CONSUMER, other_tools.JOB, other_tools.OUTPUT) and not self.is_cleared

    @property
    def standing(self) -> str:
        """How it stands now, in a word or two."""
        if self.is_cleared:
            return "cleared"
        return "suspect" if self.is_suspect else "to tell" if self.is_to_tell else "clean"


@dataclass(frozen=True)
class Impact:
    """A window, what it reached, and what is left to do."""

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
        """The impact as `--json` prints it."""
        return asdict(self)


def _versions(marks: list[SuspectMark], only_served: bool = False) -> list[str]:
    return list(dict.fromkeys(m.interval.promotion.version for m in marks if not (only_served and m.interval.end)))


def _in_use(project: Project, name: str, marks: list[SuspectMark]) -> list[SuspectMark]:
    """Those in a table that answers. One that a new `schema_v` has left behind serves nobody by default."""
    tables = DatasetTables(Record(project.database, name), project.datasets.get(name))
    return [each for each in marks if each.record in tables.in_use]


def _beyond(project: Project, found: Marks, name: str) -> Iterator[Reached]:
    """One dataset's sinks and named consumers."""
    declared = {sink.identity for sink in project.dataset(name).sinks} if name in project.datasets else set()
    current = {each.record for each in _in_use(project, name, found[name])}
    sent: dict[tuple[str, str], list[list[SuspectMark]]] = {}
    readings: dict[str, list[str]] = {}
    for table in sorted(dict.fromkeys(each.record for each in found[name]), key=current.__contains__):
        record, marks = Record(project.database, table), [each for each in found[name] if each.record == table]
        for row in (row for row in record.shipments.all() if row.decision):
            sent.setdefault((row.sink, row.label), []).append([it for it in marks if it.interval.shows(row.decision)])
        for each in record.readings.of(PIN, READ):
            if suspicion.read_marked(found, table, each.delta_version or 0):
                readings.setdefault(each.consumer, []).append(
                    f"{each.kind} of Delta version {each.delta_version} at {each.at:%Y-%m-%d %H:%M}"
                )
    for (sink, label), held in sent.items():
        if any(held):
            has_them = sink in declared and any(mark.record in current for mark in held[-1])
            yield Reached(SINK, f"{name}/{label}", [name], has_them, _versions([it for each in held for it in each]))
    yield from (Reached(CONSUMER, consumer, [name], False, items) for consumer, items in readings.items())


def _insights(project: Project, window: Window, found: Marks) -> Iterator[Reached]:
    builds, served = project.insights.builds(), project.insights.served()
    marked = {build.id: suspicion.marked_tables(project, window, found, build) for build in builds}
    for table in sorted({name for tables in marked.values() for name in tables}):
        ids = [id for id, tables in marked.items() if table in tables]
        sources = sorted({source for id in ids for source in marked[id][table]})
        is_suspect = table in served and served[table].id in ids
        yield Reached(TABLE, INSIGHT + table, sources, is_suspect, [f"build {id}" for id in ids])
        sinks = project.settings.insights.sinks.get(table, []) if project.settings.insights else []
        for (sink, label), sent in project.insights.copied(table).items():
            if had := [f"build {id}" for id in ids if id in sent]:
                has_them = sent[-1] in ids and any(each.identity == sink for each in sinks)
                yield Reached(SINK, f"{INSIGHT}{table}/{label}", [INSIGHT + table], has_them, had)
        published = [each for each in project.insights.publications() if each.name == table]
        messages = [each.message_id(n) for each in published if each.build in ids for n in range(1, each.chunks + 1)]
        if messages:
            yield Reached(MESSAGES, f"outbox/{table}", [INSIGHT + table], published[-1].build in ids, messages)


def _gaps(project: Project, window: Window, found: Marks) -> Iterator[str]:
    record = Record(project.database, window.record)
    verdicts = record.verdicts.by_judgement(window.rule, window.opening.detail["version"])
    promoted = Timeline.read(record).unretracted
    if unjudged := [
        c for c in promoted if c.judgement not in verdicts or verdicts[c.judgement].outcome not in ("pass", "fail")
    ]:
        yield f"The rule, as it was confirmed, has not judged {counted(len(unjudged), 'version')} of {window.dataset}."
    for name in suspicion.lineage(project.declared, window):
        if name in project.datasets and project.dataset(name).upstream_datasets:
            yield f"{name} is made elsewhere. Its versions are marked by when they arrived, not by what they read."
    served = project.insights.served()
    for table, build in served.items():
        if (built := build.tables[table]).untraced:
            yield f"{INSIGHT}{table} also reads {', '.join(built.untraced)}, whose origin is not known."
    yield f"Readers of {', '.join(found)} that gave no name, through Delta or `dq query`, are not listed."
    if served:
        yield "Readers of insight tables are not recorded."


def _to_do(project: Project, window: Window, found: Marks, reached: Reached) -> str:
    clear = f"`dq clear {reached.name} --reason REASON`"
    if reached.kind == DATASET:
        marks, dataset = _in_use(project, reached.name, found[reached.name]), project.dataset(reached.name)
        served = _versions(marks, only_served=True)
        more = f" and {len(served) - _MOST_NAMED} more" if served[_MOST_NAMED:] else ""
        step = f"`dq retract {reached.name} VERSION --reason REASON` for {', '.join(served[:_MOST_NAMED])}{more}"
        if old := next((it.record for it in marks if it.record != dataset.record and not it.interval.end), None):
            step = f"fill its new table, since that of {schema_of_record(old)} still answers. Then {step}"
        mode = dataset.table_mode
        step += "" if mode.keeps_rows else ", or send a corrected snapshot"
        step += ", or send later changes to their rows" if mode.updates_rows else ""
        return f"{reached.name}: {step}" + (
            "." if reached.name == window.dataset else f", or say why it is sound with {clear}."
        )
    if reached.kind == SINK and not reached.name.startswith(INSIGHT):
        return f"{reached.name}: once its dataset is sound, run `dq sink {reached.through[0]}`."
    return f"{reached.name}: once its inputs are sound, run `dq insights`" + (
        f", or {clear}." if reached.kind == TABLE else "."
    )


def to_mend(name: str) -> str:
    """What is left to do about a dataset that is stopped."""
    return f"{name}: it is stopped, so what it holds is not known. Mend the errors that `dq lint` lists."


def _reached(project: Project, window: Window, found: Marks) -> tuple[list[Reached], list[str]]:
    """With what could not be followed into other tools."""
    reached = []
    for name, marks in found.items():
        through = sorted({mark.built_on for mark in marks if mark.built_on})
        is_served = bool(_versions(_in_use(project, name, marks), only_served=True))
        reached += [
            Reached(DATASET, name, through, is_served, _versions(marks)),
            *_beyond(project, found, name),
        ]
    reached += _insights(project, window, found)
    elsewhere, unfollowed = other_tools.follow(project, window, found)
    reached += [Reached(each.kind, each.name, list(each.through), False, list(each.runs)) for each in elsewhere]
    return reached, list(unfollowed)


def _with_the_cleared(project: Project, window: Window, marked: list[Reached]) -> list[Reached]:
    """A clearing takes marks off, and does not undo that the rows got there."""
    if not any(str(window.id) in act.detail["marks"] for act in acts_anywhere(project.database, acts.CLEAR)):
        return marked
    uncleared = replace(window, heeds_clearings=False)
    ever, _ = _reached(project, uncleared, suspicion.marks(project, uncleared))
    order, still = {(it.kind, it.name): at for at, it in enumerate(ever)}, {(it.kind, it.name) for it in marked}
    cleared = [replace(it, is_suspect=False, is_cleared=True) for it in ever if (it.kind, it.name) not in still]
    return sorted([*marked, *cleared], key=lambda it: order.get((it.kind, it.name), len(order)))


def of(project: Project, window: Window) -> Impact:
    """Follows a window's rows wherever they went."""
    found = suspicion.marks(project, window)
    marked, unfollowed = _reached(project, window, found)
    reached = _with_the_cleared(project, window, marked)
    reached = [replace(each, is_suspect=False) if window.closing else each for each in reached]
    spans = [
        {"versions": list(dict.fromkeys(commit.version for commit in commits)), "from": commits[0].arrived_at}
        | {"until": end and end.arrived_at, "first_passing": end and end.version}
        for commits, end in windows.spans(project.database, window)
    ]
    opening, closed_at = window.opening, window.closing.at if window.closing else None
    to_do = [_to_do(project, window, found, each) for each in reached if each.is_suspect]
    stopped = filter(project.declared.why_stopped, (window.dataset, *suspicion.lineage(project.declared, window)))
    to_do += [] if window.closing else map(to_mend, stopped)
    gaps = [*_gaps(project, window, found), *unfollowed]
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
