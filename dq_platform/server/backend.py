"""The project and its databases, kept current for a process that runs for weeks."""

import os
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dq_platform.authoring.loading import load_declarations, stamps
from dq_platform.model.acts import Actor
from dq_platform.model.declarations import Declarations
from dq_platform.model.errors import DqError, UsageError
from dq_platform.project import Project, Run, open_database
from dq_platform.record.database import Database

_SHORTEST_PAUSE = 1.0
# Looking at thousands of files holds up requests, so it may take only a small share of the time.
_PAUSE_FOR_EACH_SECOND_LOOKING = 300


def _ready(declared: Declarations, before: Declarations) -> Declarations:
    """With the last declaration that had no errors in place of each that has, so that readers still get answers."""
    loaded = {name: declared.load(name) for name in declared.outlines}
    broken = [name for name in loaded if isinstance(loaded[name], str) and name in before.datasets]
    gone = {source for name in broken for source in before.upstream_of(name) if source not in loaded}
    kept = {name: before.datasets[name] for name in (*broken, *gone)}
    outlines = {**declared.outlines, **{name: before.outlines[name] for name in kept}}
    ready = replace(declared, outlines=outlines, load=(loaded | kept).__getitem__)
    for name in ready.datasets:  # the first requests would wait for these
        ready.declaration_of(name)
    return ready


class Backend:
    """The declarations and databases that the server works with. It follows changes to the YAML."""

    def __init__(self, root: Path) -> None:
        self._stamps, self._on_disk = stamps(root), load_declarations(root)
        self.declared = _ready(self._on_disk, self._on_disk)
        self._has_bad_settings = False
        self.has_errors = any(map(self._on_disk.why_stopped, self._on_disk.outlines))
        """Whether some of the YAML on disk cannot be used."""
        self._databases: dict[tuple[str | None, str | None], Database] = {}
        self._loading = threading.Lock()
        self._pause = _SHORTEST_PAUSE

    def refresh(self) -> None:
        """Loads the YAML again if a file has changed."""
        with self._loading, suppress(OSError):  # a file that is being replaced
            began, found = time.thread_time(), stamps(self.declared.root)
            self._pause = max(_SHORTEST_PAUSE, (time.thread_time() - began) * _PAUSE_FOR_EACH_SECOND_LOOKING)
            if found != self._stamps or self._on_disk.has_changed_code():
                try:
                    self._on_disk = on_disk = load_declarations(self.declared.root)
                except UsageError:
                    self._has_bad_settings = self.has_errors = True
                else:
                    self.declared, self._has_bad_settings = _ready(on_disk, self.declared), False
                    self.has_errors = any(map(on_disk.why_stopped, on_disk.outlines))
                self._stamps = found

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
        """The project for writing, on behalf of this actor. In it, a dataset whose YAML has errors is stopped."""
        declared = self._on_disk
        return Project(declared, self._database(declared, None), Run(actor=actor))

    def acting(self, actor: Actor) -> Project:
        """Under the teams and rules of this very moment."""
        self.refresh()
        if self._has_bad_settings:
            raise DqError("Nothing was done, because dq.yaml has errors. `dq lint` lists them.")
        return self.primary(actor)

    def close(self) -> None:
        """Closes its connections."""
        for database in self._databases.values():
            database.engine.dispose()
