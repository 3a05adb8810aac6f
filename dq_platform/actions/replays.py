"""`dq replay`: rows that were set aside become a new version, and meet the gate under today's rules."""

import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dq_platform.authority import Authority
from dq_platform.connectors.folders import Listed
from dq_platform.ingest import bronze
from dq_platform.ingest.prior_data import basis
from dq_platform.ingest.runner import Runner
from dq_platform.ingest.sources import SourceFolder
from dq_platform.lake.location import Location
from dq_platform.model import clock
from dq_platform.model.errors import Unreadable, UsageError
from dq_platform.model.records import PARDON, REPLAY
from dq_platform.quarantine import replaying
from dq_platform.quarantine.served_keys import ServedKeys
from dq_platform.readers import exports
from dq_platform.readers.delivery import open_delivery
from dq_platform.readers.spans import one_by_one
from dq_platform.validation.delivery import Delivery


def _check_export(runner: Runner, listed: Listed, scratch: Location) -> None:
    """A replay has no ceiling, so it must not be a way round the gate for a whole delivery."""
    name, files, now = listed.place.name, bronze.delivered_files(runner.project, runner.name, listed), clock.now()
    try:
        reader = open_delivery(runner.table.dataset.as_read, files, scratch).reader(one_by_one)
        if reader.is_export:
            replaying.check_export(runner.table, Delivery(name, files, "", now, now), reader.headings)
    except Unreadable as error:
        raise UsageError(f"{name}: {error}") from None
    if not reader.is_export:
        raise UsageError(
            f"{name} has no {exports.MARKER} column, so it is no export of `dq quarantine`. "
            f"`dq ingest {runner.name} {shlex.quote(str(listed.place))}` takes other files."
        )


@contextmanager
def replay(
    runner: Runner, corrected: Listed | None, version: str | None, code: str | None, condemned: bool, reason: str
) -> Iterator[tuple[Listed, str] | None]:
    """Records the act, and gives the delivery to ingest with its kind: a corrected export, or the open rows if any."""
    project, table, kind = runner.project, runner.table, PARDON if condemned else REPLAY
    table.check_takes_rows()
    with table.record.lock(), tempfile.TemporaryDirectory(prefix="dq-replay-") as folder:
        runner.recover()
        rows, only = Path(folder, "replay.csv"), version and table.record.versions.find(version).id
        if corrected:
            _check_export(runner, corrected, Location(folder))
        else:
            with project.compute(runner.name) as compute:
                keys = ServedKeys.of(table, compute)
                count = keys and replaying.write_open_rows(
                    keys, rows, basis(project, table.dataset), only, code, condemned
                )
            if not count:
                yield None
                return
        about = {"file": corrected and corrected.place.name, "version": only, "code": code}
        Authority.over(project, runner.name).record(kind, reason if condemned else reason or "replayed", detail=about)
        yield corrected or SourceFolder.of(project, runner.name).named(Location(str(rows))), kind
