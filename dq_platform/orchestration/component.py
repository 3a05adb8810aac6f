"""The Component with which a few lines of defs.yaml add a project to a Dagster project."""

from typing import Any

import dagster as dg
from pydantic import Field

from dq_platform.authoring.loading import project_folder
from dq_platform.engines.connections import DUCKDB, SPARK
from dq_platform.lake import aws
from dq_platform.orchestration.location import S3, CodeLocation
from dq_platform.orchestration.project_definitions import build_definitions


class DqProjectComponent(dg.Component, dg.Model, dg.Resolvable):
    """A dq-platform project: its datasets as assets with checks, and the sensors that take files through the gate."""

    project: str = Field(description="The project's folder, from the folder of this file.")
    location: str | None = Field(None, description="One of the `locations` in dq.yaml. Default: the main one.")
    s3: dict[str, Any] | None = Field(None, description="Settings of dagster-aws's S3Resource.")
    duckdb: dict[str, Any] | None = Field(None, description="Settings of dagster-duckdb's DuckDBResource.")
    spark: dict[str, Any] | None = Field(None, description="Settings of dagster-pyspark's LazyPySparkResource.")

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        """The project's definitions, with these settings laid over those of dq.yaml and the environment."""
        location = CodeLocation(project_folder(context.path / self.project), self.location)
        for key, settings in ((S3, self.s3), (DUCKDB, self.duckdb), (SPARK, self.spark)):
            if settings:
                usual = location.resources.get(key) or (aws.s3_resource() if key == S3 else None)
                if usual is None:
                    raise dg.DagsterInvalidDefinitionError("`spark` needs this package's `spark` extra.")
                before = usual.model_dump(exclude_defaults=True)
                merged = {
                    name: {**before[name], **it} for name, it in settings.items() if isinstance(before.get(name), dict)
                }
                location.resources[key] = type(usual)(**before | settings | merged)
        return build_definitions(location)
