"""The record of one dataset under one `schema_v`."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import asdict

from dq_platform.model.acts import Act
from dq_platform.model.records import Numbering, Version
from dq_platform.model.row_identity import RowIdentity
from dq_platform.record.acts import Acts
from dq_platform.record.attempts import Attempts
from dq_platform.record.database import Database
from dq_platform.record.decisions import Decisions, StoredDecision
from dq_platform.record.digests import Digests
from dq_platform.record.erasures import Erasures
from dq_platform.record.files import DataFiles
from dq_platform.record.findings import Findings
from dq_platform.record.judgements import Judgements
from dq_platform.record.notes import DONE_WITHOUT, Notes
from dq_platform.record.past_deliveries import PastDeliveries
from dq_platform.record.queries import Queries
from dq_platform.record.readings import Readings
from dq_platform.record.shipments import Shipments
from dq_platform.record.state_index import StateIndex
from dq_platform.record.summary import ROW_IDENTITY
from dq_platform.record.table_checks import TableChecks
from dq_platform.record.verdicts import Verdicts
from dq_platform.record.versions import Versions


class Record(Queries):
    """The reader and writer of each kind of fact about one table."""

    def __init__(self, database: Database, record: str) -> None:
        super().__init__(database, record)
        self.versions = Versions(database, record)
        self.judgements = Judgements(database, record)
        self.files = DataFiles(database, record)
        self.verdicts = Verdicts(database, record)
        self.decisions = Decisions(database, record)
        self.deliveries = PastDeliveries(database, record)
        self.acts = Acts(database, record)
        self.notes = Notes(database, record)
        self.findings = Findings(database, record)
        self.table_checks = TableChecks(database, record)
        self.shipments = Shipments(database, record)
        self.attempts = Attempts(database, record)
        self.readings = Readings(database, record)
        self.digests = Digests(database, record)
        self.erasures = Erasures(database, record)

    def lock(self) -> AbstractContextManager[None]:
        """Waits to be the dataset's one writer."""
        return self.database.lock(self.dataset)

    def look_again(self) -> None:
        """Lets the lock's holder see at once what people have done without the lock."""
        StateIndex(self.database).entries({self.dataset: ()})

    def served_as(self, versions: Collection[str]) -> dict[str, Numbering]:
        """How the table has numbered the rows of those of these versions that it has promoted."""
        promotions = self.decisions.promotions(versions=list(versions)) if versions else []
        return {each.version: self.judgements.get(each.judgement).report.numbering for each in promotions}

    def siblings(self) -> list["Record"]:
        """The records of the dataset's other `schema_v`."""
        names = self._summary("siblings").siblings
        return [Record(self.database, name) for name in sorted(names.split("\n"))] if names else []

    def in_bronze(self) -> list[tuple["Record", Version]]:
        """Each copy of a version in bronze, under any `schema_v`, as it last arrived and with its record."""
        every = (
            (record, version)
            for record in (self, *self.siblings())
            for version in record.versions.by_arrival([each.id for each in record.versions.arrivals()]).values()
        )
        return list(
            {
                it.bronze: (record, it) for record, it in sorted(every, key=lambda pair: pair[1].arrival) if it.files
            }.values()
        )

    def replays_done_without(self) -> set[str]:
        """The replays of the other tables that this one does not take, since it reads their rows where they came."""
        return {id for note in self.notes.of(DONE_WITHOUT) for id in note.detail["versions"]}

    def _row_identity(self) -> RowIdentity | None:
        stored = self._summary("row_identity").row_identity
        return RowIdentity(**stored) if stored else None

    def other_row_identity(self, declared: RowIdentity) -> RowIdentity | None:
        """The one that the table's rows are served by, if it is another. A table from 0.1.0 has none at first."""
        known = self._row_identity()
        return known if known and known != declared and self.decisions.last_promotion() else None

    def keep_row_identity(self, identity: RowIdentity) -> None:
        """Records the one that rows are about to be served by."""
        if self._row_identity() != identity:
            self.notes.add(ROW_IDENTITY, **asdict(identity))

    def known_delta_version(self) -> int | None:
        """The newest Delta version that the record accounts for."""
        known = self._summary("delta_version", "checked_version")
        return max((each for each in (known.delta_version, known.checked_version) if each is not None), default=None)

    def unfinished_retractions(self) -> list[tuple[Act, StoredDecision]]:
        """The promotions that a person has retracted and that are still in the table, each with that act."""
        retractions = self.acts.retractions()

        def takes_back(act: Act, promotion: StoredDecision) -> bool:
            return promotion.arrival <= (act.arrival or 0) if act.dataset == self.record else promotion.at < act.at

        promoted = self.decisions.promotions(versions=list(retractions)) if retractions else []
        return [(retractions[each.version], each) for each in promoted if takes_back(retractions[each.version], each)]
