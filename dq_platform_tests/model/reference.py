"""Says what the product should do, in plain Python that shares no code with it.

The model has one dataset, with three rules: a floor under `amount`, a cap on its maximum, and a reference from
`customer` to a parent that comes in snapshots. It stores what happened, and works out the rest when asked.
"""

from collections import Counter
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

VALID, FAILED = "VALID", "FAILED"  # a FAILED row is quarantined; every other fate is a code of condemned rows
DUPLICATE_KEY, KEY_CONFLICT, DUPLICATE_ROW = "DUPLICATE_KEY", "KEY_CONFLICT", "DUPLICATE_ROW"
DUPLICATE_FAILURE, MAX_ATTEMPTS, REPLACED = "DUPLICATE_FAILURE", "MAX_ATTEMPTS", "REPLACED_ROW"
OVERRIDABLE = ["empty", "over_ceiling", "blocked", "unknown"]
FILE, REPLAY, PARDON = "file", "replay", "replay of condemned rows"
ORPHANS = "replay of orphans"
WAITING, HELD, PROMOTED, SETTLED, RETRACTED = "waiting", "held", "promoted", "settled", "retracted"


class Refused(Exception):
    """Says that the product should refuse the command, and change nothing."""


class Killed(Exception):
    """Stops a command part of the way through."""


class Row(NamedTuple):
    """Holds a row's cells as text."""

    id: str
    customer: str
    amount: str
    note: str = ""


class Delivery(NamedTuple):
    """Holds rows as they came. Those of a replay each have an origin: a version's name and a row's index."""

    name: str
    rows: tuple
    kind: str = FILE
    origins: tuple = ()


@dataclass
class Rules:
    """Holds what the dataset's YAML declares."""

    keyed: bool
    replaces: bool
    tier: int
    approval: bool
    ceiling: float
    references: bool
    floor: int = 0
    cap: int = 100
    has_note: bool = False
    schema_v: int = 1


@dataclass(eq=False)
class Version:
    """Holds what became of a delivery in one table."""

    delivery: Delivery
    status: str = WAITING
    arrival: int = 0
    reason: str | None = None
    fates: tuple = ()
    is_repeat: bool = False  # every row has been delivered before
    had_note: bool = False
    unjudged: frozenset = frozenset()
    approved: bool = False
    dismissed: bool = False
    override_until: int | None = None
    faults: tuple = ()  # when it was last judged: whether a rule blocked it, how many rows failed, whether any passed
    overridden: tuple = ()  # its faults when it was overridden
    held_as: str | None = None  # and what it was then held for
    after: tuple = ()  # the versions that were promoted before it
    corrects: tuple = ()  # the origins of quarantined rows whose keys it brought
    only_orphaned: frozenset = frozenset()  # the indexes of the rows that had nothing wrong but a missing parent
    orphans: frozenset = frozenset()
    accepted_orphans: tuple = ()  # what each dismissal was about
    accepted_missing: tuple = ()
    accepted_doubt: bool = False
    deletes: tuple = ()  # for another program's change that was accepted: a version, and the index of its row

    @property
    def name(self):
        return self.delivery.name

    def excuses(self, reason):
        """Whether its override is for all that the gate now has against it."""
        (is_blocked, failed, has_rows), (was_blocked, had_failed, had_rows) = self.faults, self.overridden
        is_new = OVERRIDABLE.index(reason) < OVERRIDABLE.index(self.held_as) or is_blocked > was_blocked
        return not (is_new or has_rows < had_rows or (reason == "over_ceiling" and failed > had_failed))

    def numbered(self, *fates):
        """Returns the index and the row of each row that has one of these fates."""
        return [(index, self.delivery.rows[index]) for index, fate in enumerate(self.fates) if fate in fates]

    def rows(self, *fates):
        return [row for _, row in self.numbered(*fates)]


@dataclass(eq=False)
class Table:
    """Holds the record of one `schema_v`."""

    versions: dict = field(default_factory=dict)  # by name, in order of arrival
    promoted: list = field(default_factory=list)  # in order of promotion, less those that were retracted
    commits: list = field(default_factory=list)  # the versions that silver showed after each change
    listed: list = field(default_factory=list)  # the names of the source's files that it has taken


