"""Quality rules, as assertions."""

from dq_platform.authoring.odcs import notation
from dq_platform.authoring.odcs.drafts import ImportDraft, Property, literal, quoted, valid_name
from dq_platform.authoring.odcs.extension import ENGINE, Spec, given
from dq_platform.authoring.odcs.nodes import ContractNode
from dq_platform.authoring.odcs.thresholds import Threshold, threshold_of

ACTIONS = {"error": "block", "critical": "block", "warning": "advise", "warn": "advise", "info": "advise"}
_V3_0_RULES = {"nullCheck": "nullValues", "duplicateCount": "duplicateValues", "validValues": "invalidValues"}


def add_quality(draft: ImportDraft, each: Property | None) -> None:
    """Proposes an assertion for each quality rule of one property, or of the object itself."""
    for node in (each.node if each else draft.node)["quality"]:
        with node.left_on_error():
            kind = node["type"].take_text() or "library"
            if kind == "library":
                name, rule = _library(draft, each, node)
            elif kind == "custom" and node["engine"].take_text() == ENGINE:
                if not isinstance(rule := node["implementation"].take(), dict):
                    raise ValueError("expected an assertion's keys and values as the implementation")
                name = node["implementation"]["name"].text
            else:
                raise ValueError(f"{kind} rules are for people or other engines; write this one as an assertion")
            common = {"description": node["description"].take_text()}
            if node["severity"].word in ACTIONS:
                common["action"] = ACTIONS[node["severity"].word]
                node["severity"].take()
            draft.propose(node["name"].take_text() or name, rule | given(common), node)


def _library(draft: ImportDraft, each: Property | None, node: ContractNode) -> tuple[str, Spec]:
    metric = node["metric"].take_text() or node["rule"].take_text() or ""
    metric = _V3_0_RULES.get(metric, metric)
    # v3.0 lets a check stand without an operator.
    is_bare = node["rule"] and metric != "rowCount" and not any(str(key).startswith("must") for key in node.children)
    limit = threshold_of(ContractNode({"mustBe": "0"}) if is_bare else node)
    match metric:
        case "rowCount" if not limit.is_percent:
            rule = {"type": "row_count"} | limit.bounds
        case "duplicateValues":
            rule = _duplicates(draft, each, node["arguments"]["properties"], limit)
        case "nullValues" if each:
            rule = _missing(each, ContractNode(None), limit)
        case "missingValues" if each:
            rule = _missing(each, node["arguments"]["missingValues"], limit)
        case "invalidValues" if each:
            rule = _invalid(each, node["arguments"]["validValues"] or node["validValues"], node["arguments"], limit)
        case _:
            raise ValueError(f"no assertion measures '{metric}' in this place and unit")
    return valid_name(f"{each.name} {metric}" if each else metric, "rule", ()), rule


def _duplicates(draft: ImportDraft, each: Property | None, names: ContractNode, limit: Threshold) -> Spec:
    if not limit.allows_none:
        raise ValueError("the standard does not say how duplicates are counted, so only a limit of none is carried")
    if each and not names:
        return {"type": "unique", "columns": [each.name]}
    return {"type": "unique", "columns": [draft.find(name).name for name in _values(names)]}


def _values(listed: ContractNode) -> list[str]:
    """Without null and the empty text, which is read as null."""
    if not isinstance(listed.value, list) or any(isinstance(item.value, list | dict) for item in listed):
        raise ValueError(f"expected a list of plain values as {listed.path[-1]}")
    return [value for value in listed.take() if value]


def _is_in(each: Property, values: list[str]) -> str:
    return f"{quoted(each.name)} IN ({', '.join(map(literal, values))})"


def _missing(each: Property, listed: ContractNode, limit: Threshold) -> Spec:
    values = _values(listed) if listed else []
    counts_null = not listed or len(values) < len(listed.value)
    if not values and not counts_null:
        raise ValueError("the list of missing values is empty")
    if not values and limit.is_percent and not limit.allows_none:
        return {"type": "aggregate", "metric": "null_share", "column": each.name} | limit.bounds
    missing = f"{quoted(each.name)} IS NULL"
    if values:
        missing = f"coalesce({_is_in(each, values)}, {str(counts_null).upper()})"
    if limit.allows_none:
        return {"type": "expression", "sql": f"NOT {missing}" if values else f"{quoted(each.name)} IS NOT NULL"}
    return _counted(missing, limit)


def _invalid(each: Property, listed: ContractNode, arguments: ContractNode, limit: Threshold) -> Spec:
    values, pattern = _values(listed) if listed else [], arguments["pattern"].take_text()
    if not values and (listed or not pattern):
        raise ValueError("invalidValues needs validValues or a pattern")
    tests = [_is_in(each, values)] if values else []
    if pattern:
        tests.append(f"regexp_like({quoted(each.name)}, {literal(notation.search_pattern(pattern))})")
    valid = " AND ".join(tests)
    if not limit.is_ceiling:
        return _counted(f"NOT coalesce({valid}, TRUE)", limit)
    rule: Spec = {"type": "expression", "sql": valid}
    if not pattern:
        rule = {"type": "in_set", "column": each.name, "values": values}
    elif not values:
        rule = {"type": "matches", "column": each.name, "pattern": notation.whole_pattern(pattern)}
    return rule | {"tolerance": limit.tolerance}


def _counted(condition: str, limit: Threshold) -> Spec:
    return {"type": "aggregate", "metric": "mean" if limit.is_percent else "sum", "column": condition} | limit.bounds
