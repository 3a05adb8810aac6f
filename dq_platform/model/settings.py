"""The optional dq.yaml."""

from pydantic import ByteSize, Field

from dq_platform.model.fields import Constant, Size, Strict

ENGINES = ("polars", "duckdb", "spark")


class PolarsSettings(Strict):
    up_to: Size = ByteSize(10**9)
    """Smaller files are judged in memory."""


class DuckDBSettings(Strict):
    up_to: Size = ByteSize(100 * 10**9)
    """Larger files go to Spark."""
    memory_limit: Size = Field(default=ByteSize(512 * 10**6), ge=128 * 10**6)
    """Past this, DuckDB spills to disk."""


class SparkSettings(Strict):
    master: str = "local[*]"
    """A master URL (spark://…) or a Spark Connect URL (sc://…)."""
    config: dict[str, Constant] = Field(default_factory=dict)
    """Further Spark properties."""


class Engines(Strict):
    polars: PolarsSettings = PolarsSettings()
    duckdb: DuckDBSettings = DuckDBSettings()
    spark: SparkSettings = SparkSettings()


class Settings(Strict):
    lake: str = "lake"
    """A folder, relative to the project."""
    engines: Engines = Engines()