def kept(version, among):
    """Returns the index and the row of each valid row of a version that none of these has deleted."""
    deleted = [each.deletes for each in among]
    return [(index, row) for index, row in version.numbered(VALID) if (version, index) not in deleted]


def rows_of(versions):
    """Returns the valid rows of these versions, each with its version's name."""
    return [(row, version.name) for version in versions for _, row in kept(version, versions)]


def last_of(versions):
    """Returns the last of these versions that is not a repeat."""
    return next((version for version in reversed(versions) if not version.is_repeat), None)


def keys_of(versions):
    return {row.id: row for row, _ in rows_of(versions)}


def taken_by(versions):
    """Returns the origins of the rows that these versions replayed."""
    return {origin for version in versions for origin in version.delivery.origins}


def corrected_by(versions):
    """Returns the origins of the quarantined rows whose keys these versions brought."""
    return {origin for version in versions for origin in version.corrects}


class Model:
    """Follows one project through commands, and says what its readers should see."""

    def __init__(self, rules):
        self.rules = rules
        self.tables = {rules.schema_v: Table()}
        self.parents = []  # the parent's snapshots that were not retracted: a name and a set of customers
        self.had_parent = False
        self.source = {}  # deliveries by file name, oldest first
        self.sunk = []  # the rows in every sink
        self.hour = 0
        self.ids = {}  # the product's id for each version whose name is not its id
        self.fuse = None  # how many more durable steps there are before a kill

    # What a reader sees

    @property
    def table(self):
        return self.tables.setdefault(self.rules.schema_v, Table())

    def served(self, table=None):
        promoted = (table or self.table).promoted
        return promoted[-1:] if self.rules.replaces else list(promoted)

    def silver(self):
        return rows_of(self.served())

    def having(self, status):
        return [version for version in self.table.versions.values() if version.status == status]

    def newest(self):
        """Returns the last version to arrive of those that still count. A repeat does not."""
        counting = [v for v in self.served() if not v.is_repeat] + self.holds()
        return next((v for v in reversed(self.table.versions.values()) if v in counting), None)

    def holds(self):
        """Returns the held versions that still need a person."""
        held = [version for version in self.having(HELD) if not version.dismissed]
        if self.rules.replaces:
            return [version for version in held if not self._is_superseded(version)]
        served = keys_of(self.served()) if self.rules.keyed else {}
        return [v for v in held if KEY_CONFLICT in v.fates or not all(row.id in served for row in v.delivery.rows)]

    def state(self):
        """Returns the dataset's state, and its cause."""
        served, newest = self.served(), self.newest()
        is_held = newest and newest.status == HELD
        causes = [
            ("blocked", "an override expired", any(map(self._has_expired, served))),
            ("unknown", "no version", not newest),
            ("unknown", "the newest could not be judged", is_held and newest.reason == "unknown"),
            ("blocked", "the newest is held", is_held),
            ("unknown", "a version waits", self.having(WAITING)),
            ("unknown", "served but unjudged", any(map(self._is_in_doubt, served))),
            ("degraded", "orphans", any(map(self._has_orphans, served))),
            ("degraded", "an earlier version is held", self.holds()),
            ("degraded", "the new table is not filled", self._answering(self.rules.schema_v) != self.rules.schema_v),
            ("degraded", "missing rows", any(map(self.missing_rows, served))),
            ("degraded", "stale rows", any(map(self.stale_rows, served))),
        ]
        return next(((state, cause) for state, cause, applies in causes if applies), ("good", "nothing is owed"))

    def _answering(self, schema_v):
        """Returns the `schema_v` whose table answers in the place of this one until it is filled, or else this one."""
        table = self.tables[schema_v]
        earlier = [number for number in sorted(self.tables) if number < schema_v and self.tables[number].promoted]
        if not earlier or (self.rules.replaces and table.commits):
            return schema_v
        old = self._answering(earlier[-1])
        waits = self.having(WAITING) + self.holds() if table is self.table else []
        done = [
            each.name
            for each in table.versions.values()
            if each not in waits and (table is self.table or each.status not in (WAITING, HELD) or each.dismissed)
        ]
        done += [*self._done_without(table), *(each.name for shown in table.commits for each in shown)]
        lacks = [each for each in self.served(self.tables[old]) if not each.is_repeat and each.name not in done]
        return old if lacks else schema_v

    def pin(self):
        """Returns the versions that silver showed at the last commit which is known to be good."""

        def is_bad(version):
            doubted = self._is_in_doubt(version)
            retracted = version.status == RETRACTED and not version.is_repeat
            return retracted or doubted or self._has_orphans(version) or self._has_expired(version)

        if self._answering(self.rules.schema_v) != self.rules.schema_v:
            return ()
        return next((shown for shown in reversed(self.table.commits) if not any(map(is_bad, shown))), ())

    def missing_rows(self, version):
        """Returns the indexes of the rows that were condemned in favour of rows which are not served."""
        fates = [REPLACED, KEY_CONFLICT] + ([] if version.is_repeat else [DUPLICATE_KEY])
        served = keys_of(self.served()) if self.rules.keyed else {}
        found = {index for index, row in self._not_replayed(version, *fates) if row.id not in served}
        return set() if any(found <= accepted for accepted in version.accepted_missing) else found

    def stale_rows(self, version):
        """Returns the amendments that never reached silver, and that nobody has chosen to do without."""
        served = self.served()
        later = keys_of(served[served.index(version) + 1 :])
        waived = [row for other in self.table.promoted if other.dismissed for row in other.rows(KEY_CONFLICT)]
        return [
            row for _, row in self._not_replayed(version, KEY_CONFLICT) if row.id not in later and row not in waived
        ]

    def open_rows(self, condemned=False):
        """Returns the origin and the row of each row that a replay would take."""
        promoted, found = self.table.promoted, []
        taken, served = taken_by(promoted), keys_of(promoted) if self.rules.keyed else {}
        fates = (DUPLICATE_KEY, KEY_CONFLICT, DUPLICATE_ROW, DUPLICATE_FAILURE, MAX_ATTEMPTS) if condemned else [FAILED]
        held_already, corrected = self._contents(promoted), corrected_by(promoted)
        for version in promoted:
            if DUPLICATE_ROW in version.fates:
                if sorted(version.delivery.rows) in held_already:
                    continue
                held_already.append(sorted(version.delivery.rows))
            for index, row in version.numbered(*fates):
                is_a_copy = version.fates[index] == DUPLICATE_KEY and row.id in served
                if (version.name, index) not in taken | corrected and not is_a_copy:
                    found.append(((version.name, index), row))
        return found

    def _not_replayed(self, version, *fates):
        taken = taken_by(self.table.promoted)
        return [(index, row) for index, row in version.numbered(*fates) if (version.name, index) not in taken]

    def _has_expired(self, version):
        return version.override_until is not None and version.override_until <= self.hour

    def _is_in_doubt(self, version):
        is_excused = version.override_until is not None or version.accepted_doubt
        return (
            version.unjudged and not is_excused and (version is last_of(self.table.promoted) or VALID in version.fates)
        )

    def _has_orphans(self, version):
        return bool(version.orphans) and not any(version.orphans <= each for each in version.accepted_orphans)

    def _is_superseded(self, version):
        return self.rules.replaces and any(each.arrival > version.arrival for each in self.table.promoted)

    # How a version is judged

    def _contents(self, versions):
        """Returns the rows of each file that holds its own, and is not merely a duplicate of another."""
        taken = taken_by(versions)
        holders = [v for v in versions if DUPLICATE_ROW not in v.fates or (v.name, 0) in taken]
        return [sorted(version.delivery.rows) for version in holders]

    def _is_a_copy(self, version):
        """Says whether a version was condemned as a duplicate, and another that is served holds its rows."""
        others = [each for each in self.table.promoted if each is not version]
        return DUPLICATE_ROW in version.fates and sorted(version.delivery.rows) in self._contents(others)

    def _is_orphan(self, row):
        return self.rules.references and row.customer and not (self.parents and row.customer in self.parents[-1][1])

    def _is_out_of_range(self, row):
        return row.amount == "x" or (row.amount and int(row.amount) < self.rules.floor)

    def _fails(self, row):
        return self._is_out_of_range(row) or (self.parents and self._is_orphan(row))

    def _set_aside(self, delivery, before):
        """Returns the rows that count as having been set aside before. A new column changes every row's hash."""
        alike = [v for v in before if v.had_note == self.rules.has_note and delivery.kind != PARDON]
        return {row for version in alike for row in version.rows(*set(version.fates) - {VALID})}

    def _done_without(self, table):
        """Returns the names of the earlier tables' replays whose rows this table reads from their own files."""
        plain, others = set(), set()
        for old in [] if self.rules.replaces else takewhile(lambda each: each is not table, self.tables.values()):
            whole, depended_on = {each.name for each in old.promoted if REPLACED not in each.fates}, set()
            for version in reversed(old.promoted):
                origins = {name for name, _ in version.delivery.origins}
                is_plain = version.delivery.kind == REPLAY and version.name.startswith(REPLAY)  # not a corrected file
                if is_plain and version.name not in depended_on and origins <= whole:
                    plain.add(version.name)
                else:
                    others.add(version.name)
                    depended_on |= origins
        return plain - others

    def _replaced(self, name):
        """Returns the indexes of this version's rows that were replayed or corrected in an earlier table."""
        found = set()
        for table in self.tables.values():
            if table is self.table or self.rules.replaces:
                continue
            staying = [each for each in table.promoted if each.name not in self._done_without(self.table)]
            dealt_with = taken_by(staying) | corrected_by(staying)
            found |= {index for origin, index in dealt_with if origin == name}
            if (old := table.versions.get(name)) not in table.promoted:
                continue
            if {it.name for it in old.after} - {it.name for it in table.promoted}:  # they may copy retracted rows
                found |= {index for index, _ in old.numbered(DUPLICATE_KEY, DUPLICATE_ROW)}
        return found

    def _route(self, delivery, before):
        """Returns the fate of each row, given the versions that were promoted before."""
        rules = self.rules
        if not rules.keyed and delivery.kind == FILE and sorted(delivery.rows) in self._contents(before):
            return (DUPLICATE_ROW,) * len(delivery.rows)
        set_aside = self._set_aside(delivery, before)
        attempts = Counter()
        for version in [] if delivery.kind == PARDON else before:
            for key in {row.id for row in version.rows(FAILED)}:
                attempts[key] = max(attempts[key], 1) if version.delivery.kind == PARDON else attempts[key] + 1
        keys, replaced, fates = keys_of(before), self._replaced(delivery.name), []
        for index, row in enumerate(delivery.rows):
            if index in replaced:
                fates.append(REPLACED)
            elif rules.keyed and row.id in keys:
                fates.append(DUPLICATE_KEY if keys[row.id] == row else KEY_CONFLICT)
            elif self._fails(row) and row in set_aside:
                fates.append(DUPLICATE_FAILURE)
            elif rules.keyed and attempts[row.id] >= 3:
                fates.append(MAX_ATTEMPTS)
            elif self._fails(row):
                fates.append(FAILED)
            else:
                fates.append(VALID)
                keys[row.id] = row
        return tuple(fates)

    def _judge(self, version, before):
        """Routes the version's rows, and returns why the rules would hold it, if they would."""
        rules = self.rules
        version.fates, version.had_note = self._route(version.delivery, before), rules.has_note
        version.only_orphaned = frozenset(at for at, row in version.numbered(FAILED) if not self._is_out_of_range(row))
        valid, set_aside = version.rows(VALID), self._set_aside(version.delivery, before)
        rejected = version.rows(FAILED, DUPLICATE_FAILURE, KEY_CONFLICT, MAX_ATTEMPTS)
        adds_nothing = not version.rows(VALID, FAILED) and set(rejected) <= set_aside
        version.is_repeat = adds_nothing and bool(self.table.commits)  # the first version makes the table, so it counts
        amounts = [int(row.amount) for row in valid if row.amount]
        is_file = version.delivery.kind == FILE
        could_not = {"cap": (is_file or valid) and not amounts, "references": rules.references and not self.parents}
        version.unjudged = frozenset(rule for rule, applies in could_not.items() if applies and not version.is_repeat)
        version.faults = bool(amounts and max(amounts) > rules.cap), len(rejected), bool(valid)
        if adds_nothing:
            return None
        if is_file and len(rejected) / len(valid + rejected) > rules.ceiling:
            return "over_ceiling"
        if rules.replaces and not valid:
            return "empty"
        if amounts and max(amounts) > rules.cap:
            return "blocked"
        return "unknown" if rules.tier == 1 and version.unjudged else None

    def _decide(self, version):
        """Takes a version through the gate, and promotes or holds it."""
        table = self.table
        origins = [table.versions.get(name) for name, _ in version.delivery.origins]
        reason = self._judge(version, [] if self.rules.replaces else table.promoted)
        is_taken = not self.rules.keyed and taken_by(table.promoted) & set(version.delivery.origins)
        is_stale = any(origin.status == RETRACTED or self._is_a_copy(origin) for origin in origins if origin)
        if self._is_superseded(version) or is_taken or is_stale:
            version.status, version.reason = SETTLED, "superseded"
            version.fates = () if origins else version.fates  # a stale replay is not read
        elif not self.rules.keyed and any(each in self.holds() + self.having(WAITING) for each in origins):
            version.status, version.reason, version.fates = HELD, "unreadable", ()  # its origin may yet be served
        else:
            if (
                reason
                and version.override_until is not None
                and not self._has_expired(version)
                and version.excuses(reason)
            ):
                reason = None
            elif not reason and (version.approved or version.is_repeat or not self.rules.approval):
                version.override_until = None
            if not reason and self.rules.approval and not version.approved and not version.is_repeat:
                reason = "awaiting_approval"
            version.status, version.reason = HELD if reason else PROMOTED, reason
        if version.status == PROMOTED:
            version.dismissed = False
            corrects = self.rules.keyed and version.delivery.kind != PARDON  # a condemned row may be the older one
            version.after, keys = tuple(table.promoted), keys_of([version]) if corrects else ()
            failed = ((each.name, index, row) for each in table.promoted for index, row in each.numbered(FAILED))
            version.corrects = tuple((name, index) for name, index, row in failed if row.id in keys)
            table.promoted.append(version)
            table.commits.append(tuple(self.served()))
        self._durable()
        return version

    def _trial(self, version, before):
        """Returns why a version would be held after these others, and the rows that it would serve."""
        trial = Version(version.delivery)
        return self._judge(trial, before), trial.rows(VALID)

    def _end_override_if_it_passes(self, version):
        trial = Version(version.delivery)
        reason = self._judge(trial, [] if self.rules.replaces else version.after)
        if not reason and not any(self._fails(row) for _, row in kept(version, self.table.promoted)):
            version.override_until, version.unjudged = None, trial.unjudged

    def _take(self, delivery, by_hand=False):
        """Lands a delivery and decides on it. Only `dq ingest` takes retracted bytes again."""
        table = self.table
        known = table.versions.get(delivery.name)
        if known in self.served():
            if self.rules.replaces:
                for version in self.holds():
                    version.status = SETTLED
            if by_hand and known.override_until is not None:
                self._end_override_if_it_passes(known)
            return None
        if not by_hand and self._was_retracted(delivery.name):
            table.versions.setdefault(delivery.name, Version(delivery, RETRACTED, reason="retracted"))
            return None
        version = Version(delivery, arrival=1 + max((each.arrival for each in table.versions.values()), default=0))
        table.versions.pop(delivery.name, None)
        table.versions[delivery.name] = version
        self._durable()
        return self._decide(version)

    def _was_retracted(self, name):
        known = [table.versions[name] for table in self.tables.values() if name in table.versions]
        return bool(known) and known[-1].status == RETRACTED

    def _durable(self):
        """Marks a point at which a killed command may have stopped."""
        if self.fuse == 0:
            raise Killed
        if self.fuse:
            self.fuse -= 1

    def _owes_a_lookup(self):
        doubted = (v for v in self.served() if "references" in v.unjudged and self._is_in_doubt(v))
        return any(doubted) or any(map(self._has_orphans, self.served()))

    def _recheck(self, is_asked_for=False):
        """Looks served rows up again. A parent that has been emptied is looked in only when something calls for it."""
        for version in self.served():
            if self.parents or (is_asked_for and self.had_parent):
                version.unjudged -= {"references"}
            if "references" not in version.unjudged:
                version.orphans = frozenset(
                    index for index, row in kept(version, self.served()) if self._is_orphan(row)
                )

    def _finish(self, result=None):
        """Does what ends every command that runs the dataset."""
        self._durable()
        self._recheck()
        self.sink()
        return result

    def _retry_orphans(self):
        """Replays the quarantined rows that lacked only a parent which is there now. Returns whether there were any."""
        versions = self.table.versions
        retries = [each for each in versions.values() if each.name.startswith(ORPHANS)]
        if self.rules.replaces or not any(each.rows(FAILED) for each in self.table.promoted):
            return False
        waiting = [self._decide(each) for each in retries if each.status == WAITING]
        found = [
            ((name, index), row)
            for (name, index), row in self.open_rows()
            if index in versions[name].only_orphaned and (name, index) not in taken_by(retries)
            if versions[name].had_note == self.rules.has_note and self.parents and not self._is_orphan(row)
        ]
        if found:
            origins, rows = zip(*found, strict=True)
            name = f"{ORPHANS} {origins} at v{self.rules.schema_v}, commit {len(self.table.commits)}"
            self._take(Delivery(name, rows, REPLAY, origins), by_hand=True)
        return bool(found or waiting)

    def _follow_the_parent(self):
        self._durable()
        if self._retry_orphans():
            self._finish()

    # Commands

    def ingest(self, delivery, file=None):
        if file in self.source and file not in self.table.listed:
            self.table.listed.append(file)
        return self._finish(self._take(delivery, by_hand=True))

    def run(self):
        self._recheck(is_asked_for=self._owes_a_lookup())
        table = self.table
        present = {delivery.name for file, delivery in self.source.items() if file in table.listed}
        again = self.having(WAITING) + [version for version in self.holds() if version.name in present]
        for version in [version for version in table.versions.values() if version in again]:
            self._decide(version)
        for file, delivery in self.source.items():
            if file not in table.listed:
                table.listed.append(file)
                self._take(delivery)
        self._retry_orphans()
        self._finish()

    def replay(self, condemned=False):
        if not (found := self.open_rows(condemned)):
            return self._finish()
        if any(self.table.versions[name].had_note != self.rules.has_note for (name, _), _ in found):
            raise Refused  # they would be served without the new column
        origins, rows = zip(*found, strict=True)
        kind = PARDON if condemned else REPLAY
        name = f"{kind} {origins} at v{self.rules.schema_v}, commit {len(self.table.commits)}"
        return self.ingest(Delivery(name, rows, kind, origins))

    def approve(self, name):
        version = self.table.versions[name]
        if version.reason != "awaiting_approval":
            raise Refused
        version.approved = True
        self._durable()
        return self._finish(self._decide(version))

    def override(self, name, hours):
        version = self.table.versions[name]
        is_renewal = version in self.served() and version.override_until is not None
        if not is_renewal and version.reason not in OVERRIDABLE:
            raise Refused
        if not is_renewal and not self._trial(version, [] if self.rules.replaces else self.table.promoted)[1]:
            raise Refused  # it would serve nothing
        version.override_until, version.overridden = self.hour + hours, version.faults
        version.held_as = version.held_as if is_renewal else version.reason
        self._durable()
        return self._finish(self._end_override_if_it_passes(version) if is_renewal else self._decide(version))

    def can_dismiss(self, version):
        if version in self.served():
            in_doubt = self._is_in_doubt(version)
            return bool(
                in_doubt or self._has_orphans(version) or self.missing_rows(version) or self.stale_rows(version)
            )
        return version in self.holds()

    def dismiss(self, name):
        version = self.table.versions[name]
        if not self.can_dismiss(version):
            raise Refused
        if version in self.served():
            version.accepted_missing += (self.missing_rows(version),)
            version.accepted_orphans += (version.orphans,)
            version.accepted_doubt |= bool(self._is_in_doubt(version))
        version.dismissed = True

    def retract(self, name):
        self._take_out(name)
        self._finish()

    def replace(self, old, new):
        """Retracts a version and serves another, unless that one would then be held or serve nothing."""
        wrong, right = self.table.versions[old], self.table.versions[new]
        if self.rules.replaces:
            raise Refused
        if right.status != PROMOTED and wrong.status != RETRACTED:
            reason, rows = self._trial(right, [each for each in self.table.promoted if each is not wrong])
            if reason or not rows:
                raise Refused
        again = False
        if right.status == PROMOTED and len(right.rows(VALID)) < len(right.delivery.rows):
            trial = Version(right.delivery)
            if self._judge(trial, [it for it in self.table.promoted if it not in (wrong, right)]) or not trial.rows(
                VALID
            ):
                raise Refused
            again = trial.fates != right.fates
            if again and any(origin == new for origin, _ in taken_by(self.table.promoted)):
                raise Refused
        self._take_out(old)
        if again:
            self._take_out(new)
            right = Version(right.delivery, arrival=1 + max(each.arrival for each in self.table.versions.values()))
            del self.table.versions[new]
            self.table.versions[new] = right
        self._durable()
        if right.status == PROMOTED:
            return self._finish()
        right.approved = True
        self._durable()
        return self._finish(self._decide(right))

    def _take_out(self, name):
        table = self.table
        version = table.versions[name]
        if version.status != RETRACTED:
            if (
                version not in table.promoted
                or version.deletes
                or any(origin == name for origin, _ in taken_by(table.promoted))
            ):
                raise Refused
            for each in [each for each in table.promoted if each.name == name]:  # a snapshot may have come twice
                each.status, each.reason = RETRACTED, "retracted"
                table.promoted.remove(each)
            table.commits.append(tuple(self.served()))
            self._recheck(is_asked_for=self.rules.replaces and self._owes_a_lookup())

    def undo(self):
        for version in self.having(WAITING):
            self._decide(version)
        self._finish()

    def accept(self, name, index):
        """Keeps silver without a row that another program has deleted."""
        table, label = self.table, f"deletion of row {index} of {name}"
        deletes = next(each for each in table.promoted if each.name == name), index
        if deletes not in [each.deletes for each in table.promoted]:
            label += f" at v{self.rules.schema_v}, commit {len(table.commits)}"
            table.versions[label] = Version(Delivery(label, ()), PROMOTED, deletes=deletes)
            table.promoted.append(table.versions[label])
            table.commits.append(tuple(self.served()))
            self._recheck(is_asked_for=True)
        self.undo()

    def backfill_from(self, schema_v):
        if not (self.rules.replaces and self.served()):
            for old in self.served(self.tables[schema_v]):
                here = self.table.versions.get(old.name)
                if not here and old.name not in self._done_without(self.table):
                    self._take(old.delivery)
                elif here in self.holds() + self.having(WAITING):
                    self._decide(here)
        self._finish()

    def sink(self):
        if self.table.commits and self._answering(self.rules.schema_v) == self.rules.schema_v:
            self.sunk = self.silver()

    def ingest_parent(self, name, customers):
        if not self.parents or self.parents[-1][0] != name:
            self.parents.append((name, customers))
        self.had_parent = True
        self._recheck()
        self._follow_the_parent()

    def retract_parent(self, name):
        self.parents = [snapshot for snapshot in self.parents if snapshot[0] != name]
        self._recheck(is_asked_for=True)
        self._follow_the_parent()
