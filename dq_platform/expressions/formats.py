"""Well-known formats of text: a pattern, a list of codes, or a library's own check."""

import ipaddress
import json
from collections.abc import Callable
from functools import cache
from typing import Any, Literal

from dq_platform.expressions import patterns, tree
from dq_platform.expressions.tree import Expr

FormatName = Literal[
    "email", "url", "uuid", "ip", "ipv4", "ipv6", "json", "iban", "card_number", "currency", "country", "country_alpha3"
]

_LETTER = "A-Za-z0-9\u00a1-\u1fff\u3001-\ud7ff"
_LABEL = f"[{_LETTER}]+(?:-+[{_LETTER}]+)*"
_ATOM = f"[{_LETTER}!#$%&'*+/=?^_`{{|}}~-]+"
_SHAPES = {
    "email": rf"{_ATOM}(?:\.{_ATOM})*@(?:{_LABEL}\.)+{_LABEL}",
    "url": (
        r"[A-Za-z][A-Za-z0-9+.-]*://(?:[^\x00-\x20/?#@]+@)?"
        rf"(?:[{_LETTER}_-]+(?:\.[{_LETTER}_-]+)*\.?|\[[0-9A-Fa-f:.]+\])"
        r'(?::[0-9]{1,5})?(?:[/?#][^\x00-\x20\x7f<>"]*)?'
    ),
    "uuid": "-".join(f"[0-9A-Fa-f]{{{length}}}" for length in (8, 4, 4, 4, 12)),
    "iban": "[A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]){11,30}",
    "card_number": "[1-9](?:[ -]?[0-9]){11,18}",
}
_CODES = {
    "currency": ("currencies", "alpha_3"),
    "country": ("countries", "alpha_2"),
    "country_alpha3": ("countries", "alpha_3"),
}


def _parses(parse: Callable[[str], Any]) -> Callable[[str], bool]:
    def check(text: str) -> bool:
        try:
            parse(text)
        except (ValueError, RecursionError):
            return False
        return True

    return check


def _iban(text: str) -> None:
    from stdnum import iban

    iban.validate(text, check_country=False)


def _card_number(text: str) -> None:
    from stdnum import luhn

    luhn.validate(text.replace(" ", "").replace("-", ""))


# `int` refuses NaN and Infinity, which Python's JSON allows; `str` takes integers of any length.
_JSON = json.JSONDecoder(parse_constant=int, parse_int=str)
CHECKS = {
    "ip": _parses(ipaddress.ip_address),
    "ipv4": _parses(ipaddress.IPv4Address),
    "ipv6": _parses(ipaddress.IPv6Address),
    "json": _parses(_JSON.decode),
    "iban": _parses(_iban),
    "card_number": _parses(_card_number),
}
"""What the `satisfies` primitive runs, once for each distinct value of a batch."""


@cache
def _codes(name: str) -> tuple[str, ...]:
    import pycountry

    table, attribute = _CODES[name]
    return tuple(sorted(getattr(entry, attribute) for entry in getattr(pycountry, table)))


def has_format(text: Expr, name: str) -> Expr:
    """The condition that `text` is in the named format."""
    if name in _CODES:
        return tree.test("in", text, value=_codes(name))
    shape = [tree.test("matches", text, value=patterns.portable(_SHAPES[name]))] if name in _SHAPES else []
    return tree.all_of([*shape, *([tree.test("satisfies", text, value=name)] if name in CHECKS else [])])
