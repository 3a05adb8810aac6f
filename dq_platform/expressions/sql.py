"""Parses an SQL expression into the tree.

Only what is listed here is accepted, so a rule cannot read files or change anything.
"""

import unicodedata
from collections.abc import Callable, Mapping
from datetime import timedelta
from decimal import Decimal
from typing import Any

import sqlglot
from sqlglot import exp

from dq_platform import limits
from dq_platform.expressions import operators, patterns, types
from dq_platform.expressions.operators import MICROS_A_DAY, arithmetic, compare, convert, unify
from dq_platform.expressions.tree import Expr, all_of, any_of, choose, first_of, literal, null, test
from dq_platform.expressions.types import BOOLEAN, DATE, INTEGER, NULL, STRING, TIMESTAMP, Type

_COMPARISONS = {"eq": "eq", "neq": "ne", "lt": "lt", "lte": "le", "gt": "gt", "gte": "ge"}
_ARITHMETIC = {"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide", "mod": "remainder"}
_MICROS = {"SECOND": 10**6, "MINUTE": 60 * 10**6, "HOUR": 3600 * 10**6, "DAY": MICROS_A_DAY, "WEEK": 7 * MICROS_A_DAY}
_LONGEST_INTERVAL = 200 * 366 * MICROS_A_DAY
_CAST_TYPES = {"TEXT": STRING, "VARCHAR": STRING, "INT": INTEGER, "BIGINT": INTEGER, "BOOLEAN": BOOLEAN, "DATE": DATE}
_CAST_TYPES |= {"FLOAT": types.FLOAT, "DOUBLE": types.FLOAT, "TIMESTAMP": TIMESTAMP}
# sqlglot records these about its own parse; they are not arguments that the author wrote.
_BOOKKEEPING = {"typed", "safe", "big_int", "coalesce", "is_nvl", "is_null", "ignore_nulls", "truncate"}


def parse(text: str, resolve: Callable[[str], Expr], zones: Mapping[str, str] = {}) -> Expr:
    """Parses one SQL expression into a typed tree, or raises ValueError.

    `resolve` gives the column for a name, and `zones` has the time zone of each timestamp column that it can give.
    """
    if len(text) > limits.EXPRESSION_CHARACTERS:
        raise ValueError(f"the expression is longer than {limits.EXPRESSION_CHARACTERS:,} characters")
    try:
        statements = sqlglot.parse(unicodedata.normalize("NFC", text))
        if len(statements) != 1 or statements[0] is None:
            raise ValueError("expected one SQL expression")
        return _Translator(resolve, zones).translate(statements[0])
    except sqlglot.errors.ParseError as error:
        where = f" near '{error.errors[0]['highlight']}'" if error.errors else ""
        raise ValueError(f"the SQL does not parse{where}") from None
    except sqlglot.errors.TokenError:
        raise ValueError("the SQL has a quote or a comment that is never closed") from None
    except RecursionError:
        raise ValueError("the expression is nested too deeply") from None


def _refuse(node: Any) -> ValueError:
    return ValueError(f"`{node.sql()[:60]}` is not among the expressions that mean the same on every engine")


