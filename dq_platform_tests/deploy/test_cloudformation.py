import json
import os
import sys
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest.mock import patch

import boto3
import cfnlint.api
import dagster as dg
import polars as pl
import pytest
from botocore.exceptions import ClientError
from deltalake import DeltaTable, write_deltalake

from dq_platform import api
from dq_platform.connectors.queues import Message, Queue
from dq_platform.ingest import s3_events
from dq_platform.lake.location import Location
from dq_platform_tests.deploy.recording import calls_by
from dq_platform_tests.deploy.template import ACCOUNT, FILE, PARAMETERS, REGION, Call, Template
from dq_platform_tests.services import accepts, bucket_events, free_port, running
from dq_platform_tests.support import HEADER, INTEGER, OPEN_GATE, USUAL_SIZE, rows

PIPELINE, SERVE, READER = ROLES = "PipelineRole", "ServeRole", "ReaderRole"


@pytest.fixture(scope="module")
def template():
    return Template()


def test_cfn_lint_finds_nothing():
    assert cfnlint.api.lint(FILE.read_text(), config={"regions": [REGION], "include_checks": ["I"]}) == []


def test_buckets_are_versioned_encrypted_private_and_refuse_plain_http(template):
    buckets = template.all("S3::Bucket")
    assert set(buckets) == {"Landing", "Lake", "Audit"}
    for name, bucket in buckets.items():
        assert bucket["VersioningConfiguration"] == {"Status": "Enabled"}
        assert bucket["BucketEncryption"]["ServerSideEncryptionConfiguration"]
        assert list(bucket["PublicAccessBlockConfiguration"].values()) == [True] * 4
        for secure in (True, False):
            read = Call("s3:GetObject", template.arn(name, "a"), {"aws:SecureTransport": json.dumps(secure)})
            assert template.allows(PIPELINE, read) == secure


@pytest.mark.parametrize(
    ("action", "name", "key", "who"),
    [
        ("s3:PutObject", "Landing", "things/a.csv", []),
        ("s3:DeleteObject", "Landing", "things/a.csv", []),
        ("s3:GetObject", "Landing", "things/a.csv", [PIPELINE, SERVE]),
        ("s3:PutObject", "Lake", "bronze/things/a.csv", [PIPELINE]),
        ("s3:DeleteObject", "Lake", "bronze/things/a.csv", [PIPELINE]),
        ("s3:DeleteObjectVersion", "Lake", "bronze/things/a.csv", []),
        ("s3:PutObject", "Lake", "silver/things/a", [PIPELINE, SERVE]),
        ("s3:PutObject", "Lake", "staged/things/a", [PIPELINE, SERVE]),
        ("s3:PutObject", "Lake", "erased/things/a", [PIPELINE, SERVE]),
        ("s3:DeleteObject", "Lake", "staged/things/a", [PIPELINE, SERVE]),
        ("s3:GetObject", "Lake", "staged/things/a", [PIPELINE, SERVE]),
        ("s3:PutObject", "Lake", "rules/a.json", [PIPELINE, SERVE]),
        ("s3:GetObject", "Lake", "rules/a.json", [PIPELINE, SERVE]),
        ("s3:GetObject", "Lake", "insight/totals/a.parquet", ROLES),
        ("s3:GetObject", "Lake", "logs/dbt.log", [PIPELINE, SERVE]),
        ("s3:GetObject", "Lake", "condemned/things/a.parquet", [PIPELINE, SERVE]),
        ("s3:GetObject", "Lake", "outbox/totals/a", [PIPELINE, SERVE]),
        ("s3:ListBucketVersions", "Lake", None, []),
        ("s3:PutBucketPolicy", "Lake", None, []),
        ("s3:DeleteObject", "Audit", "a.jsonl", []),
        ("sqs:SendMessage", "Landed", None, []),
        ("sqs:SendMessage", "Insights", None, [PIPELINE]),
        ("sqs:ReceiveMessage", "Insights", None, []),
    ],
)
def test_who_may(template, action, name, key, who):
    assert [role for role in ROLES if template.allows(role, Call(action, template.arn(name, key)))] == list(who)


