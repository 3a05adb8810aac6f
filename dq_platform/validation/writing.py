"""Batches of routed rows to Parquet files and counts. This runs where the rows are, so on Spark's executors too."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import cast

import polars as pl

from dq_platform.checks.plan import Mark, Plan
from dq_platform.checks.row_verdicts import Tallies, count_marks, tally
from dq_platform.engines.polars_expressions import to_polars
from dq_platform.expressions.operators import convert
from dq_platform.expressions.types import DATE
from dq_platform.gate import routing
from dq_platform.gate.routing import ATTEMPTS, CONDEMNED_AS, ROW_HASH, SEEN_BEFORE, SET_ASIDE
from dq_platform.lake import schemas
from dq_platform.lake.layout import Lake
from dq_platform.lake.location import Location
from dq_platform.model import records
from dq_platform.model.columns import MALFORMED_TEXT, PARTITION_COLUMNS, ROW
from dq_platform.model.dataset import Dataset
from dq_platform.model.merge import INSERTED, STORED_ORDER
from dq_platform.model.records import CONDEMNED, QUARANTINE, STAGED, DataFile
from dq_platform.validation.causes import Causes, Counts, has_code

_FEW_FAILURES = 200


@dataclass(frozen=True)
class Destination:
    """Where one judgement writes its valid and rejected rows."""

    lake: Lake
    dataset: Dataset
    version: str
    judgement: int
    run_id: str
    at: datetime
    keeps_valid: bool = True
    """False if the valid rows are in their table already."""

    def folder(self, layer: str) -> Location:
        """The folder of this judgement's files in a layer."""
        return self.lake.layer(layer, self.dataset.record) / f"{self.version}/{self.judgement:x}"

    def _lineage(self) -> list[pl.Expr]:
        return [
            pl.lit(self.version, pl.Enum([self.version])).alias("source_file_id"),
            pl.col(ROW.value).alias("source_row"),
            pl.lit(self.run_id, pl.Enum([self.run_id])).alias("run_id"),
            pl.lit(self.at, pl.Datetime("us", "UTC")).alias("ingestion_timestamp"),
        ]

    def _write(
        self, layer: str, rows: pl.DataFrame, partition: dict[str, str | None], effect: str = INSERTED
    ) -> DataFile:
        file = self.folder(layer) / schemas.new_file_name(partition, "" if effect == INSERTED else f".{effect}")
        return DataFile(layer, file.relative_to(self.lake.root), file.write_parquet(rows), len(rows), partition)

    def write_valid(self, rows: pl.DataFrame, effect: str = INSERTED) -> list[DataFile]:
        """Writes valid rows as silver will hold them, a file for each partition."""
        if not self.keeps_valid:
            return []
        named = [*(pl.col(slot.value.value).alias(slot.name) for slot in self.dataset.slots), *self._lineage()]
        parts = partitioned(self.dataset, rows)
        return [self._write(STAGED, part.select(*named, *_order(rows)), partition, effect) for partition, part in parts]

    def write_set_aside(self, rows: pl.DataFrame) -> list[DataFile]:
        """Writes quarantined and condemned rows, as the text that came."""
        is_condemned = pl.col(CONDEMNED_AS.value).is_not_null()
        as_read = list(self.dataset.as_read.slots)
        rows = rows if ROW_HASH.value in rows else routing.with_row_hash(as_read, rows)
        stored = [
            *(routing.cell_text(slot).alias(slot.name) for slot in as_read),
            *self._lineage(),
            pl.col("error_code", "errors", "error_columns", "error_causes"),
            pl.col(ROW_HASH.value).alias("row_hash"),
            (pl.col(ATTEMPTS.value) + (~is_condemned).cast(pl.Int64)).alias("attempt_count"),
            pl.col(MALFORMED_TEXT.value).alias("raw_row"),
            *(pl.col(it.value).alias(name) for name, it in schemas.typed_identity(self.dataset).items()),
            *(routing.printed(slot).alias(name) for name, slot in schemas.kept_values(self.dataset).items()),
        ]
        layers = {QUARANTINE: rows.filter(~is_condemned), CONDEMNED: rows.filter(is_condemned)}
        return [
            self._write(layer, part.sort(ROW.value).select(stored), {}) for layer, part in layers.items() if len(part)
        ]


def _order(rows: pl.DataFrame) -> list[pl.Expr]:
    return [pl.col(field.value).alias(name) for name, field in STORED_ORDER.items() if field.value in rows]


