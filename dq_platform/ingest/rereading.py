"""Reads served versions from bronze again, into a draft of the table and of its record. Readers see none of it."""

import copy
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from dq_platform.gate import gate
from dq_platform.ingest import plain_replays, promotion, staging
from dq_platform.ingest.contract import check_contract
from dq_platform.ingest.override_recheck import covers, override_of
from dq_platform.ingest.prior_data import StoredPriorData
from dq_platform.ingest.recovery import recheck_keys
from dq_platform.ingest.retroactive import PastVersion
from dq_platform.lake.layout import Lake
from dq_platform.lake.location import Location
from dq_platform.model import clock
from dq_platform.model.acts import Act
from dq_platform.model.assertions.outside import Reconciles
from dq_platform.model.records import (
    PARDON,
    READ_AGAIN,
    RETRACTED,
    Decision,
    Judgement,
    Numbering,
    Ruling,
    Verdict,
    Version,
)
from dq_platform.project import Project
from dq_platform.quarantine.replaced_rows import in_another_table
from dq_platform.record.decisions import doubt_in
from dq_platform.record.drafts import DraftRecord
from dq_platform.status import rules
from dq_platform.tables.draft import DraftStore
from dq_platform.tables.silver import SilverTable


@dataclass(frozen=True)
class _DraftLake(Lake):
    """The lake, but for resolutions. All else that a judgement writes has a name of its own anyway."""

    resolved: Location

    def resolutions(self, record: str, version: str) -> Location:
        own = super().resolutions(record, version)
        return self.resolved / own.name if record == self.resolved.name else own


@dataclass(frozen=True)
class _Prior(StoredPriorData):
    """Keeps out the rows that have been corrected in the real table."""

    real: SilverTable = field(kw_only=True)
    dropped: Collection[str] = ()

    def replaced_rows(self, version: str, now: Numbering) -> pl.Series:
        own = in_another_table(self.real.record, self.real.lake, version, now, self.dropped, is_read_again=True)
        return pl.concat([super().replaced_rows(version, now), own]).unique()


@dataclass(frozen=True)
class Reread:
    """One version as it was served, and as it reads today."""

    old: PastVersion
    judgement: Judgement
    decision: Decision
    override: Act | None
    """The one that it had, if it still needs that."""


@dataclass
class Rereading:
    """The draft. Call its methods with the dataset's lock held."""

    project: Project
    real: SilverTable
    table: SilverTable
    store: DraftStore
    record: DraftRecord
    done: list[Reread] = field(default_factory=list)
    is_served: bool = False

    @classmethod
    @contextmanager
    def begin(cls, project: Project, real: SilverTable) -> Iterator["Rereading"]:
        """Makes a draft, and afterwards removes all of it that has not been served."""
        with TemporaryDirectory(prefix="dq-reprocess-") as folder:
            record, table, name = (
                DraftRecord.of(real.record, Path(folder, "state.db")),
                copy.copy(real),
                real.dataset.record,
            )
            table.record, table.lake = record.record, _DraftLake(real.lake.root, Location(folder) / name)
            table.store = store = DraftStore(real.store)
            for file in (each for each in real.lake.resolutions(name, "").parent.children() if each.size()):
                (Location(folder) / name / file.name).write(file.read(0, file.size() or 0))
            draft = cls(project, real, table, store, record)
            try:
                yield draft
            finally:
                store.discard()
                for each in () if draft.is_served else draft.done:
                    staging.remove_files(real, each.old.version.id, each.judgement.id)
                record.record.database.engine.dispose()

    def read(self, past: Sequence[PastVersion]) -> Iterator[Reread]:
        """Takes these versions out of the draft, and puts each through the gate again, until one would be held."""
        table, record, leaving = self.table, self.table.record, {old.promotion.id for old in past}
        dropped = plain_replays.needless(self.real, past)
        remaining = [each for each in record.decisions.promotions() if each.id not in leaving]
        effect, decision = table.effect_of_keeping(remaining), Decision(RETRACTED, READ_AGAIN)
        version = table.keep_only(remaining)
        record.decisions.add(
            [old.judgement for old in past], decision, table.mode, self.project.run.id, None, version, effect
        )
        past = [old for old in past if old.version.id not in dropped]
        # They keep their order of arrival, which need not be that in which they were served.
        again = {
            old.version.id: self.record.arrive_again(old.version)
            for old in sorted(past, key=lambda it: it.version.arrival)
        }
        for old in past:
            yield (found := self._read(old, again[old.version.id], dropped))
            if not found.decision.promoted:
                return
        recheck_keys(self.project, table, set())

    def _read(self, old: PastVersion, version: Version, dropped: Collection[str]) -> Reread:
        project, table, record = self.project, self.table, self.table.record
        in_force = rules.in_force(project, table.dataset.name)
        # The other side of these is as it is today, and can only be compared with the whole table.
        later = [it for it in in_force.dataset.assertions if isinstance(it, Reconciles) and not it.against.file]
        dataset = in_force.dataset.changed(assertions=[it for it in in_force.dataset.assertions if it not in later])
        prior = _Prior(
            project, table, pardons=version.kind == PARDON, has_budget=False, real=self.real, dropped=dropped
        )
        judgement, found = staging.judge(project, dataset, prior, version, "", self.real.record.decisions.newest_id())
        self.done.append(Reread(old, judgement, Decision("unjudged", ""), None))
        why = "it was read again, and has yet to be compared"
        owed = [Ruling(Verdict(it.name, it.version, "unknown", why), in_force.dataset.action_of(it)) for it in later]
        owed = [] if old.promotion.is_our_own or found.report.nothing_new else owed
        staging.store(record, in_force, judgement, replace(found, rulings=[*found.rulings, *owed]))
        check_contract(project, table, version, judgement)

        rulings, override = record.verdicts.rulings(judgement), None
        judged = [each for each in rulings if each.verdict.assertion not in {it.name for it in later}]
        now = replace(table.terms, approved=True, is_replay=version.is_replay)
        if reason := gate.decide(dataset, None, found.report, judged, now).reason:
            override = override_of(self.real.record, old.version)
            if override and override.expires_at and override.expires_at > clock.now():
                now = replace(now, overridden=covers(record, override, judgement, reason))
        ask = partial(gate.decide, dataset, report=found.report, rulings=judged, now=now)
        if (decision := ask(version=None)).promoted:
            decision, delta_version = ask(version=version.id), promotion.commit(project, table, version, judgement)
            effect = table.effect_of(judgement)
            record.decisions.add(
                [judgement], decision, table.mode, project.run.id, doubt_in(rulings), delta_version, effect
            )
        self.done[-1] = Reread(old, judgement, decision, override)
        return self.done[-1]
