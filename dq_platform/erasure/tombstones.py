"""What is kept of the changes that an erasure takes from a merged table: their order, and a keyed digest of their key.

Without that, an older change to the same key would pass for the latest.

Commit point: the file, which is written whole and before the changes go.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from dq_platform.erasure.finding import Holdings
from dq_platform.erasure.key import erased_in
from dq_platform.gate.change_log import HOLDER
from dq_platform.model.columns import ROW, Slot
from dq_platform.model.dataset import Dataset
from dq_platform.model.merge import ARRIVAL, PLACE, Merging
from dq_platform.record.erasures import Found
from dq_platform.tables.base import Table
from dq_platform.tables.merge import MergeTable
from dq_platform.validation.erased import Erased, digest, in_any_case, joined, slot_named

_SCHEMA = pl.Schema(
    {
        "version": pl.String(),
        "row": pl.Int64(),
        "key": pl.String(),
        "key_in_any_case": pl.String(),
        "order": pl.List(pl.String),
        "ends_key": pl.Boolean(),  # all changes to its key went with it
        "names": pl.String(),  # of the columns of the key and of the order
        "judgement": pl.Int64(),  # the one that filtered it, or 0
    }
)


def _digests(secret: bytes, texts: pl.Series) -> pl.Series:
    return pl.Series([None if text is None else digest(secret, text) for text in texts.to_list()], dtype=pl.String)


def _comparable(values: pl.Series) -> pl.Series:
    """Values that sort as these do, and that can be told from their text."""
    if values.dtype.is_temporal():
        return values.cast(pl.Datetime("us", getattr(values.dtype, "time_zone", None))).to_physical()
    return values.cast(pl.Int8) if values.dtype == pl.Boolean else values


def _names(merging: Merging) -> list[list[str]]:
    return [[slot.name for slot in slots] for slots in (merging.key, merging.ordered_by)]


def _changes(holdings: Holdings, table: MergeTable, found: Found) -> Iterator[pl.DataFrame]:
    """The HOLDER, ROW, key and order of the rows found. Bronze and the log each have some that the other lacks."""
    merging, record = table.merging, table.record
    wanted, came = [it.value for it in (HOLDER, ROW, *merging.identity)], record.versions.first_arrivals()

    def theirs(rows: pl.DataFrame) -> pl.DataFrame:
        ids = [(id, row) for id, numbers in found.rows.items() for row in numbers]
        return rows.join(pl.DataFrame(ids, rows.select(wanted[:2]).schema, orient="row"), wanted[:2], "semi")

    if promotions := record.decisions.promotions(versions=list(found.rows)):
        changes = table.log(promotions).narrow.every(holdings.engine)
        yield from changes.each_batch(lambda rows: theirs(rows.select(wanted)))
    for own, version in (each for each in holdings.versions() if each[1].id in found.bronze):
        if not merging.ordered_by and (judged := own.judgements.of(version)) and judged.report.is_export:
            continue  # its rows have the places that they first had, in their own files
        with holdings.opened((own, version)) as copy:
            is_numbered_alike = copy and copy.summary.rows == found.read[version.id]
            for rows in copy.rows_at(found.bronze[version.id], holdings.compute) if copy and is_numbered_alike else ():
                made = {HOLDER: pl.lit(version.id), ARRIVAL: pl.lit(came[version.id]), PLACE: pl.col(ROW.value)}
                yield rows.with_columns(it.alias(name.value) for name, it in made.items()).select(wanted)


def write(holdings: Holdings, token: int, found: Found, judgement: int = 0) -> None:
    """Keeps what must be known of the rows that were found. Call it before they go."""
    table, erasures = holdings.table, holdings.table.record.erasures
    if not isinstance(table, MergeTable) or (file := table.lake.erased(table.dataset.name) / f"{token}.parquet").size():
        return
    if not (parts := [rows.drop_nulls() for rows in _changes(holdings, table, found)]):
        return
    rows, merging = pl.concat(parts, how="vertical_relaxed").unique(), table.merging
    key, order = ([rows[it.value] for it in fields] for fields in (merging.key_fields, merging.order))
    secret = erased_in(holdings.project.declared.root, erasures).key
    whole = [it for each in erasures.all()[0] for _, digests in each.changes for it in digests]
    stored = rows.select(
        version=HOLDER.value,
        row=ROW.value,
        key=_digests(secret, joined(key)),
        key_in_any_case=_digests(secret, in_any_case(joined(key))),
        order=pl.concat_list(pl.lit(_comparable(each).cast(pl.String)) for each in order),
        ends_key=_digests(secret, joined([*key, *order])).is_in(whole),
        names=pl.lit(json.dumps(_names(merging))),
        judgement=judgement,
    )
    with file.replaced() as target:
        stored.cast(_SCHEMA).write_parquet(target)


def read(table: Table) -> pl.DataFrame:
    """Those that go by the table's key and order."""
    dataset = table.dataset
    files = table.lake.erased(dataset.name).children() if dataset.merging and table.record.erasures.tokens() else []
    scans = (file.scan_parquet() for file in files if file.name.endswith(".parquet") and not file.name.startswith("."))
    found = pl.concat([pl.LazyFrame(schema=_SCHEMA), *scans]).collect()

    def fit(names: str) -> bool:
        now = [[(slot := slot_named(dataset, it)) and slot.name for it in some] for some in json.loads(names)]
        return bool(dataset.merging and now == _names(dataset.merging))

    return found.filter(pl.col("names").is_in(list(filter(fit, found["names"].unique()))))


