"""Where and when other tools could read a corruption window's rows: in silver, in a watched table, and in sinks."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import zip_longest

from dq_platform.history.lineage_names import CatalogTable, Exactly, Folder, Place, SqlTable, parts_of
from dq_platform.model.dataset import Dataset
from dq_platform.model.sinks import FileSink, SinkSettings, SqlSink
from dq_platform.model.watched_sources import IcebergSource, TableSource, WatchedSource
from dq_platform.project import Project
from dq_platform.record.dataset_record import Record
from dq_platform.record.lineage_record import LineageRecord
from dq_platform.status.suspicion import Marks, SuspectMark
from dq_platform.status.windows import Window

Period = tuple[datetime, datetime | None]
"""From when until when. It has no end while it lasts."""


@dataclass(frozen=True)
class Exposure:
    """A dataset or a sink, with the times at which it had marked rows."""

    name: str
    """As `dq impact` lists it."""
    places: list[Place]
    periods: list[Period]


def _names(project: Project, dataset: Dataset) -> Iterator[Place]:
    """What leads to whichever of its tables answers."""
    source, settings = dataset.source, project.settings
    if settings.openlineage:
        yield Exactly(settings.openlineage.namespace, f"silver.{dataset.name}")
    if isinstance(source, TableSource):
        yield SqlTable.of(source.connection_url_env, parts_of(source.table))
    elif isinstance(source, IcebergSource):
        yield CatalogTable(parts_of(source.table))
    elif isinstance(source, WatchedSource):
        yield Folder(project.declared.resolve(source.address))
    elif settings.glue:
        yield CatalogTable((settings.glue.database.casefold(), dataset.name))


def _while_served(marks: list[SuspectMark]) -> list[Period]:
    return [(it.start.decision.at, it.end.decision.at if it.end else None) for it in (mark.interval for mark in marks)]


def _while_in_the_table(record: Record, marks: list[SuspectMark]) -> list[Period]:
    """Others can read a watched table's rows from their commit on, before they have been judged."""
    arrivals = record.versions.arrivals()
    # A database does not say when it changed, so that may have been at any time since the version before.
    earliest = {it.id: it.stored_at or before.at for it, before in zip(arrivals, arrivals[:1] + arrivals, strict=False)}
    latest = {each.id: each.stored_at or each.at for each in arrivals}

    def period(mark: SuspectMark) -> Period:
        start, end = earliest[mark.interval.promotion.arrival], mark.interval.end
        return start, (latest[end.decision.arrival] if end.decision.promoted else end.decision.at) if end else None

    return list(map(period, marks))


def _sink_places(project: Project, name: str, sink: SinkSettings) -> list[Place]:
    if isinstance(sink, FileSink):  # datasets may share a folder
        return [Folder(project.declared.resolve(sink.path), rf"({name}[-.*]|\*).*")]
    if isinstance(sink, SqlSink):
        parts = [part.casefold() for part in (sink.schema_name, sink.table_name) if part]
        return [SqlTable.of(sink.connection_url_env, parts)]
    return []


def _while_in_the_sink(project: Project, name: str, sink: SinkSettings, marks: list[SuspectMark]) -> list[Period]:
    sent = LineageRecord(project.database).shipped(name, sink.identity)
    return [
        (at, until)
        for (record, decision, at), until in zip_longest(sent, (at for *_, at in sent[1:]))
        if any(mark.record == record and mark.interval.shows(decision) for mark in marks)
    ]


def _joined(periods: list[Period]) -> list[Period]:
    """The same times in as few periods as can be, oldest first."""
    found: list[Period] = []
    for start, end in sorted(periods, key=lambda period: period[0]):
        if not found or ((last := found[-1][1]) and last < start):
            found.append((start, end))
        else:
            found[-1] = found[-1][0], last and end and max(last, end)
    return found


def exposures(project: Project, window: Window, found: Marks) -> Iterator[Exposure]:
    """Each dataset that the window has marked, and each of its sinks that was sent marked rows."""
    for name, table in dict.fromkeys((name, mark.record) for name, some in found.items() for mark in some):
        if project.declared.why_stopped(name):
            continue
        dataset = window.declaration(project.declared) if name == window.dataset else project.dataset(name)
        record, marks = Record(project.database, table), [each for each in found[name] if each.record == table]
        if dataset.is_watched:
            yield Exposure(name, list(_names(project, dataset)), _joined(_while_in_the_table(record, marks)))
        else:
            answered = [(mark.interval.start.decision.at, mark.until) for mark in marks]
            yield Exposure(name, list(_names(project, dataset)), _joined(answered))
            # Its folder can still be read when another table has taken its place.
            yield Exposure(name, [Folder(project.lake.silver(table).uri)], _joined(_while_served(marks)))
        for sink in dataset.sinks:
            if periods := _while_in_the_sink(project, name, sink, marks):
                yield Exposure(f"{name}/{sink.label}", _sink_places(project, name, sink), _joined(periods))
