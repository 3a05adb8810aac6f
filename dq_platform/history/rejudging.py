"""Judges promoted versions by a rule that they never met. It reads their rows as they were, and decides nothing."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from dq_platform.checks import across_versions, isolation, passes
from dq_platform.checks.across_versions import VERSION
from dq_platform.checks.drift.profile import Profile
from dq_platform.checks.plan import Plan, compile_plan
from dq_platform.engines.base import Engine, Relation
from dq_platform.engines.local import Workspace
from dq_platform.engines.router import engine_for
from dq_platform.lake.location import Location
from dq_platform.model import clock
from dq_platform.model.assertions.base import Assertion
from dq_platform.model.assertions.deliveries import Freshness
from dq_platform.model.assertions.identity import Reference, Uniqueness
from dq_platform.model.assertions.outside import Balance, Reconciles
from dq_platform.model.columns import ROW
from dq_platform.model.errors import Undecided
from dq_platform.model.records import STAGED, Commit, Judgement, Verdict, Version
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.intake import watching
from dq_platform.pipeline.judging import precedent
from dq_platform.pipeline.judging.delivery import Delivery
from dq_platform.pipeline.judging.judge import Judge, engine_in
from dq_platform.pipeline.judging.unscanned_rules import Metadata
from dq_platform.pipeline.judging.version_rules import VersionScans
from dq_platform.tables.delta import Silver


@dataclass(frozen=True)
class Old:
    commit: Commit
    version: Version
    judgement: Judgement


def looked_back(context: Context, rule: Assertion, span: timedelta | None = None) -> list[Old]:
    """Oldest first. The newest version is among them however old it is, since readers see it."""
    commits = context.ledger.commits()
    retracted = {commit.arrival for commit in commits if commit.retracts}
    standing = [commit for commit in commits if commit.arrival not in retracted]
    start = clock.now() - (span or context.project.settings.look_back)
    chosen = [commit for commit in standing if commit.arrived_at > start or commit is standing[-1]]
    found = [Old(commit, *pair) for commit, pair in zip(chosen, context.ledger.as_promoted(chosen), strict=True)]
    # Data that was once late is not wrong now.
    return (
        []
        if isinstance(rule, Freshness)
        else [old for old in found if not (rule.judges_the_delivery and old.version.is_replay)]
    )


def rejudge(context: Context, rule: Assertion, versions: Sequence[Old]) -> list[Verdict]:
    """One verdict for each version."""
    if not versions:
        return []
    alone = replace(
        context,
        dataset=context.declared.changed(assertions=[rule.model_copy(update={"action": "advise"})], budget=None),
    )
    with tempfile.TemporaryDirectory(prefix="dq-rejudge-") as folder:
        shared = context.lake.scratch(Path(folder).name)
        try:
            return _Rejudging(alone, rule, Workspace(Path(folder), Path(folder), read_only=True), shared).verdicts(
                versions
            )
        finally:
            shared.remove()


@dataclass(frozen=True)
class _Rejudging:
    context: Context
    rule: Assertion
    workspace: Workspace
    scratch: Location

    def _plan(self, old: Old) -> Plan:
        return compile_plan(self.context.dataset.slots, [self.rule], old.version.arrived_at)

    def verdicts(self, versions: Sequence[Old]) -> list[Verdict]:
        context, name, plan = self.context, self.rule.name, self._plan(versions[-1])
        meaning, silver = plan.meanings[name], Silver(context.lake, context.dataset)
        (scan,) = (each for each in passes.passes_of(plan, context.dataset.slots) if name in each.assertions)
        if isinstance(self.rule, Reconciles) and self.rule.against.query:
            return [plan.verdict(name, "unknown", "what the query would have answered then is not known")] * len(
                versions
            )
        if context.dataset.is_watched or (isinstance(meaning, Balance) and meaning.extent == "file"):
            return [self._from_its_source(silver, old, plan) for old in versions]
        if scan.kind == passes.NO_SCAN:
            return [self._from_the_record(old, plan) for old in versions]

        used = context.dataset.slots.used_by(*meaning.reads)
        files, found = self._files(silver, versions), {}
        for number, paths in files.items():
            if why := self._missing(paths, [slot.name for slot in used]):
                found[number] = plan.verdict(name, "unknown", why)
        readable = {number: paths for number, paths in files.items() if number not in found}
        table = replace(
            precedent.silver_table(context, []), columns={slot.name: slot.value for slot in used} | {"source_row": ROW}
        )
        sees_all = context.dataset.appends and (
            meaning.reads_silver or (isinstance(meaning, Uniqueness) and meaning.across_versions)
        )
        rows = silver.rows if sees_all else sum(old.judgement.report.rows["valid"] for old in versions)
        size = engine_for(rows * passes.row_bytes(used), context.project.settings.engines)
        with engine_in(context, context.engine or size, self.workspace) as engine:
            if across_versions.can_fuse(self.rule.meaning(context.dataset.slots)):
                found |= self._fused(engine, plan, table, readable, versions, silver if sees_all else None)
            else:
                for number, paths in readable.items():
                    found[number] = self._alone(engine, silver, versions[number], replace(table, files=paths), scan)
        return [found[number] for number in range(len(versions))]

    def _files(self, silver: Silver, versions: Sequence[Old]) -> dict[int, list[str]]:
        """Served rows may have been written again, wider. Those of a replaced snapshot are where they were."""
        if self.context.dataset.appends:
            served = silver.files_by_version()
            return {number: served.get(old.version.id, []) for number, old in enumerate(versions)}
        return {number: self.context.files.paths(old.judgement, STAGED) for number, old in enumerate(versions)}

    def _missing(self, paths: list[str], columns: list[str]) -> str | None:
        root = self.context.lake.root
        if any((root / path).size() is None for path in paths):
            return "its rows are gone"
        stored = (root / paths[0]).scan_parquet().collect_schema() if paths else columns
        return next((f"{name} was not declared when it came" for name in columns if name not in stored), None)

    def _fused(
        self,
        engine: Engine,
        plan: Plan,
        table: Relation,
        files: dict[int, list[str]],
        versions: Sequence[Old],
        silver: Silver | None,
    ) -> dict[int, Verdict]:
        """All versions in one scan. With `silver`, the other served versions take part, in their turn."""
        turns = {commit.version: commit.id for commit in self.context.ledger.commits()} if silver else {}
        labels = {
            path: turns[id] for id, paths in (silver.files_by_version() if silver else {}).items() for path in paths
        }
        labels |= {path: versions[number].commit.id for number, paths in files.items() for path in paths}
        wanted, slots = [versions[number].commit.id for number in files], self.context.dataset.slots

        def judge(_: Sequence[str]) -> list[Verdict]:
            rows = engine.table(replace(table, files=list(labels), label=(VERSION, labels)))
            return across_versions.judge(rows, plan, self.rule, slots, wanted, silver is not None)

        found = isolation.verdicts_of(engine, plan, [self.rule.name], judge) if files else []
        return dict(zip(files, found * len(files) if len(found) < len(files) else found, strict=True))

    def _alone(self, engine: Engine, silver: Silver, old: Old, table: Relation, scan: passes.Pass) -> Verdict:
        context, plan, name = self.context, self._plan(old), self.rule.name
        then, meaning = precedent.load_past(context, silver, before=old.commit.id), plan.meanings[name]

        def judge(_: Sequence[str]) -> list[Verdict]:
            rows = engine.table(table)
            if isinstance(meaning, Reference):
                if (referenced := then.referenced[name]) is None:
                    raise Undecided(f"{meaning.dataset} had no promoted version to look in")
                return [
                    across_versions.judge_references(
                        rows, engine.table(referenced), plan, self.rule, context.dataset.slots
                    )
                ]
            if self.rule.judges_rows:
                return across_versions.judge(
                    rows.derive({VERSION: across_versions.ONLY}), plan, self.rule, context.dataset.slots, [0], False
                )
            valid, conventions = old.judgement.report.rows["valid"], old.judgement.report.conventions
            scans = VersionScans(
                context,
                Delivery.of(old.version),
                then,
                plan,
                engine,
                lambda: rows,
                lambda: rows,
                valid,
                conventions,
                self.scratch,
            )
            return scans.verdicts(scan, 1)

        try:
            return isolation.verdicts_of(engine, plan, [name], judge)[0]
        except FileNotFoundError:
            return plan.verdict(name, "unknown", "the data that it would be compared with is gone")

    def _from_the_record(self, old: Old, plan: Plan) -> Verdict:
        report, stored = old.judgement.report, self.context.track_record.profile(old.judgement.id)
        profile = Profile.from_json(stored) if stored else None
        metadata = Metadata(
            self.context, Delivery.of(old.version), plan, old.commit.id, report.headings, report.rows["valid"], profile
        )
        return metadata.verdict(self.rule.name)

    def _from_its_source(self, silver: Silver, old: Old, plan: Plan) -> Verdict:
        context, version = self.context, old.version
        judge = Judge(
            context, precedent.load_past(context, silver, before=old.commit.id), self.workspace, self.scratch, None
        )
        if context.dataset.is_watched:
            judged = watching.judge_commit(judge, version)
        elif (context.lake.root / version.bronze).size() == version.size:
            judged = judge(context.lake.root / version.bronze, Delivery.of(version))
        else:
            return plan.verdict(self.rule.name, "unknown", "its file is gone")
        return next(each.verdict for each in judged.rulings if each.verdict.assertion == self.rule.name)
