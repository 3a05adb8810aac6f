"""Files are dropped on S3 while `dagster dev` runs, and nobody helps."""

import json
import os
import signal
import sys
import urllib.request

import pytest

from dq_platform.authoring.loading import load_declarations
from dq_platform.authoring.scaffold import dagster_home
from dq_platform_tests.services import accepts, free_port, running, wait_until
from dq_platform_tests.support import HEADER, USUAL_SIZE, rows

THEIR_CODE = """
from pathlib import Path

import dagster as dg

from dq_platform import api


@api.safe_asset("things")
def report():
    with Path("reports.txt").open("a") as file:
        print(len(api.read("things")), file=file)


defs = dg.Definitions.merge(
    api.definitions(), dg.Definitions(assets=[report], sensors=[api.on_promotion("things", target=report)])
)
"""
RUNS = "{ runsOrError { ... on Runs { results { jobName status tags { key value } } } } }"
PARTITIONS = '{ assetNodeOrError(assetKey: {path: ["silver", "things"]}) { ... on AssetNode { partitionKeys } } }'
BACKFILL = """mutation ($versions: [String!]) { launchPartitionBackfill(backfillParams: {
    assetSelection: [{path: ["silver", "things"]}], partitionNames: $versions}) { __typename } }"""


@pytest.mark.slow
@pytest.mark.system
def test_good_and_bad_files_on_s3(lab, bucket, postgres_url, tmp_path):
    lab.payments(USUAL_SIZE, source={"path": f"s3://{bucket.name}/in"})
    lab.configure(lake=f"s3://{bucket.name}/lake", state=postgres_url, sensors={"every": "2s"})
    lab.file(THEIR_CODE, "theirs.py")
    dagster_home(load_declarations(lab.root))
    port, log, reports = free_port(), tmp_path / "dagster.log", lab.file("", "reports.txt")

    def ask(query, **variables):
        body = json.dumps({"query": query, "variables": variables}).encode()
        request = urllib.request.Request(f"http://127.0.0.1:{port}/graphql", body, {"Content-Type": "application/json"})
        with urllib.request.urlopen(request) as reply:
            return next(iter(json.load(reply)["data"].values()))

    def finished(tag):
        runs = [run for run in ask(RUNS)["results"] if tag in {each["key"] for each in run["tags"]}]
        return [(run["jobName"], run["status"]) for run in reversed(runs) if run["status"] in ("SUCCESS", "FAILURE")]

    def eventually(condition):
        wait_until(condition, 240, lambda: log.read_text()[-5000:])

    for number in range(3):
        bucket.put_object(Key=f"in/{number} März+.csv", Body=HEADER + rows([number, number + 1]))
    command = [sys.executable, "-m", "dagster", "dev", "-f", "theirs.py", "-p", port]
    with running(command, log, lambda: accepts(port), stop=signal.SIGINT, cwd=lab.root, env=os.environ):
        eventually(lambda: reports.read_text() == "4\n")

        bucket.put_object(Key="in/cents.csv", Body=HEADER + rows([7], amount="1000.00"))
        eventually(lambda: len(finished("dq/unattended")) == 2)
        assert finished("dq/unattended") == [("dq_ingest", "SUCCESS"), ("dq_ingest", "FAILURE")]
        state = lab.state()
        assert state["state"] == "blocked"

        assert [each[11:-9] for each in ask(PARTITIONS)["partitionKeys"]][-2:] == ["2 März+.csv", "cents.csv"]
        launched = ask(BACKFILL, versions=ask(PARTITIONS)["partitionKeys"][-2:])
        assert launched == {"__typename": "LaunchBackfillSuccess"}
        eventually(lambda: finished("dagster/backfill") == [("__ASSET_JOB", "FAILURE")])
        assert (lab.column("id"), reports.read_text()) == (["P0", "P1", "P2", "P3"], "4\n")

        bucket.put_object(Key="in/cents.csv", Body=HEADER + rows([7]))
        eventually(lambda: reports.read_text() == "4\n5\n")
    assert (lab.column("id"), lab.state()["state"]) == (["P0", "P1", "P2", "P3", "P7"], "good")
