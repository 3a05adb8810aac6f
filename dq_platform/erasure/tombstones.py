"""What is kept of the rows that an erasure takes: their order, and a keyed digest of their key.

Without that, an older change to the same key would pass for the latest. A part of the order that may identify a person
is left out, and where that part would decide, the served row counts as the older one. A table in another mode may be
merged later, so its rows are kept as changes in the order of arrival.

Commit point: the file, which is written whole and before the changes go.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

import polars as pl

from dq_platform.engines.base import Relation
from dq_platform.engines.polars_expressions import sorts_after
from dq_platform.erasure.finding import Holdings
from dq_platform.erasure.key import erased_in
from dq_platform.gate.change_log import HOLDER
from dq_platform.lake.location import Location
from dq_platform.lake.schemas import dtype, typed_identity
from dq_platform.model.columns import ROW, VERSION_COLUMN, Slot
from dq_platform.model.dataset import Dataset
from dq_platform.model.fields import fingerprint
from dq_platform.model.merge import ARRIVAL, PLACE, Merge, Merging
from dq_platform.model.records import SET_ASIDE_LAYERS
from dq_platform.model.row_identity import derivation_of
from dq_platform.record.erasures import Found
from dq_platform.tables.base import Table
from dq_platform.tables.evolution import is_wider
from dq_platform.tables.merge import MergeTable
from dq_platform.tables.silver import SilverTable
from dq_platform.validation.compute import Compute
from dq_platform.validation.erased import SHORTEST_TEXT, Erased, digest, in_any_case, joined, slot_named

_SCHEMA = pl.Schema(
    {
        "version": pl.String(),
        "row": pl.Int64(),
        "key": pl.String(),
        "key_in_any_case": pl.String(),
        "order": pl.List(pl.String),
        "ends_key": pl.Boolean(),  # all changes to its key went with it
        "names": pl.String(),  # of the columns of the key and of the order, with their kinds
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


def _kinds(merging: Merging) -> list[str]:
    """What the columns of the order are compared as."""
    found = (dtype(slot.spec.type) for slot in merging.ordered_by)
    return ["time" if it.is_temporal() else "text" if it == pl.String else "number" for it in found]


def _spelling(dataset: Dataset, slot: Slot) -> str:
    """What a key's column must keep for a row to have the same digest: the kind of its values, and their source."""
    kind = slot.spec.type
    return fingerprint(
        ["time" if kind.is_temporal else "exact" if kind.is_exact else kind.kind, derivation_of(dataset, slot)]
    )


def _names(dataset: Dataset, merging: Merging) -> list[object]:
    key = {slot.name: _spelling(dataset, slot) for slot in merging.key}
    return [key, [slot.name for slot in merging.ordered_by], _kinds(merging)]


def _without_private(stones: pl.DataFrame, dataset: Dataset, erased: Erased) -> pl.DataFrame:
    """Blanks, in the orders of one file, the columns that are `pii` or name subjects, and any subject's own text."""
    _, names, kinds = json.loads(stones["names"][0])
    naming = {slot.index for name in erased.named_by if (slot := slot_named(dataset, name))}
    subjects, parts = {it for columns, some in erased.digests.items() if len(columns) == 1 for it in some}, []
    for at, (name, kind) in enumerate(zip(names, kinds, strict=True)):
        values, slot = stones["order"].list.get(at), slot_named(dataset, name)
        is_private = pl.lit(name in erased.named_by or bool(slot and (slot.spec.pii or slot.index in naming)))
        if kind == "text":  # such as who made the change
            is_theirs = _digests(erased.key, in_any_case(values)).is_in(subjects)
            is_private |= is_theirs & (values.str.len_chars() >= SHORTEST_TEXT)
        parts.append(pl.when(~is_private).then(values))
    return stones.with_columns(order=pl.concat_list(parts)) if parts else stones


def _store(file: Location, stones: pl.DataFrame) -> None:
    with file.replaced() as target:
        stones.write_parquet(target)


def _is_whole(file: Location) -> bool:
    return file.name.endswith(".parquet") and not file.name.startswith(".")


