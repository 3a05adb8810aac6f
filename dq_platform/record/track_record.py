"""Reads what a dataset's deliveries were like: their profiles, columns, times and costs."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from dq_platform.model.acts import ASK, PIN, READ
from dq_platform.model.dataset import schema_of_record
from dq_platform.model.records import COLUMNS_CHECK, PARDON, REPLAY, Heading
from dq_platform.record.queries import Queries
from dq_platform.record.schema import (
    acts,
    arrivals,
    assertion_versions,
    decisions,
    files,
    judgements,
    profiles,
    sightings,
    verdicts,
)

_PAGE = 32


class TrackRecord(Queries):
    def _deliveries(self, before: int | None, *columns: Any) -> Any:
        """Those that were promoted and brought something new, newest first. A replay is no delivery."""
        return (
            self._promotions(decisions.c.version, before)
            .add_columns(sa.func.coalesce(arrivals.c.stored_at, arrivals.c.at).label("came"), *columns)
            .join(arrivals, arrivals.c.id == decisions.c.arrival)
            .where(~decisions.c.repeat, arrivals.c.kind.not_in((REPLAY, PARDON)))
            .order_by(decisions.c.id.desc())
        )

    def profiles(self, before: int | None) -> Iterator[tuple[str, datetime, Any]]:
        query = self._deliveries(before, profiles.c.profile).join(
            profiles, profiles.c.judgement == decisions.c.judgement
        )
        offset = 0
        while page := self._rows(query.limit(_PAGE).offset(offset)):
            yield from ((row.version, row.came, row.profile) for row in page)
            offset += _PAGE

    def profile(self, judgement: int) -> Any:
        row = self._latest(profiles, profiles.c.judgement == judgement)
        return row and row.profile

    def reports(self, most: int, before: int | None = None) -> list[dict[str, Any]]:
        query = self._deliveries(before, judgements.c.report).join(
            judgements, judgements.c.token == decisions.c.judgement
        )
        return [row.report for row in self._rows(query.limit(most))]

    def headings(self, before: int | None) -> list[Heading]:
        return [Heading(*each) for report in self.reports(1, before) for each in report.get("headings", [])]

    def last_delivery(self, resent_counts: bool, before: int | None = None) -> datetime | None:
        """With `resent_counts`, sending what is already served confirms it."""
        came = [row.came for row in self._rows(self._deliveries(before).limit(1))]
        if resent_counts and came:
            served = self._rows(self._promotions(decisions.c.version, before).order_by(decisions.c.id.desc()).limit(1))
            came.append(self._latest(sightings, sightings.c.version == served[0].version).at)
        return max(came, default=None)

    def last_verdict(self, assertion: str, version: str, before: int | None = None) -> Any:
        """On the version that was promoted last."""
        served = self._promotions(decisions.c.judgement, before).order_by(decisions.c.id.desc()).limit(1)
        return self._latest(
            verdicts,
            verdicts.c.judgement == served.scalar_subquery(),
            verdicts.c.assertion == assertion,
            verdicts.c.assertion_version == version,
        )

    def last_measurement(self, assertion: str, of_any_version: bool, before: int | None = None) -> Any:
        """The latest verdict with a measured value, on the version that was promoted last or on any that was."""
        promoted = self._promotions(decisions.c.judgement, before)
        among = promoted if of_any_version else promoted.order_by(decisions.c.id.desc()).limit(1)
        conditions = (
            verdicts.c.judgement.in_(among),
            verdicts.c.assertion == assertion,
            verdicts.c.measured.is_not(None),
        )
        return self._latest(verdicts, *conditions)

    def last_promoted(self, kind: str) -> str | None:
        query = self._promotions(decisions.c.version).join(arrivals, arrivals.c.id == decisions.c.arrival)
        found = self._rows(query.where(arrivals.c.kind == kind).order_by(decisions.c.id.desc()).limit(1))
        return str(found[0].version) if found else None

    def shapes(self) -> Iterator[tuple[str, datetime, str, Any]]:
        """For each promotion under any `schema_v` that changed the columns: its time, version and their definition."""
        published = assertion_versions
        same = (published.c[name] == verdicts.c[name] for name in ("dataset", "assertion", "assertion_version"))
        is_ours = (decisions.c.dataset == self.dataset) | decisions.c.dataset.startswith(
            f"{self.dataset}@", autoescape=True
        )
        query = (
            sa.select(decisions.c.dataset, decisions.c.at, decisions.c.version, published.c.id, published.c.definition)
            .join(verdicts, (verdicts.c.judgement == decisions.c.judgement) & (verdicts.c.assertion == COLUMNS_CHECK))
            .join(published, sa.and_(*same))
            .where(is_ours, decisions.c.reason.is_(None), decisions.c.delta_version.is_not(None))
        )
        for _, rows in groupby(self._rows(query.order_by(decisions.c.id)), key=lambda row: row.id):
            first = next(rows)
            yield schema_of_record(first.dataset), first.at, first.version, first.definition

    def placements(self) -> Sequence[Any]:
        """The files of each arrival's last decision, with its time."""
        last = self._of(decisions, sa.func.max(decisions.c.id)).group_by(decisions.c.arrival).correlate(None)
        query = self._of(decisions, decisions.c.arrival, decisions.c.at, files.c.layer, files.c.partition).where(
            decisions.c.id.in_(last)
        )
        return self._rows(query.join(files, files.c.judgement == decisions.c.judgement))

    def signs_of_life(self, resent_counts: bool, most: int) -> list[datetime]:
        """When versions were judged, newest first."""
        tables = (judgements, sightings) if resent_counts else (judgements,)
        recent = (self._rows(self._of(each, each.c.at).order_by(each.c.id.desc()).limit(most)) for each in tables)
        return sorted((row.at for rows in recent for row in rows), reverse=True)[:most]

    def visits(self, since: datetime) -> dict[str, list[datetime]]:
        """By named consumer, newest first."""
        query = self._of(acts, acts.c.actor, acts.c.at).where(acts.c.kind.in_((PIN, READ, ASK)), acts.c.at > since)
        found: dict[str, list[datetime]] = {}
        for consumer, moment in self._rows(query.order_by(acts.c.id.desc())):
            found.setdefault(consumer, []).append(moment)
        return found

    def spent_since(self, moment: datetime) -> int:
        query = self._of(judgements, judgements.c.report["spent"]).where(judgements.c.at > moment)
        return sum(spent or 0 for (spent,) in self._rows(query))
