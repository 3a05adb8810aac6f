"""Erases rows from the lake's Parquet files: silver with its old files, staged, quarantine and condemned."""

import io
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import polars as pl

from dq_platform.engines.threads import in_threads
from dq_platform.expressions import types
from dq_platform.lake.layout import Lake
from dq_platform.lake.location import Location
from dq_platform.model.columns import Slot
from dq_platform.model.dataset import Dataset
from dq_platform.model.records import SET_ASIDE_LAYERS, STAGED, Numbering
from dq_platform.quarantine.resolutions import ROW_ID
from dq_platform.readers import cells, conventions
from dq_platform.record.dataset_record import Record
from dq_platform.record.erasures import Found
from dq_platform.tables import rewriting
from dq_platform.validation.erased import Erased

SILVER = "silver"
LAYERS = (STAGED, *SET_ASIDE_LAYERS)
_RAW = "raw_row"
_DAMAGED = (pl.exceptions.ComputeError, pl.exceptions.PanicException)


@dataclass(frozen=True)
class Doomed:
    """Chooses a file's rows that have a subject's values, or that came from one of these rows of bronze."""

    dataset: Dataset
    erased: Erased
    numbers: Mapping[str, Collection[int]] = field(default_factory=dict)

    @cached_property
    def _ids(self) -> pl.DataFrame:
        ids = [(version, row) for version, rows in self.numbers.items() for row in rows]
        return pl.DataFrame(ids, dict(zip(ROW_ID, (pl.String, pl.Int64), strict=True)), orient="row")

    def _names(self, stored: Collection[str]) -> dict[int, str]:
        """Rows that were set aside have the declared names, and others the served ones."""
        slots = [self.dataset.as_read.slots, self.dataset.slots][:: -1 if _RAW in stored else 1]
        wanted, spelt = self.erased.slots_in(self.dataset), {name.lower(): name for name in stored}
        names = ((it.index, name.lower()) for some in slots for it in some for name in (*it.spec.aliases, it.name))
        return {index: spelt[name] for index, name in names if index in wanted and name in spelt}

    def __call__(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        stored = rows.collect_schema().names()
        names = self._names(stored)
        kept = [name for name in stored if name in (*ROW_ID, _RAW, rewriting.PLACE, *names.values())]
        narrow = rows.select(kept).collect()

        def values(slot: Slot) -> pl.Series | None:
            if slot.index not in names or (column := narrow[names[slot.index]]).dtype != pl.String:
                return narrow[names[slot.index]] if slot.index in names else None
            if _RAW not in stored and slot.spec.type == types.STRING:
                return column
            way = conventions.first_guess(slot, conventions.Votes(), ())
            return cells.from_text(column, slot.spec, conventions.Convention(way, self.dataset.files.locale)).value

        raw = narrow[_RAW] if _RAW in stored else pl.Series(dtype=pl.String).clear(len(narrow))
        found = narrow.filter(self.erased.among(self.dataset, values, raw))
        by_id = [narrow.join(self._ids, ROW_ID, "semi")] if self.numbers and set(ROW_ID) <= set(stored) else []
        return pl.concat([found, *by_id]).lazy()


def files_of(lake: Lake, dataset: str, *layers: str) -> list[Location]:
    """The Parquet files in these layers, under any `schema_v`, whether the record knows them or not."""
    every = (file for layer in layers for file in (lake.root / f"{layer}/{dataset}").walk())
    return [file for file in every if file.name.endswith(".parquet") and "/_delta_log/" not in file.uri]


def _ids_in(doomed: Doomed, file: Location) -> pl.DataFrame | None:
    try:
        rows = doomed(file.scan_parquet().with_row_index(rewriting.PLACE)).collect()
    except _DAMAGED:  # what a crash left half written
        return None
    return rows.with_columns(pl.lit(None).alias(name) for name in ROW_ID if name not in rows).select(ROW_ID)


def holding(doomed: Doomed, files: Sequence[Location]) -> Iterator[tuple[Location, pl.DataFrame | None]]:
    """The files that have such rows, with the version and the number of each, and those that cannot be read."""
    found = zip(files, in_threads(lambda file: _ids_in(doomed, file), files), strict=True)
    return ((file, ids) for file, ids in found if ids is None or len(ids))


def numbers_in(doomed: Doomed, files: Sequence[Location]) -> dict[str, set[int]]:
    """The numbers of such rows, by version. A row that another program has added may have none, and gets 0."""
    found = defaultdict[str, set[int]](set)
    for _, ids in holding(doomed, files):
        for version, row in () if ids is None else ids.rows():
            found[version or ""].add(row or 0)
    return found


def by_reading(record: Record, versions: Collection[str]) -> Iterator[tuple[str, Numbering, list[str]]]:
    """The paths of the staged and set-aside files of each judgement of these versions, with how it numbered them."""
    for judgement in (each for version in versions for each in record.judgements.all_of(version)):
        yield judgement.version, judgement.report.numbering, record.files.paths(judgement.id, *LAYERS)


def scrub(doomed: Doomed, found: Found, records: Sequence[Record], lake: Lake) -> None:
    """Writes the staged and set-aside files again without such rows, under the names by which the record has them."""
    known = {path: (record, *it) for record in records for path, it in record.files.all().items()}
    readings = (each for record in records for each in by_reading(record, found.by_reading))
    own = {path: replace(doomed, numbers=found.rows_as({id: how})) for id, how, paths in readings for path in paths}
    for file, ids in holding(doomed, files_of(lake, doomed.dataset.name, *LAYERS)):
        path = file.relative_to(lake.root)
        if ids is None and path not in known:
            file.delete()
        elif ids is not None and (rows := rewriting.without(file, own.get(path, doomed))) is not None:
            rows.write_parquet(content := io.BytesIO(), compression="snappy")
            if path in known:
                record, judgement, before = known[path]
                record.files.rewrite(judgement, replace(before, size=content.tell(), rows=len(rows)))
            with file.replaced() as target:
                target.write(content.getbuffer())
