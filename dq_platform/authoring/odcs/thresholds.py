"""A quality rule's operator and unit, as inclusive bounds."""

import math
from dataclasses import dataclass
from decimal import Decimal

from dq_platform.authoring.odcs.extension import Spec
from dq_platform.authoring.odcs.nodes import ContractNode

# The ends that each bounds, and whether it excludes them.
_OPERATORS = {
    "mustBe": (("min", "max"), False),
    "mustBeGreaterOrEqualTo": (("min",), False),
    "mustBeLessOrEqualTo": (("max",), False),
    "mustBeGreaterThan": (("min",), True),
    "mustBeLessThan": (("max",), True),
    "mustBeBetween": (("min", "max"), True),
    "mustNotBe": (("min",), True),
}


@dataclass(frozen=True)
class Threshold:
    """The inclusive `min` and `max` of a quality rule, in rows or as percentages."""

    ends: dict[str, Decimal]
    is_percent: bool

    @property
    def bounds(self) -> Spec:
        """The threshold as an assertion's `min` and `max`."""
        return {end: f"{number:f}%" if self.is_percent else number for end, number in self.ends.items()}

    @property
    def is_ceiling(self) -> bool:
        """Whether it sets only an upper limit."""
        return "max" in self.ends and self.ends.get("min", 0) <= 0

    @property
    def allows_none(self) -> bool:
        """Whether it allows no failing row at all."""
        return self.is_ceiling and self.ends["max"] == 0

    @property
    def tolerance(self) -> str | None:
        """The upper limit as a row rule's `tolerance`, or None if no row may fail."""
        return None if self.allows_none else str(self.bounds["max"])


def threshold_of(rule: ContractNode) -> Threshold:
    """Reads a quality rule's operator and unit. Raises ValueError if they cannot be put as one range."""
    if rule["unit"].word not in ("", "rows", "percent"):
        raise ValueError("the only units are rows and percent")
    rule["unit"].take_text()
    is_percent = rule["unit"].word == "percent"
    given = [name for name in _OPERATORS if rule[name]]
    if rule["mustNotBeBetween"] or (given == ["mustNotBe"] and rule["mustNotBe"].number != 0):
        raise ValueError("an assertion keeps a number within one range, and cannot keep it out of one")
    if len(given) != 1:
        raise ValueError("expected one operator, such as mustBe")
    operator, (ends, is_open) = rule[given[0]], _OPERATORS[given[0]]
    numbers = [node.number for node in operator] if given == ["mustBeBetween"] else [operator.number] * len(ends)
    if len(numbers) != len(ends):
        raise ValueError("mustBeBetween needs two numbers")
    operator.take()
    found = dict(zip(ends, numbers, strict=True))
    if not is_percent:
        return Threshold({end: Decimal(_whole(end, number, is_open)) for end, number in found.items()}, False)
    if is_open:
        operator.leave("bounds on a share are inclusive here, so a share exactly on the bound passes")
    return Threshold(found, True)


def _whole(end: str, number: Decimal, is_open: bool) -> int:
    if end == "min":
        return math.floor(number) + 1 if is_open else math.ceil(number)
    return math.ceil(number) - 1 if is_open else math.floor(number)
