"""Suspicion follows a version into a new table, and through a reprocess."""

import pytest

from dq_platform import api
from dq_platform_tests.changes.test_edited_declarations import send
from dq_platform_tests.support import PAIR, WHY

pytestmark = [pytest.mark.slow, pytest.mark.system]
TOP = {"name": "top", "type": "between", "column": "n", "max": 100, "action": "advise"}
DERIVED = [{"type": "derive_column", "name": "m", "sql": "n + 1"}]
UPSTREAM = {"a": [], "b": ["a"], "c": ["b"]}


def declare(lab, name, **spec):
    lab.declare(name, **{"columns": PAIR, "key": ["id"], "upstream": UPSTREAM.get(name, [])} | spec)


def confirm(lab, dq, **spec):
    declare(lab, "a", assertions=[TOP], **spec)
    dq("rules", "backfill", "a", "top", code=1), dq("rules", "confirm", "a", "top", *WHY)


def states(lab, names):
    return [lab.state(name)["state"] for name in names]


@pytest.fixture
def wrong(lab):
    """A sound row and then a wrong one go from a through b to c. Gives the wrong version of each."""
    for name in UPSTREAM:
        declare(lab, name), send(lab, "1,1", name=name)
    return {name: send(lab, "2,999", name=name) for name in UPSTREAM}


@pytest.mark.parametrize("change", ["reprocess", "schema_v"])
def test_a_window_reaches_what_was_built_before_its_versions_were_read_again(lab, dq, wrong, change):
    spec = {"processors": DERIVED} if change == "reprocess" else {"schema_v": "v2"}
    declare(lab, "a", **spec)
    dq("reprocess", "a", *WHY) if change == "reprocess" else dq("backfill", "a", "--from", "v1")
    confirm(lab, dq, **spec)
    assert states(lab, "abc") == ["suspect"] * 3


def test_a_version_inside_a_window_is_suspect_in_a_new_table(lab, dq, wrong):
    confirm(lab, dq)
    declare(lab, "a", assertions=[TOP], schema_v="v2"), dq("backfill", "a", "--from", "v1")
    assert states(lab, "a") == ["suspect"]


def test_a_version_built_on_a_window_is_suspect_in_a_new_table(lab, dq, wrong):
    confirm(lab, dq), lab.retract(wrong["a"], "a")
    declare(lab, "b", schema_v="v2"), dq("backfill", "b", "--from", "v1")
    assert states(lab, "b") == ["suspect"]
    dq("clear", "b", *WHY)
    assert states(lab, "bc") == ["good", "good"]


@pytest.mark.parametrize("change", ["schema_v", "deleted"])
def test_a_mark_outlasts_the_table_that_passed_it_on(lab, dq, wrong, change):
    confirm(lab, dq)
    if change == "schema_v":
        declare(lab, "b", schema_v="v2")
    else:
        (lab.root / "datasets/b.yaml").unlink(), declare(lab, "c", upstream=[])
    assert (states(lab, "c"), api.read("c")["n"].to_list()) == (["suspect"], [1])


def test_a_window_of_an_old_table_marks_nothing_built_after_its_version_was_retracted(lab, dq, wrong):
    confirm(lab, dq)
    declare(lab, "a", assertions=[TOP], schema_v="v2"), dq("backfill", "a", "--from", "v1")
    lab.retract(wrong["a"], "a"), lab.retract(wrong["b"], "b")
    send(lab, "3,3", name="b")
    assert states(lab, "ab") == ["good", "good"]


def test_reprocessing_does_not_mark_a_version_from_before_the_window(lab, dq, wrong):
    confirm(lab, dq), lab.retract(wrong["a"], "a"), lab.retract(wrong["b"], "b")
    assert states(lab, "ab") == ["good", "good"]
    declare(lab, "b", processors=DERIVED), dq("reprocess", "b", *WHY)
    assert states(lab, "b") == ["good"], lab.state("b")["why"]
