"""Rows that an append-only table is missing: a held version's, or those that clashed with a retracted one's.

Either hole closes by itself when later versions bring every key.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import polars as pl

from dq_platform.engines.local import Workspace
from dq_platform.engines.polars_engine import PolarsEngine, PolarsFrame
from dq_platform.expressions import tree, types
from dq_platform.gate.state import open_holds
from dq_platform.model import acts, records
from dq_platform.model.records import CONDEMNED, EXTRACT, SET_ASIDE_LAYERS, STAGED, Judgement, Version
from dq_platform.model.sources import SourceSettings
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.judging import precedent
from dq_platform.tables.delta import Silver

_CLASHES = (records.DUPLICATE_KEY, records.KEY_CONFLICT)
_CODE = tree.column("error_code", types.STRING)


def _takes_over(context: Context, promoted: Judgement, held: Version) -> bool:
    source, kinds = context.dataset.source, {held.kind, context.ledger.version(promoted.version).kind}
    return bool(
        isinstance(source, SourceSettings) and source.cursor and kinds == {EXTRACT} and promoted.arrival > held.arrival
    )


@contextmanager
def _lookup(context: Context, silver: Silver) -> Iterator[Callable[[pl.LazyFrame], int | None]]:
    """Gives a function that counts keys, or says None if silver lacks one of them."""
    served = precedent.silver_table(context, silver.files())
    key = tuple(context.dataset.slots[name].value for name in context.dataset.key)
    with tempfile.TemporaryDirectory(dir=context.project.home) as scratch:
        engine = PolarsEngine(Workspace(Path(scratch), context.project.home / "index"))

        def found(rows: pl.LazyFrame) -> int | None:
            keys = rows.select(field.value for field in key).drop_nulls().collect()
            wanted = PolarsFrame.of(keys.lazy(), key)
            present = engine.matching(served, key, wanted)
            assert isinstance(present, PolarsFrame)
            return None if wanted.join(present, key, "anti").each_batch(pl.DataFrame.__len__) else len(keys)

        yield found


def _has_gap(context: Context, found: Callable[[pl.LazyFrame], int | None], judgement: Judgement) -> bool:
    """A row that was condemned for its key had that key in silver at the time."""
    keys = precedent.set_aside_keys(context, context.files.paths(judgement, CONDEMNED))
    table = replace(keys, columns={**keys.columns, _CODE.value: _CODE})
    kept = set(context.files.promoted([CONDEMNED]))
    clashing = (table.read(file).filter(pl.col(_CODE.value).is_in(_CLASHES)) for file in table.files if file in kept)
    return any(found(rows) is None for rows in clashing)


def note_gaps(context: Context, silver: Silver, retracted: int) -> None:
    """A file that only sent the retracted rows again is no loss."""
    ledger = context.ledger
    if not (context.dataset.key and context.dataset.appends):
        return
    with _lookup(context, silver) as found:
        for each in ledger.standings():
            if each.promoted and each.arrival != retracted and not each.repeat:
                judgement = ledger.judgement(version := ledger.version(each.id))
                if judgement and judgement.report.count(_CLASHES) and _has_gap(context, found, judgement):
                    context.recorder.act(acts.GAP, acts.PLATFORM, "keys that it clashed with were retracted", version)


def close_filled(context: Context, silver: Silver, promoted: Judgement) -> None:
    dataset, ledger = context.dataset, context.ledger
    if not (dataset.key and dataset.appends):
        return
    holds, gaps = open_holds(ledger.standings(), appends=True), ledger.gaps()
    if not (holds or gaps):
        return
    with _lookup(context, silver) as found_in_silver:
        for version in (ledger.version(str(gap.version)) for gap in gaps):
            if (judgement := ledger.judgement(version)) and not _has_gap(context, found_in_silver, judgement):
                context.recorder.act(
                    acts.FILLED, acts.PLATFORM, f"its keys are served since {promoted.version}", version
                )

        def keys_found(held: Judgement) -> int:
            """0 as soon as one is missing, which for a hole that stays open is in its first file."""
            staged = precedent.silver_table(context, context.files.paths(held, STAGED))
            set_aside = precedent.set_aside_keys(context, context.files.paths(held, *SET_ASIDE_LAYERS))
            total = 0
            for table, file in ((each, file) for each in (staged, set_aside) for file in each.files):
                if (keys := found_in_silver(table.read(file))) is None:
                    return 0
                total += keys
            return total

        delivered = promoted.report.rows["valid"] + promoted.report.count(records.RESENT_CODES)
        for hold in holds:
            version = ledger.version(hold.id)
            held = ledger.judgement(version)
            if _takes_over(context, promoted, version):
                why = f"the cursor had not moved, so {promoted.version} took its rows again"
                context.recorder.act(acts.FILLED, acts.PLATFORM, why, version)
                continue
            # An amendment's key is in silver although its values are not.
            if held is None or records.KEY_CONFLICT in held.report.errors:
                continue
            found = keys_found(held)
            # Rows with no readable key cannot be traced, so for them only a delivery of the full size will do.
            if found and (found == held.report.judged or delivered >= held.report.judged):
                context.recorder.act(
                    acts.FILLED, acts.PLATFORM, f"its keys are all served since {promoted.version}", version
                )
