"""Suspicion follows a version into a new table, and through a reprocess."""

from unittest.mock import ANY

import pytest

from dq_platform import api
from dq_platform.history.exposure import exposures
from dq_platform.status import suspicion, windows
from dq_platform_tests.changes.test_edited_declarations import send
from dq_platform_tests.support import OPEN_GATE, PAIR, WHY

pytestmark = [pytest.mark.slow, pytest.mark.system]
TOP = {"name": "top", "type": "between", "column": "n", "max": 100, "action": "advise"}
LOOSE = TOP | {"max": 10000}
DERIVED = [{"type": "derive_column", "name": "m", "sql": "n + 1"}]
UPSTREAM = {"a": [], "b": ["a"], "c": ["b"]}


def declare(lab, name, **spec):
    lab.declare(name, **{"columns": PAIR, "key": ["id"], "upstream": UPSTREAM.get(name, [])} | spec)


def confirm(lab, dq, **spec):
    declare(lab, "a", assertions=[TOP], **spec)
    dq("rules", "backfill", "a", "top", code=1), dq("rules", "confirm", "a", "top", *WHY)


def states(lab, names):
    return [lab.state(name)["state"] for name in names]


def chain(lab, names, **spec):
    """A sound row and then a wrong one go through these datasets. `spec` is for a."""
    for name in names:
        declare(lab, name, **(spec if name == "a" else {})), send(lab, "1,1", name=name)
    return {name: send(lab, "2,999", name=name) for name in names}


def fill(lab, dq, name, **spec):
    declare(lab, name, schema_v="v2", **spec), dq("backfill", name, "--from", "v1")


@pytest.fixture
def wrong(lab):
    """The wrong version of each of a, b and c."""
    return chain(lab, "abc")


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


def test_a_pass_by_an_earlier_looser_rule_does_not_make_a_first_reading_sound(lab, dq):
    chain(lab, "ab", assertions=[LOOSE])
    declare(lab, "a", assertions=[LOOSE], processors=DERIVED), dq("reprocess", "a", *WHY)
    confirm(lab, dq, processors=DERIVED)
    assert states(lab, "ab") == ["suspect", "suspect"]


def test_loosening_the_rule_in_a_new_table_does_not_take_the_mark_off(lab, dq):
    chain(lab, "a"), confirm(lab, dq)
    fill(lab, dq, "a", assertions=[LOOSE])
    assert (lab.column("n", "a"), states(lab, "a")) == ([1, 999], ["suspect"])


def test_reprocessing_a_later_table_under_a_loosened_rule_is_refused(lab, dq):
    chain(lab, "a"), confirm(lab, dq), fill(lab, dq, "a", assertions=[TOP])
    lab.configure(probation=False), declare(lab, "a", schema_v="v2", assertions=[LOOSE], processors=DERIVED)
    assert states(lab, "a") == ["suspect"]
    dq("reprocess", "a", *WHY, code=2)


def test_what_was_built_while_the_old_table_was_declared_again_keeps_its_mark(lab, dq):
    chain(lab, "a"), declare(lab, "b"), confirm(lab, dq)
    mended = {"assertions": [TOP | {"action": "quarantine"}], "gate": OPEN_GATE}
    fill(lab, dq, "a", **mended)
    assert (lab.column("n", "a"), states(lab, "a")) == ([1], ["good"])
    declare(lab, "a", assertions=[TOP]), send(lab, "2,999", name="b")
    assert states(lab, "ab") == ["suspect", "suspect"]
    declare(lab, "a", schema_v="v2", **mended)
    assert states(lab, "b") == ["suspect"]


def test_the_clear_that_impact_asks_for_works_while_the_old_table_answers(lab, dq):
    wrong = chain(lab, "ab")
    confirm(lab, dq), lab.retract(wrong["a"], "a"), declare(lab, "b", schema_v="v2")
    assert "fill its new table, since that of v1 still answers" in " ".join(dq("impact", code=ANY).out.split())
    dq("clear", "b", *WHY), dq("rules", "close", "a", "top", *WHY)


