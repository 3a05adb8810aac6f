"""Batches whose types may differ, as one Parquet file. The same batches always give the same bytes."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dq_platform.lake.location import Location
from dq_platform.limits import MIB
from dq_platform.model.errors import DqError

NUMBERS_AS_TEXT = {b"dq-platform": b"numbers"}
"""Marks a column that came as numbers. If it has to be kept as text, that text has a decimal point."""
_EXACT_IN_A_FLOAT = 2**53
_BLOCK = 8 * MIB
_TAIL = 8  # the length of the footer, and "PAR1"


def _shared_type(kinds: set[pa.DataType], has_large_integers: bool) -> pa.DataType:
    try:
        shared = pa.unify_schemas([pa.schema({"_": kind}) for kind in kinds], promote_options="permissive")[0].type
    except pa.ArrowException:
        return pa.string()
    loses_digits = pa.types.is_floating(shared) and (has_large_integers or any(map(pa.types.is_decimal, kinds)))
    return pa.string() if loses_digits or pa.types.is_null(shared) or pa.types.is_decimal256(shared) else shared


def write_extract(batches: Iterable[pa.RecordBatch], target: Path, notes: Mapping[str, str]) -> int:
    """Writes the batches to one Parquet file, and returns the number of rows.

    A type is only known at the end, so batches wait on disk beside `target`.
    """
    names: list[str] = []
    kinds: dict[str, set[pa.DataType]] = {}
    large, numeric, parts, rows = set[str](), set[str](), list[Path](), 0
    for batch in batches:
        names = names or batch.schema.names
        if twice := [name for name in names if names.count(name) > 1]:
            raise DqError(f"The source gives two columns called {twice[0]}. Leave one out, or give it another name.")
        if batch.schema.names != names:
            raise DqError("The source's batches do not all have the same columns.")
        for name, column in zip(names, batch.columns, strict=True):
            is_number = any(
                test(column.type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
            )
            if is_number or batch.schema.field(name).metadata == NUMBERS_AS_TEXT:
                numeric.add(name)
            kinds.setdefault(name, set()).add(column.type)
            if pa.types.is_integer(column.type) and any(
                abs(end or 0) > _EXACT_IN_A_FLOAT for end in pc.min_max(column).as_py().values()
            ):
                large.add(name)
        if batch.num_rows:
            parts.append(target.with_name(f".{len(parts)}.arrow"))
            rows += batch.num_rows
            with pa.OSFile(str(parts[-1]), "wb") as file, pa.ipc.new_stream(file, batch.schema) as stream:
                stream.write(batch)
    if not names:
        raise DqError("The source gave no batch, not even an empty one with its columns.")
    fields = [pa.field(name, _shared_type(kinds[name], name in large)) for name in names]
    marked = (field.with_metadata(NUMBERS_AS_TEXT) if field.name in numeric else field for field in fields)
    schema = pa.schema(marked, metadata=dict(notes))
    # A small limit gives up early on a dictionary for values that hardly repeat.
    with pq.ParquetWriter(target, schema, dictionary_pagesize_limit=65_536) as writer:
        for part in parts:
            with pa.OSFile(str(part)) as file:
                writer.write_table(pa.ipc.open_stream(file).read_all().cast(schema))
            part.unlink()
    return rows


def _footer_start(file: Location) -> int:
    end = (file.size() or 0) - _TAIL
    return end - int.from_bytes(file.read(end, 4), "little")


def schema_of(file: Location) -> pa.Schema:
    """An extract's columns, with its notes as metadata."""
    with file.open() as stream:
        return pq.read_schema(stream)


def have_same_rows(one: Location, other: Location) -> bool:
    """Whether two extracts were written from the same batches, whatever notes their footers have."""
    if (end := _footer_start(one)) != _footer_start(other) or not schema_of(one).equals(schema_of(other)):
        return False
    blocks = ((at, min(_BLOCK, end - at)) for at in range(0, end, _BLOCK))
    return all(one.read(*block) == other.read(*block) for block in blocks)
