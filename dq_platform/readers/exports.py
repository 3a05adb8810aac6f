"""Defines the CSV and the workbook that `dq quarantine --export` writes, which must read back as the text that came.

A cell that a spreadsheet would run or reshape gets a leading apostrophe. The reader takes one off only in a file that
has the marker column. A malformed row has its whole text in a column of its own, and stays malformed until a person
fills in its cells.
"""

import polars as pl

MARKER = "dq_error_code"
MASKED = "dq_masked"
RAW_ROW = "dq_malformed_text"
VERSION, ROW, REPLAY, CAUSES = "dq_version", "dq_row", "dq_replay", "dq_causes"
NUMBERING = "dq_numbering"
"""Only for the rows of a version that has been read as different rows: which reading their numbers are from."""
COLUMNS = (MARKER, VERSION, ROW, RAW_ROW, REPLAY, CAUSES, NUMBERING)
SHEET = "dq_export"

_ENCODED = "'\u241b"
_CODES = {"%": "%25", "\x00": "%00", "\x01": "%01", "\x02": "%02"}
_FORMULA = r"^(?:\s*[=+\-@＝＋－＠]|[\t\r\n'])"  # noqa: RUF001
_PLAIN_NEGATIVE = r"^-[0-9]+(?:[.,][0-9]+)?$"
_CODE_LIKE_A_NUMBER = r"^(?:0[0-9]+|[0-9]{12,}|[0-9]+[eE][0-9]+)$"


def protected(cell: pl.Expr, is_text: bool) -> pl.Expr:
    """Puts an apostrophe before a cell that a spreadsheet would run or reshape."""
    at_risk = cell.str.contains(_FORMULA) & ~cell.str.contains(_PLAIN_NEGATIVE)
    if is_text:
        at_risk |= cell.str.contains(_CODE_LIKE_A_NUMBER)
    return pl.when(at_risk).then("'" + cell).otherwise(cell)


def for_a_sheet(cell: pl.Expr) -> pl.Expr:
    """Protects a workbook's cell. It is stored as text, so only what our own reader would change is at risk."""
    encoded = _ENCODED + cell.str.replace_many(_CODES)  # the reader marks cells with the first control characters
    plain = pl.when(cell.str.starts_with("'")).then("'" + cell).otherwise(cell)
    return pl.when(cell.str.contains(r"[\x00-\x02]")).then(encoded).otherwise(plain)


def restored(cell: pl.Expr) -> pl.Expr:
    """Undoes `protected` and `for_a_sheet`."""
    decoded = cell.str.strip_prefix(_ENCODED).str.replace_many(list(_CODES.values()), list(_CODES))
    return pl.when(cell.str.starts_with(_ENCODED)).then(decoded).otherwise(cell.str.strip_prefix("'"))


def protected_names(names: list[str]) -> list[str]:
    """Column names, made safe as the header of a CSV file."""
    return pl.select(protected(pl.lit(pl.Series(names, dtype=pl.String)), is_text=False)).to_series().to_list()