def with_keys(stones: pl.DataFrame, secret: bytes, merging: Merging, rows: pl.DataFrame) -> pl.DataFrame:
    """Pairs the rows with the tombstones that have their key."""
    texts, has_case = joined([rows[it.value] for it in merging.key_fields]), any(it.spec.case for it in merging.key)
    ours = rows.with_columns(digest=_digests(secret, in_any_case(texts) if has_case else texts))
    return ours.join(stones, left_on="digest", right_on="key_in_any_case" if has_case else "key")


def newer(pairs: pl.DataFrame, merging: Merging, than_none: bool) -> pl.DataFrame:
    """The pairs whose tombstone has the later order. `than_none` says whether it is later than a row without one."""
    is_newer = pl.lit(False)
    for at, name in reversed(list(enumerate(merging.order))):
        ours = _comparable(pairs[name.value])
        theirs = pl.col("order").list.get(at).cast(ours.dtype, strict=False)
        is_newer = (theirs > ours) | ((theirs == ours) & is_newer)
    return pairs.filter(is_newer.fill_null(than_none))


@dataclass(frozen=True)
class _WithOlderChanges(Erased):
    """Also tells the changes that are older than the last of a key which went whole. They are of the same row."""

    stones: pl.DataFrame = field(default_factory=pl.DataFrame, compare=False)
    merging: Merging | None = None

    def among(self, dataset: Dataset, values: Callable[[Slot], pl.Series | None], raw: pl.Series) -> pl.Series:
        assert self.merging
        slots: Sequence[Slot] = (*self.merging.key, *self.merging.ordered_by)
        rows = pl.DataFrame({it.value.value: values(dataset.slots[it.name]) for it in slots}).with_row_index("at")
        older = newer(with_keys(self.stones, self.key, self.merging, rows), self.merging, than_none=False)
        return super().among(dataset, values, raw).scatter(older["at"].unique().sort(), True)


def with_older_changes(erased: Erased, table: Table) -> Erased:
    """What to filter from a delivery. A query's rows never come late, so there a lower order is another row's."""
    if not (erased.key and table.dataset.takes_files) or (stones := read(table).filter("ends_key")).is_empty():
        return erased
    return _WithOlderChanges(**vars(erased), stones=stones, merging=table.dataset.merging)
