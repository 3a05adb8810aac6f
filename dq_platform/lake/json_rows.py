"""Rows as JSON objects. Polars' own writer would quote decimals and turn NaN into null."""

import json
from collections.abc import Mapping

import polars as pl

ISO_TIME = "%Y-%m-%dT%H:%M:%S%.fZ"


def _encoded(value: pl.Expr, kind: pl.DataType) -> pl.Expr:
    if isinstance(kind, pl.Map):
        return _encoded(value.map.entries(), pl.List(pl.Struct({"key": kind.key, "value": kind.value})))
    if isinstance(kind, pl.List):
        items = value.list.eval(_encoded(pl.element(), kind.inner)).list.join(",")  # type: ignore[arg-type]
        return ("[" + items + "]").fill_null("null")
    if isinstance(kind, pl.Struct):
        members = {field.name: (value.struct.field(field.name), field.dtype) for field in kind.fields}
        return pl.when(value.is_null()).then(pl.lit("null")).otherwise(_object(members))  # type: ignore[arg-type]
    text = value.dt.to_string(ISO_TIME) if kind == pl.Datetime else value.cast(pl.String)
    quoted = pl.struct(v=text).struct.json_encode().str.slice(len('{"v":')).str.strip_suffix("}")
    if not (kind.is_numeric() or kind == pl.Boolean):
        return quoted
    bare = text.fill_null("null")
    return pl.when(value.is_finite().fill_null(True)).then(bare).otherwise(quoted) if kind.is_float() else bare


def _object(members: Mapping[str, tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
    pairs = [pl.lit(f"{json.dumps(name, ensure_ascii=False)}:") + _encoded(*member) for name, member in members.items()]
    return "{" + pl.concat_str(pairs, separator=",") + "}"


def as_json(columns: Mapping[str, pl.DataType]) -> pl.Expr:
    """The Polars expression that encodes these columns of each row as a JSON object."""
    return _object({name: (pl.col(name), kind) for name, kind in columns.items()})
