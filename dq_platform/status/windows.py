"""Corruption windows: the runs of served versions that a confirmed rule has found to be bad."""

from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from dq_platform.model import acts
from dq_platform.model.acts import Act
from dq_platform.model.dataset import Dataset, schema_of_record
from dq_platform.model.declarations import Declarations
from dq_platform.record.acts import Acts, acts_anywhere
from dq_platform.record.database import Database
from dq_platform.record.dataset_record import Record
from dq_platform.record.decisions import StoredDecision
from dq_platform.record.verdicts import StoredVerdict
from dq_platform.status.dataset_tables import DatasetTables
from dq_platform.status.timeline import Timeline

INSIGHT = "insight."


@dataclass(frozen=True)
class Window:
    """The time in which a dataset served what a confirmed rule fails."""

    opening: Act
    closing: Act | None
    heeds_clearings: bool = True
    """False gives the marks as they would be if nobody had cleared any."""

    @property
    def id(self) -> int:
        """The id of the act that opened it."""
        return self.opening.id

    @property
    def record(self) -> str:
        """The record of the table that it is about."""
        return self.opening.dataset

    @property
    def dataset(self) -> str:
        """The dataset's name."""
        return self.record.partition("@")[0]

    @property
    def is_void(self) -> bool:
        """Whether its rule turned out to be wrong."""
        return bool(self.closing and self.closing.kind == acts.WITHDRAW)

    @property
    def rule(self) -> str:
        """The name of the rule that found it."""
        return str(self.opening.subject)

    def declaration(self, declared: Declarations) -> Dataset:
        """Its dataset. One that has left the project keeps the owner that it had."""
        owner, schema_v = self.opening.detail.get("owner"), schema_of_record(self.record)
        departed = Dataset.model_construct(version=1, name=self.dataset, owner=owner, schema_v=schema_v)
        return declared.dataset(self.dataset) if self.dataset in declared.outlines else departed


def windows(database: Database, also_closed: bool = False) -> list[Window]:
    """The open windows of the whole project, oldest first."""
    found: dict[int, Window] = {}
    for act in acts_anywhere(database, acts.CONFIRM, acts.CLOSE, acts.WITHDRAW):
        if act.kind == acts.CONFIRM:
            found[act.id] = Window(act, None)
        for id in act.detail.get("windows", []):
            found[id] = Window(found[id].opening, act)
    return [window for window in found.values() if also_closed or not window.closing]


def let_through(outcome: str, action: str, judges_rows: bool) -> bool:
    """Whether a promoted version served what a verdict found. An enforcing row rule set its rows aside."""
    return outcome == "fail" and (action == "advise" or not judges_rows)


def false_positives(done: Acts, rule_version: str) -> set[int | None]:
    """The arrivals on which a person has said that this version of a rule was wrong."""
    return {act.arrival for act in done.of(acts.FALSE_POSITIVE) if act.detail["version"] == rule_version}


def accepted_drift(done: Acts, name: str, rule_version: str, until: datetime | None = None) -> set[str]:
    """The versions whose change `dq rules accept` has accepted for a rule, which may have been changed or renamed."""
    return {
        version
        for act in done.under_any_schema(acts.ACCEPT_DRIFT)
        if (act.subject == name or act.detail["version"] == rule_version) and (not until or act.at < until)
        for version in act.detail["versions"]
    }


def _excused(record: Record, window: Window) -> set[int | None]:
    """The arrivals on which the rule was said to be wrong, with the other readings of the same deliveries."""
    said = record.acts.under_any_schema(acts.FALSE_POSITIVE)
    found = {act.arrival for act in said if act.detail["version"] == window.opening.detail["version"]}
    deliveries = ({it.arrival for it in some} for some in (DatasetTables(record, None).readings() if found else ()))
    return found.union(*(each for each in deliveries if each & found))


def _as_last_judged(record: Record, window: Window, readings: list[list[StoredDecision]]) -> dict[int, StoredVerdict]:
    """The confirmed rule's conclusion on each judgement of a dataset, or else on the reading before it."""
    version, tables = window.opening.detail["version"], (record, *record.siblings())
    judged = (pair for each in tables for pair in each.verdicts.by_judgement(window.rule, version).items())
    found = {id: verdict for id, verdict in judged if verdict.is_conclusive}
    for before, each in (pair for some in readings for pair in pairwise(some)):
        if before.judgement in found:
            found.setdefault(each.judgement, found[before.judgement])
    return found


def spans(database: Database, window: Window, of: str = "") -> list[tuple[list[StoredDecision], StoredDecision | None]]:
    """Each run of versions from a failing one to the next that passes, with that one. `of` names another table."""
    record, detail = Record(database, of or window.record), window.opening.detail
    own = record.verdicts.by_judgement(window.rule, detail["version"])
    if record.record != window.record:
        own |= _as_last_judged(record, window, DatasetTables(record, None).readings())
    excused = _excused(record, window)
    accepted = accepted_drift(record.acts, window.rule, detail["version"], window.opening.at)
    # Once the rule has been changed, its later versions say where the window ends.
    later = record.verdicts.by_judgement(window.rule, None)
    runs: list[tuple[list[StoredDecision], StoredDecision | None]] = []
    for commit in (each.decision for each in Timeline.read(record).commits):
        is_moot = not commit.promoted or (commit.is_our_own and detail["judges_the_delivery"])
        if is_moot or (window.closing and commit.at > window.closing.at):
            continue
        is_open = bool(runs) and runs[-1][1] is None
        verdict = own.get(commit.judgement) or (later.get(commit.judgement) if is_open else None)
        fails = verdict and let_through(verdict.outcome, verdict.action, detail["judges_rows"])
        if fails and commit.arrival not in excused and commit.version not in accepted:
            runs += [] if is_open else [([], None)]
            runs[-1][0].append(commit)
        elif is_open and verdict and verdict.outcome in ("pass", "fail"):
            runs[-1] = (runs[-1][0], commit)
        elif is_open:  # it was not judged, and follows one that failed
            runs[-1][0].append(commit)
    return runs


def inside(database: Database, window: Window) -> set[int]:
    """The arrivals inside a window, with the other readings of their versions that its rule has not found sound.

    Only the rule as it was confirmed can do that. A reading that it has not judged stands as the one before it did.
    """
    detail, records = window.opening.detail, [own := Record(database, window.record), *own.siblings()]
    later = [each.record for each in records if each is own or _serves_since(each, window.opening.at)]
    found = {commit.arrival for record in later for commits, _ in spans(database, window, record) for commit in commits}
    again = [some for some in DatasetTables(own, None).readings() if some[1:] and found & {it.arrival for it in some}]
    verdicts = _as_last_judged(own, window, again) if again else {}
    for readings in again:
        is_bad = True
        for each in readings:
            if verdict := verdicts.get(each.judgement):
                is_bad = let_through(verdict.outcome, verdict.action, detail["judges_rows"])
            if is_bad := is_bad or each.arrival in found:
                found.add(each.arrival)
    return found


def _serves_since(record: Record, moment: datetime) -> bool:
    return bool((last := record.decisions.last_promotion()) and last.at > moment)


def once_bad(database: Database, record: str, opened_before: datetime | None = None) -> set[int]:
    """The arrivals inside windows that have been closed. Closing one does not make its versions good."""
    opened = (each for each in windows(database, True) if not opened_before or each.opening.at < opened_before)
    own = (each for each in opened if each.dataset == record.partition("@")[0])
    return {arrival for each in own if each.closing and not each.is_void for arrival in inside(database, each)}
