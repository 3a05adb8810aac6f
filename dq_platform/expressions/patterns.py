"""Regular expressions, rewritten into the subset that Rust, RE2 and Java read alike.

Classes such as `\\d` are ASCII, `.` is anything but a line feed, and `$` is the very end.
"""

import re
import warnings
from re import _parser  # type: ignore[attr-defined]
from typing import Any

MOST_REPEATS = 1000
ANY_CHARACTER = r"[\x{0}-\x{10FFFF}]"
_CLASSES = {
    "DIGIT": [(48, 57)],
    "SPACE": [(9, 13), (32, 32)],
    "WORD": [(48, 57), (65, 90), (95, 95), (97, 122)],
}
_ANCHORS = {"AT_BEGINNING": r"\A", "AT_BEGINNING_STRING": r"\A", "AT_END": r"\z", "AT_END_STRING": r"\z"}


def portable(pattern: str) -> str:
    """Rewrites a Python regular expression so that every engine reads it alike, or raises ValueError."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # `[[:alpha:]]` and `[a&&b]` only warn, and differ between engines
        try:
            parsed = _parser.parse(pattern)
        except (re.error, FutureWarning, OverflowError, RecursionError) as error:
            raise ValueError(f"the pattern is not a portable regular expression: {error}") from None
    flags = parsed.state.flags & ~(re.UNICODE | re.VERBOSE | re.ASCII)
    if flags & ~re.IGNORECASE:
        raise ValueError("of the pattern flags, only (?i) means the same on every engine")
    return _sequence(parsed, bool(flags), 1)


def is_half_anchored(pattern: str) -> bool:
    """Tells whether a pattern, or one of its alternatives, has ^ or $ at one end and is not open at the other."""
    parsed = list(_parser.parse(pattern))
    while len(parsed) == 1 and str(parsed[0][0]) == "SUBPATTERN":
        parsed = list(parsed[0][1][3])
    is_choice = len(parsed) == 1 and str(parsed[0][0]) == "BRANCH"
    ends = ({_end(each, 0), _end(each, -1)} for each in (parsed[0][1][1] if is_choice else [parsed]))
    return {"anchor", "text"} in ends


def _end(items: Any, at: int) -> str:
    """What the first or the last of a pattern's items is: an anchor, `.*`, or text."""
    if not len(items):
        return "text"
    op, argument = items[at]
    match str(op):
        case "AT":
            return "anchor"
        case "SUBPATTERN":
            return _end(argument[3], at)
        case "BRANCH":
            return max(_end(branch, at) for branch in argument[1])
        case "MAX_REPEAT" | "MIN_REPEAT" if argument[1] == _parser.MAXREPEAT and str(argument[2][0][0]) == "ANY":
            return "open"
    return "text"


def escaped(text: str) -> str:
    """The portable pattern that matches exactly this text."""
    return "".join(_character(ord(character)) for character in text)


def from_like(pattern: str) -> str:
    """The portable pattern for an SQL LIKE pattern."""
    return "".join({"%": f"{ANY_CHARACTER}*", "_": ANY_CHARACTER}.get(part) or escaped(part) for part in pattern)


def anywhere(pattern: str) -> str:
    """The pattern that matches the whole of any text in which `pattern` occurs."""
    return f"{ANY_CHARACTER}*(?:{pattern}){ANY_CHARACTER}*"


def _character(point: int) -> str:
    if 0xD800 <= point <= 0xDFFF:
        raise ValueError("the pattern holds half of a surrogate pair")
    return chr(point) if chr(point).isascii() and chr(point).isalnum() else rf"\x{{{point:X}}}"


def _sequence(items: Any, any_case: bool, repeats: int) -> str:
    return "".join(_item(str(op), argument, any_case, repeats) for op, argument in items)


def _item(op: str, argument: Any, any_case: bool, repeats: int) -> str:
    match op:
        case "LITERAL" if not any_case:
            return _character(argument)
        case "LITERAL":
            return _set([(op, argument)], any_case)
        case "NOT_LITERAL":
            return _set([("NEGATE", None), ("LITERAL", argument)], any_case)
        case "IN":
            return _set(argument, any_case)
        case "ANY":
            return r"[^\n]"
        case "AT" if str(argument) in _ANCHORS:
            return _ANCHORS[str(argument)]
        case "BRANCH":
            return "(?:" + "|".join(_sequence(branch, any_case, repeats) for branch in argument[1]) + ")"
        case "SUBPATTERN" if not (argument[1] or argument[2]):
            return f"(?:{_sequence(argument[3], any_case, repeats)})"
        case "MAX_REPEAT" | "MIN_REPEAT":
            least, most, body = argument
            endless = most == _parser.MAXREPEAT
            repeats *= max(1, least if endless else most)
            if repeats > MOST_REPEATS:
                raise ValueError(f"the pattern repeats something more than {MOST_REPEATS} times")
            return f"(?:{_sequence(body, any_case, repeats)}){{{least},{'' if endless else most}}}"
    raise ValueError(r"look-around, back-references, \b and scoped flags do not mean the same on every engine")


def _set(members: Any, any_case: bool) -> str:
    negated = ""
    ranges: list[tuple[int, int]] = []
    for op, argument in members:
        if str(op) == "NEGATE":
            negated = "^"
        elif str(op) == "CATEGORY":
            listed = _CLASSES[str(argument).rsplit("_", 1)[1]]
            ranges += _complement(listed) if "_NOT_" in str(argument) else listed
        else:
            written = (argument, argument) if str(op) == "LITERAL" else argument
            ranges += [written, *(_other_case(*written) if any_case else [])]
    return f"[{negated}{''.join(f'{_character(low)}-{_character(high)}' for low, high in ranges)}]"


def _complement(ranges: list[tuple[int, int]]) -> list[tuple[int, int]]:
    starts = [0, *(high + 1 for _, high in ranges)]
    ends = [*(low - 1 for low, _ in ranges), 0x10FFFF]
    return list(zip(starts, ends, strict=True))


def _other_case(low: int, high: int) -> list[tuple[int, int]]:
    swapped = (chr(point).swapcase() for point in range(low, min(high, 0x1FFFF) + 1))
    return [(ord(other), ord(other)) for other in swapped if len(other) == 1 and not low <= ord(other) <= high]
