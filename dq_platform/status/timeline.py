"""What has become of each version of a dataset, and when each was being served."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from dq_platform.model import acts
from dq_platform.model.acts import Act
from dq_platform.model.modes import Append, Mode
from dq_platform.model.records import RETRACTED, SUPERSEDED
from dq_platform.record import notes
from dq_platform.record.dataset_record import Record
from dq_platform.record.decisions import StoredDecision
from dq_platform.record.notes import Note
from dq_platform.record.versions import Arrival


@dataclass(frozen=True)
class VersionStatus:
    """What has become of one arrival of a version."""

    id: str
    source: str
    arrival: int
    arrived_at: datetime
    decision: StoredDecision | None
    dismissed: bool
    filled: bool
    """It was held, and later versions have made up for it."""
    override: Act | None
    """The override that it has, unless it has since passed the gate without one."""

    @property
    def promoted(self) -> bool:
        """Whether it was promoted and has not been retracted."""
        return bool(self.decision and self.decision.promoted)

    @property
    def reason(self) -> str | None:
        """Why it is not served, once the gate has decided."""
        return self.decision.reason if self.decision else None

    @property
    def message(self) -> str:
        """What the gate said."""
        return self.decision.message if self.decision else ""

    @property
    def settled(self) -> bool:
        """Whether it is not served, and nothing more is to be done about that."""
        return self.reason in (SUPERSEDED, RETRACTED) or (not self.promoted and (self.dismissed or self.filled))

    @property
    def is_waiting(self) -> bool:
        """Whether it has landed and has yet to meet the gate."""
        return not (self.decision or self.settled)


@dataclass(frozen=True)
class Commit:
    """A decision that changed what is served, with the Delta version that readers then saw."""

    decision: StoredDecision
    delta_version: int


@dataclass(frozen=True)
class ServedInterval:
    """One stretch of time in which a version was served."""

    promotion: StoredDecision
    start: Commit
    """The promotion, or the retraction that brought its rows back."""
    end: Commit | None = None

    def shows(self, decision: int) -> bool:
        """Whether the version was served just after the decision of this id."""
        return self.start.decision.id <= decision and not (self.end and self.end.decision.id <= decision)

    def covers(self, delta_version: int) -> bool:
        """Whether this Delta version has the version's rows."""
        return self.start.delta_version <= delta_version and not (self.end and self.end.delta_version <= delta_version)


