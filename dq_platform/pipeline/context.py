"""A project, or one of its datasets, with its stores."""

import logging
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from dq_platform.connectors.logs import log_event
from dq_platform.lake.aws import client
from dq_platform.model.acts import Actor
from dq_platform.model.dataset import Dataset
from dq_platform.model.declarations import Declarations
from dq_platform.model.errors import UsageError
from dq_platform.model.settings import VARIABLE
from dq_platform.record.data_files import DataFiles
from dq_platform.record.database import Database
from dq_platform.record.findings import Findings
from dq_platform.record.insight_record import InsightRecord
from dq_platform.record.ledger import Ledger
from dq_platform.record.recorder import Recorder
from dq_platform.record.shipments import Shipments
from dq_platform.record.track_record import TrackRecord

if TYPE_CHECKING:
    from dq_platform.engines.router import Connections
    from dq_platform.lake.layout import Lake


def open_database(project: Declarations, create: bool) -> Database:
    address = project.settings.state
    if address is None:
        return Database.embedded(project.home / "state.db", create)
    project.require_variables()
    return Database.postgresql(os.environ[variable[1]] if (variable := VARIABLE.fullmatch(address)) else address)


def lake_of(project: Declarations) -> "Lake":
    # Imported late, so that asking for a state does not load Polars.
    from dq_platform.lake.layout import Lake
    from dq_platform.lake.location import Location

    return Lake(Location(project.resolve(project.settings.lake)))


@dataclass(frozen=True)
class Site:
    """For what belongs to no one dataset."""

    project: Declarations
    database: Database
    run_id: str = ""
    connections: "Connections | None" = None
    actor: Actor | None = None

    def of(self, dataset: str) -> "Context":
        declared = self.project.dataset(dataset)
        return Context(
            self.project, declared, self.database, self.run_id, connections=self.connections, actor=self.actor
        )

    @property
    def insights(self) -> InsightRecord:
        return InsightRecord(self.database)

    @property
    def lake(self) -> "Lake":
        return lake_of(self.project)

    def log(self, event: str, level: int = logging.INFO, **fields: Any) -> None:
        log_event(self.project.home / "logs", event, level, dataset=None, version=None, run_id=self.run_id, **fields)


@dataclass(frozen=True)
class Context:
    project: Declarations
    dataset: Dataset
    database: Database
    run_id: str = ""
    engine: str | None = None
    """Overrides the choice by size."""
    connections: "Connections | None" = None
    """Without them, engines are opened directly."""
    s3: Callable[[], Any] = field(default_factory=lambda: cache(partial(client, "s3")))
    """Makes the client that lists sources."""
    actor: Actor | None = None
    """Without one, it is whoever is logged in."""

    @classmethod
    def open(cls, project: Declarations, dataset: str, *, create: bool = True, **settings: Any) -> "Context":
        return cls(project, project.dataset(dataset), open_database(project, create), **settings)

    def of(self, dataset: str) -> "Context":
        return replace(self, dataset=self.project.dataset(dataset))

    def judging(self, dataset: Dataset) -> "Context":
        """With other rules than those that are declared."""
        return replace(self, dataset=dataset)

    @property
    def declared(self) -> Dataset:
        return self.project.dataset(self.dataset.name)

    @property
    def site(self) -> Site:
        return Site(self.project, self.database, self.run_id, self.connections, self.actor)

    @property
    def findings(self) -> Findings:
        return Findings(self.database, self.dataset.record)

    @property
    def ledger(self) -> Ledger:
        return Ledger(self.database, self.dataset.record)

    @property
    def files(self) -> DataFiles:
        return DataFiles(self.database, self.dataset.record)

    @property
    def shipments(self) -> Shipments:
        return Shipments(self.database, self.dataset.record)

    @property
    def track_record(self) -> TrackRecord:
        return TrackRecord(self.database, self.dataset.record)

    @property
    def recorder(self) -> Recorder:
        return Recorder(self.database, self.dataset.record, self.dataset.effective_mode)

    @property
    def lake(self) -> "Lake":
        return lake_of(self.project)

    def require_its_mode(self) -> None:
        """Which versions are served follows from the mode, so a record cannot be read under another."""
        dataset, was = self.dataset, self.ledger.mode()
        if was not in (None, dataset.effective_mode):
            raise UsageError(
                f"{dataset.name} has been served in {was} mode, and is now declared as {dataset.effective_mode}. "
                f"Change it back, or set `schema_v: v{int(dataset.schema_v[1:]) + 1}` to start a new table."
            )

    def lock(self) -> AbstractContextManager[None]:
        return self.database.lock(self.dataset.name)

    def log(self, event: str, version: str | None, level: int = logging.INFO, **fields: Any) -> None:
        log_event(
            self.project.home / "logs",
            event,
            level,
            dataset=self.dataset.name,
            version=version,
            run_id=self.run_id,
            **fields,
        )
