"""Defines a CSV row: RFC 4180, with any line end, padding around quotes, and a quote inside a cell as text.

The patterns are unambiguous and run on Polars' regex engine, which takes linear time.
"""

from dataclasses import dataclass

import polars as pl

LINE_END = r"(?:\r\n|\n|\r)"
_QUOTED = r'"(?:[^"]|"")*"'


@dataclass(frozen=True)
class Grammar:
    """The patterns of CSV rows and cells, for one separator."""

    separator: str

    @property
    def _mark(self) -> str:
        return rf"\x{ord(self.separator):02x}"

    @property
    def _blanks(self) -> str:
        return " " if self.separator == "\t" else " \t"

    @property
    def _unquoted(self) -> str:
        return rf'(?:[^"{self._blanks}{self._mark}\r\n][^{self._mark}\r\n]*)?'

    def _row(self, cell: str) -> str:
        return f"{cell}(?:{self._mark}{cell})*{LINE_END}"

    @property
    def _cell(self) -> str:
        """Any cell, even one with text after its closing quote."""
        return rf'[{self._blanks}]*(?:{_QUOTED}(?:[^"{self._mark}\r\n][^{self._mark}\r\n]*)?|{self._unquoted})'

    @property
    def row(self) -> str:
        """The pattern of any row, with its line end."""
        return self._row(self._cell)

    @property
    def sound_row(self) -> str:
        """The pattern of a row in which every closing quote ends its cell."""
        return self._row(f"[{self._blanks}]*(?:{_QUOTED}[{self._blanks}]*|{self._unquoted})")

    @property
    def plain_rows(self) -> str:
        """The pattern of one-line rows that any CSV parser reads alike."""
        cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"{self._mark}\r\n]*)'
        return rf"(?:{cell}(?:{self._mark}{cell})*\r?\n)*"

    def cells(self, row: pl.Expr, quoted: bool) -> pl.Expr:
        """Splits rows without their line end into cells. Quotes are left on."""
        if not quoted:
            return row.str.split(self.separator)
        ended = (row + self.separator).str.extract_all(self._cell + self._mark)
        return ended.list.eval(pl.element().str.strip_suffix(self.separator))

    def unquoted(self, cell: pl.Expr) -> pl.Expr:
        """Takes the quotes off a cell, and undoubles those inside it."""
        bare = cell.str.strip_chars(self._blanks)
        inner = bare.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"', literal=True)
        return pl.when(bare.str.starts_with('"')).then(inner).otherwise(cell)


def is_whole(text: str, pattern: str) -> bool:
    """Tells whether a pattern matches all of a text."""
    return bool(pl.Series([text]).str.contains(rf"\A(?:{pattern})\z").item())


def leading(text: str, pattern: str) -> str:
    """Gives the start of `text` that matches, or nothing."""
    return "".join(pl.Series([text]).str.extract_all(rf"\A(?:{pattern})").item())
