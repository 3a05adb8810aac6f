"""Reads the record of one dataset."""

import json
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from dq_platform.model import acts as kinds
from dq_platform.model.acts import Act
from dq_platform.model.errors import NotFound
from dq_platform.model.records import (
    PARDON,
    REPLAY,
    RETRACTED,
    Commit,
    Judgement,
    Report,
    Ruling,
    Standing,
    Verdict,
    Version,
)
from dq_platform.record import schema
from dq_platform.record.queries import Queries, act_of
from dq_platform.record.schema import acts, arrivals, decisions, judgements, verdicts, versions

SHORTEST_PREFIX = 4
_CHANGES_SILVER = decisions.c.reason.is_(None) | (decisions.c.reason == RETRACTED)


def _judgement(row: Any) -> Judgement:
    return Judgement(row.token, row.version, row.arrival, row.run_id, row.basis, Report.from_json(row.report))


def _standing(arrival: Any, last: Any, is_settled: bool, override: str | None) -> Standing:
    delivery = arrival.version, arrival.source, arrival.id
    if last is None:
        return Standing(*delivery, is_settled)
    # A late snapshot that lost to a newer one leaves nothing to wait for.
    is_settled = last.reason in ("superseded", RETRACTED) or (is_settled and last.reason is not None)
    doubt = None if override else last.doubt
    return Standing(
        *delivery, is_settled, True, last.reason, last.message, last.repeat, doubt, override == kinds.OVERRIDE
    )


