"""Compaction and vacuum.

Commit point: a compaction's Delta commit, which changes no row. For a vacuum, the act that says which versions are
kept; the files go after it.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from dq_platform.gate.exposure import exposures
from dq_platform.lake.location import Location
from dq_platform.model import acts, clock
from dq_platform.model.acts import Act
from dq_platform.model.errors import DqError
from dq_platform.model.records import STAGED, DataFile
from dq_platform.pipeline.context import Context, Site
from dq_platform.pipeline.recovery import open_silver
from dq_platform.pipeline.standing.states import state_of
from dq_platform.record.insight_record import INSIGHTS
from dq_platform.tables import bundles
from dq_platform.tables.delta import Silver, open_table

SMALL_BYTES, BUNDLE_BYTES = 16 * 10**6, 64 * 10**6
FEWEST_FILES = 16
_MOST_FILES = 1000


@dataclass(frozen=True)
class Tidied:
    table: str
    compacted: int = 0
    removed: int = 0
    error: str | None = None


def _groups(files: list[DataFile]) -> Iterator[list[DataFile]]:
    by_partition = defaultdict(list)
    for file in (each for each in files if each.size < SMALL_BYTES):
        by_partition[tuple(file.partition.items())].append(file)
    for small in (each for each in by_partition.values() if len(each) >= FEWEST_FILES):
        group, size = list[DataFile](), 0
        for file in small:
            if size + file.size > BUNDLE_BYTES or len(group) == _MOST_FILES:
                yield group
                group, size = [], 0
            group.append(file)
            size += file.size
        yield from [group] * (len(group) > 1)


def _pinned(context: Context) -> set[int]:
    """The last known good version, each named consumer's latest pin, and what the served insights were built on."""
    latest = {(act.actor, act.subject): act.detail["delta_version"] for act in context.ledger.acts(acts.PIN)}
    build = context.site.insights.served()
    built_on = (
        pin.delta_version for pin in (build.inputs.values() if build else ()) if pin.record == context.dataset.record
    )
    return {each for each in (state_of(context).delta_version, *latest.values(), *built_on) if each is not None}


def _unused(context: Context, silver: Silver, oldest: int, pinned: set[int]) -> list[Location]:
    """The data files of no Delta version from `oldest` on, and of none that is pinned."""
    lake, dataset = context.lake, context.dataset
    shown = exposures(context.ledger.commits(), dataset.appends)
    kept = {
        e.promotion.judgement for e in shown if not e.end or e.end.delta_version > oldest or any(map(e.covers, pinned))
    }
    ended = {each.promotion for each in shown if each.promotion.judgement not in kept}
    found = [
        file
        for each in ended
        for file in (lake.version_folder(STAGED, dataset, each.version) / f"{each.judgement:x}").walk()
    ]
    found += [each for each in (silver.location / bundles.FOLDER).children() if bundles.made_at(each) <= oldest]
    if not found:
        return []
    tables = (silver, *(Silver(lake, dataset, version) for version in {oldest, *pinned}))
    used = {lake.root / file.path for table in tables for file in table.stored_files()}
    return sorted(set(found) - used - set(map(bundles.listing_of, used)))


def _old_checkpoints(silver: Silver, oldest: int) -> list[Location]:
    """The commits stay, so every version can still be opened. The newest old checkpoint serves those after it."""
    every = (each for each in (silver.location / "_delta_log").children() if each.name.endswith(".checkpoint.parquet"))
    return [each for each in every if int(each.name.partition(".")[0]) <= oldest][:-1]


def _vacuum(context: Context, silver: Silver) -> int:
    start, pinned = clock.now() - context.project.settings.look_back, _pinned(context)
    oldest = max((commit.delta_version for commit in context.ledger.commits() if commit.at <= start), default=-1)
    last = context.ledger.last_act(acts.VACUUM)
    oldest = max(oldest, last.detail["before"]) if last else oldest  # a longer look-back brings nothing back
    if unused := _unused(context, silver, oldest, pinned):
        detail = {"before": oldest, "kept": sorted(pinned)}
        context.recorder.acts([Act(acts.VACUUM, acts.PLATFORM, "", clock.now(), detail=detail)])
    for file in (garbage := [*unused, *_old_checkpoints(silver, oldest)]):
        file.delete()
    return len(garbage)


def tidy(context: Context) -> Tidied:
    """A watched table is its owner's to tidy."""
    if context.dataset.is_watched:
        return Tidied(context.dataset.name)
    with context.lock():
        silver = open_silver(context)
        groups = list(_groups(silver.stored_files())) if context.dataset.appends else []
        if groups:
            silver.compact(groups)
        removed = _vacuum(context, silver)
    done = Tidied(context.dataset.name, sum(map(len, groups)), removed)
    context.log("tidied", None, compacted=done.compacted, removed=done.removed)
    return done


def _insights(site: Site) -> Iterator[Tidied]:
    hours = -(-site.project.settings.look_back // timedelta(hours=1))
    with site.database.lock(INSIGHTS):
        for name, built in build.tables.items() if (build := site.insights.served()) else ():
            if table := open_table(site.lake.insight(name)):
                gone = table.vacuum(
                    hours, dry_run=False, enforce_retention_duration=False, keep_versions=[built.delta_version]
                )
                yield Tidied(f"insight.{name}", removed=len(gone))


def tidy_all(site: Site) -> Iterator[Tidied]:
    for name in site.project.datasets:
        try:
            yield tidy(site.of(name))
        except Exception as error:  # one table must not leave the others untidied
            yield Tidied(name, error=str(error) if isinstance(error, DqError | OSError) else type(error).__name__)
    yield from _insights(site)
