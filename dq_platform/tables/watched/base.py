"""What all watched tables share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NoReturn

from dq_platform.gate.gate import Circumstances
from dq_platform.lake.layout import Lake
from dq_platform.lake.listing import S3
from dq_platform.model.dataset import Dataset
from dq_platform.model.errors import UsageError
from dq_platform.model.records import COMMIT, Judgement, Report, Version, commit_number
from dq_platform.model.watched_sources import WatchedSource
from dq_platform.readers.spans import ParallelMap
from dq_platform.record.dataset_record import Record
from dq_platform.record.decisions import StoredDecision
from dq_platform.record.versions import Arrival, Content, Sighting
from dq_platform.tables.base import Table
from dq_platform.validation.delivery import Delivery
from dq_platform.validation.in_place.validator import unread
from dq_platform.validation.validator import Validated, Validator


@dataclass(frozen=True)
class Look:
    """Why, and by whom, a table is being looked at."""

    run_id: str
    in_force: Dataset
    """The dataset with the rules that would judge it now."""
    is_asked_for: bool = False
    """A person, a schedule or an event wants it, and not just a sensor's tick."""
    quiet: float = 0
    """The seconds for which files on disk must have been left alone."""
    thorough: bool = False


class WatchedTable(Table):
    """A table that is judged where it is."""

    terms = Circumstances(replaces_table=True, keeps_failing_rows=True)

    def __init__(self, dataset: Dataset, record: Record, lake: Lake, folder: Path, s3: S3) -> None:
        super().__init__(dataset, record, lake, lake.silver(dataset.record))
        self.folder, self.s3 = folder, s3

    @abstractmethod
    def discover(self, look: Look) -> None:
        """Records what has changed as versions, which have no decision until they are judged."""

    @abstractmethod
    def describe(self) -> str:
        """Reaches the table, and says in a few words what is there. Raises DqError if it cannot."""

    def _next_number(self) -> int:
        last = self.record.versions.last_sighting()
        return commit_number(last.version) + 1 if last and self.record.versions.get(last.version).kind == COMMIT else 1

    def _add(self, id: str, source: str, look: Look, stamp: str, made_at: datetime | None = None) -> None:
        content = None if self.record.versions.content(id) else Content()
        self.record.versions.add(id, content, Arrival(id, source, COMMIT, look.run_id, made_at), {self.origin: stamp})

    @property
    def origin(self) -> str:
        """The address under which the record notes what it has seen of the table."""
        assert isinstance(self.dataset.source, WatchedSource)
        return self.dataset.source.origin(self.folder)

    def _last_here(self) -> Sighting | None:
        """The newest sighting, unless that was of a table at another address."""
        last = self.record.versions.last_sighting()
        return last if last and last.origin == self.origin else None

    def _newest(self) -> tuple[bool, Report | None]:
        """Whether the newest version has yet to be judged, and otherwise its report, if there is one."""
        if not (last := self.record.versions.last_sighting()):
            return False, None
        judgement = self.record.judgements.of(self.record.versions.get(last.version))
        return not judgement, judgement.report if judgement else None

    def _unreadable(self, validator: Validator, delivery: Delivery, why: object) -> Validated:
        return unread(validator, delivery, Report("metadata", unreadable=str(why)), "the table is unreadable")

    def check_takes_files(self) -> None:
        raise UsageError(f"{self.dataset.name} is a watched table, and takes no files. Use `dq run`.")

    def row_count(self) -> int:
        return sum(report.get("table_rows") or report["read"] for report in self.record.deliveries.reports(1))

    def rows_at(self, delta_version: int) -> NoReturn:
        raise UsageError(f"{self.dataset.name} is a watched table, and has no silver.")

    def rows_of(self, promotions: Sequence[StoredDecision]) -> None:
        return None

    def publish(self, version: Version, judgement: Judgement, parallel: ParallelMap) -> int:
        return commit_number(version.id)

    def check_retractable(self, remaining: Sequence[StoredDecision]) -> NoReturn:
        raise UsageError("A watched table is its owner's to change. A later commit must mend it.")

    def retract(self, version: str, remaining: Sequence[StoredDecision]) -> NoReturn:
        self.check_retractable(remaining)

    def inspect(self, thorough: bool = False) -> None:
        return None
