"""What is known about a version: verdicts, counts and the decision. None of it holds a row's values."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple, TypedDict

from dq_platform.model.assertions.base import Action
from dq_platform.model.fields import counted

Outcome = Literal["pass", "fail", "degraded", "unknown"]
Consequence = Action | Literal["degrade"]
"""`degrade` changes the state, and never a decision."""

# Checks that every dataset has, beside its own assertions.
COLUMNS_CHECK = "columns"
CONTRACT_CHECK = "contract"
GATE_CHECK = "gate"

MALFORMED_ROW = "MALFORMED_ROW"
NULL_VALUE_ERROR = "NULL_VALUE_ERROR"
TYPE_ERROR = "TYPE_ERROR"
TIMESTAMP_ERROR = "TIMESTAMP_ERROR"
DUPLICATE_KEY = "DUPLICATE_KEY"
DUPLICATE_ROW = "DUPLICATE_ROW"
KEY_CONFLICT = "KEY_CONFLICT"
DUPLICATE_FAILURE = "DUPLICATE_FAILURE"
MAX_ATTEMPTS = "MAX_ATTEMPTS"

REPLACED_ROW = "REPLACED_ROW"
RESENT_CODES = (DUPLICATE_KEY, DUPLICATE_ROW, REPLACED_ROW)
"""Rows that another version answers for. They are no failure of this one."""
NOT_DATA = "NOT_DATA"
EXCUSED_CODES = (*RESENT_CODES, NOT_DATA)
"""With totals and notes, which are no failure either."""
CONDEMNING_CODES = (*EXCUSED_CODES, KEY_CONFLICT, DUPLICATE_FAILURE, MAX_ATTEMPTS)
FIRST_ROWS = 5
NO_PARTITION = "(null)"
"""The name of the partition whose rows have no value in the partition column."""

STAGED, QUARANTINE, CONDEMNED = "staged", "quarantine", "condemned"
SET_ASIDE_LAYERS = (QUARANTINE, CONDEMNED)

# Kinds of version. A pardon is a replay of condemned rows; a placeholder stands for a file that could not be copied.
# A listed file was found in the source, not named by a person.
FILE, LISTED, COMMIT, REPLAY, PARDON, PLACEHOLDER = "file", "listed", "commit", "replay", "pardon", "placeholder"
# An accepted change is one that another program made to silver, and that a person chose to keep.
EXTRACT, ACCEPTED = "extract", "accepted"
# A comparison of keys with a cursor's source gives those that have left it, as deletes, and the rows that came late.
COMPARISON, LATE = "comparison", "late"
REPLAYS = (REPLAY, PARDON)
OUR_OWN = (*REPLAYS, COMPARISON, LATE)
"""Made here and not delivered, so that rules on a delivery's size, columns or time have nothing to say."""
# Reasons for not serving a version that other parts than the gate go by.
RETRACTED, SUPERSEDED, TABLE_CHANGED = "retracted", "superseded", "table_changed"
READ_AGAIN = "It was read again."
"""The message of the retraction by which a version makes way for its new reading."""
ERASED = "erased"
"""The reason of a decision that is about no version, and stands for the commit that erased rows."""


def commit_number(version: str) -> int:
    """The number at the end of a watched table's version id, which grows with each commit."""
    return int(version.rsplit("-v", 1)[1])


@dataclass(frozen=True)
class Verdict:
    """What one assertion found in one version."""

    assertion: str
    assertion_version: str
    outcome: Outcome
    detail: str
    measured: str | None = None
    fraction: float | None = None
    """The share of the rows that was judged, if the budget did not reach to all."""
    evidence: dict[str, Any] | None = None
    """What the version was compared with."""

    @property
    def is_conclusive(self) -> bool:
        """Whether it passes or fails, and on all the rows."""
        return self.outcome in ("pass", "fail") and self.fraction is None


@dataclass(frozen=True)
class Ruling:
    """A verdict with the action that its assertion had at the time."""

    verdict: Verdict
    action: Consequence
    status: str | None = None
    """Why the rule only advised, if that is not what it declares: `probation`, `withdrawn` or `demoted`."""

    @property
    def blocks(self) -> bool:
        """Whether it holds the version."""
        return self.action == "block" and self.verdict.outcome == "fail"

    @property
    def in_doubt(self) -> bool:
        """Whether an enforcing rule could not judge all the rows."""
        is_partial = self.verdict.outcome == "unknown" or self.verdict.fraction is not None
        return is_partial and self.action in ("quarantine", "block")


