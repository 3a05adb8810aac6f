"""An erasure reaches the insights, their old builds, and the messages that were written from them."""

import json

import pytest

from dq_platform.insights import dbt_project
from dq_platform_tests.support import TEXT, files_with, need, published

pytestmark = [pytest.mark.slow, pytest.mark.system]
ERASE = ("erase", "things", "--where", "who = 'ada@example.com'", "--reason", "request 7")


@pytest.fixture(autouse=True)
def _people(lab, dq):
    need(dbt_project.has_dbt(), "the dbt extra")
    lab.declare(columns={"who": TEXT, "note": TEXT | {"required": True}})
    lab.configure(insights={"dbt_project": "mine", "publish": {"people": {"key": ["initial"]}}})
    lab.file("name: mine\nprofile: warehouse\n", "mine/dbt_project.yml")
    lab.file("sources: [{name: lake, schema: silver, tables: [{name: things}]}]", "mine/models/sources.yml")
    lab.file("select who[1] as initial, who, note from {{ source('lake', 'things') }}", "mine/models/people.sql")
    lab.file("k" * 32, ".secrets/token.key")
    for rows in ("ada@example.com,one\nbob@example.com,two\n", "cy@example.com,three\n"):
        lab.ingest("who,note\n" + rows)
        dq("insights")


def traces(lab):
    return [file for place in lab.root.iterdir() if place.name != "inbox" for file in files_with(place, "ada@example")]


def test_the_insights_are_restated_and_old_builds_and_messages_forget_the_subject(lab, dq):
    assert "ada@example" in json.dumps(published(lab), default=str)
    assert "No trace is left" in dq(*ERASE).out
    assert traces(lab) == []
    assert [row["initial"] for row in dq("query", "from insight.people order by 1", "--json").lines] == ["b", "c"]
    assert [([it["initial"] for it in each["insights"]], each["removed"]) for each in published(lab)] == [
        (["b"], []),
        (["c"], []),
        ([], [{"initial": "a"}]),
    ]


def test_while_an_input_is_blocked_the_erasure_says_so_and_the_next_build_finishes_it(lab, dq):
    held = lab.ingest("who,note\ndee@example.com,\n")["version"]
    assert "The insights have not been restated" in dq(*ERASE, code=1).out
    lab.ingest("who,note\ndee@example.com,four\n")
    dq("dismiss", "things", held, "--reason", "sent again")
    dq("insights")
    assert traces(lab) == []
    assert len(dq("query", "from insight.people", "--json").lines) == 3
