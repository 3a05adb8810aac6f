"""Polars, DuckDB and Spark. Each runs a plan, and knows no rule by name."""