def partitioned(dataset: Dataset, rows: pl.DataFrame) -> Iterator[tuple[dict[str, str | None], pl.DataFrame]]:
    """Each of silver's partitions that some of these rows belong in, with those rows."""
    if not dataset.partition_by or rows.is_empty():
        yield from [({}, rows)] if len(rows) else []
        return
    days = rows.select(to_polars(convert(dataset.slots[dataset.partition_by].value, DATE))).to_series()
    # One at a time, so that a large batch is not in memory twice.
    months = _first_of_month(days).to_frame("month").with_row_index().group_by("month", maintain_order=True).all()
    for first, places in zip(*months, strict=True):
        yield _partition(first), rows if len(months) == 1 else rows[places]


def _first_of_month(days: pl.Series) -> pl.Series:
    """Worked out once for each day of the calendar, not for each row."""
    if days.null_count() == len(days):
        return days
    calendar = pl.date_range(cast(date, days.min()), cast(date, days.max()), eager=True)
    return calendar.dt.truncate("1mo").gather(days.to_physical() - calendar.to_physical()[0])


def _partition(first: date | None) -> dict[str, str | None]:
    return {name: str(getattr(first, name)) if first else None for name in PARTITION_COLUMNS}


@dataclass(frozen=True)
class BatchAccount:
    """What became of one batch of routed rows."""

    marks: Tallies
    errors: Tallies
    new_failures: int
    causes: Counts
    corrections: int
    files: list[DataFile]


def _set_aside(enforced: list[Mark], routed: pl.DataFrame) -> tuple[pl.DataFrame, list[Mark], list[pl.Expr]]:
    """The rows that are set aside, with their `error_code`; the marks that any has; and a column for each code."""
    condemned_as = pl.col(CONDEMNED_AS.value)
    marks = [mark for mark in enforced if routed[mark.flag.value].any()]
    is_data = condemned_as.ne_missing(records.NOT_DATA)
    codes = [condemned_as, *(pl.when(is_data, mark.flag.value).then(pl.lit(mark.code)) for mark in marks)]
    return routed.filter(SET_ASIDE.value).with_columns(error_code=pl.coalesce(codes)), marks, codes


def _with_lists(rows: pl.DataFrame, marks: list[Mark], codes: list[pl.Expr], why: list[pl.Expr]) -> pl.DataFrame:
    columns = [pl.when(mark.flag.value).then(pl.lit(name)) for mark in marks for name in mark.columns]
    # Making lists is slow, and rows fail in few ways.
    own_causes = {f"cause {number}": each for number, each in enumerate(why)}
    rows, ways = (
        rows.with_columns(**own_causes),
        [CONDEMNED_AS.value, *(mark.flag.value for mark in marks), *own_causes],
    )
    lists: dict[str, Sequence[pl.Expr]] = {
        "errors": codes,
        "error_columns": columns,
        "error_causes": list(map(pl.col, own_causes)),
    }
    made = [_listed(items).alias(name) for name, items in lists.items()]
    if len(rows) < _FEW_FAILURES:
        return rows.with_columns(made)
    return rows.join(rows.select(ways).unique().with_columns(made), ways, nulls_equal=True)


def explained(enforced: list[Mark], causes: Causes, routed: pl.DataFrame) -> pl.DataFrame:
    """The routed rows that are set aside, with `error_code`, `errors`, `error_columns` and `error_causes`."""
    rows, marks, codes = _set_aside(enforced, routed)
    return _with_lists(rows, marks, codes, causes.of_rows(rows, marks)[0])


def account_for(
    plan: Plan, enforced: list[Mark], causes: Causes, destination: Destination | None, routed: pl.DataFrame
) -> BatchAccount:
    """Counts a batch of routed rows, and writes those that are set aside."""
    is_judged = ~has_code(routed[CONDEMNED_AS.value], records.EXCUSED_CODES)  # a re-sent row was when it first came
    rows, marks, codes = _set_aside(enforced, routed)
    why, counts = causes.of_rows(rows, marks)
    files = destination.write_set_aside(_with_lists(rows, marks, codes, why)) if destination else []
    is_set_aside, its_code = routed[SET_ASIDE.value], rows["error_code"]
    return BatchAccount(
        marks=count_marks(routed if is_judged.all() else routed.filter(is_judged), plan),
        errors={
            str(code): tally(rows[ROW.value].filter(its_code == code)) for code in its_code.value_counts().to_series()
        },
        new_failures=int((is_set_aside & is_judged & ~routed[SEEN_BEFORE.value]).sum()),
        causes=counts,
        corrections=int((~is_set_aside & (routed[ATTEMPTS.value] > 0)).sum()),
        files=files,
    )


def _listed(items: Sequence[pl.Expr]) -> pl.Expr:
    return pl.concat_list(pl.lit(None, pl.String), *items).list.drop_nulls().list.unique(maintain_order=True)
