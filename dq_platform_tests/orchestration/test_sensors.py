"""Sensors are evaluated, and the runs that they ask for are executed, on a real instance."""

import json
import os
import sqlite3
import sys
import time
from unittest.mock import patch

import boto3
import dagster as dg
import pytest

from dq_platform.ingest import bronze, staging
from dq_platform.ingest.s3_events import objects_in
from dq_platform.lake.location import Location
from dq_platform.orchestration import ingest_job, liveness, retroactive
from dq_platform.orchestration.keys import key
from dq_platform_tests.orchestration.daemon import datasets_of
from dq_platform_tests.support import HEADER, TEXT, USUAL_SIZE, later, rows


def test_a_new_or_rewritten_file_is_one_run(lab, daemon, drop):
    lab.payments()
    assert daemon.tick() == []
    for numbers in ([1], [1, 2], [1, 2], [1, 2], [1, 2], [1, 2]):
        drop("a.csv", HEADER + rows(numbers))
        assert [(run.job_def.name, run.success) for run in daemon.run()] == [("dq_ingest", True)]
        assert daemon.tick() == []
    assert lab.column("id") == ["P1", "P2"]


def test_a_file_is_left_until_it_has_been_quiet(lab, daemon):
    lab.payments()
    lab.configure(sensors={"quiet": "1h"})
    os.utime(lab.file(HEADER + rows([1]), "landing/things/copied with its old date.csv"), (0, 0))
    assert "old date.csv waits for its writer to finish, and then 1h without a change" in daemon.why()
    lab.configure(sensors={"quiet": "1s"})
    time.sleep(1)
    assert len(daemon.tick()) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says whether a file has a writer")
def test_a_file_is_left_while_it_is_open_for_writing(lab, daemon, drop):
    lab.payments()
    with drop("a.csv", HEADER).open("a"):
        assert daemon.tick() == []
    assert len(daemon.tick()) == 1


def test_a_file_that_changes_while_it_is_copied_is_not_a_version(lab, drop):
    lab.payments()
    file, copy = drop("a.csv", HEADER), bronze.sha256_of
    growing = patch.object(bronze, "sha256_of", lambda *args: (copy(*args), file.write_text(HEADER + rows([1])))[0])
    with growing, pytest.raises(Exception, match="changed while"):
        lab.ingest(file)
    assert (lab.state()["version"], list(lab.root.glob("lake/**/*.csv"))) == (None, [])


def test_a_burst_takes_a_few_runs_in_arrival_order(lab, daemon, drop, instance, monkeypatch):
    monkeypatch.setattr(ingest_job, "FILES_A_RUN", 6)
    lab.payments()
    for number in range(12):
        bad = number == 3
        os.utime(
            drop(f"{99 - number}.csv", HEADER + rows([number], currency="XQZ" if bad else "EUR")), (number, number)
        )
    runs = [*daemon.run(), *daemon.run()]
    assert ([run.success for run in runs], daemon.tick()) == ([False, True], [])
    assert lab.column("id") == [f"P{number}" for number in range(12) if number != 3]
    staged, silver = (instance.get_materialized_partitions(key(layer, "things")) for layer in ("staged", "silver"))
    assert (len(staged), [each.split()[1] for each in staged - silver]) == (12, ["96.csv"])


def test_the_last_snapshot_of_a_burst_is_served_even_if_it_was_before(lab, daemon, drop):
    lab.payments(mode="replace")
    lab.ingest(HEADER + rows([1]))
    for age, number in enumerate([2, 1]):
        os.utime(drop(f"{age}.csv", HEADER + rows([number])), (age, age))
    daemon.run()
    assert lab.column("id") == ["P1"]


def test_tier_1_goes_first_and_a_busy_dataset_holds_up_no_other(lab, daemon, drop):
    for name, tier in (("low", 3), ("high", 1), ("things", 1)):
        lab.declare(name, columns={"id": TEXT}, tier=tier)
        drop("a.csv", "id\n1\n", name)
    with lab.record().lock():
        priorities = {each.tags["dq/dataset"]: int(each.tags["dagster/priority"]) for each in daemon.tick("sweeper")}
    assert priorities.keys() == {"high", "low"}
    assert priorities["high"] > priorities["low"] > 0


