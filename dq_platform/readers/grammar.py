"""Defines a CSV row: RFC 4180, with any line end, padding around quotes, and a quote inside a cell as text.

A file may have another quote or none, and an escape character. The patterns are unambiguous and run on Polars' regex
engine, which takes linear time.
"""

import re
from dataclasses import dataclass

import polars as pl

LINE_END = r"(?:\r\n|\n|\r)"
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "b": "\b", "f": "\f", "v": "\v"}


def _literal(characters: str) -> str:
    return "".join(rf"\x{{{ord(character):x}}}" for character in characters)


@dataclass(frozen=True)
class Grammar:
    """The patterns of CSV rows and cells, for one separator, quote and escape. The last two may be empty."""

    separator: str
    quote: str = '"'
    escape: str = ""

    @property
    def _mark(self) -> str:
        return _literal(self.separator)

    @property
    def _blanks(self) -> str:
        return " \t".replace(self.separator, "")

    def _cell(self, after_quote: str) -> str:
        quote, escape, mark = _literal(self.quote), _literal(self.escape), self._mark
        escaped = f"{escape}(?s:.)" if escape else quote * 2
        if not quote:
            return rf"(?:[^{mark}{escape}\r\n]|{escaped})*" if escape else rf"[^{mark}\r\n]*"
        # Spark escapes only inside quotes, and leaves C:\new as it is.
        unquoted = rf"(?:[^{quote}{self._blanks}{mark}\r\n][^{mark}\r\n]*)?"
        return f"[{self._blanks}]*(?:{quote}(?:[^{quote}{escape}]|{escaped})*{quote}{after_quote}|{unquoted})"

    @property
    def _any_cell(self) -> str:
        """Even one with text after its closing quote."""
        doubled = "" if self.escape else _literal(self.quote)
        return self._cell(rf"(?:[^{doubled}{self._mark}\r\n][^{self._mark}\r\n]*)?")

    def _row(self, cell: str) -> str:
        return f"{cell}(?:{self._mark}{cell})*{LINE_END}"

    @property
    def row(self) -> str:
        """The pattern of any row, with its line end."""
        return self._row(self._any_cell)

    @property
    def sound_row(self) -> str:
        """The pattern of a row in which every closing quote ends its cell."""
        return self._row(self._cell(f"[{self._blanks}]*"))

    @property
    def plain_rows(self) -> str:
        """The pattern of one-line rows without escapes that any CSV parser reads alike."""
        quote = _literal(self.quote)
        cell = rf"(?:{quote}(?:[^{quote}\r\n]|{quote}{quote})*{quote}|[^{quote}{self._mark}\r\n]*)"
        return rf"(?:{cell}(?:{self._mark}{cell})*\r?\n)*"

    def bears_on(self, text: str) -> bool:
        """Tells whether a text has the quote or the escape. Without them, separators and line ends say all."""
        return any(character in text for character in self.quote + self.escape)

    def rows(self, text: str) -> pl.DataFrame:
        """Splits whole rows into their `offset`, their text as `row`, their `cells`, and whether they are `sound`."""
        is_marked, whole, row = self.bears_on(text), pl.col("whole"), pl.col("row")
        pattern, size = self.row if is_marked else rf"[^\r\n]*{LINE_END}", whole.str.len_bytes()
        rows: pl.DataFrame = pl.Series([text]).str.extract_all(pattern).item().to_frame("whole")
        rows = rows.select(
            offset=size.cum_sum() - size,
            row=whole.str.strip_suffix("\n").str.strip_suffix("\r").str.strip_prefix("\ufeff"),
            sound=whole.str.contains(rf"\A{self.sound_row}\z") if is_marked else True,
        )
        if not is_marked:
            return rows.with_columns(cells=row.str.split(self.separator))
        ended = (row + self.separator).str.extract_all(self._any_cell + self._mark)
        return rows.with_columns(cells=ended.list.eval(self._content(pl.element().str.strip_suffix(self.separator))))

    def first_row(self, text: str) -> tuple[str, list[str]]:
        """The first row of a text, with its line end, and its cells. It is empty if a quote is never closed."""
        if (line := re.match(rf"([^\r\n]*){LINE_END}", text)) and not self.bears_on(line[0]):
            return line[0], line[1].removeprefix("\ufeff").split(self.separator)
        row = leading(text, self.row)
        return row, self.rows(row)["cells"].item().to_list() if row else [""]

    def _content(self, cell: pl.Expr) -> pl.Expr:
        """A cell without its quotes and escapes."""
        quote, escape = self.quote, self.escape
        meanings = {each: each for each in f"{quote}{escape}{self.separator}\n\r"} | ({} if quote else _CONTROLS)
        escaped = {escape + written: meant for written, meant in meanings.items()} if escape else {quote * 2: quote}
        cell = pl.when(cell == f"{escape}N").then(pl.lit("")).otherwise(cell) if escape else cell
        if not quote:
            return cell.str.replace_many(escaped)
        bare = cell.str.strip_chars(self._blanks)
        inner = bare.str.strip_prefix(quote).str.strip_suffix(quote).str.replace_many(escaped)
        outside = cell.str.replace_all(escape + quote, quote, literal=True) if escape else cell
        return pl.when(bare.str.starts_with(quote)).then(inner).otherwise(outside)


def as_text(data: bytes) -> str:
    """Decodes a piece of a file without moving any offset: a byte that is not UTF-8 becomes one question mark."""
    return data.decode() if data.isascii() else data.decode(errors="surrogateescape").encode(errors="replace").decode()


def has(text: str, pattern: str) -> bool:
    """Tells whether a pattern matches anywhere in a text."""
    return bool(pl.Series([text]).str.contains(pattern).item())


def is_whole(text: str, pattern: str) -> bool:
    """Tells whether a pattern matches all of a text."""
    return has(text, rf"\A(?:{pattern})\z")


def leading(text: str, pattern: str) -> str:
    """Gives the start of `text` that matches, or nothing."""
    return "".join(pl.Series([text]).str.extract_all(rf"\A(?:{pattern})").item())