@dataclass(frozen=True)
class Tally:
    """A number of rows, with the first few of their row numbers."""

    rows: int = 0
    first_rows: tuple[int, ...] = ()
    places: tuple[str, ...] = ()
    """The file and line of each of the first rows, in a delivery of several files."""

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.rows + other.rows, tuple(sorted({*self.first_rows, *other.first_rows})[:FIRST_ROWS]))

    def __str__(self) -> str:
        shown = ", ".join(self.places or map(str, self.first_rows)) + (
            ", …" if self.rows > len(self.first_rows) else ""
        )
        return counted(self.rows, "row") + (f" ({shown})" if self.first_rows else "")


class Heading(NamedTuple):
    """One column that a delivery had."""

    identity: str
    label: str
    """The declared name, the name that came, or, where that might be a private value, a description."""
    type: str | None
    """None where the format has no types."""


class Cause(NamedTuple):
    """The commonest reason why one column, or the rows as a whole, failed with one code."""

    code: str
    column: str | None
    text: str
    """It starts with a verb, as in "has 3 decimal places, declared 2"."""
    rows: int


class PartitionStamp(NamedTuple):
    """What tells whether a partition of a database table has changed. One that has gone has no rows."""

    rows: int = 0
    cursor: str = ""
    """A digest of its highest cursor, and of the columns and the rules by which it is judged."""
    checksum: str = ""
    failing: int = 0


class Numbering(NamedTuple):
    """What shows whether two readings of a version give one number to the same row."""

    rows: int
    section: str = ""
    """A digest of the names of the sheets or arrays that were read, if those have any."""

    def fits(self, other: "Numbering") -> bool:
        """Whether they do. 0.1.0 recorded no section."""
        return self.rows == other.rows and (self.section == other.section or not (self.section and other.section))


@dataclass(frozen=True)
class Report:
    """What reading and routing one version found."""

    engine: str | None = None
    unreadable: str | None = None
    read: int = 0
    filtered: int | None = None
    """None where no filter is declared, and nobody has been erased."""
    errors: dict[str, Tally] = field(default_factory=dict)
    """Rows set aside, by their error code."""
    nothing_new: bool = False
    digest: str | None = None
    """Of the rows' values, where no key can tell a file that was saved again."""
    encoding: str | None = None
    conventions: dict[str, dict[str, str]] = field(default_factory=dict)
    drift: list[str] = field(default_factory=list)
    failing_columns: dict[str, list[str]] = field(default_factory=dict)
    """By code, for failures of type or of a required column."""
    causes: list[Cause] = field(default_factory=list)
    consulted: dict[str, str] = field(default_factory=dict)
    """The `schema_v` of each other dataset that its rules looked in."""
    upstream: dict[str, str] = field(default_factory=dict)
    """The same for those that it is derived from. It is empty text for one that was stopped."""
    is_export: bool = False
    has_pii: bool = False
    corrections: int = 0
    """Valid rows whose key had been quarantined."""
    tolerated: int = 0
    """Rows set aside only by rules that stayed within their tolerance."""
    retaken: int = 0
    """Rows of an extract that an earlier one had set aside."""
    headings: list[Heading] = field(default_factory=list)
    scanned: int = 0
    """Estimated bytes of all scans."""
    spent: int = 0
    """The part of them that counts against a budget."""
    scans: int = 0
    scanning_rules: int = 0
    """The assertions that shared those scans."""
    seconds: float = 0
    files: list[tuple[str, int]] = field(default_factory=list)
    """Each file of a delivery of several, with its number of rows."""
    reading: str = ""
    """A digest of how its columns were read."""
    section: str = ""
    """That of its `numbering`."""
    is_stale: bool = False
    """It is an export whose rows have been retracted or dealt with since it was made."""
    changes: dict[str, int] | None = None
    """In merge mode, the valid rows by what they do: inserted, updated, deleted and outdated."""
    shift: dict[str, int] = field(default_factory=dict)
    """In merge mode, how many more keys each version has the latest change to, once this one is promoted."""
    table_rows: int = 0
    """In merge mode, the size of the table that it changes. For a watched table, its size."""
    withheld: list[int] = field(default_factory=list)
    """In merge mode, the rows that were filtered as an erased subject's, and would have changed a row that stays."""
    partitions: dict[str, PartitionStamp] = field(default_factory=dict)
    """For a database table, the partitions that are new, have changed or have gone."""
    partitioned_by: str = ""
    listing: str = ""
    """For a watched folder, a digest of its files."""
    standard: str = ""
    """For a watched table, what it had to meet."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Report":
        """Reads a report as the record stores it."""
        errors = {
            code: Tally(each["rows"], tuple(each["first_rows"]), tuple(each.get("places", ())))
            for code, each in stored["errors"].items()
        }
        headings, files = [Heading(*each) for each in stored.get("headings", [])], map(tuple, stored.get("files", []))
        causes = [Cause(*each) for each in stored.get("causes", [])]
        partitions = {name: PartitionStamp(*each) for name, each in stored.get("partitions", {}).items()}
        parsed = {"errors": errors, "headings": headings, "files": list(files), "causes": causes}
        return cls(**stored | parsed | {"partitions": partitions})

    @property
    def numbering(self) -> Numbering:
        """How its rows were numbered."""
        return Numbering(self.read, self.section)

    def place_of(self, row: int) -> str:
        """Names a row by its file, in a delivery of several, and its number among that file's data rows."""
        for name, rows in self.files:
            if row <= rows:
                return f"{name} row {row}"
            row -= rows
        return str(row)

    def count(self, codes: tuple[str, ...]) -> int:
        """The number of rows that were set aside with one of these codes."""
        return sum(tally.rows for code, tally in self.errors.items() if code in codes)

    @property
    def is_in_place(self) -> bool:
        """Whether it is about rows in a watched table, where those that fail stay too."""
        return bool(self.table_rows) and self.changes is None

    @property
    def data_rows(self) -> int:
        """The number of rows that were read, less totals and notes."""
        return self.read - self.count((NOT_DATA,))

    @property
    def judged(self) -> int:
        """The number of rows that no filter dropped."""
        return self.read - (self.filtered or 0)

    @property
    def set_aside(self) -> int:
        """The number of rows that were quarantined or condemned."""
        return sum(tally.rows for tally in self.errors.values())

    @property
    def rows(self) -> dict[str, int]:
        """Accounts for every row that was read."""
        condemned = self.count(CONDEMNING_CODES)
        counts = {"read": self.read, "valid": self.judged - self.set_aside, "quarantined": self.set_aside - condemned}
        return counts | {"condemned": condemned} | ({} if self.filtered is None else {"filtered": self.filtered})