def test_two_sensors_that_look_at_once_ask_for_one_run(lab, daemon, drop):
    lab.payments()
    drop("a.csv", HEADER + rows([1]))
    assert [len(daemon.tick(sensor)) for sensor in ("dq_sources", "sweeper")] == [1, 0]


def test_a_killed_run_does_not_wedge_its_dataset(lab, daemon, drop, instance, monkeypatch):
    lab.payments()
    drop("a.csv", HEADER + rows([1]))
    (request,) = daemon.tick()
    job = daemon.definitions.resolve_job_def("dq_ingest")
    run = instance.create_run_for_job(
        job, run_config=request.run_config, tags=request.tags, status=dg.DagsterRunStatus.STARTED
    )
    instance.report_engine_event("working", run)
    assert daemon.why() == f"things: its run {run.run_id[:8]} is started."
    monkeypatch.setattr(liveness, "SILENT_SECONDS", 0)
    with later(minutes=2):
        assert len(daemon.tick("sweeper")) == 1
    assert instance.get_run_by_id(run.run_id).is_failure


def test_a_run_that_someone_launched_is_never_taken_for_dead(lab, daemon, instance, monkeypatch):
    lab.payments()
    job, started = daemon.load().resolve_job_def("tidy"), dg.DagsterRunStatus.STARTED
    run = instance.create_run_for_job(job, tags={"dq/dataset": "things"}, status=started)
    monkeypatch.setattr(liveness, "SILENT_SECONDS", 0)
    daemon.tick()
    assert instance.get_run_by_id(run.run_id).status == started


def test_a_run_that_fails_before_its_first_try_waits_for_the_sweeper(lab, daemon, drop):
    lab.payments()
    drop("a.csv", HEADER + rows([1]))
    with patch.object(ingest_job.Runner, "recover", side_effect=OSError("the lake is down")):
        assert [run.success for _ in range(3) for run in daemon.run()] == [False]
    with later(minutes=2):
        daemon.run("sweeper")
    assert lab.column("id") == ["P1"]


def test_the_sweeper_finishes_what_a_crash_left(lab, daemon, drop):
    lab.payments()
    drop("a.csv", HEADER + rows([1]))
    with patch.object(staging, "Validator", side_effect=OSError("no space")):
        assert not daemon.run()[0].success
    drop("b.csv", HEADER + rows([2]))
    assert (lab.state()["state"], daemon.why()) == (
        "unknown",
        "things: its last run failed, and the sweeper will try again.",
    )
    daemon.run("sweeper")
    assert (lab.state()["state"], lab.column("id")) == ("good", ["P1", "P2"])


@pytest.mark.parametrize("step", [(staging, "Validator"), (bronze, "sha256_of")], ids=["judging", "copying"])
def test_a_file_that_keeps_crashing_is_given_up_visibly(lab, daemon, drop, dq, step):
    lab.payments()
    drop("a.csv", HEADER + rows([1]))
    with patch.object(*step, side_effect=OSError("cannot")):
        assert [run.success for _ in range(6) for run in daemon.run("sweeper")] == [False] * 3 + [step[0] is bronze]
    assert "a.csv crashed 3 runs" in dq("state", "things", code=1).out
    drop("b.csv", HEADER + rows([2]))
    daemon.run()
    assert (lab.state()["state"], list(lab.state()["reasons"].values())) == ("degraded", ["given_up"])
    dq("run", "things")
    assert (lab.state()["state"], lab.column("id")) == ("good", ["P2", "P1"])


def test_one_broken_source_leaves_the_others_swept(lab, daemon, drop):
    lab.declare("absent", source={"type": "delta", "path": "nowhere"})
    lab.payments()
    drop("a.csv", HEADER + rows([1]))
    assert datasets_of(daemon.tick("sweeper")) == ["things"]
    assert daemon.why().startswith("absent: There is no Delta table at ")


