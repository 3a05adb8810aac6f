"""Puts the month names of another language into English, and takes out the words around them."""

from functools import cache

import polars as pl

ENGLISH = "january february march april may june july august september october november december".split()  # noqa: SIM905
# As in "3 de marzo de 2026", "1er mars 2026" and "3 marca 2026 r.".
_FILLERS = r"(?i)\s(?:del?|um|à|г|р|r)\.?(\s|$)|\sd['\u2019]|^(1)(?:er|º|°)\s"  # noqa: RUF001


@cache
def _patterns(locale: str) -> tuple[str, list[str]]:
    """Those of any weekday, and of each month."""
    import babel

    found, widths = babel.Locale.parse(locale), ("wide", "abbreviated")

    def spellings(names: object, number: int) -> set[str]:
        every = {names[use][width][number] for use in ("format", "stand-alone") for width in widths}  # type: ignore[index]
        bare = {name.lower().removeprefix("de ").removeprefix("d\u2019").rstrip(".") for name in every}
        return {each for name in bare if not any(map(str.isdigit, name)) for each in (name, _without_accents(name))}

    months = [spellings(found.months, number) for number in range(1, 13)]
    # Programs cut names to three letters in their own way.
    starts = [{name[:3] for name in each} for each in months]
    months = [
        own | {it for it in starts[at] if sum(it in each for each in starts) == 1} for at, own in enumerate(months)
    ]
    months[2] |= {"mrz", "maerz"} if found.language == "de" else set()
    weekdays = set().union(*(spellings(found.days, number) for number in range(7)))
    return _any_of(weekdays), list(map(_any_of, months))


def _without_accents(name: str) -> str:
    return str(pl.Series([name]).str.normalize("NFD").str.replace_all(r"([a-z])\pM+", "$1").str.normalize("NFC").item())


def _any_of(names: set[str]) -> str:
    return "|".join(map(pl.escape_regex, sorted(names, key=lambda name: (-len(name), name)))) or r"\x00"


def in_english(text: pl.Expr, locale: str) -> pl.Expr:
    """Gives dates with their month in three English letters, and without a weekday."""
    weekday, months = _patterns(locale)
    text = text.str.normalize("NFC").str.replace(
        rf"(?i)^(?:{weekday})\.?,?\s+([0-9]{{1,2}}\.?\s+\pL|[0-9]+[-/.])", "$1"
    )
    text = text.str.replace_all(_FILLERS, "${2} ").str.strip_chars()
    # By way of signs that no name has, since "mar" is November in Finnish.
    signs = {chr(0xE000 + number): english[:3] for number, english in enumerate(ENGLISH)}
    for names, sign in zip(months, signs, strict=True):
        text = text.str.replace(rf"(?i)(^|[^\pL])(?:{names})\.?([^\pL]|$)", f"${{1}}{sign}${{2}}")
    return text.str.replace_many(signs)
