"""Keeps the rows of retracted extracts out of later ones, for as long as the source gives them unchanged."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from dq_platform.lake.extract_file import NUMBERS_AS_TEXT, schema_of
from dq_platform.lake.hash_index import NOTHING, Hashes
from dq_platform.lake.location import Location
from dq_platform.model.protocols import Since
from dq_platform.model.records import EXTRACT, LATE, Version
from dq_platform.record.dataset_record import Record


def retracted_extracts(*tables: Record) -> list[Version]:
    """The extracts of some of a dataset's tables that have been retracted."""
    retracted = tables[0].acts.retractions()
    known = {id: each.versions.get(id) for each in tables for id in retracted if each.versions.content(id)}
    return [version for version in known.values() if version.kind in (EXTRACT, LATE)]


def served_extracts(*tables: Record) -> list[Version]:
    """The extracts that some of a dataset's tables have promoted, and that have not been retracted."""
    retracted = tables[0].acts.retractions()
    promoted = (each.versions.by_arrival([it.arrival for it in each.decisions.promotions()]) for each in tables)
    known = {it.id: it for some in promoted for it in some.values() if it.id not in retracted}
    return [version for version in known.values() if version.kind in (EXTRACT, LATE)]


def as_text(rows: pl.DataFrame, exact: Collection[str] = ()) -> pl.DataFrame:
    """A source's values, to compare. Types may differ from batch to batch, and with them a number's last zeros.

    The `exact` columns stay as they are.
    """
    texts = pl.exclude(exact).cast(pl.String)
    return rows.with_columns(texts.str.replace(r"^(-?\d+)(?:\.0*|(\.\d*[1-9])0*)$", "$1$2"))


def _hashes(rows: pl.DataFrame, schema: pa.Schema) -> Hashes:
    def is_exact(name: str, kind: pl.DataType) -> bool:
        is_text = kind == pl.String and schema.field(name).metadata != NUMBERS_AS_TEXT
        return is_text or kind == pl.Binary or kind.is_nested()

    exact = [f"c{at}" for at, column in enumerate(rows.schema.items()) if is_exact(*column)]
    numbered = pl.DataFrame({f"c{at}": column for at, column in enumerate(rows)})  # a name may look like a pattern
    return as_text(numbered, exact).hash_rows().to_numpy()


def _shared(file: Location, names: list[str]) -> list[str]:
    own = schema_of(file).names
    return [name for name in names if name in own]


def _are_among(hashes: Hashes, ascending: Hashes) -> NDArray[np.bool_]:
    return np.searchsorted(ascending, hashes) < np.searchsorted(ascending, hashes, "right")


@dataclass(frozen=True)
class RetractedRows:
    """The bronze files of some retracted extracts, and where the next extract starts."""

    files: dict[Location, list[Location]]
    """Each with the extracts whose rows are wanted, although it had them too."""
    since: Since | None
    _known: dict[Location, tuple[list[str], Hashes]] = field(default_factory=dict)

    def _hashes_in(self, file: Location, names: Sequence[str]) -> Iterator[Hashes]:
        """Those of a file's rows that may come again, by these columns."""
        schema, rows = schema_of(file), file.scan_parquet()
        if self.since and (kind := rows.collect_schema().get(self.since.column)):
            start = pl.lit(self.since.value).cast(kind, strict=False)
            rows = rows.filter((pl.col(self.since.column) >= start).fill_null(True))
        batches = rows.select(pl.selectors.by_name(names)).collect_batches() if names else ()
        return (_hashes(each, schema) for each in batches)

    def _read(self, file: Location, names: list[str]) -> tuple[list[str], Hashes]:
        """The columns that a file shares with the source, and the sorted hashes of its rows that are unwanted."""
        shared, by_columns = _shared(file, names), defaultdict[tuple[str, ...], list[Location]](list)
        hashes = np.concatenate([NOTHING, *self._hashes_in(file, shared)])
        for other in self.files[file]:
            by_columns[tuple(_shared(other, shared))].append(other)
        is_wanted = np.zeros(len(hashes), bool)
        for columns, others in ((columns, others) for columns, others in by_columns.items() if columns):
            ascending = np.sort(own := np.concatenate([NOTHING, *self._hashes_in(file, columns)]))
            theirs = (each for other in others for each in self._hashes_in(other, columns))
            is_wanted |= np.isin(own, np.concatenate([NOTHING, *(it[_are_among(it, ascending)] for it in theirs)]))
        return shared, np.sort(hashes[~is_wanted])

    def taken_from(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """A batch of the source's rows, without these."""
        for file in self.files:
            if file not in self._known:
                self._known[file] = self._read(file, batch.schema.names)
            shared, theirs = self._known[file]
            if len(theirs) and batch.num_rows:
                ours = _hashes(pl.DataFrame(batch.select(shared)), batch.schema)
                batch = batch.filter(~_are_among(ours, theirs))
        return batch
