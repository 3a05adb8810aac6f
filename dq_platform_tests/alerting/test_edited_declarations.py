"""What alerts say after the YAML of a dataset that has served rows is edited."""

import pytest

from dq_platform.alerting import dispatch, review
from dq_platform_tests.support import INTEGER, PAIR, TEXT, WHY

pytestmark = [pytest.mark.slow, pytest.mark.system]
MOST = {"name": "most", "type": "aggregate", "metric": "max", "column": "n", "max": 100}
BASE = {"columns": PAIR, "key": ["id"], "assertions": [MOST]}


def news(lab, receiver):
    dispatch.keep_watch(lab.project())
    return receiver.news()


@pytest.mark.parametrize("edit", [{"mode": "replace"}, {"key": ["id", "n"]}, {"columns": PAIR | {"id": TEXT}}])
def test_an_edit_that_the_table_cannot_follow_is_an_incident_and_ends_no_other(lab, receiver, edit):
    lab.declare(**BASE), lab.ingest("id,n\n1,1\n"), lab.ingest("id,n\n2,777\n")
    assert news(lab, receiver) == [("opened", "blocked", "page")]
    lab.declare(**BASE | edit)
    assert news(lab, receiver) == [("opened", "stopped", "page")]
    review.review(lab.project(), thorough=False)
    assert news(lab, receiver) == []
    lab.declare(**BASE)
    assert news(lab, receiver) == [("resolved", "stopped", "page")]


def test_migrating_takes_a_value_that_has_become_pii_out_of_open_incidents(lab, receiver, dq):
    lab.declare(**BASE), lab.ingest("id,n\n1,654\n"), dispatch.keep_watch(lab.project())
    assert "is 654" in str(receiver.take())
    lab.declare(**BASE | {"columns": PAIR | {"n": INTEGER | {"pii": True}}}), dq("migrate")
    listed = dq("alerts", "--json", code=1).out
    dq("dismiss", "things", lab.state()["held"][0], *WHY), dispatch.keep_watch(lab.project())
    assert "resolved" in (sent := str(receiver.take())) and "is 654" not in sent + listed
