"""Patterns and date formats in the standard's notations (ECMA-262 and Java), and in ours."""

import re

_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\(\?<\w+>|\(\?.|\{,|.", re.DOTALL)
_SPACES = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_TO_ECMA = {".": r"[^\n]", r"\s": r"[\t-\r ]", r"\S": r"[^\t-\r ]"}
_FROM_ECMA = {".": r"[^\n\r\u2028\u2029]", r"\s": f"[{_SPACES}]", r"\S": f"[^{_SPACES}]", "{,": r"\{,"}
_FROM_ECMA |= {theirs: ours for ours, theirs in _TO_ECMA.items()}
_ANYTHING = r"[\s\S]*"

_JAVA = {"yyyy": "%Y", "MM": "%m", "MMM": "%b", "MMMM": "%B", "dd": "%d", "DDD": "%j", "EEE": "%a", "EEEE": "%A"}
_JAVA |= {"HH": "%H", "hh": "%I", "a": "%p", "mm": "%M", "ss": "%S", "Z": "%z"}


def search_pattern(ecma: str) -> str:
    """Translates an ECMA-262 pattern into one of ours that finds the same text."""
    return "".join(map(_translated, _TOKEN.findall(ecma)))


def whole_pattern(ecma: str) -> str:
    """Translates an ECMA-262 pattern into one of ours that matches the whole of any value in which it finds a match."""
    tokens = [_translated(token) for token in _TOKEN.findall(ecma)]
    if "|" in _outermost(tokens):
        return f"{_ANYTHING}(?:{''.join(tokens)}){_ANYTHING}"
    starts, ends = tokens[:1] == ["^"], tokens[-1:] == ["$"]
    tokens = tokens[starts : len(tokens) - ends]
    if starts and ends and _outermost(tokens) == ["(?:", ")"]:
        tokens = tokens[1:-1]
    return ("" if starts else _ANYTHING) + "".join(tokens) + ("" if ends else _ANYTHING)


def ecma_pattern(whole: str) -> str:
    """Translates one of our whole-value patterns into an anchored ECMA-262 pattern."""
    return f"^(?:{''.join(_TO_ECMA.get(token, token) for token in _TOKEN.findall(whole))})$"


def _translated(token: str) -> str:
    if token in _FROM_ECMA or token == r"[\s\S]":
        return _FROM_ECMA.get(token, token)
    if re.fullmatch(r"\(\?<\w+>", token):
        return "(?:"
    odd_escape = any(letter.isalpha() and letter not in "dDwWsfnrtvxu" for letter in re.findall(r"\\(.)", token))
    if odd_escape or token in ("[]", "[^]") or (token.startswith("(?") and token != "(?:"):
        raise ValueError(f"{token} in a pattern has no equal on every engine")
    return re.sub(r"\\.", lambda escape: _SPACES if escape[0] == r"\s" else escape[0], token)


def _outermost(tokens: list[str]) -> list[str]:
    depth, found = 0, []
    for token in tokens:
        depth -= token == ")"
        found += [] if depth else [token]
        depth += token.startswith("(")
    return found


def strptime_format(java: str) -> str:
    """Translates a Java date format into strptime's notation, or raises ValueError."""

    def translated(found: re.Match[str]) -> str:
        if found[1] is not None:
            return found[1].replace("%", "%%") or "'"
        if found[0] not in _JAVA:
            raise ValueError(f"{found[0]} in a date format has no equal")
        return _JAVA[found[0]]

    return re.sub(r"'([^']*)'|([A-Za-z])\2*|[\[\]%']", translated, java)


def java_format(strptime: str) -> str | None:
    """Translates a strptime format into Java's notation, or gives None if it would not translate back."""
    letters = {ours: theirs for theirs, ours in _JAVA.items()}
    parts = re.findall(r"%.|[A-Za-z]+|.", strptime)
    java = "".join(letters.get(part) or (f"'{part}'" if part.isalpha() else part) for part in parts)
    try:
        return java if strptime_format(java) == strptime else None
    except ValueError:
        return None