def test_readers_list_only_what_is_served(template):
    prefixes = ["silver/", "silver/things/schema_v=v1/", "insight/totals/", "", "s", "staged/", "rules/", "bronze/"]
    listings = {prefix: Call("s3:ListBucket", template.arn("Lake"), {"s3:prefix": prefix}) for prefix in prefixes}
    assert [prefix for prefix, call in listings.items() if template.allows(READER, call)] == prefixes[:3]


def test_readers_find_the_tables_in_glue_and_change_none(template):
    def allows(action, resource):
        return template.allows(READER, Call(f"glue:{action}", f"arn:aws:glue:{REGION}:{ACCOUNT}:{resource}"))

    # Glue asks about the table, its database and the catalog.
    for action in ("GetDatabase", "GetTable", "GetTables", "GetPartitions"):
        assert all(allows(action, each) for each in ("catalog", "database/silver", "table/silver/things")), action
    assert not (allows("UpdateTable", "table/silver/things") or allows("GetTable", "table/payroll/salaries"))


@pytest.mark.slow
@pytest.mark.system
def test_the_alarm_sees_a_file_that_waits_although_its_event_has_left_the_queue(template, lab, daemon, bucket):
    alarm, queue = template.all("CloudWatch::Alarm")["LandedWaiting"], bucket_events(bucket)
    lab.payments(source={"path": f"s3://{bucket.name}/in"})
    lab.configure(sensors={"queue": queue.url}, cloudwatch={"namespace": alarm["Namespace"]})
    bucket.put_object(Key="in/a.csv", Body=HEADER + rows([1]))

    def measured_in_an_hour():
        start = datetime.now(UTC)
        with patch.object(s3_events, "time", SimpleNamespace(time=lambda: start.timestamp() + 3600)):
            daemon.tick("sweeper")
        found = boto3.client("cloudwatch").get_metric_statistics(
            **{key: alarm[key] for key in ("Namespace", "MetricName", "Period")},
            StartTime=start - timedelta(minutes=2),
            EndTime=start + timedelta(minutes=2),
            Statistics=["Minimum"],
        )
        return min(each["Minimum"] for each in found["Datapoints"])

    assert (len(daemon.tick()), queue.receive_messages()) == (1, []), "the run is lost"
    assert measured_in_an_hour() > alarm["Threshold"]
    daemon.run(), daemon.tick()
    assert measured_in_an_hour() == 0


def test_watched_tables_are_only_read(template):
    def allowed(role, key):
        actions = ("s3:GetObject", "s3:PutObject", "s3:DeleteObject")
        return [action for action in actions if template.allows(role, Call(action, f"arn:aws:s3:::finance/{key}"))]

    assert [allowed(role, "ledger/a") for role in ROLES] == [["s3:GetObject"], ["s3:GetObject"], []]
    assert allowed(PIPELINE, "payroll/a") == []


def test_an_audit_export_must_be_locked_but_not_for_ever(template):
    def may_put(mode, days):
        lock = {"s3:object-lock-mode": mode, "s3:object-lock-remaining-retention-days": days} if mode else {}
        return template.allows(PIPELINE, Call("s3:PutObject", template.arn("Audit", "a.jsonl"), lock))

    assert may_put("COMPLIANCE", 365)
    assert not (may_put(None, None) or may_put("GOVERNANCE", 365) or may_put("COMPLIANCE", 36500))


