"""A regular expression for a column of codes."""

import re
from collections import defaultdict
from itertools import groupby

from dq_platform.authoring.drafting import names
from dq_platform.authoring.drafting.summary import Summary
from dq_platform.authoring.drafting.tallies import ValueCounts

_MOST_LAYOUTS = 6
_MOST_PREFIXES = 12
_SETTLED = 0.002
_CLASSES = {"A": "[A-Z]", "a": "[a-z]", "9": "[0-9]"}


def pattern_for(summary: Summary, is_private: bool) -> tuple[str, float] | None:
    """The pattern, and the estimated share of later rows that it will not match."""
    if not summary.may_be_a_code or not _holds_codes(summary):
        return None
    for tally, classes in ((summary.shapes, _CLASSES), (summary.masks, {"x": _alphabet(summary)})):
        layouts: dict[str, list[str]] = defaultdict(list)
        for shape in sorted(tally.seen):
            layouts["".join(kind for kind, _ in groupby(shape))].append(shape)
        lone = sum(len(shapes) == 1 and tally.seen[shapes[0]].rows == 1 for shapes in layouts.values())
        if not 0 < len(layouts) <= _MOST_LAYOUTS or lone > _SETTLED * tally.rows:
            continue
        options = [_parts(shapes, classes, tally, _may_outgrow(summary)) for shapes in layouts.values()]
        if not is_private and len(options) == 1 and tally is summary.shapes and (prefix := _prefix(summary, *layouts)):
            options[0][0] = prefix
        pattern = "|".join(map("".join, options))
        others = [text for text in sorted(summary.placeholders) if not re.fullmatch(pattern, text)]
        return None if others and is_private else ("|".join([pattern, *map(_literal, others)]), lone / tally.rows)
    return None


def _holds_codes(summary: Summary) -> bool:
    """Words and prose have no shape to keep."""
    masks = summary.masks.seen
    if not masks or not all(mask.isascii() and mask.isprintable() and mask.count(" ") <= 1 for mask in masks):
        return False
    is_one_case = not summary.traits["lower"] or not summary.traits["upper"]
    is_named_so = names.hints(summary.name, f"code$|{names.IDENTIFIER}")
    is_abbreviation = is_one_case and (is_named_so or (len(masks) == 1 and summary.longest <= 8))
    return is_abbreviation or summary.traits["digit"] >= 0.8 * summary.meant


def _alphabet(summary: Summary) -> str:
    upper, lower = ("A-Z", "a-z") if summary.traits["beyond_hex"] else ("A-F", "a-f")
    return f"[0-9{upper if summary.traits['upper'] else ''}{lower if summary.traits['lower'] else ''}]"


def _may_outgrow(summary: Summary) -> bool:
    """Whether the values count towards another number of digits."""
    counter = summary.counter
    if not counter.rises and not counter.falls:
        return False
    reach = 2 * (counter.high - counter.low)
    width = min(len(run) for shape in summary.shapes.seen or ["9"] for run in re.findall("9+", shape)[-1:] or ["9"])
    is_padded = counter.low < 10 ** (width - 1)
    return bool(counter.high + reach >= 10**width if counter.rises else not is_padded)


def _parts(shapes: list[str], classes: dict[str, str], tally: ValueCounts, may_outgrow: bool) -> list[str]:
    runs = [[(kind, len(list(run))) for kind, run in groupby(shape)] for shape in shapes]
    last_digits = max((at for at, (kind, _) in enumerate(runs[0]) if kind in "9x"), default=None)
    parts = []
    for at, alike in enumerate(zip(*runs, strict=True)):
        kind, lengths = alike[0][0], [length for _, length in alike]
        least, most = min(lengths), max(lengths)
        if (may_outgrow and at == last_digits) or (least < most and (kind == "9" or tally.unseen > _SETTLED)):
            times = "+"
        else:
            times = f"{{{least},{most}}}" if least < most else f"{{{least}}}" if least > 1 else ""
        parts.append(classes.get(kind, _literal(kind)) + times)
    return parts


def _prefix(summary: Summary, layout: str) -> str | None:
    prefixes = sorted(summary.prefixes.seen)
    is_a_prefix = re.match("[Aa][^Aa]", layout) and len(prefixes) <= _MOST_PREFIXES
    if not is_a_prefix or summary.prefixes.unseen or summary.meant < 15 * len(prefixes):
        return None
    return prefixes[0] if len(prefixes) == 1 else f"(?:{'|'.join(prefixes)})"


def _literal(text: str) -> str:
    return re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", text)
