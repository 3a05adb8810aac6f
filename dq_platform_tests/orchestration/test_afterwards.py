"""Dagster hears of what happens to a version after its run."""

import dagster as dg
import pytest

from dq_platform.orchestration.events import key
from dq_platform_tests.support import INTEGER, PAIR, WHY, later


def rows_in_silver(instance):
    event = instance.get_latest_materialization_event(key("silver", "things"))
    return event.asset_materialization.metadata["dagster/row_count"].value


def checks(instance, name):
    history = instance.event_log_storage.get_asset_check_execution_history
    found = history(dg.AssetCheckKey(key("staged", "things"), name), 100)
    return [(each.partition, each.status.value) for each in found]


@pytest.mark.parametrize("by", ["the command", "the sweeper"])
def test_a_retraction_and_an_accepted_change_show_once(lab, dq, daemon, instance, by):
    lab.declare(columns=PAIR)
    dq("ingest", "things", lab.file("id,n\n1,1\n"), lab.file("id,n\n2,2\n3,3\n"))
    wrong = lab.state()["version"]
    dq("retract", "things", wrong, *WHY) if by == "the command" else (lab.retract(wrong), daemon.tick("sweeper"))
    told = checks(instance, "gate")
    assert (rows_in_silver(instance), told[0]) == (1, (wrong, "FAILED"))
    daemon.tick("sweeper")
    assert checks(instance, "gate") == told
    lab.delta().delete("id = 1")
    dq("table", "accept", "things", *WHY)
    assert rows_in_silver(instance) == 0


def test_a_childs_check_fails_when_its_parent_loses_a_row(lab, dq, instance):
    lab.declare("parent", mode="replace", columns={"id": INTEGER}, key=["id"])
    lab.declare(columns=PAIR, assertions=[{"name": "known", "type": "references", "column": "n", "to": "parent.id"}])
    dq("ingest", "parent", lab.file("id\n5\n"))
    dq("ingest", "things", lab.file("id,n\n1,5\n"))
    for parents in ("6", "5\n6"):
        dq("ingest", "parent", lab.file(f"id\n{parents}\n"))
    assert [status for _, status in checks(instance, "known")] == ["SUCCEEDED", "FAILED", "SUCCEEDED"]


def test_a_version_can_be_late_more_than_once(lab, dq, daemon, instance):
    for within in ("1h", "9h", "2h"):
        lab.configure(probation=False)
        lab.declare(columns=PAIR, assertions=[{"name": "fresh", "type": "freshness", "within": within}])
        lab.ingest("id,n\n1,1\n")
        with later(hours=3):
            daemon.tick("sweeper")
    assert [status for _, status in checks(instance, "fresh")] == ["FAILED", "SUCCEEDED", "FAILED"]