class Ledger(Queries):
    def stored(self, version: str) -> Any:
        return self._latest(versions, versions.c.version == version)

    def version(self, id: str) -> Version:
        stored, arrival = self.stored(id), self._latest(arrivals, arrivals.c.version == id)
        if arrival is None:
            raise NotFound(f"{self.dataset} has no version {id}.")
        delivery = arrival.id, arrival.at, arrival.kind, arrival.stored_at
        return Version(self.dataset, id, arrival.source, stored.bronze, stored.size, *delivery)

    def find_version(self, name: str, prefer: Collection[str] = ()) -> Version:
        """By its id, enough of its start, or the name of its file."""
        named = self._of(arrivals, arrivals.c.version).where(arrivals.c.source == name)
        starts = versions.c.version.startswith(name, autoescape=True) if len(name) >= SHORTEST_PREFIX else sa.false()
        query = self._of(versions).where(starts | versions.c.version.in_(named)).order_by(versions.c.id.desc())
        found = [row.version for row in self._rows(query.limit(1000))] if name.isprintable() else []
        found = [each for each in found if each in prefer] or found
        if not found:
            raise NotFound(f"{self.dataset} has no version {name}. `dq verdicts {self.dataset}` lists them.")
        if len(found) > 1:
            raise NotFound(
                f"More than one version of {self.dataset} goes by {name}. The newest: {', '.join(found[:5])}."
            )
        return self.version(found[0])

    def sightings(self) -> dict[str, tuple[str, str]]:
        """For each source file, its stamp and version when it was last taken."""
        rows = self._rows(self._of(schema.sightings).order_by(schema.sightings.c.id))
        return {row.origin: (row.stamp, row.version) for row in rows}

    def version_last_seen_in(self, origin: str) -> Version | None:
        sighting = self._latest(schema.sightings, schema.sightings.c.origin == origin)
        return self.version(sighting.version) if sighting else None

    def judgement(self, version: Version) -> Judgement | None:
        row = self._latest(judgements, judgements.c.version == version.id, judgements.c.arrival == version.arrival)
        return _judgement(row) if row else None

    def judgement_by_id(self, id: int) -> Judgement | None:
        row = self._latest(judgements, judgements.c.token == id)
        return _judgement(row) if row else None

    def rulings(self, judgement: Judgement) -> list[Ruling]:
        """The latest for each version of each assertion, as they were when the gate decided."""
        own = self._of(verdicts).where(verdicts.c.judgement == judgement.id, ~verdicts.c.retroactive)
        latest = {(row.assertion, row.assertion_version): row for row in self._rows(own.order_by(verdicts.c.id))}
        return [
            Ruling(
                Verdict(r.assertion, r.assertion_version, r.outcome, r.detail, r.measured, r.fraction, r.evidence),
                r.action,
                r.status,
            )
            for r in latest.values()
        ]

    def was_checked(self, judgement: Judgement, assertion: str, run_id: str) -> bool:
        conditions = (
            verdicts.c.judgement == judgement.id,
            verdicts.c.assertion == assertion,
            verdicts.c.run_id == run_id,
        )
        return self._latest(verdicts, *conditions) is not None

    def verdicts(self, version: str | None = None) -> list[dict[str, Any]]:
        query = self._of(verdicts).order_by(verdicts.c.id)
        rows = self._rows(query if version is None else query.where(verdicts.c.version == version))
        return [
            {name: value for name, value in row._asdict().items() if name not in ("id", "judgement")} for row in rows
        ]

    def decision(self, arrival: int) -> Any:
        return self._latest(decisions, decisions.c.arrival == arrival)

    def last_promotion(self, before: int | None = None) -> Any:
        return self._latest(decisions, self._is_promotion(before))

    def last_change(self) -> int | None:
        """The id of the last decision that promoted or retracted."""
        row = self._latest(decisions, _CHANGES_SILVER)
        return row.id if row else None

    def mode(self) -> str | None:
        row = self._latest(decisions, _CHANGES_SILVER)
        return row.mode if row else None

    def was_held(self, version: str) -> bool:
        return self._latest(decisions, decisions.c.version == version, decisions.c.reason.is_not(None)) is not None

    def was_ever_promoted(self) -> bool:
        return self.last_change() is not None

    def promoted_judgements(self, version: str) -> set[int]:
        """Retracted ones too."""
        query = self._of(decisions, decisions.c.judgement).where(decisions.c.version == version, _CHANGES_SILVER)
        return {row.judgement for row in self._rows(query)}

    def commits(self) -> list[Commit]:
        """Oldest first. One that added no rows has the Delta version of the one before it."""
        query = self._of(decisions, decisions, arrivals.c.at.label("arrived_at"), arrivals.c.kind).join(
            arrivals, arrivals.c.id == decisions.c.arrival
        )
        overridden, found = self.arrivals_with(kinds.OVERRIDE), list[Commit]()
        for row in self._rows(query.where(_CHANGES_SILVER).order_by(decisions.c.id)):
            if row.delta_version is not None or (found and not row.repeat):
                delta_version = found[-1].delta_version if row.delta_version is None else row.delta_version
                about = row.id, row.version, row.arrival, row.judgement, row.at, row.arrived_at, delta_version
                doubt = None if row.arrival in overridden else row.doubt
                found.append(Commit(*about, row.reason == RETRACTED, doubt, row.kind in (REPLAY, PARDON)))
        return found

    def as_promoted(self, commits: Sequence[Commit]) -> list[tuple[Version, Judgement]]:
        """In two queries, however many they are."""
        first = min((commit.arrival for commit in commits), default=0)
        same = (versions.c.dataset == arrivals.c.dataset) & (versions.c.version == arrivals.c.version)
        came = (
            self._of(arrivals, arrivals, versions.c.bronze, versions.c.size)
            .join(versions, same)
            .where(arrivals.c.id >= first)
        )
        delivered = {
            row.id: Version(
                self.dataset, row.version, row.source, row.bronze, row.size, row.id, row.at, row.kind, row.stored_at
            )
            for row in self._rows(came)
        }
        judged = {row.token: row for row in self._rows(self._of(judgements).where(judgements.c.arrival >= first))}
        return [(delivered[commit.arrival], _judgement(judged[commit.judgement])) for commit in commits]

    def unfinished_retractions(self) -> list[Act]:
        done = self._of(decisions, decisions.c.arrival).where(decisions.c.reason == RETRACTED)
        return list(
            map(act_of, self._rows(self._of(acts).where(acts.c.kind == kinds.RETRACT, acts.c.arrival.not_in(done))))
        )

    def gaps(self) -> list[Act]:
        """On promoted versions that lost rows to a retraction, and have not been made up for since."""
        last = {act.arrival: act for act in self.acts(kinds.GAP, kinds.RETRACT, *kinds.SETTLING)}
        return [act for act in last.values() if act.kind == kinds.GAP]

    def first_arrival(self) -> datetime | None:
        first = self._rows(self._of(arrivals, arrivals.c.at).order_by(arrivals.c.id).limit(1))
        return first[0].at if first else None

    def promoted_versions(self, before: int | None = None) -> list[str]:
        return [
            row.version for row in self._rows(self._promotions(decisions.c.version, before).order_by(decisions.c.id))
        ]

    def conventions(self, before: int | None = None) -> dict[str, set[str]]:
        promoted = judgements.c.token.in_(self._promotions(decisions.c.judgement, before))
        found: dict[str, set[str]] = {}
        for row in self._rows(self._of(judgements, judgements.c.conventions).where(promoted).distinct()):
            for column, setting in json.loads(row.conventions).items():
                found.setdefault(column, set()).update(setting.values())
        return found

    def digests(self, start: str, before: int | None = None) -> dict[str, set[str]]:
        """By promoted version, for those whose first digest starts so."""
        promoted = judgements.c.token.in_(self._promotions(decisions.c.judgement, before))
        first = self._of(judgements, judgements.c.version, judgements.c.digest).where(
            promoted, judgements.c.digest.startswith(start)
        )
        found = {row.version: {row.digest} for row in self._rows(first)}
        for row in self._rows(self._of(acts).where(acts.c.kind == kinds.DIGEST, acts.c.reason.startswith(start))):
            found.get(row.version, set()).add(row.reason)
        return found

    def judgements_since(self, moment: datetime) -> list[Judgement]:
        """The latest for each version that has arrived since then."""
        recent = self._of(arrivals, arrivals.c.id).where(arrivals.c.at > moment)
        rows = self._rows(self._of(judgements).where(judgements.c.arrival.in_(recent)).order_by(judgements.c.id))
        return [_judgement(row) for row in {row.version: row for row in rows}.values()]

    def acts(self, *of_kinds: str) -> list[Act]:
        return list(map(act_of, self._rows(self._of(acts).where(acts.c.kind.in_(of_kinds)).order_by(acts.c.id))))

    def last_act(self, *of_kinds: str, **equal: Any) -> Any:
        return self._latest(acts, acts.c.kind.in_(of_kinds), *(acts.c[name] == value for name, value in equal.items()))

    def arrivals_with(self, *of_kinds: str) -> set[int]:
        return {row.arrival for row in self._rows(self._of(acts, acts.c.arrival).where(acts.c.kind.in_(of_kinds)))}

    def attempts(self, work: str) -> int:
        counted = self._of(acts, sa.func.count()).where(acts.c.kind == kinds.ATTEMPT, acts.c.reason == work)
        return int(self._rows(counted)[0][0])

    def watched_pin(self, version: str) -> int | None:
        """A watched table's compactions are sightings of the version before them, and move its number on."""
        # A table that was made again has another id, and its numbers mean other data.
        if self._latest(schema.sightings).version.split("-v")[0] != version.split("-v")[0]:
            return None
        return int(self._latest(schema.sightings, schema.sightings.c.version == version).stamp)

    def halted_by(self) -> str | None:
        last = self.last_act(kinds.HALT, kinds.RESUME)
        return str(last.reason) if last and last.kind == kinds.HALT else None

    def standings(self, with_served: bool = False) -> list[Standing]:
        """Each version's latest delivery, oldest first. `with_served` adds earlier ones that were promoted."""
        every = self._rows(self._of(arrivals).order_by(arrivals.c.id))
        latest = {row.version: row.id for row in every}
        decided = {row.arrival: row for row in self._rows(self._of(decisions).order_by(decisions.c.id))}
        settled = self.arrivals_with(*kinds.SETTLING)
        overrides = {act.arrival: act.kind for act in self.acts(kinds.OVERRIDE, kinds.VINDICATED)}
        found = (_standing(row, decided.get(row.id), row.id in settled, overrides.get(row.id)) for row in every)
        return [each for each in found if each.arrival == latest[each.id] or (with_served and each.promoted)]
