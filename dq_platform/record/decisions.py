"""Decisions: each time that a version was promoted, held or retracted."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from dq_platform.model.modes import MODES, Mode
from dq_platform.model.records import ACCEPTED, ERASED, OUR_OWN, RETRACTED, Decision, Effect, Judgement, Ruling
from dq_platform.record.database import Database
from dq_platform.record.queries import Queries, all_typed
from dq_platform.record.schema import arrivals, decisions, judgements
from dq_platform.record.summary import IS_COMMIT


@dataclass(frozen=True)
class StoredDecision(Decision):
    """A decision as the record has it."""

    id: int
    at: datetime
    version: str
    arrival: int
    judgement: int
    repeat: bool
    doubt: str | None
    """`unknown` or `degraded`, if an enforcing assertion could not judge all the rows."""
    delta_version: int | None
    """None if the table did not change."""
    run_id: str
    arrived_at: datetime
    kind: str
    as_of: int
    """The id of the newest decision of any dataset that its judgement knew of."""
    effect: Effect | None = field(default=None, compare=False)
    """Only in merge mode, and for a database table."""

    @property
    def retracts(self) -> bool:
        """Whether it took its version out of the table."""
        return self.reason == RETRACTED and self.delta_version is not None

    @property
    def rewrites(self) -> bool:
        """Whether rows that were served before may have changed or gone, whatever the mode."""
        return self.retracts or self.kind == ACCEPTED or self.reason == ERASED

    @property
    def is_our_own(self) -> bool:
        """Whether a replay or a comparison of keys made its version."""
        return self.kind in OUR_OWN


def doubt_in(rulings: Sequence[Ruling]) -> str | None:
    """`unknown` if an enforcing rule could not run, `degraded` if one only sampled, and otherwise None."""
    outcomes = {ruling.verdict.outcome for ruling in rulings if ruling.in_doubt}
    return "unknown" if "unknown" in outcomes else "degraded" if outcomes else None


_STORED = sa.select(
    *(column for column in decisions.c if column.name not in ("dataset", "mode")),
    sa.func.coalesce(arrivals.c.at, decisions.c.at).label("arrived_at"),
    sa.func.coalesce(arrivals.c.kind, "").label("kind"),
    sa.func.coalesce(judgements.c.as_of, decisions.c.id).label("as_of"),
).select_from(
    decisions.outerjoin(arrivals, arrivals.c.id == decisions.c.arrival).outerjoin(
        judgements, judgements.c.token == decisions.c.judgement
    )
)


def ever_served(database: Database) -> set[str]:
    """The records in which a version has ever been promoted."""
    with database.reading() as connection:
        return set(connection.scalars(sa.select(decisions.c.dataset).where(IS_COMMIT).distinct()))


class Decisions(Queries):
    """Reads and records decisions. `before` is always a decision's id, for the record as it stood then."""

    def _found(self, *conditions: Any, last: bool = False) -> list[StoredDecision]:
        query = _STORED.where(decisions.c.dataset == self.record, *conditions)
        ordered = query.order_by(decisions.c.id.desc()).limit(1) if last else query.order_by(decisions.c.id)
        return all_typed(StoredDecision, self._rows(ordered))

    def all(self) -> list[StoredDecision]:
        """Every decision, oldest first."""
        return self._every(decisions, self._found)

    def on(self, arrival: int) -> StoredDecision | None:
        """The last decision on an arrival."""
        is_at_hand = (self.record, decisions.name) in self.database.recently_read and self._memory()
        found = self.all() if is_at_hand else self._found(decisions.c.arrival == arrival, last=True)
        return next((each for each in reversed(found) if each.arrival == arrival), None)

    def promotions(self, before: int | None = None, versions: Sequence[str] | None = None) -> list[StoredDecision]:
        """The promotions that have not been retracted, oldest first."""
        if versions is not None:
            # Asked for in order, SQLite would walk all of the dataset's decisions.
            own = self._of(decisions, decisions.c.id).where(decisions.c.version.in_(versions)).correlate(None)
            return self._found(self._is_promotion(before), decisions.c.id.in_(own))
        made = [each for each in self.all() if before is None or each.id < before]
        retracted = {each.arrival for each in made if each.reason == RETRACTED}
        return [each for each in made if each.reason is None and each.arrival not in retracted]

    def last_promotion(self, before: int | None = None) -> StoredDecision | None:
        """The newest promotion that has not been retracted."""
        return next(iter(self._found(self._is_promotion(before), last=True)), None)

    def last_that_met_another(self, parent: str, schema_v: str) -> list[int]:
        """The id of the newest promotion, if any, that was judged when this parent had another `schema_v`."""
        met = judgements.c.report["consulted", parent].as_string()
        return [each.id for each in self._found(decisions.c.reason.is_(None), met != schema_v, last=True)]

    def last_change(self) -> int | None:
        """The id of the last decision that promoted or retracted."""
        return self._summary("last_change").last_change  # type: ignore[no-any-return]

    def last_delta_version(self, before: int | None = None) -> int | None:
        """The Delta version that the last promotion or retraction left."""
        earlier = [] if before is None else [decisions.c.id < before]
        row = self._latest(decisions, decisions.c.delta_version.is_not(None), *earlier)
        return row.delta_version if row else None

    def changes_after(self, id: int) -> bool:
        """Whether a later decision than this one has changed the table."""
        return self._latest(decisions, decisions.c.delta_version.is_not(None), decisions.c.id > id) is not None

    def time_of(self, id: int) -> datetime | None:
        """When the decision of this id was made, or else the next one."""
        query = self._of(decisions, decisions.c.at).where(decisions.c.id >= id).order_by(decisions.c.id).limit(1)
        return next((row.at for row in self._rows(query)), None)

    def newest_id(self) -> int:
        """The id of the newest decision of any dataset. Ids grow in the order of commits."""
        return int(self._rows(sa.select(sa.func.max(decisions.c.id)))[0][0] or 0)

    def mode(self) -> Mode | None:
        """The mode in which the table has been served, if it has."""
        return MODES.get(self._summary("mode").mode)

    def was_held(self, version: str) -> bool:
        """Whether the gate has ever held this version."""
        is_hold = decisions.c.version == version, decisions.c.reason.is_not(None)
        return self._may_have("a_hold") and self._latest(decisions, *is_hold) is not None

    def unserved_sources(self) -> set[str]:
        """The names of the arrivals that were held and never promoted. Without any, no timeline has a hold."""
        if not self._may_have("a_hold"):
            return set()
        other = decisions.alias()
        promoted = self._of(other, other.c.id).where(other.c.arrival == decisions.c.arrival, other.c.reason.is_(None))
        held = self._of(decisions, arrivals.c.source).join(arrivals, arrivals.c.id == decisions.c.arrival)
        return {row.source for row in self._rows(held.where(decisions.c.reason.is_not(None), ~promoted.exists()))}

    def promoted_judgements(self, version: str | None = None) -> set[int]:
        """Every judgement that was ever promoted, including retracted ones."""
        query = self._of(decisions, decisions.c.judgement).where(decisions.c.reason.is_(None))
        return {row.judgement for row in self._rows(query.where(decisions.c.version == version) if version else query)}

    def add(
        self,
        judged: Sequence[Judgement],
        decision: Decision,
        mode: Mode,
        run_id: str,
        doubt: str | None = None,
        delta_version: int | None = None,
        effect: Effect | None = None,
    ) -> None:
        """Records one decision about each of these judgements."""
        shared = asdict(decision) | {"run_id": run_id, "doubt": doubt, "mode": mode.name, "effect": effect}
        rows = [
            {"version": each.version, "arrival": each.arrival, "judgement": each.id, "delta_version": delta_version}
            | {"repeat": each.report.nothing_new and decision.promoted, **shared}
            for each in judged
        ]
        for row in rows[:-1]:  # it is that of them all
            row["effect"] = None
        self._insert({decisions: rows}, reaches_far=delta_version is not None or bool(effect))

    def add_erasure(self, mode: Mode, run_id: str, delta_version: int, effect: Effect | None) -> None:
        """Records that rows have been erased, which leaves the table at this Delta version."""
        about = {
            "version": "",
            "arrival": 0,
            "judgement": 0,
            "repeat": False,
            "reason": ERASED,
            "message": "Rows were erased.",
        }
        row = about | {"mode": mode.name, "run_id": run_id, "delta_version": delta_version, "effect": effect}
        self._insert({decisions: [row]}, reaches_far=True)