def test_a_deleted_dataset_marks_nothing_that_came_after_it_had_gone(lab, dq):
    wrong = chain(lab, "abc")
    confirm(lab, dq), lab.retract(wrong["a"], "a"), lab.retract(wrong["c"], "c")
    (lab.root / "datasets/b.yaml").unlink(), declare(lab, "c", upstream=["a"])
    send(lab, "3,3", name="c")
    assert states(lab, "ac") == ["good", "good"], lab.state("c")["why"]


def test_deleting_a_rule_does_not_take_off_the_mark_of_a_reprocess(lab, dq):
    known = {"name": "known", "type": "references", "column": "id", "to": "a.id"}
    declare(lab, "a"), send(lab, "1,1", name="a")
    declare(lab, "b", assertions=[known], gate=OPEN_GATE), send(lab, "1,1", "2,2", name="b")
    send(lab, "2,999", name="a"), dq("reprocess", "b", *WHY), confirm(lab, dq)
    assert (lab.column("id", "b"), states(lab, "b")) == ([1, 2], ["suspect"])
    declare(lab, "b", gate=OPEN_GATE)
    assert states(lab, "b") == ["suspect"]


def test_a_false_positive_holds_in_a_new_table(lab, dq):
    wrong = chain(lab, "a")
    real = send(lab, "3,500", name="a")
    confirm(lab, dq), dq("rules", "false-positive", "a", "top", real, *WHY), lab.retract(wrong["a"], "a")
    assert states(lab, "a") == ["good"]
    fill(lab, dq, "a", assertions=[TOP])
    assert states(lab, "a") == ["good"]


def test_a_switch_to_a_third_table_does_not_move_when_the_first_was_left(lab, dq):
    wrong = chain(lab, "a")
    declare(lab, "b"), confirm(lab, dq), fill(lab, dq, "a", assertions=[TOP]), lab.retract(wrong["a"], "a")
    send(lab, "3,3", name="b")
    assert states(lab, "b") == ["good"]
    declare(lab, "a", schema_v="v3", assertions=[TOP]), send(lab, "4,4", name="a"), dq("table", "switch", "a", *WHY)
    send(lab, "5,5", name="b")
    assert states(lab, "b") == ["good"], lab.state("b")["why"]


@pytest.mark.parametrize("change", ["reprocess", "schema_v"])
def test_a_version_of_a_closed_window_stays_bad_when_it_is_read_again(lab, dq, change):
    merge = {"mode": "merge"}
    chain(lab, "a", **merge), confirm(lab, dq, **merge)
    fix = send(lab, "2,2", name="a")
    dq("rules", "close", "a", "top", *WHY)
    assert "found to be bad" in dq("retract", "a", fix, *WHY, code=2).err
    if change == "reprocess":
        declare(lab, "a", assertions=[TOP], processors=DERIVED, **merge), dq("reprocess", "a", *WHY)
    else:
        fill(lab, dq, "a", assertions=[TOP], **merge)
    dq("retract", "a", fix, *WHY, code=2)


def test_the_exposure_of_a_datasets_name_ends_when_its_old_table_is_left(lab, dq):
    wrong = chain(lab, "ab")
    confirm(lab, dq), lab.retract(wrong["a"], "a"), fill(lab, dq, "b"), lab.retract(wrong["b"], "b")
    lab.configure(glue={"database": "silver"})
    [window] = windows.windows((project := lab.project()).database)
    found = exposures(project, window, suspicion.marks(project, window))
    assert {type(place).__name__ for it in found if it.periods[-1][1] is None for place in it.places} == {"Folder"}


def test_an_unjudged_version_in_a_new_table_that_follows_a_failing_one_is_inside_the_window(lab, dq):
    wrong = chain(lab, "a")
    confirm(lab, dq)
    fill(lab, dq, "a")
    send(lab, "3,999", name="a"), lab.retract(wrong["a"], "a")
    assert (lab.column("n", "a"), states(lab, "a")) == ([1, 999], ["suspect"])


def test_a_version_that_the_rule_passed_ends_the_window_in_a_new_table_without_it(lab, dq):
    wrong = chain(lab, "a")
    confirm(lab, dq), send(lab, "3,3", name="a"), fill(lab, dq, "a")
    send(lab, "4,4", name="a"), lab.retract(wrong["a"], "a")
    assert states(lab, "a") == ["good"]