def test_queues_are_encrypted_and_every_alarm_is_heard(template):
    queues, alarms = template.all("SQS::Queue"), template.all("CloudWatch::Alarm").values()
    assert all(queue["SqsManagedSseEnabled"] for queue in queues.values())
    assert [name for name, queue in queues.items() if "RedrivePolicy" in queue] == ["Insights"]
    assert queues["Insights"]["RedrivePolicy"]["deadLetterTargetArn"] == template.arn("DeadInsights")
    watched = {each["Value"] for alarm in alarms for each in alarm.get("Dimensions", [])}
    assert watched == {queue["QueueName"] for queue in queues.values()}
    assert all(alarm["AlarmActions"] == list(template.all("SNS::Topic")) for alarm in alarms)
    (sender,) = template.all("SQS::QueuePolicy")["LandedPolicy"]["PolicyDocument"]["Statement"]
    assert sender["Condition"]["ArnEquals"] == {"aws:SourceArn": template.arn("Landing")}


def apply_what_moto_skips(s3, bucket):
    name = bucket["BucketName"]
    s3.put_bucket_versioning(Bucket=name, VersioningConfiguration=bucket["VersioningConfiguration"])
    if bucket.get("ObjectLockEnabled"):
        s3.put_object_lock_configuration(Bucket=name, ObjectLockConfiguration={"ObjectLockEnabled": "Enabled"})
    for each in bucket.get("NotificationConfiguration", {}).get("QueueConfigurations", []):
        queues = [{"QueueArn": each["Queue"], "Events": [each["Event"]]}]
        s3.put_bucket_notification_configuration(Bucket=name, NotificationConfiguration={"QueueConfigurations": queues})


@pytest.fixture
def stack(template, tmp_path, monkeypatch):
    """In a moto of its own, which records. `aws` acts as an administrator, and the product as AWS_ACCESS_KEY_ID."""
    port, recording = free_port(), tmp_path / "requests"
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
    environment = os.environ | {"MOTO_ENABLE_RECORDING": "1", "MOTO_RECORDER_FILEPATH": str(recording)}
    with running(command, tmp_path / "moto.log", lambda: accepts(port), env=environment):
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        # dagster-aws takes boto3's default session, which keeps the first credentials that it meets.
        monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
        aws = boto3.Session("administrator", "testing").client
        aws("cloudformation").create_stack(
            StackName="dq",
            TemplateBody=FILE.read_text(),
            Parameters=[{"ParameterKey": name, "ParameterValue": value} for name, value in PARAMETERS.items()],
            Capabilities=["CAPABILITY_IAM"],
        )
        (made,) = aws("cloudformation").describe_stacks(StackName="dq")["Stacks"]
        assert made["StackStatus"] == "CREATE_COMPLETE"
        for bucket in template.all("S3::Bucket").values():
            apply_what_moto_skips(aws("s3"), bucket)
        outputs = {each["OutputKey"]: each["OutputValue"] for each in made["Outputs"]}
        yield SimpleNamespace(aws=aws, recording=recording, **outputs)


def take_events(lab, instance):
    definitions = api.definitions(project=lab.root)
    with dg.build_sensor_context(
        instance=instance, instance_ref=instance.get_ref(), definitions=definitions, resources=definitions.resources
    ) as tick:
        requests = definitions.resolve_sensor_def("dq_sources").evaluate_tick(tick).run_requests
    requests = [each for each in requests if each.tags["dq/dataset"] == "things"]
    for each in requests:
        job = definitions.resolve_job_def(each.job_name)
        job.execute_in_process(each.run_config, instance, each.partition_key, raise_on_error=False, tags=each.tags)
    return len(requests)


