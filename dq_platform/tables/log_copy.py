"""The end of a Delta log on S3, copied to this machine.

delta-rs reads a log several times over and in small ranges, and on S3 each would be a request.

Commit point: the request that puts a commit's file on S3, which succeeds only if no other writer has put it there.
"""

import json
import re
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

from deltalake.exceptions import CommitFailedError

from dq_platform.engines.threads import in_threads
from dq_platform.lake import s3_writing
from dq_platform.lake.location import Location
from dq_platform.model.fields import fingerprint
from dq_platform.tables.delta_log import log_file

_HINT = "_last_checkpoint"
_OF_A_VERSION = re.compile(r"[0-9]{20}\.(json|checkpoint\..+)")


def remove_copies(place: Location) -> None:
    """Deletes this machine's copies of the log of a table, or of each table in a folder, as killed processes leave."""
    for folder in Path(tempfile.gettempdir()).glob(f"dq-log*-{fingerprint(place.uri)}-*"):
        shutil.rmtree(folder, ignore_errors=True)


class LogCopy:
    """A local table with the newest checkpoint of a table on S3 and the commits since, and without its data files."""

    def __init__(self, table: Location) -> None:
        folder = tempfile.mkdtemp(prefix=f"dq-log-{fingerprint(table.parent.uri)}-{fingerprint(table.uri)}-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.location, self._table = Location(folder), table
        self._theirs, self._ours = table / "_delta_log", Path(folder, "_delta_log")
        start = 0
        with suppress(ValueError, LookupError, TypeError):  # Delta's readers pass over a hint that is damaged
            start = int(json.loads((self._theirs / _HINT).content() or "")["version"])
        files = self._theirs.files_after(f"{start:020}")
        if start and not any(".checkpoint." in each.name for each in files):
            files = self._theirs.files_after("0")
        self.listed = max((int(each.name[:20]) for each in files if _OF_A_VERSION.fullmatch(each.name)), default=-1)
        """The newest Delta version that was on S3 when the copy was made."""
        list(in_threads(self._fetch, [each for each in files if each.name != _HINT]))

    def _fetch(self, file: Location) -> None:
        if (content := file.content()) is not None:
            (self.location / file.relative_to(self._table)).write(content)

    def push(self, version: int) -> None:
        """Puts a commit that was made on the copy into the real log, and then any checkpoint that came with it."""
        commit = log_file(self.location, version)
        if not s3_writing.put_if_absent(log_file(self._table, version).uri, Path(commit.uri).read_bytes()):
            raise CommitFailedError(f"Delta version {version} exists already.")
        checkpoints = sorted(self._ours.glob(f"{version:020}.checkpoint.*"))
        for file in (*checkpoints, self._ours / _HINT) if checkpoints else ():
            (self._theirs / file.name).write(file.read_bytes())