class _Translator:
    """Turns sqlglot's nodes into ours, and refuses those that engines would read differently."""

    def __init__(self, resolve: Callable[[str], Expr], zones: Mapping[str, str]) -> None:
        self.resolve, self.zones = resolve, zones

    def on_the_clock(self, value: Expr) -> Expr:
        """Moves a timestamp to the time that clocks show in its column's zone. Other values stay as they are."""
        zones = {self.zones[name] for name in value.columns() if name in self.zones}
        if value.type != TIMESTAMP or zones <= {"UTC"}:
            return value
        if len(zones) > 1:
            raise ValueError(f"a day or an hour needs one time zone, and these columns have {', '.join(sorted(zones))}")
        return Expr("in_zone", TIMESTAMP, (value,), zones.pop())

    def translate(self, node: Any) -> Expr:
        result = self._translate(node)
        if result.steps > limits.EXPRESSION_STEPS:
            raise ValueError("the expression is too complex; split it into several rules")
        return ~result if node.args.get("negate") else result

    def typed(self, node: Any, wanted: Type) -> Expr:
        value = self.translate(node)
        if value.type not in (wanted, NULL):
            raise ValueError(f"`{node.sql()[:60]}` is a {value.type} value, where a {wanted} is needed")
        return convert(value, wanted)

    def constant(self, node: Any, wanted: Type) -> Any:
        value = self.typed(node, wanted)
        if value.op != "literal" or value.value is None:
            raise ValueError(f"`{node.sql()[:60]}` must be a constant")
        return value.value

    def _translate(self, node: Any) -> Expr:
        given = {name for name, value in node.args.items() if value and name not in _BOOKKEEPING} - {"negate"}
        for form in (self._logic, self._numbers, self._text, self._time):
            if (result := form(node, node.key, given)) is not None:
                return result
        raise _refuse(node)

    def _logic(self, node: Any, key: str, given: set[str]) -> Expr | None:
        match key:
            case "column" if given == {"this"}:
                return self.resolve(node.name)
            case "literal" if node.is_string:
                return literal(node.this)
            case "literal":
                return literal(Decimal(node.this))
            case "boolean":
                return literal(node.this)
            case "null":
                return null(NULL)
            case "paren":
                return self.translate(node.this)
            case "and" | "or":
                return (all_of if key == "and" else any_of)([self.typed(side, BOOLEAN) for side in node.flatten()])
            case "not":
                return ~self.typed(node.this, BOOLEAN)
            case "is" if isinstance(node.expression, exp.Null):
                return unify([self.translate(node.this)])[0].is_null()
            case "is" if isinstance(node.expression, exp.Boolean):
                return test("same", self.typed(node.this, BOOLEAN), literal(node.expression.this))
            case "nullsafeeq" | "nullsafeneq":
                same = test("same", *unify([self.translate(node.this), self.translate(node.expression)]))
                return same if key == "nullsafeeq" else ~same
            case _ if key in _COMPARISONS:
                return compare(_COMPARISONS[key], self.translate(node.this), self.translate(node.expression))
            case "between" if given == {"this", "low", "high"}:
                value, low, high = (self.translate(node.args[part]) for part in ("this", "low", "high"))
                return compare("ge", value, low) & compare("le", value, high)
            case "in" if given == {"this", "expressions"}:
                return operators.is_in(self.translate(node.this), [self.translate(item) for item in node.expressions])
            case "coalesce" if node.expressions:
                return first_of(*unify([self.translate(item) for item in (node.this, *node.expressions)]))
            case "nullif":
                value = self.translate(node.this)
                return choose(compare("eq", value, self.translate(node.expression)), null(value.type), value)
            case "case":
                return self._case(node.this, node.args["ifs"], node.args.get("default"))
            case "if":
                return self._case(None, [node], node.args.get("false"))
            case "cast" if given == {"this", "to"}:
                value, to = self.translate(node.this), _cast_type(node.to)
                return convert(self.on_the_clock(value) if to == DATE else value, to)
        return None

    def _case(self, subject: Any, branches: list[Any], default: Any) -> Expr:
        *results, result = unify(
            [*(self.translate(b.args["true"]) for b in branches), self.translate(default or exp.Null())]
        )
        for branch, then in reversed(list(zip(branches, results, strict=True))):
            if subject is None:
                condition = self.typed(branch.this, BOOLEAN)
            else:
                condition = compare("eq", self.translate(subject), self.translate(branch.this))
            result = choose(condition, then, result)
        return result

    def _numbers(self, node: Any, key: str, given: set[str]) -> Expr | None:
        match key:
            case "add" | "sub" if isinstance(node.expression, exp.Interval):
                interval = timedelta(microseconds=_interval(node.expression))
                return operators.shifted(self.translate(node.this), interval if key == "add" else -interval)
            case _ if key in _ARITHMETIC:
                left, right = self.translate(node.this), self.translate(node.expression)
                if key == "sub" and left.type == right.type == DATE:
                    left, right = (Expr("days", INTEGER, (side,)) for side in (left, right))
                return arithmetic(_ARITHMETIC[key], left, right)
            case "neg":
                return operators.negate(self.translate(node.this))
            case "abs":
                return operators.absolute(self.translate(node.this))
            case "round" if given <= {"this", "decimals"}:
                places = self.constant(node.args["decimals"], INTEGER) if "decimals" in given else 0
                return operators.rounded(self.translate(node.this), places)
            case "floor" if given == {"this"}:
                return operators.floor(self.translate(node.this))
            case "ceil" if given == {"this"}:
                return operators.negate(operators.floor(operators.negate(self.translate(node.this))))
        return None

    def _text(self, node: Any, key: str, given: set[str]) -> Expr | None:
        match key:
            case "upper" | "lower" | "trim" | "length" if given == {"this"}:
                return Expr(key, INTEGER if key == "length" else STRING, (self.typed(node.this, STRING),))
            case "dpipe":
                return Expr("concat", STRING, (self.typed(node.this, STRING), self.typed(node.expression, STRING)))
            case "substring" if {"start"} <= given <= {"this", "start", "length"}:
                start = self.constant(node.args["start"], INTEGER)
                length = self.constant(node.args["length"], INTEGER) if "length" in given else limits.ROW_BYTES
                if not (1 <= start <= limits.ROW_BYTES and 0 <= length <= limits.ROW_BYTES):
                    raise ValueError("substring counts from 1, and takes no negative length")
                return Expr("substring", STRING, (self.typed(node.this, STRING),), (start, length))
            case "like" | "ilike" | "regexplike" | "startswith" | "endswith" if given == {"this", "expression"}:
                subject, text = self.typed(node.this, STRING), self.constant(node.expression, STRING)
                if key == "ilike":
                    subject, text = Expr("lower", STRING, (subject,)), text.lower()
                return test("matches", subject, value=_pattern(key, text))
        return None

    def _time(self, node: Any, key: str, given: set[str]) -> Expr | None:
        if key == "extract":
            key, node, given = node.name.lower(), exp.Paren(this=node.expression), {"this"}
        if given != {"this"} or key not in ("date", "year", "month", "day", "hour"):
            return None
        value = self.on_the_clock(self.translate(node.this))
        if key == "date":
            return convert(value, DATE)
        if not value.type.is_temporal:
            raise ValueError(f"{key} needs a date or a timestamp, found a {value.type} value")
        return Expr(key, INTEGER, (convert(value, TIMESTAMP if key == "hour" else DATE),))


def _pattern(function: str, text: str) -> str:
    if function == "regexplike":
        return patterns.anywhere(patterns.portable(text))
    if function == "startswith":
        return f"{patterns.escaped(text)}{patterns.ANY_CHARACTER}*"
    if function == "endswith":
        return f"{patterns.ANY_CHARACTER}*{patterns.escaped(text)}"
    return patterns.from_like(text)


def _cast_type(node: Any) -> Type:
    if node.this.name == "DECIMAL":
        return types.parse_type(f"decimal({','.join(part.name for part in node.expressions)})")
    if node.this.name not in _CAST_TYPES or node.expressions:
        raise _refuse(node)
    return _CAST_TYPES[node.this.name]


def _interval(node: Any) -> int:
    unit = node.text("unit").upper().removesuffix("S")
    if unit not in _MICROS or not node.name.isdecimal() or int(node.name) * _MICROS[unit] > _LONGEST_INTERVAL:
        raise ValueError("an interval is a whole number of seconds, minutes, hours, days or weeks, under 200 years")
    return int(node.name) * _MICROS[unit]