def _changes(holdings: Holdings, table: MergeTable, found: Found) -> Iterator[pl.DataFrame]:
    """The HOLDER, ROW, key and order of the rows found. The log, the set-aside rows and bronze each lack some."""
    merging, record = table.merging, table.record
    wanted, came = [it.value for it in (HOLDER, ROW, *merging.identity)], record.versions.first_arrivals()

    served = found.rows_as(record.served_as(found.by_reading))

    def theirs(rows: pl.DataFrame) -> pl.DataFrame:
        ids = [(id, row) for id, numbers in served.items() for row in numbers]
        return rows.join(pl.DataFrame(ids, rows.select(wanted[:2]).schema, orient="row"), wanted[:2], "semi")

    if promotions := record.decisions.promotions(versions=list(found.rows)):
        changes = table.log(promotions).narrow.every(holdings.engine)
        yield from changes.each_batch(lambda rows: theirs(rows.select(wanted)))
    columns = typed_identity(table.dataset) | {VERSION_COLUMN: HOLDER, "source_row": ROW}
    set_aside, first = Relation("", table.lake.root, [], columns), pl.col(HOLDER.value).replace_strict(came)
    for path in (it for layer in SET_ASIDE_LAYERS for it in record.files.current(layer, list(found.rows))):
        places = () if merging.ordered_by else (pl.coalesce(ARRIVAL.value, first), pl.coalesce(PLACE.value, ROW.value))
        yield theirs(set_aside.read(path).with_columns(places).select(wanted).collect())
    for own, version in (each for each in holdings.versions() if each[1].id in found.bronze):
        if not merging.ordered_by and (judged := own.judgements.of(version)) and judged.report.is_export:
            continue  # its rows have the places that they first had, in their own files
        with holdings.as_found((own, version), found) as copy:
            for rows in copy.rows_at(found.bronze[version.id], holdings.compute) if copy else ():
                made = {HOLDER: pl.lit(version.id), ARRIVAL: pl.lit(came[version.id]), PLACE: pl.col(ROW.value)}
                yield rows.with_columns(it.alias(name.value) for name, it in made.items()).select(wanted)


def as_merged(table: Table, compute: Compute) -> MergeTable:
    """The table, as one that is merged by arrival unless it is merged already.

    It has no key if silver's rows cannot be read by the declared one.
    """
    if isinstance(table, MergeTable):
        return table
    assert isinstance(table, SilverTable)
    dataset, served = table.dataset, table.columns()
    key = ((slot, served.get(slot.name)) for slot in map(dataset.slots.__getitem__, dataset.key) if served)
    has_key = all(kind and (kind == slot.spec.type or is_wider(slot, kind)) for slot, kind in key)
    dataset = dataset.changed(mode="merge", merge=Merge(), key=dataset.key * has_key)
    return MergeTable(dataset, table.record, table.lake, table.location, lambda: nullcontext(compute))


def write(holdings: Holdings, token: int, found: Found, judgement: int = 0) -> None:
    """Keeps what must be known of the rows that were found. Call it before they go."""
    table, erasures = as_merged(holdings.table, holdings.compute), holdings.table.record.erasures
    if (file := table.lake.erased(table.dataset.name) / f"{token}.parquet").size():
        return
    if not (parts := list(filter(len, (rows.drop_nulls() for rows in _changes(holdings, table, found))))):
        return
    rows, merging = pl.concat(parts, how="vertical_relaxed").unique(), table.merging
    key, order = ([rows[it.value] for it in fields] for fields in (merging.key_fields, merging.order))
    keys = joined(key) if key else pl.Series([None] * len(rows), dtype=pl.String)
    secret = (erased := erased_in(holdings.project.declared.root, erasures)).key
    whole = [it for each in erasures.all()[0] for _, digests in each.changes for it in digests]
    stored = rows.select(
        version=HOLDER.value,
        row=ROW.value,
        key=_digests(secret, keys),
        key_in_any_case=_digests(secret, in_any_case(keys)),
        order=pl.concat_list(pl.lit(_comparable(each).cast(pl.String)) for each in order),
        ends_key=_digests(secret, joined([*key, *order])).is_in(whole),
        names=pl.lit(json.dumps(_names(table.dataset, merging))),
        judgement=judgement,
    )
    _store(file, _without_private(stored.cast(_SCHEMA), table.dataset, erased))


def scrub(table: Table, erased: Erased) -> None:
    """Takes out of the earlier ones what has since become private, and deletes what a killed write has left."""
    for file in table.lake.erased(table.dataset.name).children():
        if not _is_whole(file):
            file.delete()
            continue
        stones = file.scan_parquet().collect()
        if len(stones) and not (kept := _without_private(stones, table.dataset, erased)).equals(stones):
            _store(file, kept)


