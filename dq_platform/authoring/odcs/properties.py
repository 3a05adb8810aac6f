"""A schema object's properties, as columns, a key and a partition."""

import re
import unicodedata
from decimal import Decimal

from dq_platform import limits
from dq_platform.authoring.odcs import notation
from dq_platform.authoring.odcs.drafts import ImportDraft, Property, checked
from dq_platform.authoring.odcs.extension import Spec, given, patch_in, patched
from dq_platform.authoring.odcs.nodes import ContractNode
from dq_platform.model import columns
from dq_platform.model.columns import Column
from dq_platform.model.fields import plain_name

SIZED_TEXT = re.compile(r"(?:n?varchar2?|n?char|character(?: varying)?|string) ?\( ?([0-9]{1,9}) ?\)")
_DECIMAL = re.compile(r"(?:decimal|numeric|number|dec) ?\( ?([0-9]+) ?(?:, ?([0-9]+) ?)?\)")
_UNSIZED_DECIMAL = "decimal(27,9)"
_PHYSICAL = {
    "string": "string text varchar nvarchar char",
    "integer": "int integer bigint long int64 smallint tinyint int32",
    "float": "float double real float64 float32",
    "decimal(19,4)": "money",
    _UNSIZED_DECIMAL: "decimal numeric number",
    "boolean": "boolean bool",
    "date": "date",
    "timestamp": "timestamp timestamptz timestamp_tz timestamp_ntz datetime datetime2",
}
_TYPE_OF = {physical: ours for ours, names in _PHYSICAL.items() for physical in names.split()}
_NARROWER = ("smallint", "tinyint", "int32", "real", "float32")
# In v3.0 a timestamp is a `date`, and only its physical type tells.
_ALSO_FITS = {"number": ("integer", "float", "decimal"), "date": ("timestamp",)}
_PRIVATE = ("pii", "personal", "sensitive", "confidential", "restricted", "secret")
_RESERVED = {*columns.LINEAGE, *columns.SET_ASIDE_COLUMNS, *columns.RESOLUTION_COLUMNS}


def add_columns(draft: ImportDraft) -> None:
    """Declares a column for each property that can be one."""
    headers: set[str] = set()
    declared = draft.spec["columns"] = {}
    for node in draft.node["properties"]:
        with node.left_on_error():
            if len(declared) == limits.DECLARED_COLUMNS:
                raise ValueError(f"a dataset has at most {limits.DECLARED_COLUMNS:,} columns")
            name, spec = _column(node)
            column = checked(Column, spec)
            spellings = {plain_name(spelling) for spelling in (name, *column.aliases)}
            if spellings & headers:
                raise ValueError("a header could not tell it from an earlier column")
            headers |= spellings
            declared[name] = spec
            draft.properties.append(Property(node, name, column))


def _column(node: ContractNode) -> tuple[str, Spec]:
    original = unicodedata.normalize("NFC", node["name"].take_text() or "")
    if not original.strip():
        raise ValueError("a property needs a name")
    name = original
    is_odd = not name.isprintable() or name == "*" or (name[0], name[-1]) == ("^", "$")
    if is_odd or name.lower() in _RESERVED or name.startswith(columns.HIDDEN_PREFIX):
        name = "_".join(["source", *re.findall(r"[^\W_]+", original)])
    spec: Spec = {"type": _type(node), "description": node["description"].take_text()}
    spec["required"] = node["required"].take_flag() or None
    if node["classification"].word in (*_PRIVATE, "public"):
        spec["pii"] = node["classification"].word in _PRIVATE or None
        node["classification"].take()
    spellings = (original, node["physicalName"].take_text())
    spec["aliases"] = [each for each in dict.fromkeys(spellings) if each and each != name] or None
    spec = given(spec)
    _add_reading(spec, node["logicalTypeOptions"])
    for key, setting in patch_in(node).children.items():
        with setting.left_on_error():
            checked(Column, changed := patched(spec, {key: setting.take()}))
            spec = changed
    return name, spec


def _add_reading(spec: Spec, options: ContractNode) -> None:
    if spec["type"] in ("date", "timestamp") and options["format"].text:
        with options["format"].left_on_error():
            formats = {"formats": [notation.strptime_format(options["format"].take())]}
            checked(Column, spec | formats)
            spec |= formats
    if spec["type"] == "timestamp" and options["defaultTimezone"].text:
        with options["defaultTimezone"].left_on_error():
            spec["timezone"] = checked(Column, spec | {"timezone": options["defaultTimezone"].take()}).timezone


def _type(node: ContractNode) -> str:
    logical, physical = node["logicalType"], node["physicalType"]
    if logical.word in ("object", "array") or node["properties"] or node["items"]:
        raise ValueError("a column cannot hold nested objects or arrays")
    sized = _DECIMAL.fullmatch(physical.word)
    ours = f"decimal({sized[1]},{sized[2] or 0})" if sized else _TYPE_OF.get(re.split("[ (]", physical.word)[0], "")
    is_exact = sized or SIZED_TEXT.fullmatch(physical.word) or physical.word in (*_TYPE_OF, "double precision")
    ours = "string" if SIZED_TEXT.fullmatch(physical.word) else ours
    if logical and ours.split("(")[0] not in (logical.word, *_ALSO_FITS.get(logical.word, ())):
        is_float = node["logicalTypeOptions"]["format"].word in ("f32", "f64")
        ours, is_exact = "float" if logical.word == "number" and is_float else _TYPE_OF.get(logical.word, ""), False
    logical.take()
    physical.take()
    if not ours:
        (logical or physical or node["name"]).leave("no column type matches, so it is read as a string")
    elif ours == _UNSIZED_DECIMAL and not sized:
        (physical or logical).leave(f"no precision is given, so it is read as {ours}")
    elif not is_exact or physical.word in _NARROWER:
        physical.leave(f"it is read as any {ours}")
    return ours or "string"


def add_key(draft: ImportDraft) -> None:
    """Makes the primary key the dataset's key, if all its parts are columns."""
    parts = _marked(draft, "primaryKey", "primaryKeyPosition")
    names = {each.node: each.name for each in draft.properties}
    flags = [node["primaryKey"] for node in parts]
    if all(node in names for node in parts):
        draft.change({"key": [names[node] for node in parts]}, *flags)
    else:
        for flag in flags:
            flag.leave("part of the key is not a column, and the rest alone would be a stricter key")


def add_partition(draft: ImportDraft) -> None:
    """Partitions the dataset by the first partitioning property that is a date or a timestamp."""
    dates = {each.node: each.name for each in draft.properties if each.column.type.is_temporal}
    for node in _marked(draft, "partitioned", "partitionKeyPosition"):
        if node in dates and "partition_by" not in draft.spec:
            draft.change({"partition_by": dates[node]}, node["partitioned"])
        else:
            node["partitioned"].leave("a dataset is partitioned by one date or timestamp column only")


def _marked(draft: ImportDraft, flag: str, position: str) -> list[ContractNode]:
    places = {}
    for node in draft.node["properties"]:
        place = Decimal(-1)
        with node[position].left_on_error():
            place = node[position].number if node[position] else place
        if node[flag].take_flag():
            places[node] = place < 0, place
        if node in places or place < 0:
            node[position].take()
    return sorted(places, key=places.__getitem__)
