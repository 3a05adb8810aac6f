"""What Dagster and the API say after an edit that a table cannot follow, or a change of `schema_v`."""

import dagster as dg
import pytest

from dq_platform import api
from dq_platform_tests.support import PAIR, TEXT, WHY

pytestmark = [pytest.mark.slow, pytest.mark.system]
BASE = {"columns": PAIR, "key": ["id"]}


@pytest.mark.parametrize("edit", [{"mode": "replace"}, {"key": ["id", "n"]}])
def test_the_state_check_fails_for_as_long_as_an_edit_is_refused(lab, daemon, ui, edit):
    lab.declare(**BASE), lab.ingest("id,n\n1,1\n")
    for spec, shown in [(BASE, "SUCCEEDED"), (BASE | edit, "FAILED"), (BASE, "SUCCEEDED")]:
        lab.declare(**spec), daemon.tick("dq_status")
        assert ui.assets()["silver/things"].state[0] == shown


def test_a_new_table_has_nothing_to_pin_until_it_is_filled_and_then_starts_runs(lab, dq, instance):
    @dg.asset
    def report(): ...

    def tick(cursor=None):
        context = dg.build_sensor_context(instance=instance, cursor=cursor)
        return api.on_promotion("things", target=report).evaluate_tick(context)

    lab.declare(**BASE), lab.ingest("id,n\n007,1\n")
    first, retyped = tick(), BASE | {"columns": PAIR | {"id": TEXT}}
    lab.declare(**retyped, schema_v="v2"), dq("backfill", "things", "--from", "v1")
    assert api.read("things")["id"].to_list() == ["007"] and tick(first.cursor).run_requests
    lab.declare(**retyped, schema_v="v3"), lab.ingest("id,n\n8,1\n")
    assert (lab.state()["state"], lab.state()["delta_version"]) == ("degraded", None)


@pytest.mark.parametrize("way", [("backfill", "things", "--from", "v2"), ("table", "switch", "things", *WHY)])
@pytest.mark.parametrize("mode", ["append", "replace"])
def test_a_table_that_is_declared_again_is_degraded_while_it_lacks_what_came_meanwhile(lab, dq, mode, way):
    lab.declare(**BASE, mode=mode), lab.ingest("id,n\n1,1\n")
    lab.declare(**BASE, mode=mode, schema_v="v2"), dq("backfill", "things", "--from", "v1")
    lab.declare(**BASE, mode=mode)
    assert api.is_safe("things")
    lab.declare(**BASE, mode=mode, schema_v="v2"), lab.ingest("id,n\n2,1\n"), lab.declare(**BASE, mode=mode)
    assert (lab.state()["state"], "lacks 1 version of v2" in lab.state()["why"]) == ("degraded", True)
    dq(*way)
    rows = [1] if "switch" in way else [1, 2] if mode == "append" else [2]
    assert (api.is_safe("things"), sorted(api.read("things")["id"])) == (True, rows)


def test_the_pin_leaves_out_a_version_that_was_retracted_under_another_schema(lab, dq):
    lab.declare(**BASE), lab.ingest("id,n\n1,1\n")
    wrong = lab.ingest("id,n\n2,1\n")["version"]
    lab.declare(**BASE, schema_v="v2"), dq("backfill", "things", "--from", "v1"), dq("retract", "things", wrong, *WHY)
    lab.declare(**BASE)
    assert api.read("things")["id"].to_list() == [1]


def test_a_table_that_is_declared_again_lacks_a_snapshot_that_it_had_once_and_that_came_again(lab, dq):
    lab.declare(**BASE, mode="replace"), lab.ingest(first := lab.file("id,n\n1,1\n")), lab.ingest("id,n\n1,2\n")
    lab.declare(**BASE, mode="replace", schema_v="v2"), lab.ingest(first), lab.declare(**BASE, mode="replace")
    assert lab.state()["state"] == "degraded"
    dq("backfill", "things", "--from", "v2"), dq("doctor")
    assert (api.is_safe("things"), lab.pairs()) == (True, [(1, 1)])


def test_a_backfill_keeps_a_newer_snapshot_although_the_old_table_has_changed_since(lab, dq):
    lab.declare(**BASE, mode="replace"), lab.ingest("id,n\n1,1\n2,1\n")
    lab.declare(**BASE, mode="replace", schema_v="v2"), lab.ingest("id,n\n1,2\n")
    dq("erase", "things", "--where", "id = 2", *WHY), dq("backfill", "things", "--from", "v1")
    assert lab.pairs() == [(1, 2)]


def test_a_version_of_a_new_table_has_a_partition_apart_from_that_in_the_earlier_one(lab, dq, instance):
    lab.declare(**BASE), dq("ingest", "things", file := lab.file("id,n\n1,1\n", "a.csv"))
    lab.declare(**BASE, schema_v="v2"), dq("ingest", "things", file)
    (first,), (second,) = (instance.get_dynamic_partitions(f"{it}_versions") for it in ("things", "things@v2"))
    assert second == f"{first} v2"
