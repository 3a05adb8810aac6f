"""Sends promoted versions to sinks, oldest first. A sink that is down only falls behind.

Commit point: the sink's own. It is recorded afterwards, so after a crash the sink gets the same shipment again.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from dq_platform.model.errors import DqError
from dq_platform.model.protocols import Shipment
from dq_platform.model.sinks import SinkSettings
from dq_platform.pipeline.building import build
from dq_platform.pipeline.context import Context

if TYPE_CHECKING:
    import pyarrow as pa

BATCH_CELLS = 250_000


@dataclass
class Sent:
    sink: str
    versions: list[str] = field(default_factory=list)
    error: str | None = None


def behind(context: Context) -> dict[str, int]:
    """By sink, the number of promoted versions that it has not been sent."""
    counts = {sink.label: len(context.shipments.waiting(sink.identity)) for sink in context.dataset.sinks}
    return {name: count for name, count in counts.items() if count}


def start_again(context: Context, sink: SinkSettings) -> None:
    context.recorder.shipment(sink.identity, sink.label, decision=0, version="", run_id=context.run_id)


def catch_up(context: Context, sink: SinkSettings) -> Sent:
    from dq_platform.pipeline.recovery import open_silver

    sent = Sent(sink.label)
    with context.lock():
        silver = open_silver(context)
        waiting = context.shipments.waiting(sink.identity)
        refills = context.shipments.is_unfilled(sink.identity)
        replaces = sink.takes_whole_table or not context.dataset.appends or (refills and not sink.keeps_versions_apart)
        served = frozenset(context.ledger.promoted_versions()) if refills and not replaces else None
        try:
            for promotions in [waiting] if replaces and waiting else ([each] for each in waiting):
                last = promotions[-1]
                schema, batches = _rows(
                    context, silver.columns, silver.files() if replaces else silver.files_of({last.version})
                )
                shipment = Shipment(context.dataset.name, last.version, schema, replaces, served)
                build(context.project, sink).write(shipment, batches)
                context.recorder.shipment(sink.identity, sink.label, last.id, last.version, context.run_id)
                context.log("shipped", last.version, sink=sink.label)
                sent.versions += [each.version for each in promotions]
        except Exception as error:
            # Any other error's message may quote a row, or a URL.
            is_harmless = isinstance(error, DqError) or (isinstance(error, OSError) and "://" not in str(error))
            sent.error = str(error) if is_harmless else type(error).__name__
            context.log("sink_failed", waiting[-1].version, logging.WARNING, sink=sink.label, error=sent.error)
    return sent


def _rows(
    context: Context, served: dict[str, Any], files: Sequence[str]
) -> "tuple[pa.Schema, Iterator[pa.RecordBatch]]":
    """With the columns that silver has, which a declaration that has served nothing yet does not change."""
    import polars as pl

    from dq_platform.expressions import tree
    from dq_platform.lake import schemas
    from dq_platform.model.columns import LINEAGE, VERSION_COLUMN

    fields = {
        name: tree.column(name, kind) for name, kind in (served | {VERSION_COLUMN: LINEAGE[VERSION_COLUMN]}).items()
    }
    # In the order in which they were written. A file that was widened keeps its name.
    order = {path.rsplit("/", 1)[1]: at for at, path in enumerate(context.files.promoted(["staged"]))}

    def batches() -> "Iterator[pa.RecordBatch]":
        for path in sorted(files, key=lambda path: order.get(path.rsplit("/", 1)[1], 0)):
            rows = schemas.project((context.lake.root / path).scan_parquet(), fields).collect()
            for part in rows.iter_slices(max(1, BATCH_CELLS // len(fields))):
                yield from part.rechunk().to_arrow().to_batches()

    return pl.DataFrame(schema=schemas.schema_of(fields.values())).to_arrow().schema, batches()