@pytest.mark.slow
def test_s3_events_bring_files_and_the_sweeper_brings_those_whose_event_was_lost(lab, daemon, bucket):
    sqs = boto3.resource("sqs")
    queue = sqs.create_queue(QueueName=bucket.name)
    lab.payments(source={"path": f"s3://{bucket.name}/in"})
    lab.configure(sensors={"queue": queue.url})
    bucket.put_object(Key="in/unannounced.csv", Body=HEADER + rows([1]))
    events = [{"QueueArn": queue.attributes["QueueArn"], "Events": ["s3:ObjectCreated:*"]}]
    bucket.Notification().put(NotificationConfiguration={"QueueConfigurations": events})
    bucket.put_object(Key="in/März 1+1.csv", Body=HEADER + rows([2]))
    bucket.put_object(Key="elsewhere/other.csv", Body=HEADER + rows([3]))
    queue.send_message(MessageBody="not an event")

    assert len(daemon.tick()) == 1, "this run is lost, and its object must not be"
    daemon.run()
    assert (lab.column("id"), daemon.tick()) == (["P2"], [])
    queue.reload()
    left = [queue.attributes[f"ApproximateNumberOfMessages{kind}"] for kind in ("", "NotVisible")]
    assert left == ["0", "1"], "what is no event stays for whoever it was meant for"
    daemon.run("sweeper")
    assert lab.column("id") == ["P2", "P1"]


def test_one_sweep_finds_all_files_whose_events_were_lost(lab, daemon, bucket, monkeypatch):
    monkeypatch.setattr(ingest_job, "FILES_A_RUN", 1)
    lab.payments(source={"path": f"s3://{bucket.name}/in"})
    lab.configure(sensors={"queue": boto3.resource("sqs").create_queue(QueueName=bucket.name).url})
    for n in (1, 2):
        bucket.put_object(Key=f"in/{n}.csv", Body=HEADER + rows([n]))
    daemon.run("sweeper"), daemon.run()
    assert lab.column("id") == ["P1", "P2"]


def test_events_are_read_as_s3_and_sns_write_them():
    event = json.dumps({"Records": [{"s3": {"bucket": {"name": "b"}, "object": {"key": "in/M%C3%A4rz+1%2B1.csv"}}}]})
    assert objects_in(event) == objects_in(json.dumps({"Message": event})) == [Location("s3://b/in/März 1+1.csv")]
    assert objects_in('{"Service": "Amazon S3", "Event": "s3:TestEvent"}') == []
    assert [objects_in(each) for each in ("text", "[]", "7", '{"Records": [{}]}', '{"Message": "hello"}')] == [None] * 5


@pytest.mark.slow
def test_s3_events_come_through_eventbridge(lab, daemon, bucket):
    queue, bridge = boto3.resource("sqs").create_queue(QueueName=bucket.name), boto3.client("events")
    lab.payments(source={"path": f"s3://{bucket.name}/in/*.csv"})
    lab.configure(sensors={"queue": queue.url})
    pattern = {"source": ["aws.s3"], "detail": {"bucket": {"name": [bucket.name]}}}
    bridge.put_rule(Name=bucket.name, EventPattern=json.dumps(pattern))
    bridge.put_targets(Rule=bucket.name, Targets=[{"Id": "queue", "Arn": queue.attributes["QueueArn"]}])
    bucket.Notification().put(NotificationConfiguration={"EventBridgeConfiguration": {}})
    bucket.put_object(Key="in/März 1+1.csv", Body=HEADER + rows([2]))
    daemon.run()
    assert (lab.column("id"), daemon.why()) == (["P2"], "Nothing is new for 1 dataset.")


