"""The runs of other tools, as their OpenLineage events tell of them, and the facts of which our own events tell.

Commit point: one transaction for the events of one request. What is there already is left as it is.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from dq_platform.model.fields import fingerprint
from dq_platform.model.lineage import ENDS, PRODUCER, Event, Named
from dq_platform.record.database import Database
from dq_platform.record.insight_record import INSIGHTS
from dq_platform.record.queries import Queries
from dq_platform.record.schema import decisions, lineage_events, lineage_links, lineage_names, shipments
from dq_platform.record.summary import of_dataset

LINEAGE = "(lineage)"
_INPUT, _OUTPUT = "input", "output"
_AT_ONCE = 500
DECISIONS, SHIPMENTS = "decisions", "shipments"
_OWN = {
    DECISIONS: (decisions, decisions.c.arrival > 0),
    SHIPMENTS: (shipments, (shipments.c.decision > 0) & (shipments.c.dataset != INSIGHTS)),
}


@dataclass(frozen=True)
class OtherRun:
    """One run of another tool's job, put together from all its events."""

    id: str
    job: Named
    start: datetime
    """The time of its earliest event."""
    end: datetime | None
    ending: str | None
    """COMPLETE, ABORT or FAIL."""
    inputs: list[Named]
    outputs: list[Named]


def _digest(named: Named) -> str:
    """Stands for a name in indexes, which cannot hold long text."""
    return fingerprint([named.namespace, named.name])


def _named(namespace: str, name: str) -> Named:
    return Named.model_construct(namespace=namespace, name=name)


def _run(events: Sequence[Any], links: Sequence[Any]) -> OtherRun:
    first, last = events[0], next((each for each in reversed(events) if each.event in ENDS), None)
    inputs, outputs = ([_named(it.namespace, it.name) for it in links if it.role == role] for role in (_INPUT, _OUTPUT))
    end, ending = (last.happened_at, last.event) if last else (None, None)
    return OtherRun(first.run, _named(first.namespace, first.job), first.happened_at, end, ending, inputs, outputs)


class LineageRecord(Queries):
    """Records OpenLineage events, and finds the runs that read a dataset."""

    def __init__(self, database: Database) -> None:
        super().__init__(database, LINEAGE)

    def add(self, events: Iterable[Event]) -> None:
        """Records the events that tell of another tool's run."""
        rows = defaultdict[sa.Table, list[dict[str, Any]]](list)
        for event in events:
            if not (event.run and event.job) or event.producer.startswith(PRODUCER):
                continue
            run, kind, job = event.run.id, event.kind or "OTHER", event.job
            rows[lineage_events].append(
                {"run": run, "namespace": job.namespace, "job": job.name, "event": kind, "happened_at": event.at}
                | {"digest": fingerprint([kind, event.at.isoformat()])}
            )
            for role, datasets in ((_INPUT, event.inputs), (_OUTPUT, event.outputs)):
                for each in datasets or ():
                    rows[lineage_names].append({"digest": _digest(each), **each.model_dump()})
                    rows[lineage_links].append({"run": run, "role": role, "digest": _digest(each)})
        with self.database.writing() as connection:
            dialect: Any = sqlite if connection.dialect.name == "sqlite" else postgresql
            for table, values in rows.items():
                insert = dialect.insert(table).on_conflict_do_nothing()
                connection.execute(insert, [{"dataset": LINEAGE, **row} for row in values])

    def names(self) -> list[Named]:
        """Every dataset that a run has read or written."""
        return [_named(*row) for row in self._rows(sa.select(lineage_names.c.namespace, lineage_names.c.name))]

    def readers(self, datasets: Collection[Named], since: datetime) -> list[OtherRun]:
        """The runs that read any of these datasets and had not ended before then, oldest first."""
        digests, found = sorted(map(_digest, datasets)), dict[str, OtherRun]()
        reads, ends = lineage_links.alias(), lineage_events.alias()
        last_end = sa.select(sa.func.max(ends.c.happened_at)).where(ends.c.run == reads.c.run, ends.c.event.in_(ENDS))
        is_recent = sa.func.coalesce(last_end.scalar_subquery() >= since, sa.true())
        named = lineage_links.join(lineage_names, lineage_links.c.digest == lineage_names.c.digest)
        links = sa.select(lineage_links.c.run, lineage_links.c.role, lineage_names.c.namespace, lineage_names.c.name)
        links = links.select_from(named).order_by(lineage_names.c.namespace, lineage_names.c.name)
        events = sa.select(lineage_events).order_by(lineage_events.c.happened_at, lineage_events.c.event)
        for at in range(0, len(digests), _AT_ONCE):
            wanted = reads.c.role == _INPUT, reads.c.digest.in_(digests[at : at + _AT_ONCE]), is_recent
            runs = sa.select(reads.c.run).where(*wanted)
            events_of = self._by_run(events.where(lineage_events.c.run.in_(runs)))
            links_of = self._by_run(links.where(lineage_links.c.run.in_(runs)))
            found |= {run: _run(rows, links_of[run]) for run, rows in events_of.items()}
        return sorted(found.values(), key=lambda run: (run.start, run.id))

    def _by_run(self, query: Any) -> dict[str, list[Any]]:
        found = defaultdict[str, list[Any]](list)
        for row in self._rows(query):
            found[row.run].append(row)
        return found

    def own_after(self, kind: str, id: int) -> list[int]:
        """The ids of the next decisions on versions, or of the next shipments to datasets' sinks."""
        table, counts = _OWN[kind]
        later = sa.select(table.c.id).where(table.c.id > id, counts).order_by(table.c.id).limit(_AT_ONCE)
        return [row.id for row in self._rows(later)]

    def own(self, kind: str, id: int) -> Any:
        """The decision or the shipment of this id."""
        table = _OWN[kind][0]
        return self._rows(sa.select(table).where(table.c.id == id))[0]

    def is_first(self, decided: Any) -> bool:
        """Whether a decision is the first on its arrival."""
        same = decisions.c.dataset == decided.dataset, decisions.c.arrival == decided.arrival
        return not self._rows(sa.select(decisions.c.id).where(*same, decisions.c.id < decided.id).limit(1))

    def shipped(self, dataset: str, sink: str) -> Sequence[tuple[str, int, datetime]]:
        """Each record and decision that a sink was brought up to, with the time from which others could read that."""
        own = of_dataset(shipments, dataset), shipments.c.sink == sink, shipments.c.decision > 0
        columns = shipments.c.dataset, shipments.c.decision, shipments.c.at
        return self._rows(sa.select(*columns).where(*own).order_by(shipments.c.id))