@pytest.mark.system
@pytest.mark.slow
def test_the_product_runs_on_the_stack_within_its_roles(template, stack, lab, dq, instance, monkeypatch):
    s3, sqs = stack.aws("s3"), stack.aws("sqs")
    landing, lake, audit = (url.removeprefix("s3://") for url in (stack.Landing, stack.Lake, stack.Audit))
    stack.aws("glue").create_database(DatabaseInput={"Name": "silver"})
    s3.create_bucket(Bucket="finance")
    options = Location(stack.Lake).storage_options
    write_deltalake("s3://finance/ledger", pl.DataFrame({"id": [1, 2]}), storage_options=options)
    lab.configure(
        lake=stack.Lake,
        sensors={"queue": stack.SensorsQueue},
        outbox={"queue": stack.OutboxQueue, "dead_letter_queue": stack.OutboxDeadLetterQueue},
        cloudwatch={"namespace": stack.CloudwatchNamespace},
        glue={"database": "silver"},
    )
    lab.payments(USUAL_SIZE, source={"path": f"{stack.Landing}/things"}, gate=OPEN_GATE)
    lab.declare("ledger", source={"type": "delta", "path": "s3://finance/ledger"}, columns={"id": INTEGER}, key=["id"])

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", PIPELINE)
    for name, amount in (("usual", "10.00"), ("large", "900.00")):
        content = HEADER + rows([name], amount) + rows([f"{name}_yen"], amount, "JPY")
        s3.put_object(Bucket=landing, Key=f"things/{name}.csv", Body=content)
        assert take_events(lab, instance) == 1
    assert take_events(lab, instance) == 0
    left = sqs.get_queue_attributes(QueueUrl=stack.SensorsQueue, AttributeNames=["All"])["Attributes"]
    assert (left["ApproximateNumberOfMessages"], left["ApproximateNumberOfMessagesNotVisible"]) == ("0", "0")
    (held,) = lab.state()["held"]
    assert dq("run", "ledger", "--json").lines[0]["decision"] == "promoted"
    for address in (stack.OutboxQueue, stack.OutboxDeadLetterQueue):
        assert Queue(address).send([Message("1", "{}", "totals")], attempts=1) == {}
    dead = Queue(stack.OutboxDeadLetterQueue)
    dead.delete(next(dead.received())[0])

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", READER)
    options |= {"aws_access_key_id": READER}
    table = DeltaTable(f"{stack.Lake}/silver/things/schema_v=v1", storage_options={"allow_http": "true"})
    assert pl.DataFrame(table.scan().read_all())["id"].to_list() == ["Pusual"]
    keys = [each["Key"] for each in s3.list_objects_v2(Bucket=lake)["Contents"]]
    readable = {key for key in keys if template.allows(READER, Call("s3:GetObject", template.arn("Lake", key)))}
    assert {"bronze", "staged", "quarantine"} <= {key.partition("/")[0] for key in keys}
    assert {key.partition("/")[0] for key in readable} == {"silver"}
    (hidden,) = (key for key in keys if key.startswith("staged/") and f"/{held}/" in key)
    for end in range(len(hidden) + 1):
        assert not template.allows(READER, Call("s3:ListBucket", template.arn("Lake"), {"s3:prefix": hidden[:end]}))
    assert {f"s3://{lake}/{key}" for key in readable if "/_delta_log/" not in key} == set(table.file_uris())

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", SERVE)
    lab.payments(USUAL_SIZE | {"max": 600}, source={"path": f"{stack.Landing}/things"}, gate=OPEN_GATE)  # judge anew
    dq("override", "things", held, "--for", "1h", "--reason", "one large order")
    assert lab.column("id") == ["Pusual", "Plarge"]

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", PIPELINE)
    dq("audit", "export", f"{stack.Audit}/first.jsonl", "--lock-for", "365d")
    export = s3.get_object(Bucket=audit, Key="first.jsonl")
    assert export["ObjectLockMode"] == "COMPLIANCE" and b"one large order" in export["Body"].read()
    with pytest.raises(ClientError, match="AccessDenied"):
        s3.delete_object(Bucket=audit, Key="first.jsonl", VersionId=export["VersionId"])

    expected = {
        PIPELINE: {"s3:PutObjectRetention", "sqs:DeleteMessage", "cloudwatch:PutMetricData", "glue:CreateTable"},
        SERVE: {"s3:PutObject", "s3:DeleteObject", "cloudwatch:PutMetricData", "glue:GetTable"},
        READER: {"s3:GetObject", "s3:ListBucket"},
    }
    for role, actions in expected.items():
        calls = list(calls_by(role, stack.recording))
        assert actions <= {call.action for call in calls}, role
        assert [call for call in calls if not template.allows(role, call)] == [], role
