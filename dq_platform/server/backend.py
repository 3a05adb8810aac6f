"""The project and its databases, kept current for a process that runs for weeks."""

import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dq_platform.authoring.loading import dataset_files, load_declarations, settings_files
from dq_platform.model.acts import Actor
from dq_platform.model.declarations import Declarations
from dq_platform.model.errors import DqError, UsageError
from dq_platform.model.model_code import ModelCode
from dq_platform.project import Project, Run, open_database
from dq_platform.record.database import Database

_SHORTEST_PAUSE = 1.0
# Looking at thousands of files holds up requests, so it may take only a small share of the time.
_PAUSE_FOR_EACH_SECOND_LOOKING = 300


def _stamps(root: Path, models: Iterable[ModelCode] = ()) -> dict[Path, tuple[int, ...]]:
    code = (each.folder / path for each in models for path in each.modules)
    found = ((path, path.stat()) for path in (*settings_files(root), *dataset_files(root), *filter(Path.exists, code)))
    return {path: (stat.st_ino, stat.st_size, stat.st_mtime_ns) for path, stat in found}


def _ready(root: Path) -> Declarations:
    """With the fingerprints worked out that the first requests would wait for."""
    declared = load_declarations(root)
    for name in declared.datasets:
        declared.declaration_of(name)
    return declared


class Backend:
    """The declarations and databases that the server works with. It follows changes to the YAML."""

    def __init__(self, root: Path) -> None:
        self._stamps, self.declared = _stamps(root), _ready(root)
        self.problem: str | None = None
        """Why the YAML on disk is not the one in use."""
        self._databases: dict[tuple[str | None, str | None], Database] = {}
        self._loading = threading.Lock()
        self._pause = _SHORTEST_PAUSE

    def refresh(self) -> None:
        """Loads the YAML again if a file has changed."""
        with self._loading, suppress(OSError):  # a file that is being replaced
            began, stamps = time.thread_time(), _stamps(self.declared.root, self.declared.models.values())
            self._pause = max(_SHORTEST_PAUSE, (time.thread_time() - began) * _PAUSE_FOR_EACH_SECOND_LOOKING)
            if stamps != self._stamps:
                try:
                    self.declared, self.problem = _ready(self.declared.root), None
                except UsageError as error:
                    self.problem = str(error)
                self._stamps = stamps

    def follow_the_yaml(self, stop: threading.Event) -> None:
        """Keeps refreshing until it is told to stop."""
        while not stop.wait(self._pause):
            self.refresh()

    def _database(self, declared: Declarations, replica: str | None) -> Database:
        key = declared.settings.state, replica
        if key not in self._databases:
            if replica:
                opened = Database.postgresql(os.environ.get(replica, ""), is_replica=True)
            else:
                opened = open_database(declared, create=True)
            self._databases.setdefault(key, opened)
        return self._databases[key]

    def reading(self) -> Project:
        """The project for reading, on the replica if there is one."""
        declared = self.declared
        return Project(declared, self._database(declared, declared.settings.serve.replica_url_env))

    def primary(self, actor: Actor | None = None) -> Project:
        """The project for writing, on behalf of this actor."""
        declared = self.declared
        return Project(declared, self._database(declared, None), Run(actor=actor))

    def acting(self, actor: Actor) -> Project:
        """Under the teams and rules of this very moment."""
        self.refresh()
        if self.problem:
            raise DqError("Nothing was done, because the project's YAML has errors. `dq lint` lists them.")
        return self.primary(actor)

    def close(self) -> None:
        """Closes its connections."""
        for database in self._databases.values():
            database.engine.dispose()
