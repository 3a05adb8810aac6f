"""Reads what a dataset's deliveries were like: their profiles, columns, times and costs."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from dq_platform.model.dataset import schema_of_record
from dq_platform.model.records import ACCEPTED, COLUMNS_CHECK, OUR_OWN, Heading, Verdict
from dq_platform.record.queries import Queries, typed
from dq_platform.record.schema import (
    arrivals,
    assertion_versions,
    decisions,
    judgements,
    profiles,
    sightings,
    verdicts,
)

_PAGE, _MOST_HEADINGS = 32, 1000


@dataclass(frozen=True)
class PastDelivery:
    """A promoted version that brought something new."""

    version: str
    came: datetime
    arrival: int
    judgement: int


class PastDeliveries(Queries):
    """Reads what new versions are compared with. `before` is a decision's id, for the record as it stood then."""

    def _deliveries(self, before: int | None, *columns: Any) -> Any:
        """A query for promoted versions that brought something new, newest first. A replay is no delivery."""
        return (
            self._promotions(decisions.c.version, before)
            .add_columns(sa.func.coalesce(arrivals.c.stored_at, arrivals.c.at).label("came"), *columns)
            .join(arrivals, arrivals.c.id == decisions.c.arrival)
            .where(~decisions.c.repeat, arrivals.c.kind.not_in((*OUR_OWN, ACCEPTED)))
            .order_by(decisions.c.id.desc())
        )

    def profiled(self, before: int | None = None) -> Iterator[PastDelivery]:
        """The deliveries that have a profile, newest first. They are read as they are wanted."""
        query = self._deliveries(before, decisions.c.arrival, decisions.c.judgement).join(
            profiles, profiles.c.judgement == decisions.c.judgement
        )
        offset = 0
        while page := self._rows(query.limit(_PAGE).offset(offset)):
            yield from (typed(PastDelivery, row) for row in page)
            offset += _PAGE

    def profiles(self, of_judgements: Collection[int]) -> dict[int, Any]:
        """The profiles of these judgements, as JSON."""
        return {row.judgement: row.profile for row in self._all(profiles, profiles.c.judgement.in_(of_judgements))}

    def reports(self, most: int, before: int | None = None) -> list[dict[str, Any]]:
        """The reports of the newest deliveries, as JSON."""
        query = self._deliveries(before, judgements.c.report).join(
            judgements, judgements.c.token == decisions.c.judgement
        )
        return [row.report for row in self._rows(query.limit(most))]

    def headings(self, before: int | None) -> Iterator[list[Heading]]:
        """The columns that each of the last deliveries had, newest first. They are read as they are wanted."""
        query = self._deliveries(before, judgements.c.report["headings"].label("headings")).join(
            judgements, judgements.c.token == decisions.c.judgement
        )
        for page in (query.limit(1), query.offset(1).limit(_MOST_HEADINGS)):
            yield from ([Heading(*each) for each in row.headings or ()] for row in self._rows(page))

    def last_delivery(self, resent_counts: bool, before: int | None = None) -> datetime | None:
        """When the newest delivery came. With `resent_counts`, sending what is already served confirms it."""
        came = [row.came for row in self._rows(self._deliveries(before).limit(1))]
        if resent_counts and came:
            served = self._rows(self._promotions(decisions.c.version, before).order_by(decisions.c.id.desc()).limit(1))
            came.append(self._latest(sightings, sightings.c.version == served[0].version).at)
        return max(came, default=None)

    def last_verdict(self, assertion: str, version: str, before: int | None = None) -> Verdict | None:
        """One rule's latest verdict on the version that was promoted last."""
        served = self._promotions(decisions.c.judgement, before).order_by(decisions.c.id.desc()).limit(1)
        row = self._latest(
            verdicts,
            verdicts.c.judgement == served.scalar_subquery(),
            verdicts.c.assertion == assertion,
            verdicts.c.assertion_version == version,
        )
        return typed(Verdict, row) if row else None

    def last_measurement(self, assertion: str, of_any_version: bool, before: int | None = None) -> Verdict | None:
        """The latest verdict with a measured value, on the version that was promoted last or on any that was."""
        promoted = self._promotions(decisions.c.judgement, before)
        among = promoted if of_any_version else promoted.order_by(decisions.c.id.desc()).limit(1)
        conditions = (
            verdicts.c.judgement.in_(among),
            verdicts.c.assertion == assertion,
            verdicts.c.measured.is_not(None),
        )
        row = self._latest(verdicts, *conditions)
        return typed(Verdict, row) if row else None

    def last_promoted(self, kind: str) -> str | None:
        """The newest promoted version of a kind."""
        query = self._promotions(decisions.c.version).join(arrivals, arrivals.c.id == decisions.c.arrival)
        found = self._rows(query.where(arrivals.c.kind == kind).order_by(decisions.c.id.desc()).limit(1))
        return str(found[0].version) if found else None

    def shapes(self) -> Iterator[tuple[str, datetime, str, Any]]:
        """For each promotion under any `schema_v` that changed the columns: its time, version and their definition."""
        published = assertion_versions
        same = (published.c[name] == verdicts.c[name] for name in ("dataset", "assertion", "assertion_version"))
        is_ours = self._of_any_schema(decisions)
        query = (
            sa.select(decisions.c.dataset, decisions.c.at, decisions.c.version, published.c.id, published.c.definition)
            .join(verdicts, (verdicts.c.judgement == decisions.c.judgement) & (verdicts.c.assertion == COLUMNS_CHECK))
            .join(published, sa.and_(*same))
            .where(is_ours, decisions.c.reason.is_(None), decisions.c.delta_version.is_not(None))
        )
        for _, rows in groupby(self._rows(query.order_by(decisions.c.id)), key=lambda row: row.id):
            first = next(rows)
            yield schema_of_record(first.dataset), first.at, first.version, first.definition

    def signs_of_life(self, resent_counts: bool, most: int) -> list[datetime]:
        """When versions were judged, newest first."""
        tables = (judgements, sightings) if resent_counts else (judgements,)
        recent = (self._rows(self._of(each, each.c.at).order_by(each.c.id.desc()).limit(most)) for each in tables)
        return sorted((row.at for rows in recent for row in rows), reverse=True)[:most]
