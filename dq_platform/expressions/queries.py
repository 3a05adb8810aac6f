"""Checks and translates the whole SQL queries that rules contain.

They run elsewhere, so all that is checked here is that they can only read tables.
"""

from collections.abc import Collection

import sqlglot
from sqlglot import exp

from dq_platform import limits

_REFUSED = (exp.DML, exp.DDL, exp.Command, exp.Into, exp.Lock, exp.NextValueFor)
_UNKNOWN_FUNCTIONS = (exp.Anonymous, exp.AnonymousAggFunc, exp.ReadCSV, exp.ReadParquet)


def _parsed(text: str) -> exp.Query:
    if len(text) > limits.EXPRESSION_CHARACTERS:
        raise ValueError(f"the query is longer than {limits.EXPRESSION_CHARACTERS:,} characters")
    try:
        statements = [statement for statement in sqlglot.parse(text, read="postgres") if statement]
    except (sqlglot.errors.SqlglotError, RecursionError):
        raise ValueError("the query does not parse") from None
    if len(statements) != 1 or not isinstance(statements[0], exp.Query) or statements[0].find(*_REFUSED):
        raise ValueError("the query must be one SELECT that changes nothing")
    return statements[0]


def check_reads_only(text: str, parameters: Collection[str]) -> None:
    """Raises ValueError unless the text is one SELECT that uses only standard functions and these parameters."""
    query = _parsed(text)
    if function := query.find(*_UNKNOWN_FUNCTIONS):
        raise ValueError(f"`{function.sql()[:60]}` is not a standard function, and might read a file or change data")
    if unknown := {placeholder.name for placeholder in query.find_all(exp.Placeholder)} - set(parameters):
        raise ValueError(f"the query may use {' and '.join(f':{name}' for name in parameters)}, not :{min(unknown)}")


def silver_tables(text: str) -> set[str]:
    """The names of the datasets that the query reads as `silver.NAME`."""
    return {table.name.lower() for table in _parsed(text).find_all(exp.Table) if table.db.lower() == "silver"}


def for_duckdb(text: str, parameters: dict[str, str]) -> str:
    """The query in DuckDB's dialect, with its parameters filled in as text."""

    def bound(node: exp.Expr) -> exp.Expr:
        return exp.Literal.string(parameters[node.name]) if isinstance(node, exp.Placeholder) else node

    return str(_parsed(text).transform(bound).sql("duckdb"))