def test_a_file_that_is_opened_again_while_its_run_waits_is_left(lab, daemon, drop, instance):
    lab.payments()
    files = [drop(f"{number}.csv", HEADER + rows([number])) for number in (1, 2)]
    (request,) = daemon.tick()
    with files[0].open("a") as growing:
        growing.write("P9,C9,12")
        growing.flush()
        daemon.execute(request)
    assert (lab.column("id"), lab.state()["held"]) == (["P2"], [])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_that_is_not_utf_8_is_taken_once(lab, daemon, drop):
    lab.payments()
    drop(os.fsdecode(b"caf\xe9.csv"), HEADER + rows([1]))
    assert ([run.success for run in daemon.run()], daemon.tick(), lab.column("id")) == ([True], [], ["P1"])


def test_what_is_referred_to_goes_first(lab, daemon, drop):
    lab.declare("customers", columns={"id": TEXT})
    lab.payments({"name": "known", "type": "references", "column": "customer", "to": "customers.id"})
    drop("a.csv", HEADER + rows([1]))
    drop("a.csv", "id\nC1\n", "customers")
    (request,) = daemon.tick()
    with lab.record("customers").lock():
        assert "things: it waits for the files that came with its own for customers." in daemon.why()
    daemon.execute(request)
    daemon.run()
    assert lab.column("id") == ["P1"]


@pytest.mark.parametrize("earlier", [[], ["C0"]], ids=["no table", "other rows"])
def test_a_parent_that_arrives_releases_the_children_that_waited_for_it(lab, daemon, drop, earlier):
    lab.declare("customers", columns={"id": TEXT})
    lab.payments(USUAL_SIZE, {"name": "known", "type": "references", "column": "customer", "to": "customers.id"})
    for id in earlier:
        lab.ingest(f"id\n{id}\n", "customers")
    drop("a.csv", HEADER + rows([1]))
    daemon.run()
    assert (lab.column("id"), len(lab.state()["held"]), daemon.tick()) == ([], 1, [])
    for id in ("C5", "C6", "C7", "C8", "C1"):  # no try that comes to a decision counts as a crash
        lab.ingest(f"id\n{id}\n", "customers")
        assert ([run.success for run in daemon.run()], daemon.tick()) == ([id == "C1"], [])
    assert (lab.column("id"), lab.state()["state"]) == (["P1"], "good")
    lab.ingest(HEADER + rows([5], amount="900.00"))
    lab.ingest("id\nC9\n", "customers")
    assert daemon.tick() == [], "another rule holds that one"


@pytest.mark.slow
def test_a_snapshot_that_is_found_late_does_not_replace_a_newer_one(lab, daemon, bucket):
    lab.payments(mode="replace", source={"path": f"s3://{bucket.name}/in"})
    bucket.put_object(Key="in/monday.csv", Body=HEADER + rows([1]))
    time.sleep(1.1)
    bucket.put_object(Key="in/tuesday.csv", Body=HEADER + rows([2]))
    lab.release(lab.land(Location(f"s3://{bucket.name}/in/tuesday.csv")).id)
    assert len(daemon.run("sweeper")) == 1
    assert (lab.column("id"), lab.state()["state"], daemon.tick("sweeper")) == (["P2"], "good", [])


def test_the_sweeper_judges_data_that_does_not_come(lab, daemon, instance, drop):
    lab.payments({"name": "hourly", "type": "freshness", "within": "1h"})
    drop("a.csv", HEADER + rows([1]))
    daemon.run()
    with later(hours=2):
        assert daemon.tick("sweeper") == daemon.tick("sweeper") == []
    check = dg.AssetCheckKey(key("staged", "things"), "hourly")
    history = instance.event_log_storage.get_asset_check_execution_history(check, limit=5)
    assert [each.status.value for each in history] == ["FAILED", "SUCCEEDED"]
    assert [each["outcome"] for each in lab.record().verdicts.listed() if each["assertion"] == "hourly"] == [
        "pass",
        "fail",
    ]


def test_a_file_waits_for_its_control_file(lab, daemon, drop):
    against = {"file": "landing/things/{stem}.ctl", "column": "rows"}
    lab.payments({"name": "sent", "type": "reconciles", "metric": "count", "against": against})
    drop("a.csv", HEADER + rows([1]))
    assert daemon.why() == "things: a.csv waits for its control file."
    drop("a.ctl", "rows\n1\n")
    assert [run.success for run in daemon.run()] == [True]
    assert (daemon.tick(), lab.state()["state"]) == ([], "good")


