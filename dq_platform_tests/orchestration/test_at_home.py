"""The project among a user's own Dagster code: as a Component, with their resources, conditions and sensors."""

import json
import os
from unittest.mock import patch

import dagster as dg
import pytest
from dagster.components.testing import create_defs_folder_sandbox
from dagster_aws.s3 import S3Resource
from dagster_duckdb import DuckDBResource

from dq_platform import api
from dq_platform.dg import DqProjectComponent
from dq_platform.engines import duckdb_engine
from dq_platform.lake import aws
from dq_platform.orchestration import runs
from dq_platform.orchestration.keys import key
from dq_platform_tests.support import PAIR, WHY

pytestmark = pytest.mark.system
TOTAL = {"name": "total", "type": "aggregate", "metric": "sum", "column": "n", "max": 100}
ROW = "id,n\n1,1\n"


def take(definitions, instance, **tags):
    config = {"ops": {"dq_take": {"config": {"dataset": "things"}}}}
    return definitions.resolve_job_def("dq_ingest").execute_in_process(config, instance, tags=tags)


def test_a_few_lines_of_defs_yaml_add_a_project(lab, instance, drop):
    lab.declare(columns=PAIR)
    drop("a.csv", ROW)
    with create_defs_folder_sandbox() as sandbox:
        folder = sandbox.scaffold_component(DqProjectComponent, defs_path="quality")
        attributes = {"project": os.path.relpath(lab.root, folder), "duckdb": {"connection_config": {"threads": 1}}}
        (folder / "defs.yaml").write_text(
            json.dumps({"type": "dq_platform.dg.DqProjectComponent", "attributes": attributes}, ensure_ascii=False)
        )
        with sandbox.build_all_defs() as definitions:
            dg.Definitions.validate_loadable(definitions)
            config = definitions.resources["dq_duckdb"].connection_config
            assert (config["threads"], config["autoinstall_known_extensions"]) == (1, False)
            assert key("silver", "things") in definitions.resolve_asset_graph().get_all_asset_keys()
            assert (take(definitions, instance).success, lab.pairs()) == (True, [(1, 1)])


def test_the_engine_gets_its_connection_from_the_users_resource(lab, instance, drop):
    lab.declare(columns=PAIR)
    drop("a.csv", ROW)
    theirs, real, seen = (
        DuckDBResource(database=":memory:", connection_config={"threads": 7}),
        duckdb_engine.DuckDBEngine,
        [],
    )

    def engine(workspace, connection):
        seen.extend(connection.sql("select current_setting('threads')").fetchall())
        return real(workspace, connection)

    with patch.object(duckdb_engine, "DuckDBEngine", engine):
        take(api.definitions(project=lab.root, resources={"dq_duckdb": theirs}), instance, **{"dq/engine": "duckdb"})
    assert (set(seen), lab.pairs()) == ({(7,)}, [(1, 1)])
    with pytest.raises(api.DqError, match="did you mean 'dq_s3'"):
        api.definitions(project=lab.root, resources={"dq_s": None})


@pytest.mark.slow
def test_the_users_s3_resource_holds_for_sources_and_for_the_lake(lab, instance, bucket, moto_server, monkeypatch):
    lab.declare(columns=PAIR, source={"path": f"s3://{bucket.name}/in"})
    lab.configure(lake=f"s3://{bucket.name}/lake")
    bucket.put_object(Key="in/a.csv", Body=ROW)
    monkeypatch.setattr(aws, "_adopted", {})
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("THEIR_SECRET", "theirs")
    keys = {"aws_access_key_id": "theirs", "aws_secret_access_key": dg.EnvVar("THEIR_SECRET")}
    theirs = S3Resource(endpoint_url=moto_server, region_name="us-east-1", **keys)
    assert take(api.definitions(project=lab.root, resources={"dq_s3": theirs}), instance).success
    assert (lab.pairs(), lab.table().location.storage_options["aws_secret_access_key"]) == ([(1, 1)], "theirs")
    with pytest.raises(dg.Failure, match="sets use_ssl"):
        take(api.definitions(project=lab.root, resources={"dq_s3": S3Resource(use_ssl=False)}), instance)


def test_conditions_and_asset_sensors_fire_on_promotion_in_bursts_too(lab, daemon, drop, instance, dq):
    lab.declare(columns=PAIR, assertions=[TOTAL])
    silver, conditions = key("silver", "things"), dg.AutomationCondition
    theirs = [
        dg.asset(name=name, deps=[silver], automation_condition=condition)(lambda: None)
        for name, condition in (("eager", conditions.eager()), ("always", conditions.any_deps_updated()))
    ]
    sensor = dg.asset_sensor(silver, name="theirs", job_name="any")(lambda: dg.RunRequest())
    definitions, cursors = dg.Definitions.merge(daemon.load(), dg.Definitions(assets=theirs)), [None, None]

    def fired():
        found = dg.evaluate_automation_conditions(definitions, instance, cursor=cursors[0])
        with dg.build_sensor_context(instance=instance, cursor=cursors[1]) as context:
            tick = sensor.evaluate_tick(context)
        cursors[:] = found.cursor, tick.cursor
        names = {name for name in ("eager", "always") if found.get_num_requested(dg.AssetKey(name))}
        return names | ({"sensor"} if tick.run_requests else set())

    fired()
    drop("a.csv", ROW), drop("b.csv", "id,n\n2,2\n")
    daemon.run(), daemon.tick("sweeper")
    assert (fired(), fired()) == ({"eager", "always", "sensor"}, set())
    drop("c.csv", "id,n\n3,500\n")
    daemon.run(), daemon.tick("sweeper")
    assert fired() == set()
    drop("d.csv", "id,n\n4,4\n")
    daemon.run()
    assert fired() == {"always", "sensor"}, "`eager` waits for the rows of the held file"
    dq("dismiss", "things", "c.csv", *WHY), daemon.tick("dq_status")
    assert (fired(), fired()) == ({"eager"}, set())
    dq("retract", "things", "d.csv", *WHY)
    assert fired() == {"eager", "always", "sensor"}


def test_where_runs_are_monitored_a_command_is_never_a_run_without_a_worker(lab, dq, instance, ui, monkeypatch):
    monkeypatch.setattr(runs, "is_monitored", lambda _: True)
    lab.declare(columns=PAIR, assertions=[TOTAL])
    results = dq("ingest", "things", lab.file(ROW, "a.csv"), lab.file("id,n\n2,500\n", "b.csv"), "--json", code=1).lines
    assert all(instance.get_run_by_id(each["run_id"]).is_finished for each in results)
    kinds = {entry.dagster_event_type for run in instance.get_runs() for entry in instance.all_logs(run.run_id)}
    assert not kinds & {dg.DagsterEventType.RUN_START, dg.DagsterEventType.RUN_STARTING}
    shown = ui.assets()
    assert shown["silver/things"].statuses == {"a.csv": "materialized", "b.csv": "failed"}
    assert shown["staged/things"].check("gate") == {"a.csv": "succeeded", "b.csv": "failed"}


def test_kubernetes_counts_as_monitored_and_the_embedded_instance_does_not(instance):
    launcher = {"service_account_name": "dq", "instance_config_map": "dagster", "dagster_home": "/dagster"}
    overrides = {"run_launcher": {"module": "dagster_k8s", "class": "K8sRunLauncher", "config": launcher}}
    with (
        patch("kubernetes.config.load_incluster_config"),
        dg.instance_for_test(overrides | {"run_monitoring": {"enabled": True}}) as cluster,
    ):
        assert (runs.is_monitored(cluster), runs.is_monitored(instance)) == (True, False)
