"""A property's type options and `unique`, as row rules."""

from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

from dq_platform.authoring.odcs import notation
from dq_platform.authoring.odcs.drafts import ImportDraft, Property, literal, quoted
from dq_platform.authoring.odcs.extension import Spec
from dq_platform.authoring.odcs.nodes import ContractNode
from dq_platform.authoring.odcs.properties import SIZED_TEXT
from dq_platform.expressions import types

SHARED_FORMATS = ("email", "uuid", "ipv4", "ipv6")
_INTEGER_RANGES = {f"i{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32)}
_INTEGER_RANGES |= {f"u{bits}": (0, 2**bits - 1) for bits in (8, 16, 32)}


def add_constraints(draft: ImportDraft, each: Property) -> None:
    """Proposes a rule for each of a property's constraints, such as `unique`, bounds, lengths and patterns."""
    options, kind = each.node["logicalTypeOptions"], each.column.type
    if each.node["unique"].take_flag() and draft.spec.get("key") != [each.name]:
        draft.propose(f"{each.name}_unique", {"type": "unique", "columns": [each.name]}, each.node["unique"])
    if kind == types.STRING:
        _text(draft, each, options)
    if kind.is_number or kind.is_temporal:
        _bounds(draft, each, options)
    if kind.is_number:
        _number(draft, each, options)


def _propose(
    draft: ImportDraft, each: Property, aspect: str, kind: str, settings: Spec, *sources: ContractNode
) -> None:
    column = {} if kind == "expression" else {"column": each.name}
    draft.propose(f"{each.name}_{aspect}", {"type": kind} | column | settings, *sources)


def _text(draft: ImportDraft, each: Property, options: ContractNode) -> None:
    given = {end: options[f"{end}Length"] for end in ("min", "max") if options[f"{end}Length"]}
    lengths = {end: int(node.text) if node.text.isdecimal() else node.value for end, node in given.items()}
    if sized := SIZED_TEXT.fullmatch(each.node["physicalType"].word):
        most = lengths.get("max", size := int(sized[1]))
        lengths["max"] = min(most, size) if isinstance(most, int) else most
        given["size"] = each.node["physicalType"]
    if lengths:
        _propose(draft, each, "length", "length", lengths, *given.values())
    if (pattern := options["pattern"]).text:
        with pattern.left_on_error():
            _propose(draft, each, "pattern", "matches", {"pattern": notation.whole_pattern(pattern.text)}, pattern)
    if (name := options["format"]).word in SHARED_FORMATS:
        _propose(draft, each, "format", "format", {"format": name.word}, name)
    else:
        name.leave(f"only the formats {', '.join(SHARED_FORMATS)} mean the same here")


def _bounds(draft: ImportDraft, each: Property, options: ContractNode) -> None:
    inclusive, sources = {}, []
    for end, operator, aspect in (("min", ">", "above"), ("max", "<", "below")):
        closed, opened = options[f"{end}imum"], options[f"exclusive{end.title()}imum"]
        if opened.word in ("true", "false"):  # in v3.0, a flag on the bound beside it
            is_open = bool(closed) and opened.take_flag()
            closed, opened = (ContractNode(None), closed) if is_open else (closed, ContractNode(None))
        if closed:
            with closed.left_on_error():
                inclusive[end] = _bound(each, closed)
                sources.append(closed)
        if opened:
            with opened.left_on_error():
                bound = _bound(each, opened)
                sql = f"{quoted(each.name)} {operator} {literal(bound) if isinstance(bound, str) else f'{bound:f}'}"
                _propose(draft, each, aspect, "expression", {"sql": sql}, opened)
    if inclusive:
        _propose(draft, each, "range", "between", inclusive, *sources)


def _bound(each: Property, node: ContractNode) -> Decimal | str:
    if each.column.type.is_number:
        return node.number
    types.parse_value(node.text, each.column.type)
    if each.column.timezone != "UTC" and not (moment := datetime.fromisoformat(node.text)).tzinfo:
        return moment.replace(tzinfo=ZoneInfo(each.column.timezone)).isoformat()
    return node.text


def _number(draft: ImportDraft, each: Property, options: ContractNode) -> None:
    if step := options["multipleOf"]:
        with step.left_on_error():
            if not each.column.type.is_exact or step.number <= 0:
                raise ValueError("multiples are exact only for integers and decimals, and a step above 0")
            _propose(draft, each, "step", "expression", {"sql": f"{quoted(each.name)} % {step.number:f} = 0"}, step)
    width = options["format"]
    if (each.column.type, width.word) in ((types.INTEGER, "i64"), (types.FLOAT, "f64")):
        width.take()
    elif each.column.type == types.INTEGER and width.word in _INTEGER_RANGES:
        least, most = _INTEGER_RANGES[width.word]
        _propose(draft, each, width.word, "between", {"min": least, "max": most}, width)
    else:
        width.leave("integers are signed, and they and floats have 64 bits")