def _in_terms_of(dataset: Dataset, merging: Merging, stones: pl.DataFrame) -> pl.DataFrame:
    """Tombstones that have the same `names`, with no more than this table's key and order can use."""
    *names, kinds = json.loads(stones["names"][0])
    key, order = ([slot_named(dataset, it) for it in some] for some in names)
    has_key = len(key) == len(merging.key) and all(slot in key for slot in merging.key)
    has_key = has_key and [_spelling(dataset, it) for it in key if it] == list(names[0].values())
    has_order = (order, kinds) == (list(merging.ordered_by), _kinds(merging))
    return stones.with_columns(
        key_fields=pl.lit(json.dumps([it.value.value for it in key if it]) if has_key else None, pl.String),
        order=pl.col("order") if has_order else pl.lit([], _SCHEMA["order"]),
    )


def read(table: Table) -> pl.DataFrame:
    """All of a merged table's. `key_fields` says what `key` is a digest of, and is null if that was another key."""
    dataset, none = table.dataset, pl.DataFrame(schema=_SCHEMA | {"key_fields": pl.String()})
    if not (dataset.merging and table.record.erasures.tokens()):
        return none
    scans = (file.scan_parquet() for file in table.lake.erased(dataset.name).children() if _is_whole(file))
    found = pl.concat([pl.LazyFrame(schema=_SCHEMA), *scans]).collect()
    return pl.concat([none, *(_in_terms_of(dataset, dataset.merging, it) for it in found.partition_by("names"))])


def with_keys(stones: pl.DataFrame, secret: bytes, merging: Merging, rows: pl.DataFrame) -> pl.DataFrame:
    """Pairs the rows with the tombstones that have their key."""
    has_case = any(it.spec.case for it in merging.key)

    def paired(some: pl.DataFrame, fields: Sequence[str]) -> pl.DataFrame:
        texts = joined([rows[it] for it in fields])
        ours = rows.with_columns(digest=_digests(secret, in_any_case(texts) if has_case else texts))
        return ours.join(some, left_on="digest", right_on="key_in_any_case" if has_case else "key")

    # The columns of a key may be declared in another order than they were.
    groups = [
        (it, json.loads(it["key_fields"][0])) for it in stones.drop_nulls("key_fields").partition_by("key_fields")
    ]
    return pl.concat(paired(*it) for it in groups or [(stones.clear(), [it.value for it in merging.key_fields])])


def newer(pairs: pl.DataFrame, merging: Merging, if_unknown: bool) -> pl.DataFrame:
    """The pairs whose tombstone has the later order. `if_unknown` stands in where the two cannot be compared."""
    ours = [_comparable(pairs[name.value]) for name in merging.order]
    theirs = [pl.col("order").list.get(at, null_on_oob=True).cast(it.dtype, strict=False) for at, it in enumerate(ours)]
    return pairs.filter(sorts_after(theirs, map(pl.lit, ours), if_equal=False).fill_null(if_unknown))


@dataclass(frozen=True)
class _WithOlderChanges(Erased):
    """Also tells the changes that are older than the last of a key which went whole. They are of the same row."""

    stones: pl.DataFrame = field(default_factory=pl.DataFrame, compare=False)
    merging: Merging | None = None

    def among(self, dataset: Dataset, values: Callable[[Slot], pl.Series | None], raw: pl.Series) -> pl.Series:
        assert self.merging
        slots: Sequence[Slot] = (*self.merging.key, *self.merging.ordered_by)
        rows = pl.DataFrame({it.value.value: values(dataset.slots[it.name]) for it in slots}).with_row_index("at")
        older = newer(with_keys(self.stones, self.key, self.merging, rows), self.merging, if_unknown=False)
        return super().among(dataset, values, raw).scatter(older["at"].unique().sort(), True)


def with_older_changes(erased: Erased, table: Table) -> Erased:
    """What to filter from a delivery. A query's rows never come late, so there a lower order is another row's."""
    if not (erased.key and table.dataset.takes_files and table.dataset.merging):
        return erased
    # A retracted version's order may be the very thing that was wrong with it, and what is filtered is gone for good.
    stones = read(table).filter("ends_key", ~pl.col("version").is_in(list(table.record.acts.retractions())))
    if stones.is_empty():
        return erased
    return _WithOlderChanges(**vars(erased), stones=stones, merging=table.dataset.merging)
