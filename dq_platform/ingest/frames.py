"""Takes a caller's frame through the gate, as Parquet that bronze keeps.

Commit point: the runner's. Until it has copied them, the files are scratch.
"""

from dataclasses import replace
from typing import Any

import polars as pl

from dq_platform.connectors.folders import Listed
from dq_platform.ingest.landing import Landed
from dq_platform.ingest.results import Result
from dq_platform.ingest.runner import Runner
from dq_platform.lake.layout import safe_name
from dq_platform.lake.listing import entry_for, files_under
from dq_platform.lake.location import Location
from dq_platform.model.errors import UsageError
from dq_platform.model.records import FILE, Version
from dq_platform.readers.frame_libraries import library_of, to_polars
from dq_platform.record.versions import Content


class FrameRunner(Runner):
    """The runner for frames. Its versions belong to the project's run, if that has an id."""

    def ingest_frame(self, frame: Any, source: str) -> Result:
        """Takes a frame through the gate as a version called `source`. One that is served already is a repeat."""
        on_spark, s3 = library_of(frame) == "spark", self.project.run.s3
        self.table.check_takes_files()
        if not self.table.dataset.takes_files or self.table.dataset.files.format not in (None, "parquet"):
            raise UsageError(f"{self.name} takes no frames. Leave its `source` out, or give it `format: parquet`.")
        with self.project.compute(local=not on_spark) as compute:
            place = compute.scratch / safe_name(source if on_spark else f"{source}.parquet")
            if on_spark:
                from dq_platform.engines.spark_frames import write_parts

                write_parts(frame, place)
            else:
                _write(to_polars(frame, self.table.dataset), place)
            files = files_under(place, s3) if on_spark else filter(None, [entry_for(place, s3)])
            return self.ingest(Listed(place, tuple(files), on_spark, None))

    def land(self, listed: Listed, kind: str = FILE, content: Content | None = None, again: bool = False) -> Landed:
        """Records no origin, since messages would send people to scratch files that have gone."""
        nowhere = replace(listed, files=(), manifests=listed.files)
        return super().land(nowhere, kind, content or self.copy(listed), again)

    def _is_wanted(self, kind: str) -> bool:
        """A program on a schedule may well make the same frame again."""
        return kind != FILE and super()._is_wanted(kind)

    def run(self, version: Version, run_id: str | None = None) -> Result:
        return super().run(version, self.project.run.id or run_id)


def _writable(values: pl.Expr, kind: Any) -> pl.Expr:
    """Parquet has no struct without fields, so that is kept as text."""
    if "Struct({})" not in str(kind):
        return values
    if not isinstance(kind, pl.Struct):
        return values.cast(pl.List(kind.inner)).list.eval(_writable(pl.element(), kind.inner))
    fields = [_writable(values.struct.field(it.name), it.dtype).alias(it.name) for it in kind.fields]
    return pl.when(values.is_not_null()).then(pl.struct(fields) if fields else pl.lit("{}"))


def _write(rows: pl.DataFrame, file: Location) -> None:
    if objects := [name for name, kind in rows.schema.items() if kind.is_object()]:
        raise UsageError(f"The columns {', '.join(objects)} hold Python objects. Convert or drop them.")
    rows = rows.with_columns(
        _writable(pl.nth(at), kind).alias(name) for at, (name, kind) in enumerate(rows.schema.items())
    )
    file.write_parquet(rows.rechunk())  # so that the same rows are the same bytes
