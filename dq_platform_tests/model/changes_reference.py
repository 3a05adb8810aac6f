"""Says what merging, erasing and reading again should do, in plain Python that shares no code with the product.

There is one keyed dataset, with a floor under `amount`. Its gate holds nothing, which is the other model's subject.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from dq_platform_tests.model.reference import Refused

VALID, FAILED, FAILED_AGAIN, COPY, CONFLICT, REPLACED, ERASED = (
    "valid", "failed", "failed again", "copy", "conflict", "replaced", "erased"
)  # fmt: skip
APPEND, REPLACE, MERGE = "append", "replace", "merge"


class Change(NamedTuple):
    """Holds a row's cells as text."""

    id: str
    seq: str
    op: str
    email: str = ""
    amount: str = ""
    note: str = ""


@dataclass
class Rules:
    """Holds what the dataset's YAML declares."""

    mode: str
    ordered: bool  # by `seq`, and not by arrival
    floor: int = 0
    shouts: bool = False  # notes are read in capitals


@dataclass(eq=False)
class Version:
    """Holds a delivery, and what became of it when it was last read."""

    name: str
    cells: tuple
    came: int
    origins: tuple = ()  # for a replay: a version and an index for each row
    hour: int = 0
    rows: tuple = ()
    fates: list = field(default_factory=list)
    erased: set = field(default_factory=set)
    buried: set = field(default_factory=set)  # those that were erased in merge mode, whose order is kept
    merged: bool = False
    is_repeat: bool = False
    resolves: set = field(default_factory=set)
    after: tuple = ()
    withholds: bool = False  # an erased subject's change would have taken the place of a row that stays
    is_read_otherwise: bool = False  # it is a snapshot from before the last reprocess

    def having(self, *fates):
        return [at for at, fate in enumerate(self.fates) if fate in fates]

    def place(self, at):
        """Returns where a row stands in the order of arrival."""
        return self.origins[at][0].place(self.origins[at][1]) if self.origins else (self.came, at)


