"""The optional dq.yaml."""

from pydantic import Field

from dq_platform.model.fields import Constant, Size, Strict

ENGINES = ("polars", "duckdb", "spark")


class PolarsSettings(Strict):
    up_to: Size = Field("1GB", validate_default=True)  # type: ignore[assignment]
    """Smaller files are judged in memory."""


class DuckDBSettings(Strict):
    up_to: Size = Field("100GB", validate_default=True)  # type: ignore[assignment]
    """Larger files go to Spark."""
    memory_limit: Size = Field("512MB", validate_default=True, ge=64_000_000)  # type: ignore[assignment]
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
