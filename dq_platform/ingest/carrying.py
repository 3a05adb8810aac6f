"""`dq backfill --from`: takes the versions that an earlier table serves into the table of a new `schema_v`."""

import uuid
from collections.abc import Callable, Iterator
from functools import partial

from dq_platform.ingest import landing, plain_replays
from dq_platform.ingest.results import Result, result_of
from dq_platform.ingest.runner import Runner
from dq_platform.model.errors import UsageError
from dq_platform.model.records import COMPARISON, Version
from dq_platform.model.row_identity import RowIdentity
from dq_platform.record.dataset_record import Record
from dq_platform.record.versions import Arrival
from dq_platform.status.timeline import Timeline


def _refuse_other_keys(runner: Runner, old: Record) -> None:
    """A hard delete has only its key, as the old table read that, so it would take another row out of the new one."""
    served_by = old.other_row_identity(declared := RowIdentity.of(runner.table.dataset))
    if served_by and served_by.read_otherwise(declared) and old.deliveries.last_promoted(COMPARISON):
        raise UsageError(
            f"The hard deletes of {old.record} name their keys as those were read before. "
            f"Fill this table with `dq run {runner.name}`."
        )


def carry_over(runner: Runner, schema_v: str) -> Iterator[tuple[str, Callable[[], Result]]]:
    """Gives the work, oldest version first and each with its name. What this table has dealt with stays as it is."""
    old = runner.project.table(runner.name, schema_v).record
    # In the order in which they were served, since the first row of a key wins.
    arrivals = {each.arrival for each in Timeline.read(old).served}
    served = [each.version for each in old.decisions.promotions() if each.arrival in arrivals]
    if old.record == runner.record.record or not served:
        raise UsageError(f"{schema_v} is not another table of this dataset. `dq schema {runner.name}` lists them.")
    _refuse_other_keys(runner, old)
    runner.recover()
    with runner.record.lock():
        plain_replays.note_for_new_table(runner.table)
    own = Timeline.read(runner.record, runner.table.mode)
    newer = [each.id for each in own.served if each.id not in served and each.arrival > max(arrivals)]
    done_without = runner.record.replays_done_without()
    for version in (old.versions.get(id) for id in served if runner.table.mode.outlasts(id, newer)):
        known = own.latest.get(version.id)
        if not (known.settled if known else version.id in done_without):
            yield version.source, partial(_carry, runner, old, version)


def _carry(runner: Runner, old: Record, version: Version) -> Result:
    """Both tables share the copy in bronze."""
    content = runner.record.versions.content(version.id) or old.versions.content(version.id)
    project = runner.project.running(id=str(uuid.uuid4()))
    assert content
    with runner.record.lock():
        own = Timeline.read(runner.record, runner.table.mode)
        known = own.latest.get(version.id)
        if known and known.promoted and (own.mode.keeps_rows or known in own.served):
            return result_of(runner.table, runner.record.versions.get(version.id), repeat_of=version.source)
        if not known or known.promoted:  # a snapshot may have been served here before
            arrival = Arrival(version.id, version.source, version.kind, project.run.id, version.stored_at)
            landing.register(project, runner.table, content, arrival, {}, is_wanted=False)
        return runner.run(runner.record.versions.get(version.id), project.run.id)
