"""Splits lines of JSON into their keys and values as written. JSON parsers would put numbers through a float."""

import json
import re
from collections.abc import Collection

import polars as pl

_GAP = r"[ \t\r]*"
_HEX = "[0-9a-fA-F]"
_CODE_POINT = rf"[0-9a-cA-CefEF]{_HEX}{{3}}|[dD][0-7]{_HEX}{{2}}|[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"
_STRING = rf'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u(?:{_CODE_POINT}))*"'
# Python writes NaN and Infinity, although JSON has neither.
_SCALAR = rf"{_STRING}|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?|true|false|null|NaN|-?Infinity"
_BETWEEN_TOKENS = re.compile(r"[ \t\r:,]*")
_FEW_KEYS = 200
DECODER = json.JSONDecoder(parse_int=str, parse_float=str)


def _listed(item: str) -> str:
    return rf"{_GAP}(?:{item}{_GAP}(?:,{_GAP}{item}{_GAP})*)?"


def _object(key: str, value: str) -> str:
    return rf"\{{{_listed(f'(?:{key}){_GAP}:{_GAP}(?:{value})')}\}}"


def _nesting(value: str) -> str:
    return rf"{_SCALAR}|\[{_listed(f'(?:{value})')}\]|{_object(_STRING, value)}"


_SHALLOW = _nesting(_nesting(_SCALAR))


def lines_of(text: str) -> pl.Series:
    """Gives the lines that are not blank, trimmed. Files that were joined have a byte-order mark on a later line."""
    lines = _trimmed(_split(text))
    return lines.filter(lines != "")


def line_offsets(text: str) -> pl.Series:
    """Gives the byte at which each line of `lines_of` starts."""
    lines = _split(text)
    sizes = lines.str.len_bytes() + 1
    return (sizes.cum_sum() - sizes).filter(_trimmed(lines) != "")


def _split(text: str) -> pl.Series:
    return pl.Series("line", [text]).str.split("\n" if "\n" in text else "\r").explode()


def _trimmed(lines: pl.Series) -> pl.Series:
    return lines.str.strip_chars_start("\ufeff").str.strip_chars()


def members(lines: pl.Series) -> tuple[pl.DataFrame, pl.Series]:
    """Gives the `line` number, `key` and `value` of every member, and whether each line is one object."""
    is_object = pl.repeat(False, len(lines), eager=True)
    rest, found = lines.to_frame("text").with_row_index("line"), []
    # Patterns are many times faster than Python, which gets only deep and broken lines.
    for value in (_SCALAR, _SHALLOW):
        fits = rest["text"].str.contains(f"^{_object(_STRING, value)}$")
        tokens = pl.col("text").str.strip_prefix("{").str.extract_all(value)
        found.append(rest.lazy().filter(fits).select("line", tokens).collect())
        rest = rest.filter(~fits)
        if rest.is_empty():
            break
    else:
        parsed = pl.Series("text", [_tokens(line) for line in rest["text"]], pl.List(pl.String))
        found.append(rest.with_columns(parsed).drop_nulls())
    objects = pl.concat(found)
    flat = objects.filter(pl.col("text").list.len() > 0).explode("text")
    pairs = flat.gather_every(2).rename({"text": "key"}).with_columns(value=flat["text"].gather_every(2, 1))
    return pairs, is_object.scatter(objects["line"], True)


def _tokens(line: str) -> list[str] | None:
    if not (line.startswith("{") and line.endswith("}")):
        return None
    try:
        DECODER.decode(line)
        tokens, end = [], 1
        while (gap := _BETWEEN_TOKENS.match(line, end)) and gap.end() < len(line) - 1:
            value, end = DECODER.raw_decode(line, gap.end())
            if isinstance(value, str):
                value.encode()  # half of a surrogate pair is not text
            tokens.append(line[gap.end() : end])
    except (ValueError, RecursionError):
        return None
    return tokens


def keys_of(lines: pl.Series) -> list[str]:
    """Lists the keys as written, with their quotes. Lines with only the keys of the first few are not taken apart."""
    known = _distinct_keys(lines.head(100))
    if 0 < len(known) <= _FEW_KEYS and sum(map(len, known)) < 100 * _FEW_KEYS:
        lines = _with_other_keys(lines, known)
    return list(dict.fromkeys(known + _distinct_keys(lines)))


def _with_other_keys(lines: pl.Series, known: Collection[str]) -> pl.Series:
    for value in (_SCALAR, _SHALLOW):
        if len(lines):
            lines = lines.filter(~lines.str.contains(f"^{_object('|'.join(map(pl.escape_regex, known)), value)}$"))
    return lines


def _distinct_keys(lines: pl.Series) -> list[str]:
    return members(lines)[0]["key"].unique(maintain_order=True).to_list() if len(lines) else []


def unquoted(values: pl.Series) -> pl.Series:
    """Gives a string's text, nothing for null, and any other value as it is written."""
    text = values.str.strip_prefix('"').str.strip_suffix('"').set(values == "null", None)
    escaped = (values.str.contains("\\", literal=True) & values.str.starts_with('"')).arg_true()
    if escaped.is_empty():
        return text
    return text.scatter(escaped, json.loads(f"[{values.gather(escaped).str.join(',').item()}]"))