@dataclass(frozen=True)
class Timeline:
    """A pure function of a dataset's arrivals, decisions, acts and notes. All lists come oldest first."""

    mode: Mode
    arrivals: Sequence[Arrival]
    decisions: Sequence[StoredDecision]
    acts: Sequence[Act]
    notes: Sequence[Note]

    @classmethod
    def read(cls, record: Record, mode: Mode | None = None) -> "Timeline":
        """Reads the record. Without a `mode`, it is the one in which the table has been served."""
        with record.database.reading():
            decisions = record.decisions.all()  # first, so that each has its arrival
            return cls(
                mode or record.decisions.mode() or Append(),
                record.versions.arrivals(),
                decisions,
                record.acts.of(acts.DISMISS, acts.OVERRIDE, acts.OVERRIDE_ENDED),
                record.notes.of(notes.FILLED, notes.REOPENED),
            )

    @cached_property
    def _every(self) -> list[VersionStatus]:
        decided = {each.arrival: each for each in self.decisions}
        dismissed = {act.arrival for act in self.acts if act.kind == acts.DISMISS}
        filled = {note.arrival: note.kind == notes.FILLED for note in self.notes}
        last = {act.arrival: act for act in self.acts if act.kind != acts.DISMISS}
        overrides = {arrival: act for arrival, act in last.items() if act.kind == acts.OVERRIDE}
        return [
            VersionStatus(
                it.version,
                it.source,
                it.id,
                it.at,
                decided.get(it.id),
                it.id in dismissed,
                filled.get(it.id, False),
                overrides.get(it.id),
            )
            for it in self.arrivals
        ]

    @cached_property
    def latest(self) -> dict[str, VersionStatus]:
        """Each version's last arrival, by its id, in the order of those arrivals."""
        last = {each.id: each.arrival for each in self._every}
        return {each.id: each for each in self._every if each.arrival == last[each.id]}

    @cached_property
    def versions(self) -> list[VersionStatus]:
        """Each version's last arrival, and any earlier one that is still promoted."""
        return [each for each in self._every if each.promoted or each is self.latest[each.id]]

    @cached_property
    def promoted(self) -> list[VersionStatus]:
        """The arrivals that were promoted and have not been retracted."""
        return [each for each in self.versions if each.promoted]

    @cached_property
    def served(self) -> list[VersionStatus]:
        """The arrivals that make up the table now."""
        return self.mode.in_effect(self.promoted)

    @cached_property
    def held(self) -> list[VersionStatus]:
        """The held versions that still matter. A newer snapshot makes the ones before it moot."""
        newest = self.promoted[-1:]
        held = (each for each in self.versions if each.reason and not each.settled)
        return [each for each in held if self.mode.outlasts(each, [p for p in newest if p.arrival > each.arrival])]

    @cached_property
    def waiting(self) -> list[VersionStatus]:
        """The versions that have landed and have no decision."""
        return [each for each in self.versions if each.is_waiting]

    @cached_property
    def commits(self) -> list[Commit]:
        """The promotions, retractions and erasures. A repeat that added nothing is none."""
        found: list[Commit] = []
        for each in self.decisions:
            if each.delta_version is not None:
                found.append(Commit(each, each.delta_version))
            elif found and each.promoted and not each.repeat:
                found.append(Commit(each, found[-1].delta_version))
        return found

    @cached_property
    def unretracted(self) -> list[StoredDecision]:
        """The promotions among the commits that have not been retracted."""
        retracted = {each.decision.arrival for each in self.commits if each.decision.retracts}
        return [
            each.decision for each in self.commits if each.decision.promoted and each.decision.arrival not in retracted
        ]

    @cached_property
    def intervals(self) -> list[ServedInterval]:
        """When each version was served, in the order in which they began."""
        found: list[ServedInterval] = []
        serving: dict[int, int] = {}
        promoted: dict[int, StoredDecision] = {}
        arrivals: dict[str, int] = {}
        for commit in self.commits:
            decision, last = commit.decision, next(reversed(serving), 0)
            shown: dict[int, bool] = {}
            if decision.promoted:
                promoted[decision.arrival], arrivals[decision.version] = decision, decision.arrival
                shown = {} if decision.effect or self.mode.outlasts(last, [decision.arrival]) else {last: False}
            elif promoted.pop(decision.arrival, None):
                shown = {decision.arrival: False}
            if decision.effect:  # a set of changes is served for as long as one of them is the latest to its key
                counts = decision.effect["current"].items()
                shown = {arrivals[id]: rows > 0 for id, rows in counts if arrivals.get(id) in promoted} | shown
            elif promoted and (decision.promoted or not self.mode.keeps_rows):
                shown[next(reversed(promoted))] = True
            for arrival, is_shown in shown.items():
                if is_shown and arrival not in serving:
                    serving[arrival] = len(found)
                    found.append(ServedInterval(promoted[arrival], commit))
                elif not is_shown and (at := serving.pop(arrival, None)) is not None:
                    found[at] = replace(found[at], end=commit)
        return found

    @cached_property
    def serving(self) -> list[ServedInterval]:
        """The intervals that have not ended."""
        return [each for each in self.intervals if not each.end]

    def last_loss(self, of_a_key: bool) -> int:
        """The id of the last decision after which a value that others relied on may have been gone, or 0.

        A table's first commit counts, since whatever was judged before it was compared with another table.
        """

        def may_lose(it: StoredDecision) -> bool:
            if it.effect:
                return bool(it.rewrites or it.effect["deleted"] or (it.effect["updated"] and not of_a_key))
            return it.rewrites and not it.retracts

        ends = [each.end.decision.id for each in self.intervals if each.end and not each.end.decision.effect]
        losses = [each.decision.id for each in self.commits if may_lose(each.decision)]
        return max([0, *ends, *losses, *(each.decision.id for each in self.commits[:1])])

    def last_sound(self, troubled: Collection[int]) -> tuple[Commit, StoredDecision] | None:
        """The last commit that showed no troubled or retracted arrival, with the newest promotion that it showed."""
        unsound = {*troubled, *(each.decision.arrival for each in self.commits if each.decision.retracts)}
        avoided = [each for each in self.intervals if each.promotion.arrival in unsound]
        # Several decisions may share a Delta commit, and readers only ever saw what the last of them left.
        # Retracting a version that never changed the table leaves what the one before it left.
        last: dict[int, int] = {}
        wrote = {each.arrival for each in self.decisions if each.promoted and each.delta_version is not None}
        for it in self.decisions:
            is_idle = it.retracts and it.arrival not in wrote and it.delta_version in last
            if it.delta_version is not None and not is_idle:
                last[it.delta_version] = it.id
        for commit in reversed(self.commits):
            id = commit.decision.id
            if id < last[commit.delta_version] or any(each.shows(id) for each in avoided):
                continue
            if shown := [each.promotion for each in self.intervals if each.shows(id)]:
                return commit, max(shown, key=lambda promotion: promotion.id)
        return None