class Model:
    """Follows one project through commands, and says what its readers should see."""

    def __init__(self, rules):
        self.rules, self.versions, self.promoted, self.subjects = rules, {}, [], set()
        self.erased_changes = set()  # the key and order of the changes that went with a subject's row
        self.retracted = set()

    # What a reader sees

    def _order(self, version, at):
        return int(version.cells[at].seq) if self.rules.ordered else version.place(at)

    def _log(self, versions):
        return [(version, at) for version in versions for at in version.having(VALID)]

    def _latest(self, changes):
        """Returns the latest of these changes for each key."""
        return {version.cells[at].id: (version, at) for version, at in sorted(changes, key=lambda it: self._order(*it))}

    def served(self):
        return self.promoted[-1:] if self.rules.mode == REPLACE else self.promoted

    def silver(self):
        rows = (version.rows[at] for version, at in self._latest(self._log(self.served())).values())
        return sorted(row for row in rows if row.op != "D")

    def history(self):
        """Returns every row that is not a delete, with whether it is the current one."""
        log = self._log(self.promoted)
        current = list(self._latest(log).values())
        return sorted((v.rows[at], (v, at) in current) for v, at in log if v.rows[at].op != "D")

    def state(self):
        if all(version.is_repeat for version in self.promoted):
            return "unknown"
        if any(version.withholds or version.is_read_otherwise for version in self.served()):
            return "degraded"
        return "degraded" if any(map(self._is_owed, self.served())) or self._is_overtaken() else "good"

    def _is_overtaken(self):
        """Says whether a served row is older, or may be, than a change to its key that has been erased."""
        latest = self._latest(self._log(self.promoted))
        return any(
            holder[0].cells[holder[1]].op != "D"
            and (self._order(*holder) < self._order(version, at) or (self.rules.ordered and at not in version.buried))
            for version in self.promoted
            for at in version.erased
            if (holder := latest.get(version.cells[at].id))
        )

    def _taken(self):
        return {origin for version in self.promoted for origin in version.origins}

    def _is_owed(self, version):
        """Says whether a row was set aside, and silver has nothing that makes up for it."""
        latest, earlier = self._latest(self._log(self.promoted)), self.promoted[: self.promoted.index(version)]
        fates = [FAILED, FAILED_AGAIN, CONFLICT, REPLACED] + [COPY] * (not version.is_repeat)
        failed = {(v.cells[at], self._order(v, at)) for v in earlier for at in v.having(*fates[:4]) if v.merged}
        for at in version.having(*fates if version.merged else [REPLACED]):
            own, holder = self._order(version, at), latest.get(version.cells[at].id)
            is_conflict = version.fates[at] == CONFLICT and holder and holder[0].came <= version.came
            is_covered = holder and (
                not version.merged or self._order(*holder) > own or (self._order(*holder) == own and not is_conflict)
            )
            is_told = not version.origins and (version.cells[at], own) in failed
            if not (is_covered or is_told or (version, at) in self._taken()):
                return True
        return False

    def open_rows(self):
        dealt_with = self._taken().union(*(version.resolves for version in self.promoted))
        return [(v, at) for v in self.promoted for at in v.having(FAILED) if (v, at) not in dealt_with]

    # How a version is judged

    def _fails(self, row):
        return row.op != "D" and int(row.amount) < self.rules.floor

    def _is_theirs(self, row):
        return row.email in self.subjects or (row.id, row.seq) in self.erased_changes

    def _is_older_than_theirs(self, row):
        standing = set(self.versions.values()) - self.retracted
        ends = {version.cells[at][:2] for version in standing for at in version.buried}
        return any(id == row.id and int(row.seq) < int(seq) for id, seq in ends & self.erased_changes)

    def _route(self, version, replaced):
        before = [] if self.rules.mode == REPLACE else self.promoted
        known = {(v.cells[at].id, self._order(v, at)): v.rows[at] for v, at in self._log(before)}
        set_aside = {v.cells[at] for v in before for at in v.having(FAILED, FAILED_AGAIN, COPY, CONFLICT, REPLACED)}
        hopeful, version.fates = {}, []

        def are_alike(one, other):
            return one == other or one.op == other.op == "D"

        for at, row in enumerate(version.rows):
            identity = row.id, self._order(version, at)
            if at in version.erased:
                fate = ERASED
            elif at in replaced:
                fate = REPLACED
            elif identity in known:
                fate = COPY if are_alike(known[identity], row) else CONFLICT
            elif self._fails(row):
                fate = FAILED_AGAIN if version.cells[at] in set_aside else FAILED
            else:
                fate = VALID
                hopeful.setdefault(identity, []).append(at)
            version.fates.append(fate)
        for first, *others in hopeful.values():
            agree = all(are_alike(version.rows[first], version.rows[at]) for at in others)
            for at in others if agree else (first, *others):
                version.fates[at] = COPY if agree else CONFLICT
        news = version.having(VALID, FAILED) + [
            at for at in version.having(CONFLICT) if version.cells[at] not in set_aside
        ]
        version.is_repeat = not news and set(version.fates) != {ERASED} and self.rules.mode != REPLACE

    def _promote(self, version, replaced=()):
        """Judges and serves a version. Returns what its changes did."""
        version.rows = tuple(row._replace(note=row.note.upper()) if self.rules.shouts else row for row in version.cells)
        version.is_read_otherwise = False
        self.retracted.discard(version)
        theirs = {at for at, row in enumerate(version.cells) if self._is_theirs(row) or self._is_older_than_theirs(row)}
        filtered = theirs - version.erased
        version.erased |= filtered
        version.buried |= filtered if self.rules.mode == MERGE else set()
        version.merged, version.after, was = (
            self.rules.mode == MERGE,
            tuple(self.promoted),
            {row.id for row in self.silver()},
        )
        self._route(version, replaced)
        self.promoted.append(version)
        version.resolves = {
            (other, at)
            for other in self.promoted
            for at in other.having(FAILED)
            for own in version.having(VALID)
            if version.cells[own].id == other.cells[at].id and self.rules.mode != REPLACE
            if (self._order(version, own) >= self._order(other, at) if other.merged else not self.rules.ordered)
        }
        counts, latest = Counter(inserted=0, updated=0, deleted=0, outdated=0), self._latest(self._log(self.promoted))
        rivals = [(latest[id], at) for at in filtered if (id := version.cells[at].id) in latest and version.merged]
        version.withholds |= any(  # reading it again does not bring the row up to date
            v.cells[own].op != "D" and self._order(version, at) > self._order(v, own) for (v, own), at in rivals
        )
        for at in version.having(VALID):
            row = version.cells[at]
            effect = ("deleted" if row.op == "D" else "updated") if row.id in was else "inserted"
            counts[effect if latest[row.id] == (version, at) and (row.id in was or row.op != "D") else "outdated"] += 1
        return dict(counts)

    # Commands

    def ingest(self, name, cells, hour, origins=()):
        version = self.versions.setdefault(name, Version(name, tuple(cells), len(self.versions), origins))
        if version in self.served():
            return None
        version.hour = hour
        return self._promote(version)

    def replay(self, name, hour):
        origins = tuple(self.open_rows())
        return self.ingest(name, [version.cells[at] for version, at in origins], hour, origins)

    def retract(self, name):
        if any(version.name == name and at not in version.erased for version, at in self._taken()):
            raise Refused
        self.promoted.remove(self.versions[name])
        self.retracted.add(self.versions[name])

    def erase(self, emails, changes=(), is_restoring=False):
        self.subjects |= set(emails)
        self.erased_changes |= set(changes)
        log, keys = self._log(self.promoted), set()
        is_sought = self._is_theirs if is_restoring else lambda row: row.email in emails
        if self.rules.mode == MERGE:  # a key goes whole if its last row, or a delete of it, is theirs
            last = self._latest([(v, at) for v, at in log if v.cells[at].op != "D"]).values()
            telling = [*last, *((v, at) for v, at in log if v.cells[at].op == "D")]
            keys = {v.cells[at].id for v, at in telling if is_sought(v.cells[at])}
        if self.rules.ordered and not is_restoring:
            self.erased_changes |= {v.cells[at][:2] for v, at in log if v.cells[at].id in keys}
        for version in self.versions.values():
            for at, row in enumerate(version.cells):
                if self._is_theirs(row) or row.id in keys:
                    version.buried |= {at} - version.erased if self.rules.mode == MERGE else set()
                    version.erased.add(at)
                    version.fates[at] = ERASED

    def _dropped(self, again):
        """Returns the replays whose rows are read from their own files. Refuses if only some of those are read."""
        dropped, needed = set(), set()
        for replay in reversed(again):
            origins = {version for at, (version, _) in enumerate(replay.origins) if at not in replay.erased}
            can_go = bool(origins) and replay not in needed
            if can_go and origins & set(again) and origins & (set(self.promoted) - set(again)):
                raise Refused
            if can_go and all(version in again and not version.having(REPLACED) for version in origins):
                dropped.add(replay)
            else:
                needed |= origins
        return dropped

    def reprocess(self, since):
        served = self.served()
        again = served[next(at for at, version in enumerate(served) if version.hour >= since) :]
        dropped, replaced = self._dropped(again), {}
        dealt_with = {row for it in self.promoted if it not in dropped for row in (*it.origins, *it.resolves)}
        for version in again:
            may_copy_retracted_rows = not set(version.after) <= set(self.promoted)
            replaced[version] = {at for other, at in dealt_with if other is version}
            replaced[version] |= set(version.having(REPLACED, *[COPY] * may_copy_retracted_rows))
        self.promoted = [version for version in self.promoted if version not in again]
        for version in self.promoted:
            version.is_read_otherwise = self.rules.mode == REPLACE
        for version in (each for each in again if each not in dropped):
            self._promote(version, replaced[version])