@dataclass(frozen=True)
class DataFile:
    """A Parquet file of staged, quarantined or condemned rows."""

    layer: str
    path: str
    """Relative to the lake, so that a lake can be moved."""
    size: int
    rows: int
    partition: dict[str, str | None] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """Its partition's folders and its own name, which a staged file keeps in silver."""
        return "/".join(self.path.split("/")[-1 - len(self.partition) :])


@dataclass(frozen=True)
class BronzeFile:
    """The copy in bronze of one delivered file."""

    name: str
    path: str
    size: int
    values: dict[str, str | None] = field(default_factory=dict)
    """What its `name=value` folders said."""
    sha256: str = ""


@dataclass(frozen=True)
class Version:
    """One delivery's content, as it last arrived."""

    dataset: str
    id: str
    source: str
    bronze: str
    size: int
    arrival: int
    """Grows with each delivery that is to be judged, so it orders versions."""
    arrived_at: datetime
    kind: str
    stored_at: datetime | None
    """When S3 took the object. A file's date on disk says nothing about when it came."""
    files: tuple[BronzeFile, ...] = ()

    @property
    def is_replay(self) -> bool:
        """Whether `dq replay` made it from rows that were set aside."""
        return self.kind in REPLAYS

    @property
    def is_comparison(self) -> bool:
        """Whether it deletes the keys that have left a cursor's source."""
        return self.kind == COMPARISON


@dataclass(frozen=True)
class Judgement:
    """One reading of a version, against one declaration and one state of silver."""

    id: int
    version: str
    arrival: int
    run_id: str
    basis: str
    report: Report
    as_of: int | None = None
    """The id of the newest decision of any dataset when it began."""


class Effect(TypedDict):
    """What a commit does to a merged table, or to a database table, whose partitions count as its keys."""

    current: dict[str, int]
    """For each version of which that changes, the number of keys that it then has the latest change to."""
    updated: int
    deleted: int


@dataclass(frozen=True)
class Decision:
    """What the gate says about a version."""

    reason: str | None
    """Why the version is held; None if it is promoted."""
    message: str

    @classmethod
    def retracted_by(cls, actor: str) -> "Decision":
        """The decision on a version that this person has taken back."""
        return cls(RETRACTED, f"{actor} retracted it. Only `dq ingest` takes these bytes again.")

    @property
    def promoted(self) -> bool:
        """Whether the version is served."""
        return self.reason is None

    @property
    def name(self) -> str:
        """`promoted` or `held`."""
        return "promoted" if self.promoted else "held"
