"""The one runner. Single files, bursts, commands and tests all take these steps, in this order."""

import copy
import logging
import uuid
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, Self

from dq_platform.connectors import ownership
from dq_platform.connectors.folders import Listed
from dq_platform.ingest import (
    announcing,
    bronze,
    landing,
    leftovers,
    orphans,
    override_recheck,
    promotion,
    rechecks,
    staging,
)
from dq_platform.ingest.landing import Landed
from dq_platform.ingest.recovery import may_be_anothers, recover
from dq_platform.ingest.results import Result, result_of
from dq_platform.ingest.sources import SourceFolder
from dq_platform.model.error_texts import described
from dq_platform.model.records import COMPARISON, EXTRACT, FILE, LATE, LISTED, REPLAY, Decision, Judgement, Version
from dq_platform.model.sinks import SinkSettings
from dq_platform.project import Project
from dq_platform.quarantine import missing_rows
from dq_platform.quarantine.served_keys import ServedKeys
from dq_platform.record.versions import Arrival, Content
from dq_platform.sinks import shipping
from dq_platform.sinks.shipping import Sent
from dq_platform.status.facts import require_its_mode
from dq_platform.tables.base import Table
from dq_platform.tables.delta import Overtaken

_COMMIT_TRIES = 3


class Runner:
    """Takes one dataset's versions through the gate, and does what must follow."""

    def __init__(self, project: Project, name: str, table: Table | None = None) -> None:
        self.project, self.name, self.table = project, name, table or project.table(name)
        self.record = self.table.record

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def running(self, **run: Any) -> Self:
        """The same runner with other settings of its run."""
        other = copy.copy(self)
        other.project = self.project.running(**run)
        return other

    def recover(self, thorough: bool = False) -> str | None:
        """Brings the record and silver together. Returns what another program has changed, if anything."""
        with self.record.lock():
            return recover(self.project, self.table, thorough)

    def _require_own_lake(self) -> None:
        """Keeps a delivery out of another's bronze. The lock is taken only to tell that from a commit under way."""
        declared = self.project.declared
        ownership.claim(declared, "The lake", declared.resolve(declared.settings.lake).rstrip("/"))
        if may_be_anothers(self.table):
            self.recover()

    def copy(self, listed: Listed) -> Content:
        """Copies a delivery to bronze. It needs no lock."""
        self.table.check_takes_files()
        with self.project.database.remembering(self.name):
            require_its_mode(self.table.dataset, self.record)
            landing.refuse_an_old_name(self.project, self.name)
            self._require_own_lake()
        return bronze.copy_to_bronze(self.project, self.name, listed)

    def land(self, listed: Listed, kind: str = FILE, content: Content | None = None, again: bool = False) -> Landed:
        """Records a delivery as a version, after copying it unless its `content` is given."""
        content, run_id = content or self.copy(listed), self.project.run.id
        stored_at = None if listed.place.is_local else datetime.fromtimestamp(listed.modified, UTC)
        source = bronze.source_name(self.table.dataset, listed)
        arrival = Arrival(content.sha256[: bronze.VERSION_LENGTH], source, kind, run_id, stored_at)
        stamps = {str(entry.file): entry.stamp for entry in listed.files}
        is_wanted = again or self._is_wanted(kind)
        with self.record.lock():
            landed = landing.register(self.project, self.table, content, arrival, stamps, is_wanted)
            if kind == LISTED and not self.table.mode.keeps_rows:
                SourceFolder(self.project, self.table.dataset).note_path()
            for change in landing.register_accepted_changes(self.table, landed.version.id, run_id):
                self.promote(change)
        return landed

    def _is_wanted(self, kind: str) -> bool:
        """Whether a person has asked for this very delivery, which brings it back if it was retracted."""
        return kind not in (LISTED, EXTRACT, COMPARISON, LATE)

    def _needs_no_gate(self, version: Version, change: str | None) -> tuple[Decision | None, bool]:
        """The decision that is made already or that an obstacle forces, if any, and whether it is final."""
        if not staging.is_final(self.table, version):
            return staging.obstacle(self.record, version, change), False
        last = self.record.decisions.on(version.arrival)
        return Decision(last.reason, last.message) if last else Decision("dismissed", "It was dismissed."), True

    def _decided(self, version: Version) -> tuple[Judgement, Decision, bool]:
        """Judges a version and asks the gate. Also tells whether it was final before. A hold is recorded here."""
        project, table = self.project, self.table
        decision, was_final = self._needs_no_gate(version, change := recover(project, table))
        if not decision:
            judgement = staging.current_judgement(project, table, version)
            answer = promotion.decide(project, table, version, judgement)
            # All that may take long, and a person needs no lock to dismiss a version.
            self.record.look_again()
            forced, was_final = self._needs_no_gate(version, change)
            decision = forced or answer
        else:
            judgement = staging.without_judging(self.record, version, project.run.id)
        if not (was_final or decision.promoted):
            promotion.hold(project, table, version, judgement, decision)
        return judgement, decision, was_final

    def promote(self, version: Version) -> Decision:
        """Judges a version, asks the gate, and on a yes lets readers see it. Nothing gets to silver in another way."""
        project, table = self.project, self.table
        with self.record.lock(), table.lake.remembering(self.name):
            for tries_left in reversed(range(_COMMIT_TRIES)):
                judgement, decision, was_final = self._decided(version)
                if was_final and decision.promoted and override_recheck.override_of(self.record, version):
                    override_recheck.recheck(project, table, version)
                if not decision.promoted:
                    return decision
                try:
                    if not was_final:
                        promotion.publish(project, table, version, judgement, decision)
                    break
                except Overtaken:
                    if not tries_left:
                        raise
            self.follow_up()
            announcing.register_in_glue(project, table, version)
            announcing.mark_success(project, table, version)
            return decision

    def ship(self, sinks: Sequence[SinkSettings]) -> list[Sent]:
        """Sends these sinks what they lack."""
        with self.record.lock():
            if sinks:
                recover(self.project, self.table)
            return shipping.catch_up(self.project, self.table, sinks)

    def settle_keys(self) -> None:
        """Ends the holds, and the findings of missing or stale rows, that later versions have made up for."""
        project, record = self.project, self.record
        with record.lock():
            if timeline := missing_rows.unsettled(record, self.table.mode):
                with project.compute(self.name) as compute:
                    if keys := ServedKeys.of(self.table, compute):
                        missing_rows.settle(keys, timeline)
            if leftovers.may_have_changed(self.table):
                with project.compute(self.name) as compute:
                    leftovers.update(project, self.table, compute)

    def follow_up(self) -> None:
        """Settles what the newest rows bear on: held and missing rows here, and the datasets that look in this one."""
        project = self.project
        self.settle_keys()
        own = [self.name] if self.table.dataset.consulted or self.table.dataset.refers_to_itself else []
        rechecks.follow(project, [*own, *project.declared.consulting(self.name)])

    def run(self, version: Version, run_id: str | None = None) -> Result:
        """Takes a version through the gate and on to the sinks, as one run."""
        with self.record.lock():
            self.running(id=run_id or self._run_id())._execute(version)
            return result_of(self.table, version)

    def ingest(self, listed: Listed, kind: str = FILE, again: bool = False) -> Result:
        """Lands a delivery and runs it. One that is served already gives its first result again.

        With `again`, one that was retracted comes back, whatever its kind.
        """
        # The version is the run's partition, so the bytes are hashed, and with that copied, before it starts.
        here = self.running(id=self._run_id())
        content = here.copy(listed)
        with self.record.lock(), self.table.lake.remembering(self.name):
            landed = here.land(listed, kind, content, again)
            version = landed.version
            if not landed.is_repeat:
                return self.run(version, here.project.run.id)
            if kind == FILE and override_recheck.override_of(self.record, version):
                self.run(version, here.project.run.id)
            return result_of(self.table, version, repeat_of=bronze.source_name(self.table.dataset, listed))

    def together(self, work: Sequence[Callable[[], Result]]) -> Iterator[Result]:
        """Gives the results of several calls of `run` or `ingest`, which may share runs."""
        return (each() for each in work)

    def finish(self) -> str | None:
        """Does what a command may have left undone. Returns why a sink is still behind."""
        with self.record.lock():
            if not (change := self.recover(thorough=True)):
                self.follow_up()
        if not change:
            self._retry_in_children()
        return self.catch_up()

    def orphans_to_retry(self) -> Iterator[Version]:
        """Lands the quarantined rows whose parent has arrived as replays. Each must meet the gate before the next."""
        if not orphans.may_have_some(self.table):
            return
        yield from orphans.unserved_replays(self.table, only_waiting=True)
        while True:
            with orphans.ready(self.project, self.table) as file:
                landed = file and self.land(SourceFolder.of(self.project, self.name).named(file), REPLAY)
            if not landed or landed.is_repeat:
                return
            yield landed.version

    def _retry_in_children(self) -> None:
        """Replays the orphans of the datasets that refer to this one. A busy one's are left to its own run."""
        project = self.project
        for name in (*[self.name] * self.table.dataset.refers_to_itself, *project.declared.consulting(self.name)):
            if name != self.name and project.database.is_locked(name):
                continue
            try:
                child, results = Runner(project, name), []
                with child.record.lock():
                    if orphans.may_have_some(child.table) and not child.recover():
                        results = list(map(child.run, child.orphans_to_retry()))
                if results and name != self.name:
                    child.finish()
            except Exception as error:  # they stay in quarantine, and the sweeper tries again
                project.log("orphans_not_retried", name, level=logging.WARNING, error=described(error))

    def catch_up(self) -> str | None:
        """Sends the sinks what they have missed. Returns why any is still behind."""
        return shipping.failures(self.name, self.ship(self.table.dataset.sinks))

    def _run_id(self) -> str:
        return str(uuid.uuid4())

    def _execute(self, version: Version) -> None:
        if self.promote(version).promoted:
            self.ship(self.table.dataset.sinks)
