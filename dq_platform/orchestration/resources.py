"""The engines, as Dagster resources."""

from dataclasses import replace
from typing import Any

import dagster as dg
from dagster_duckdb import DuckDBResource

from dq_platform.authoring.project import Project
from dq_platform.engines import router
from dq_platform.pipeline.context import Context

ENGINE_TAG = "dq/engine"
DUCKDB, SPARK = "dq_duckdb", "dq_spark"
RESOURCE_KEYS = {DUCKDB, SPARK}


def resources(project: Project) -> dict[str, Any]:
    engines = project.settings.engines
    duckdb = DuckDBResource(database=":memory:", connection_config=router.duckdb_config(engines.duckdb))
    return {DUCKDB: duckdb, SPARK: _spark(router.spark_config(engines.spark))}


def _spark(config: dict[str, str]) -> dg.ResourceDefinition:
    @dg.resource(description="dagster-pyspark's lazy session. It is imported only when a file needs Spark.")
    def spark_on_demand() -> Any:
        def session() -> Any:
            from dagster_pyspark import LazyPySparkResource

            return LazyPySparkResource(spark_config=config).spark_session

        return session

    return spark_on_demand


def in_run(context: Context, step: dg.OpExecutionContext) -> Context:
    connections = router.Connections(getattr(step.resources, DUCKDB).get_connection, getattr(step.resources, SPARK))
    return replace(context, run_id=step.run.run_id, engine=step.run.tags.get(ENGINE_TAG), connections=connections)
