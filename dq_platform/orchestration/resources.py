"""The engines and S3, as Dagster resources."""

import os
from functools import cache
from typing import Any

import dagster as dg
from dagster_duckdb import DuckDBResource

from dq_platform.engines import router
from dq_platform.ingest.runner import Runner
from dq_platform.lake import aws
from dq_platform.model.declarations import Declarations

ENGINE_TAG, DATASET_TAG, FILE_TAG, UNATTENDED_TAG = "dq/engine", "dq/dataset", "dq/file", "dq/unattended"
LANE_TAG, SLOW_LANE = "dq/lane", "slow"
DUCKDB, SPARK, S3 = "dq_duckdb", "dq_spark", "dq_s3"
RESOURCE_KEYS = {DUCKDB, SPARK, S3}


def resources(declared: Declarations) -> dict[str, Any]:
    """The resources that every job of a project needs."""
    engines = declared.settings.engines
    duckdb = DuckDBResource(database=":memory:", connection_config=router.duckdb_config(engines.duckdb))
    return {DUCKDB: duckdb, SPARK: _spark(router.spark_config(engines.spark)), S3: _s3_on_demand}


@dg.resource(description="dagster-aws's S3 client, which lists sources. It is made only when one is on S3.")
def _s3_on_demand() -> Any:
    @cache
    def client() -> Any:
        from dagster_aws.s3 import S3Resource

        return S3Resource(max_attempts=aws.attempts(), region_name=os.environ.get("AWS_REGION")).get_client()

    return client


def _spark(config: dict[str, str]) -> dg.ResourceDefinition:
    @dg.resource(description="dagster-pyspark's lazy session. It is imported only when a file needs Spark.")
    def spark_on_demand() -> Any:
        def session() -> Any:
            from dagster_pyspark import LazyPySparkResource

            return LazyPySparkResource(spark_config=config).spark_session

        return session

    return spark_on_demand


def connections_of(step: dg.OpExecutionContext) -> router.Connections:
    """The engines of the run that a step is in."""
    return router.Connections(getattr(step.resources, DUCKDB).get_connection, getattr(step.resources, SPARK))


def in_run(runner: Runner, step: dg.OpExecutionContext) -> Runner:
    """The runner with the id, the engines and the S3 client of the run that a step is in."""
    run, s3 = step.run, getattr(step.resources, S3)
    return runner.running(id=run.run_id, engine=run.tags.get(ENGINE_TAG), connections=connections_of(step), s3=s3)
