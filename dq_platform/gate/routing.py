"""Where a row goes. Written once in relational steps, and run on whichever engine read the file.

Nearly every row is valid and shares its values with no other, so only suspects are looked at here.
"""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from dq_platform.checks.plan import Mark, Plan
from dq_platform.engines.base import MAY_BE_DUPLICATE, BatchFrame, DuplicateSearch, Engine, Relation
from dq_platform.expressions import tree
from dq_platform.expressions.tree import Expr, any_of, choose, literal, test
from dq_platform.expressions.types import INTEGER, STRING
from dq_platform.gate.change_log import ChangeLog
from dq_platform.gate.deduplication import first_come_first_served
from dq_platform.model import records
from dq_platform.model.assertions.identity import Uniqueness
from dq_platform.model.columns import IS_NOT_DATA, MALFORMED_TEXT, ROW, Slot
from dq_platform.model.dataset import Dataset

MOST_ATTEMPTS = 3

SET_ASIDE = tree.flag("set_aside")
CONDEMNED_AS = tree.column("condemned_as", STRING)
ATTEMPTS = tree.column("attempts", INTEGER)
ROW_HASH = tree.column("row_hash", STRING)
SEEN_BEFORE = tree.flag("seen_before")
IS_EXCUSED = test("in", CONDEMNED_AS, value=records.EXCUSED_CODES).is_true()

FAILS = tree.flag("fails")
KEY_TAKEN = tree.flag("key_taken")
SAME_VALUES = tree.flag("same_values")
FIRST = tree.column("first_row", INTEGER)
EXHAUSTED = test("ge", ATTEMPTS, literal(MOST_ATTEMPTS))


@dataclass(frozen=True)
class PriorRows:
    """The rows that promoted versions left behind, which a new version's rows will join."""

    silver: Relation
    attempts: Relation
    """The typed keys of rows that were set aside, with ATTEMPTS."""
    failures: Relation
    """Their ROW_HASH."""
    changes: ChangeLog | None = None
    """In merge mode. Attempts then count for a change, and not for its key."""


def printed(slot: Slot) -> pl.Expr:
    """A cell's value as text, with a decimal point or in ISO 8601."""
    value = pl.col(slot.value.value)
    return value.dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ") if slot.spec.type.kind == "timestamp" else value.cast(pl.String)


def cell_text(slot: Slot) -> pl.Expr:
    """A cell as it came, or else its value printed."""
    return pl.coalesce(slot.text.value, printed(slot))


def with_row_hash(slots: Sequence[Slot], rows: pl.DataFrame) -> pl.DataFrame:
    """Adds ROW_HASH, the SHA-256 of each row's trimmed cells."""
    cells = [cell_text(slot).str.strip_chars().fill_null("") for slot in slots]
    joined = pl.concat_str([part for cell in cells for part in (cell.str.len_bytes(), pl.lit(":"), cell)])
    encoded = rows.select(pl.coalesce(MALFORMED_TEXT.value, joined).cast(pl.Binary)).to_series().to_list()
    return rows.with_columns(pl.Series(ROW_HASH.value, [hashlib.sha256(row).hexdigest() for row in encoded], pl.String))


def tolerated_rows(routed: BatchFrame, enforced: Sequence[Mark], verdicts: Sequence[records.Verdict]) -> int:
    """Counts the rows that are set aside only by rules which passed, being within their tolerance."""
    lenient = {each.assertion for each in verdicts if each.outcome == "pass" and each.measured != "0"}
    if not any(mark.assertion in lenient for mark in enforced):
        return 0
    otherwise = any_of([CONDEMNED_AS.is_set(), *(mark.flag for mark in enforced if mark.assertion not in lenient)])
    count = tree.column("tolerated", INTEGER)
    return int(routed.summary({count: tree.count_if(SET_ASIDE & ~otherwise)})[count])


def _named(prefix: str, parts: Sequence[Expr]) -> dict[Expr, Expr]:
    return {tree.column(f"{prefix}_{number}", part.type): part for number, part in enumerate(parts)}


