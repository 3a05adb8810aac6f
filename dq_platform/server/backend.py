"""The project and its databases, kept current for a process that runs for weeks."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

from dq_platform.authoring.loading import dataset_files, load_declarations, settings_files
from dq_platform.model.acts import Actor
from dq_platform.model.declarations import Declarations
from dq_platform.model.errors import DqError, UsageError
from dq_platform.pipeline.context import Site, open_database
from dq_platform.record.database import Database

_SHORTEST_PAUSE = 1.0
# Looking at thousands of files holds up requests, so it may take only a small share of the time.
_PAUSE_FOR_EACH_SECOND_LOOKING = 300


def _stamps(root: Path) -> dict[Path, tuple[int, ...]]:
    found = ((path, path.stat()) for path in (*settings_files(root), *dataset_files(root)))
    return {path: (stat.st_ino, stat.st_size, stat.st_mtime_ns) for path, stat in found}


def _ready(root: Path) -> Declarations:
    """With the fingerprints worked out that the first requests would wait for."""
    project = load_declarations(root)
    for name in project.datasets:
        project.declaration_of(name)
    return project


class Backend:
    def __init__(self, root: Path) -> None:
        self._stamps, self.project = _stamps(root), _ready(root)
        self.problem: str | None = None
        """Why the YAML on disk is not the one in use."""
        self._databases: dict[tuple[str | None, str | None], Database] = {}
        self._loading = threading.Lock()
        self._pause = _SHORTEST_PAUSE

    def refresh(self) -> None:
        with self._loading, suppress(OSError):  # a file that is being replaced
            began, stamps = time.thread_time(), _stamps(self.project.root)
            self._pause = max(_SHORTEST_PAUSE, (time.thread_time() - began) * _PAUSE_FOR_EACH_SECOND_LOOKING)
            if stamps != self._stamps:
                try:
                    self.project, self.problem = _ready(self.project.root), None
                except UsageError as error:
                    self.problem = str(error)
                self._stamps = stamps

    def follow_the_yaml(self, stop: threading.Event) -> None:
        while not stop.wait(self._pause):
            self.refresh()

    def _database(self, project: Declarations, replica: str | None) -> Database:
        key = project.settings.state, replica
        if key not in self._databases:
            if replica:
                opened = Database.postgresql(os.environ.get(replica, ""), is_replica=True)
            else:
                opened = open_database(project, create=True)
            self._databases.setdefault(key, opened)
        return self._databases[key]

    def reading(self) -> Site:
        project = self.project
        return Site(project, self._database(project, project.settings.serve.replica_url_env))

    def primary(self, actor: Actor | None = None) -> Site:
        project = self.project
        return Site(project, self._database(project, None), actor=actor)

    def acting(self, actor: Actor) -> Site:
        """Under the teams and rules of this very moment."""
        self.refresh()
        if self.problem:
            raise DqError("Nothing was done, because the project's YAML has errors. `dq lint` lists them.")
        return self.primary(actor)

    def close(self) -> None:
        for database in self._databases.values():
            database.engine.dispose()
