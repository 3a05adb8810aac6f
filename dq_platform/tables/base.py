"""What every mode of table offers."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime

from dq_platform.engines.base import Relation
from dq_platform.expressions.types import Type
from dq_platform.gate.gate import Circumstances
from dq_platform.gate.routing import PriorRows
from dq_platform.lake.layout import Lake
from dq_platform.lake.location import Location
from dq_platform.model import clock
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import UsageError
from dq_platform.model.records import BronzeFile, Effect, Judgement, Verdict, Version
from dq_platform.readers.spans import ParallelMap, one_by_one
from dq_platform.record.dataset_record import Record
from dq_platform.record.decisions import StoredDecision
from dq_platform.tables.delta_log import for_duckdb, open_table
from dq_platform.tables.inspection import Inspection
from dq_platform.validation.delivery import Delivery
from dq_platform.validation.validator import Validated, Validator
from dq_platform.validation.writing import Destination


class Table(ABC):
    """The table that a dataset's readers see. A `before` is a decision's id, for the table as it stood then.

    Methods that change it need the dataset's lock.
    """

    terms = Circumstances()
    """What the gate must know about tables of this kind."""

    def __init__(self, dataset: Dataset, record: Record, lake: Lake, location: Location) -> None:
        self.dataset, self.record, self.lake, self.location = dataset, record, lake, location
        self.mode = dataset.table_mode

    def destination(self, version: str, judgement: int, run_id: str) -> Destination:
        """Where a judgement writes its rows."""
        at, keeps_valid = clock.now(), not self.terms.keeps_failing_rows
        return Destination(self.lake, self.dataset, version, judgement, run_id, at, keeps_valid)

    def validate(self, validator: Validator, version: Version) -> Validated:
        """Judges a version from what it was delivered as."""
        return validator.validate(Delivery.of(version, self.lake.root))

    def looking(self) -> AbstractContextManager[None]:
        """Keeps one snapshot of a table in a database for a block, so that all that is read in it agrees."""
        return nullcontext()

    def judge_again(self, validator: Validator, version: Version, judgement: Judgement, rule: str) -> Verdict:
        """Judges a promoted version by one rule, from what it was delivered as."""
        return next(it.verdict for it in self.validate(validator, version).rulings if it.verdict.assertion == rule)

    def lost_from_bronze(self, version: Version) -> BronzeFile | None:
        """The first of a version's files that bronze no longer has as it came, or as an erasure left it."""
        root, is_readable = self.lake.root, self.record.erasures.is_readable
        sizes = (root / version.bronze).sizes_of([root / it.path for it in version.files])
        return next((it for it, size in zip(version.files, sizes, strict=True) if not is_readable(it, size)), None)

    def with_rows(self, promotions: Sequence[StoredDecision]) -> list[StoredDecision]:
        """Those of these served versions that the table may still have rows of."""
        return list(promotions)

    def is_kept(self, pin: int, version: str) -> bool:
        """Whether a reader of this pin still gets this version. Raises DqError if the table cannot be found.

        Our own vacuum is on the record.
        """
        return True

    def scan(self, pin: int) -> object | None:
        """The table at a pin, as an Arrow stream. None if there is no table."""
        table = open_table(self.location, self.readable(pin))
        return table.scan() if table else None

    def as_arrow(self, pin: int | None) -> object | None:
        """The table at a pin, or as it is now, as something that DuckDB can scan. None if there is no table."""
        return for_duckdb(self.location, None if pin is None else self.readable(pin))

    def prior_rows(self, before: int | None = None, pardons: bool = False) -> PriorRows | None:
        """The rows that a new version's will join, or None if it will stand for the whole table."""
        return None

    def columns(self) -> dict[str, Type]:
        """The columns that are served, less the platform's own."""
        return {slot.name: slot.spec.type for slot in self.dataset.slots}

    def check_fit(self) -> None:  # noqa: B027
        """Refuses a declaration that the table cannot follow."""

    def check_takes_files(self) -> None:  # noqa: B027
        """Refuses if no file can be delivered to this table."""

    def check_takes_rows(self) -> None:
        """Refuses if single rows cannot be added, as a replay does."""
        raise UsageError(
            f"{self.dataset.name} is judged as whole snapshots, so rows cannot be added. Correct the snapshot."
        )

    @abstractmethod
    def row_count(self) -> int:
        """The number of rows that are served."""

    @abstractmethod
    def rows(self, before: int | None = None) -> Relation:
        """The rows that are served."""

    @abstractmethod
    def rows_at(self, delta_version: int) -> Relation:
        """The rows that a Delta version has."""

    @abstractmethod
    def rows_of(self, promotions: Sequence[StoredDecision]) -> Relation | None:
        """The rows that these promotions served, with their ids. None if they must be judged from the source."""

    def delivered(self, promotions: Sequence[StoredDecision]) -> Relation | None:
        """The same, with the rows whose place later changes have taken."""
        return self.rows_of(promotions)

    def prepare(self) -> None:  # noqa: B027
        """Does what the table needs before it can be written in its declared mode."""

    def effect_of(self, judgement: Judgement) -> Effect | None:
        """What promoting a judgement does to the rows of other versions, in a mode that changes single rows."""
        return None

    def effect_of_keeping(self, remaining: Sequence[StoredDecision]) -> Effect | None:
        """The same for taking out all promotions but these."""
        return None

    def brought_back(self, remaining: Sequence[StoredDecision]) -> list[StoredDecision]:
        """Those of these promotions of which rows would be served again if all others were taken out."""
        served = self.mode.in_effect(self.record.decisions.promotions())
        return [each for each in self.mode.in_effect(remaining) if each not in served]

    @abstractmethod
    def publish(self, version: Version, judgement: Judgement, parallel: ParallelMap) -> int | None:
        """Lets readers see a version, in one commit. Returns the Delta version, if there is a new one."""

    @abstractmethod
    def check_retractable(self, remaining: Sequence[StoredDecision]) -> None:
        """Refuses if the table could not be brought back to just these promotions."""

    @abstractmethod
    def retract(self, version: str, remaining: Sequence[StoredDecision]) -> int:
        """Takes a version out, in one commit, and leaves these promotions. Returns the Delta version."""

    @abstractmethod
    def inspect(self, thorough: bool = False) -> Inspection | None:
        """Reads the table afresh, and tells how it differs from the record. `thorough` also looks for every file."""

    def readable(self, delta_version: int) -> int:
        """The Delta version at which to read the rows of this one, whose own files may have been compacted away."""
        return delta_version

    def clean_up(self, version: str, judgement: int, parallel: ParallelMap = one_by_one) -> None:  # noqa: B027
        """Removes what a judgement has staged, once its promotion is on the record and no longer needs it."""

    def get_ready(self) -> None:  # noqa: B027
        """Does the reading that the next commit would start with. A caller can get that done in another thread."""

    def settle(self) -> None:  # noqa: B027
        """Brings the table's statistics and properties up to date, after its files have been rewritten."""

    def compact(self, fewest_files: int) -> int:
        """Joins small files where a partition has that many. Returns how many it joined."""
        return 0

    def unused_files(self, oldest: int, pinned: Collection[int], start: datetime) -> list[Location]:
        """The data files, older than `start`, of no Delta version from `oldest` on and of none that is pinned."""
        return []