def test_the_sweeper_lets_a_sink_catch_up(lab, daemon, instance, drop):
    lab.payments(sinks=[{"type": "file", "path": "out"}])
    obstacle = lab.file("", "out")
    drop("a.csv", HEADER + rows([1]))
    assert ([run.success for run in daemon.run()], daemon.tick(), lab.column("id")) == ([False], [], ["P1"])
    obstacle.unlink()
    assert [run.success for run in daemon.run("sweeper")] == [True]
    sink = dg.AssetKey(["sink", "things", "parquet"])
    assert instance.get_materialized_partitions(sink) == set(instance.get_dynamic_partitions("things_versions"))
    assert daemon.definitions.resolve_asset_graph().get(sink).parent_keys == {key("silver", "things")}
    assert daemon.tick("sweeper") == []


def test_a_schedule_extracts(lab, daemon, instance, monkeypatch):
    sqlite3.connect(lab.root / "their.db").close()
    monkeypatch.setenv("DAGSTER_HOME", instance.root_directory)
    monkeypatch.setenv("THEIRS", "sqlite:///their.db")
    source = {"type": "sql", "connection_url_env": "THEIRS", "query": "select 'a' as id", "schedule": "0 6 * * *"}
    lab.declare(columns={"id": TEXT}, key=["id"], source=source, sinks=[{"type": "file", "path": "all.csv"}])
    definitions = daemon.load()
    schedule = definitions.resolve_schedule_def("extract_things")
    for _ in range(2):
        with dg.build_schedule_context(instance) as tick:
            (request,) = schedule.evaluate_tick(tick).run_requests
        assert definitions.resolve_job_def(schedule.job_name).execute_in_process(request.run_config, instance).success
    assert (schedule.cron_schedule, (lab.root / "all.csv").read_text("utf-8-sig")) == ("0 6 * * *", "id\na\n")


def test_a_late_rule_is_backfilled_by_itself_in_the_low_priority_lane(lab, daemon, instance, drop):
    lab.payments()
    drop("a.csv", HEADER + rows([1], amount="900"))
    daemon.run()
    lab.payments(USUAL_SIZE)
    (request,) = daemon.tick("sweeper")
    assert (request.tags["dagster/priority"], request.tags["dq/lane"]) == ("-1", "slow")
    assert ([run.success for run in daemon.run("sweeper")], daemon.tick("sweeper")) == ([True], [])

    lab.payments(USUAL_SIZE | {"max": 1000})
    daemon.materialize(*instance.get_dynamic_partitions("things_versions"), "hindsight")
    found = [
        (each["outcome"], each["retroactive"]) for each in lab.record().verdicts.listed() if each["assertion"] == "size"
    ]
    assert (found, lab.state()["state"]) == ([("fail", True), ("pass", True)], "good")


def test_a_look_at_the_past_that_is_silent_is_not_taken_for_dead(lab, daemon, instance, monkeypatch):
    monkeypatch.setattr(liveness, "SILENT_SECONDS", 0)
    lab.payments()
    lab.ingest(HEADER + rows([1]))
    lab.payments(USUAL_SIZE)
    (request,) = daemon.tick("sweeper")
    job, started = daemon.definitions.resolve_job_def(request.job_name), dg.DagsterRunStatus.STARTED
    run = instance.create_run_for_job(job, run_config=request.run_config, tags=request.tags, status=started)
    judge, seen = retroactive.backfill.backfill, []

    def slowly(*arguments, **options):
        seen.append((daemon.tick("sweeper"), instance.get_run_by_id(run.run_id).status))
        return judge(*arguments, **options)

    monkeypatch.setattr(retroactive.backfill, "backfill", slowly)
    assert (daemon.execute(request).success, seen) == (True, [([], started)])
    daemon.tick("sweeper")
    assert instance.get_run_by_id(run.run_id).is_failure, "nothing holds its lock any more"