class Router:
    """Decides for each row whether it is valid, quarantined or condemned."""

    def __init__(
        self, engine: Engine, dataset: Dataset, plan: Plan, enforcing: Collection[str], history: PriorRows | None
    ) -> None:
        self._engine, self._dataset, self._history = engine, dataset, history
        self._enforced = [mark for mark in plan.marks if mark.assertion in enforcing]
        self._own_marks = [mark for mark in plan.marks if not isinstance(mark.test, Uniqueness)]
        self._uniques = {mark: mark.test for mark in plan.marks if isinstance(mark.test, Uniqueness)}
        self._key = _named("key", [dataset.slots[name].value for name in dataset.key])

    def searches(self) -> list[DuplicateSearch]:
        """The values by which rows must be compared with each other, and with earlier rows."""
        past = self._history
        silver = past.silver if past else None
        key = [DuplicateSearch(tuple(self._key.values()), [past.silver, past.attempts] if past else [], silver)]
        uniques = [
            DuplicateSearch(rule.parts, [silver], silver)
            if silver and rule.across_versions
            else DuplicateSearch(rule.parts, [], None)
            for rule in self._uniques.values()
        ]
        return (key if self._key else []) + uniques

    def route(self, marked: BatchFrame) -> BatchFrame:
        """Routes each row with a mark or a rival, giving its marks, SET_ASIDE, CONDEMNED_AS, ATTEMPTS, SEEN_BEFORE."""
        suspects = marked.where(any_of([MAY_BE_DUPLICATE, *(mark.flag for mark in self._own_marks)]))
        identities = self._key | {field: part for mark in self._uniques for field, part in self._identity(mark).items()}
        fails = any_of([mark.flag for mark in self._own_marks if mark in self._enforced])
        suspects = self._with_attempts(suspects.derive(identities | {FAILS: fails}).stored())
        past = self._history

        served = self._served(past.silver, suspects, self._key) if past and self._key else None
        taken = {
            mark: self._served(past.silver, suspects, self._identity(mark))
            for mark, rule in self._uniques.items()
            if past and rule.across_versions
        }
        valid = self._valid(suspects.where(~FAILS & ~EXHAUSTED), served, taken)
        rows = self._with_twins(suspects, valid.union(served) if served else valid)
        for mark in self._uniques:
            rows = self._with_unique_mark(rows, mark, valid, taken.get(mark))

        marked_at_all = any_of([mark.flag for mark in (*self._own_marks, *self._uniques)])
        return self._with_fates(rows, test("gt", ATTEMPTS, literal(0)) | marked_at_all)

    def _with_fates(self, rows: BatchFrame, is_of_interest: Expr) -> BatchFrame:
        """Keeps the rows that are set aside or of interest, and gives those that are condemned their code."""
        fails = any_of([mark.flag for mark in self._enforced])
        rows = rows.derive({FAILS: fails, SET_ASIDE: KEY_TAKEN | EXHAUSTED | fails})
        rows = self._with_seen_before(rows.where(SET_ASIDE | is_of_interest))
        table = [
            (IS_NOT_DATA, records.NOT_DATA),
            (KEY_TAKEN & SAME_VALUES, records.DUPLICATE_KEY),
            (KEY_TAKEN, records.KEY_CONFLICT),
            (FAILS & SEEN_BEFORE, records.DUPLICATE_FAILURE),
            (EXHAUSTED, records.MAX_ATTEMPTS),
        ]
        code = tree.null(STRING)
        for condition, name in reversed(table):
            code = choose(condition, literal(name), code)
        return rows.derive({CONDEMNED_AS: code}).stored()

    def condemn(self, rows: BatchFrame, code: str) -> BatchFrame:
        """Routes rows that another version answers for, without judging them."""
        unmarked = {mark.flag: tree.FALSE for mark in (*self._own_marks, *self._uniques)}
        fate = {
            SET_ASIDE: tree.TRUE,
            SEEN_BEFORE: tree.TRUE,
            CONDEMNED_AS: choose(IS_NOT_DATA, literal(records.NOT_DATA), literal(code)),
            ATTEMPTS: literal(0),
        }
        return rows.derive(unmarked | fate)

    def _identity(self, mark: Mark) -> dict[Expr, Expr]:
        return _named(f"{mark.flag.value}_part", self._uniques[mark].parts)

    def _served(self, silver: Relation, suspects: BatchFrame, identity: dict[Expr, Expr]) -> BatchFrame:
        """Silver's rows with these values, numbered 0 so that they come before every row of the file."""
        found = self._engine.matching(silver, list(identity.values()), suspects.only(*identity))
        numbered = found.derive(identity | {ROW: literal(0)})
        return numbered.stored() if found.size else numbered

    def _with_attempts(self, suspects: BatchFrame) -> BatchFrame:
        if not (self._key and self._history and self._history.attempts.files):
            return suspects.derive({ATTEMPTS: literal(0)})
        earlier = self._engine.matching(self._history.attempts, list(self._key.values()), suspects.only(*self._key))
        if not earlier.size:
            return suspects.derive({ATTEMPTS: literal(0)})
        counts = earlier.derive(self._key).group(list(self._key), {ATTEMPTS: tree.largest(ATTEMPTS)})
        return (
            suspects.join(counts, list(self._key), "left")
            .derive({ATTEMPTS: tree.first_of(ATTEMPTS, literal(0))})
            .stored()
        )

    def _valid(self, hopeful: BatchFrame, served: BatchFrame | None, taken: dict[Mark, BatchFrame]) -> BatchFrame:
        rivalries = [(list(self._key), served)] if self._key else []
        rivalries += [(list(self._identity(mark)), taken.get(mark)) for mark in self._uniques if mark in self._enforced]
        for identity, in_silver in rivalries:
            hopeful = hopeful.join(in_silver.only(*identity), identity, "anti") if in_silver else hopeful
        winners = first_come_first_served(hopeful, [identity for identity, _ in rivalries])
        kept = [ROW, *(slot.value for slot in self._dataset.slots), *self._key]
        return hopeful.join(winners, [ROW], "semi").only(*kept).stored()

    def _with_twins(self, suspects: BatchFrame, accepted: BatchFrame) -> BatchFrame:
        """Whether an accepted row before this one has its key, and if so whether it has the same values."""
        if not self._key:
            return suspects.derive({KEY_TAKEN: tree.FALSE, SAME_VALUES: tree.FALSE})
        slots = list(self._dataset.slots)
        theirs = _named("twin", [slot.value for slot in slots])
        twins = accepted.select({field: field for field in self._key} | theirs | {FIRST: ROW})
        pairs = suspects.join(twins, list(self._key), "inner").where(test("lt", FIRST, ROW))
        same = tree.all_of(
            [test("same", slot.value, twin) & ~slot.unreadable for slot, twin in zip(slots, theirs, strict=True)]
        )
        alike = tree.column("alike", INTEGER)
        found = pairs.group([ROW], {alike: tree.count_if(same)})
        flags = {KEY_TAKEN: alike.is_set(), SAME_VALUES: test("gt", alike, literal(0)).is_true()}
        return suspects.join(found, [ROW], "left").derive(flags)

    def _with_unique_mark(
        self, rows: BatchFrame, mark: Mark, valid: BatchFrame, in_silver: BatchFrame | None
    ) -> BatchFrame:
        identity = self._identity(mark)
        holders = valid.select(identity | {ROW: ROW})
        firsts = (holders.union(in_silver) if in_silver else holders).group(list(identity), {FIRST: tree.smallest(ROW)})
        loses = test("lt", FIRST, ROW).is_true() & ~FAILS & ~KEY_TAKEN
        return rows.join(firsts, list(identity), "left").select(
            {field: field for field in rows.fields} | {mark.flag: loses}
        )

    def _with_seen_before(self, rows: BatchFrame) -> BatchFrame:
        if not (self._history and self._history.failures.files):
            return rows.derive({SEEN_BEFORE: tree.FALSE})
        hashed = rows.map_batches(
            partial(with_row_hash, list(self._dataset.as_read.slots)), [*rows.fields, ROW_HASH]
        ).stored()
        # A re-sent row is condemned for its key, whatever its hash says.
        asked = hashed.where(SET_ASIDE & ~SAME_VALUES).only(ROW_HASH)
        seen = self._engine.matching(self._history.failures, [ROW_HASH], asked)
        return hashed.flagged(SEEN_BEFORE, seen) if seen.size else hashed.derive({SEEN_BEFORE: tree.FALSE})
