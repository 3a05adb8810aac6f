"""Reads the records of all datasets together."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from dq_platform.model import acts as kinds
from dq_platform.model.dataset import schema_of_record
from dq_platform.model.records import ERASED, QUARANTINE, RETRACTED
from dq_platform.record.attempts import REQUEST, SWEEP
from dq_platform.record.database import Database
from dq_platform.record.notes import FILLED
from dq_platform.record.queries import Queries
from dq_platform.record.schema import acts, arrivals, attempts, decisions, files, judgements, notes, verdicts
from dq_platform.record.verdicts import StoredVerdict


def verdict_json(row: StoredVerdict) -> dict[str, Any]:
    """A verdict as the State API gives it."""
    own = {key: value for key, value in vars(row).items() if key != "judgement"}
    return own | {"dataset": row.dataset.partition("@")[0], "schema_v": schema_of_record(row.dataset)}


class Overview(Queries):
    """Answers the questions that span datasets."""

    def __init__(self, database: Database) -> None:
        super().__init__(database, kinds.WHOLE_PROJECT)

    def verdicts_after(self, cursor: int, most: int) -> list[StoredVerdict]:
        """The verdicts after an id. Ids grow in the order of commits, so a cursor passes over nothing."""
        page = sa.select(verdicts).where(verdicts.c.id > cursor).order_by(verdicts.c.id).limit(most)
        return list(map(StoredVerdict.of, self._rows(page)))

    def decisions_after(self, cursor: int, most: int) -> Sequence[Any]:
        """The decisions on versions after an id."""
        return self._rows(
            sa.select(decisions)
            .where(decisions.c.id > cursor, decisions.c.arrival > 0)
            .order_by(decisions.c.id)
            .limit(most)
        )

    def first_arrivals(self) -> dict[str, datetime]:
        """When the first version of each record came."""
        firsts = sa.select(arrivals.c.dataset, sa.func.min(arrivals.c.at)).group_by(arrivals.c.dataset)
        return {record: moment for record, moment in self._rows(firsts)}  # noqa: C416

    def with_quarantine(self, before: datetime) -> set[str]:
        """The records that had rows quarantined before then."""
        found = sa.select(files.c.dataset).where(files.c.layer == QUARANTINE, files.c.at < before).distinct()
        return {row.dataset for row in self._rows(found)}

    def waiting(self) -> Sequence[Any]:
        """Versions that have landed, and have neither a decision nor a person's dismissal."""
        mine, later = arrivals.alias(), arrivals.alias()
        decided = sa.exists().where(decisions.c.dataset == mine.c.dataset, decisions.c.arrival == mine.c.id)
        settled = sa.select(acts.c.arrival).where(acts.c.kind == kinds.DISMISS)
        filled = sa.select(notes.c.arrival).where(notes.c.kind == FILLED)
        again = sa.exists().where(
            later.c.dataset == mine.c.dataset, later.c.version == mine.c.version, later.c.id > mine.c.id
        )
        return self._rows(
            sa.select(mine.c.dataset, mine.c.at).where(
                ~decided, mine.c.id.not_in(settled), mine.c.id.not_in(filled), ~again
            )
        )

    def judged_since(self, moment: datetime) -> Sequence[Any]:
        """The first judgement of each arrival that was judged since then, with the time of that arrival."""
        earlier = judgements.alias()
        again = sa.exists().where(
            earlier.c.dataset == judgements.c.dataset,
            earlier.c.version == judgements.c.version,
            earlier.c.arrival == judgements.c.arrival,
            earlier.c.id < judgements.c.id,
        )
        query = sa.select(judgements, arrivals.c.at.label("arrived_at")).join(
            arrivals, arrivals.c.id == judgements.c.arrival
        )
        return self._rows(query.where(judgements.c.at > moment, ~again))

    def holds(self) -> Sequence[Any]:
        """How many versions each dataset has had held, by reason."""
        counted = sa.select(decisions.c.dataset, decisions.c.reason, sa.func.count(decisions.c.arrival.distinct()))
        return self._rows(
            counted.where(decisions.c.reason.not_in([RETRACTED, ERASED])).group_by(
                decisions.c.dataset, decisions.c.reason
            )
        )

    def requests_by(self, sensor: str) -> int:
        """How many runs a sensor has asked for."""
        counted = sa.select(sa.func.count()).where(attempts.c.kind == REQUEST, attempts.c.actor == sensor)
        return int(self._rows(counted)[0][0])

    def first_sweep(self) -> datetime | None:
        """When a sweeper first ran."""
        rows = self._rows(sa.select(attempts.c.at).where(attempts.c.kind == SWEEP).order_by(attempts.c.id).limit(1))
        return rows[0].at if rows else None

    def last_sweep(self, location: str | None = None) -> datetime | None:
        """When a sweeper last ran, or that of one code location. The main one's name is empty."""
        row = self._latest(attempts, attempts.c.kind == SWEEP, *[attempts.c.work == location] * (location is not None))
        return row.at if row else None
