"""A retraction of the version that rows gave way to, when `quarantine_retention` has deleted those rows."""

import pytest

from dq_platform.quarantine import retention
from dq_platform.record import notes
from dq_platform_tests.support import OPEN_GATE, PAIR, WHY, later

SMALL = {"name": "small", "type": "between", "column": "n", "max": 5}
MODES = [{}, {"mode": "merge", "merge": {"order_by": "n"}}]


def versions(lab, *files, **more):
    lab.declare(columns=PAIR, key=["id"], quarantine_retention="7d", **more)
    return [lab.ingest(f"id,n\n{rows}")["version"] for rows in files]


def expire(lab):
    with later(days=8):
        retention.expire(lab.project(), "things")
    assert lab.set_aside("condemned").is_empty()


@pytest.mark.parametrize("mode", MODES, ids=["append", "merge"])
def test_they_are_missed_until_they_are_read_again(lab, dq, mode):
    other, first, _ = versions(lab, "9,9\n", "1,1\n2,2\n", "1,1\n3,3\n", **mode)
    expire(lab), lab.retract(other)
    assert lab.state()["state"] == "good"
    assert "`dq reprocess things" in dq("retract", "things", first, *WHY).out
    assert [each["kind"] for each in lab.state()["owed"]] == ["missing_rows"]
    dq("reprocess", "things", *WHY)
    assert (lab.state()["state"], lab.pairs()) == ("good", [(1, 1), (3, 3)])


@pytest.mark.parametrize("mode", MODES, ids=["append", "merge"])
def test_they_are_not_missed_once_the_version_is_back(lab, dq, mode):
    first, _ = versions(lab, "1,1\n2,2\n", "1,1\n3,3\n", **mode)
    expire(lab), lab.retract(first)
    assert lab.state()["state"] == "degraded"
    lab.ingest("id,n\n1,1\n2,2\n")
    assert lab.state()["state"] == "good"


def test_they_are_missed_when_the_replay_that_served_them_goes(lab, dq):
    first, second = versions(lab, "1,1\n2,2\n", "1,1\n3,3\n")
    lab.retract(first)
    replay = dq("replay", "things", "--condemned", *WHY, "--json").lines[0]["version"]
    expire(lab), lab.retract(replay)
    assert lab.state()["state"] == "degraded"
    dq("dismiss", "things", second, *WHY), lab.ingest("id,n\n4,4\n")
    assert lab.state()["state"] == "good"


def test_a_bad_change_that_came_twice_is_missed_when_its_first_version_goes(lab):
    _, first, _ = versions(lab, "1,1\n", "1,9\n2,2\n", "1,9\n3,3\n", **MODES[1], gate=OPEN_GATE, assertions=[SMALL])
    expire(lab), lab.retract(first)
    assert lab.state()["state"] == "degraded"


def test_those_that_an_earlier_release_deleted_may_have_given_way_to_any_version_before(lab):
    first, second = versions(lab, "1,1\n2,2\n", "1,1\n3,3\n")
    lab.record().notes.add(notes.EXPIRE, lab.record().versions.get(second).arrival)
    lab.retract(first)
    assert lab.state()["state"] == "degraded"


def test_a_file_that_only_sent_retracted_rows_again_does_not_bring_them_back(lab, dq):
    _, wrong, _ = versions(lab, "9,9\n", "1,1\n2,2\n", "2,2\n1,1\n")
    expire(lab), lab.retract(wrong)
    assert lab.state()["state"] == "good"
    dq("reprocess", "things", *WHY)
    assert lab.pairs() == [(9, 9)]
