"""What Dagster's GraphQL API says of partitions and checks is what the record says, whoever changed it."""

import os
import random
import re
from contextlib import suppress
from datetime import UTC, datetime
from types import SimpleNamespace

import dagster as dg
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from dq_platform import limits
from dq_platform.orchestration import projection
from dq_platform.orchestration.events import Events
from dq_platform.orchestration.keys import key, partition_key
from dq_platform.orchestration.picture import as_markdown
from dq_platform_tests.support import INTEGER, OPEN_GATE, PAIR, WHY, floor, later

pytestmark = pytest.mark.system
TOTAL = {"name": "total", "type": "aggregate", "metric": "sum", "column": "n", "max": 100}
MADE, PASSED, FAILED = "materialized", "succeeded", "failed"


def drop_all(drop, values):
    for number, value in enumerate(values):
        os.utime(drop(f"{number}.csv", f"id,n\n{number},{value}\n"), (number, number))


def ingest(lab, dq, name, *values, code=0):
    rows = "".join(f"{random.getrandbits(40)},{value}\n" for value in values)
    return dq("ingest", "things", lab.file(f"id,n\n{rows}", name), "--json", code=code).lines[0]["version"]


def events_in(instance):
    return instance.event_log_storage.get_maximum_record_id()


def last_words(instance, partition):
    (run,) = instance.get_runs(dg.RunsFilter(tags={"dagster/partition": partition}), limit=1)
    return instance.all_logs(run.run_id)[-1].dagster_event.message


def test_after_a_burst_each_partition_and_check_is_that_of_its_file(lab, daemon, drop, ui, instance):
    lab.declare(columns=PAIR, assertions=[TOTAL])
    drop_all(drop, [500 if number == 3 else 1 for number in range(28)])
    (run,) = daemon.run()
    shown, files = ui.assets(), [f"{number}.csv" for number in range(28)]
    silver, staged = shown["silver/things"], shown["staged/things"]

    assert [each[11:-9] for each in silver.partitions] == files
    assert re.fullmatch(rf"\d{{4}}-\d\d-\d\d 3\.csv {lab.state()['held'][0][:8]}", silver.partitions[3])
    assert silver.statuses == dict.fromkeys(files, MADE) | {"3.csv": FAILED}
    assert staged.statuses == shown["bronze/things"].statuses == dict.fromkeys(files, MADE)
    assert staged.check("gate") == staged.check("total") == dict.fromkeys(files, PASSED) | {"3.csv": FAILED}
    assert staged.check("columns") == dict.fromkeys(files, PASSED)
    assert (silver.rows, silver.state) == (27, ("FAILED", f"things is degraded: {lab.state()['why']}"))

    assert instance.get_run_by_id(run.run_id).tags["dq/files"] == "0.csv, 1.csv, 2.csv and 25 more"
    error = run.get_step_failure_events()[0].step_failure_data.error
    assert ("Held 1 of 28 versions.\n3.csv is held (blocked)." in error.message, error.stack) == (True, [])

    before = events_in(instance)
    assert (daemon.tick("sweeper"), daemon.why("dq_status"), events_in(instance)) == (
        [],
        "Nothing has changed.",
        before,
    )


def test_a_look_at_the_past_fails_the_partitions_that_fail(lab, dq, daemon, ui, instance):
    lab.declare(columns=PAIR, assertions=[floor(0) | {"action": "block"}])
    ingest(lab, dq, "small.csv", 1), ingest(lab, dq, "large.csv", 500), ingest(lab, dq, "held.csv", -1, code=1)
    lab.declare(columns=PAIR, assertions=[floor(0) | {"action": "block"}, TOTAL])
    small, large, held = ui.assets()["silver/things"].partitions
    assert daemon.materialize(large, "staged", "silver").success
    assert ui.assets()["staged/things"].check("total") == {"large.csv": "skipped"}, "it has no verdict to give"

    assert [run.success for run in daemon.run("sweeper")] == [True]
    expected = {"small.csv": PASSED, "large.csv": FAILED}
    staged = ui.assets()["staged/things"]
    assert (staged.check("total"), staged.checks["total"]["blocking"]) == (expected, False)
    assert (staged.check("floor"), staged.checks["floor"]["blocking"]) == (
        {"small.csv": PASSED, "large.csv": PASSED, "held.csv": FAILED},
        True,
    )

    span = {"dagster/asset_partition_range_start": small, "dagster/asset_partition_range_end": held}
    assert daemon.materialize(None, "hindsight", **span).success
    assert daemon.materialize(large, "bronze", "staged", "quarantine", "condemned", "silver").success
    shown = ui.assets()
    assert shown["hindsight/things"].statuses == {"small.csv": MADE, "large.csv": MADE}
    assert (shown["staged/things"].check("total"), shown["staged/things"].check("floor")) == (
        expected,
        staged.check("floor"),
    )

    dq("rules", "confirm", "things", "total", *WHY)
    daemon.tick("dq_status")
    shown = ui.assets()
    assert shown["silver/things"].state == ("FAILED", f"things is suspect: {lab.state()['why']}")
    assert shown["staged/things"].check("gate") == {"small.csv": PASSED, "large.csv": FAILED, "held.csv": FAILED}
    dq("retract", "things", "large.csv", *WHY)
    dq("rules", "promote", "things", "total", *WHY)
    assert ui.assets()["staged/things"].checks["total"]["blocking"]


def test_a_range_of_days_is_backfilled_in_one_run(lab, daemon, ui):
    lab.declare(columns=PAIR, assertions=[TOTAL])
    for day, value in enumerate([500, 1, 200, 500, 200]):
        with later(days=day - 9):
            lab.ingest(lab.file(f"id,n\n{day},{value}\n", f"{day}.csv"))
    daemon.tick("dq_status")
    lab.configure(probation=False)
    lab.declare(columns=PAIR, assertions=[TOTAL | {"max": 300}])
    days = ui.assets()["silver/things"].partitions
    assert (days, len({each[:10] for each in days})) == (sorted(days), 5)
    span = {"dagster/asset_partition_range_start": days[1], "dagster/asset_partition_range_end": days[3]}
    run = daemon.materialize(None, "staged", "silver", **span)
    assert "3.csv is held (blocked)" in run.get_step_failure_events()[0].step_failure_data.error.message
    shown, served = ui.assets(), [False, True, True, False, False]
    assert shown["silver/things"].statuses == {f"{day}.csv": MADE if it else FAILED for day, it in enumerate(served)}
    assert shown["staged/things"].check("total") == {
        f"{day}.csv": PASSED if it else FAILED for day, it in enumerate(served)
    }
    assert (lab.pairs(), shown["silver/things"].state[0]) == ([(1, 1), (2, 200)], "FAILED")


@pytest.mark.parametrize("by", ["the command", "dq_status", "sweeper"])
def test_a_retraction_shows_once(lab, dq, daemon, ui, instance, by):
    lab.declare(columns=PAIR, gate=OPEN_GATE, assertions=[floor(0)], sinks=[{"type": "file", "path": "out"}])
    ingest(lab, dq, "right.csv", 1, -1, -2)
    wrong = ingest(lab, dq, "wrong.csv", 2, 3, -3)
    shown = ui.assets()
    assert (shown["silver/things"].rows, shown["quarantine/things"].rows) == (3, 3)
    dq("retract", "things", wrong, *WHY) if by == "the command" else (lab.retract(wrong), daemon.tick(by))

    shown = ui.assets()
    for asset in ("silver/things", "sink/things/parquet"):
        assert shown[asset].statuses == {"right.csv": MADE, "wrong.csv": FAILED}
    assert shown["staged/things"].check("gate") == {"right.csv": PASSED, "wrong.csv": FAILED}
    assert (shown["silver/things"].rows, shown["silver/things"].state[0]) == (1, "SUCCEEDED")
    assert (
        shown["quarantine/things"].rows
        == dq("query", "select count(*) n from quarantine.things", "--json").lines[0]["n"]
    )
    assert last_words(instance, shown["silver/things"].partitions[1]).startswith("wrong.csv is no longer served.")
    before = events_in(instance)
    daemon.tick("sweeper")
    assert events_in(instance) == before
    with later(days=31):
        daemon.tick("sweeper")
    assert ui.assets()["silver/things"].statuses == {"right.csv": MADE}


def test_an_override_that_expires_shows_with_no_write_to_the_record(lab, dq, daemon, ui):
    lab.declare(columns=PAIR, assertions=[TOTAL])
    dq("override", "things", ingest(lab, dq, "large.csv", 500, code=1), "--for", "1h", *WHY)
    shown = ui.assets()
    assert (shown["silver/things"].statuses, shown["silver/things"].state[0]) == ({"large.csv": MADE}, "SUCCEEDED")
    assert (shown["staged/things"].check("gate"), daemon.why("dq_status")) == (
        {"large.csv": PASSED},
        "Nothing has changed.",
    )
    with later(hours=2):
        daemon.tick("dq_status")
        why = lab.state()["why"]
    shown = ui.assets()
    assert ("expired" in why, shown["silver/things"].state) == (True, ("FAILED", f"things is blocked: {why}"))
    assert shown["staged/things"].check("gate") == shown["staged/things"].check("total") == {"large.csv": FAILED}


def test_a_hold_that_is_settled_leaves_nothing_red(lab, dq, daemon, ui):
    lab.declare(columns=PAIR, assertions=[TOTAL])
    ingest(lab, dq, "small.csv", 1)
    dq("dismiss", "things", ingest(lab, dq, "large.csv", 500, code=1), *WHY)
    daemon.tick("dq_status")
    silver = ui.assets()["silver/things"]
    assert (silver.statuses, len(silver.partitions), silver.state[0]) == ({"small.csv": MADE}, 1, "SUCCEEDED")


def test_a_change_that_is_accepted_and_rows_that_expire_change_the_counts(lab, dq, daemon, ui):
    lab.declare(columns=PAIR, gate=OPEN_GATE, assertions=[floor(0)], quarantine_retention="1d")
    ingest(lab, dq, "a.csv", 1, 2, -1)
    lab.delta().delete("n = 1")
    daemon.tick("sweeper")
    assert ui.assets()["silver/things"].state == ("FAILED", f"things is unknown: {lab.state()['why']}")
    dq("table", "accept", "things", *WHY)
    with later(days=2):
        daemon.tick("sweeper")
    shown = ui.assets()
    assert (shown["silver/things"].rows, shown["quarantine/things"].rows) == (1, 0)


def test_a_childs_check_fails_when_its_parent_loses_a_row(lab, dq, ui):
    lab.declare("parent", mode="replace", columns={"id": INTEGER}, key=["id"])
    lab.declare(columns=PAIR, assertions=[{"name": "known", "type": "references", "column": "n", "to": "parent.id"}])
    dq("ingest", "parent", lab.file("id\n5\n"))
    ingest(lab, dq, "a.csv", 5)
    for parents, expected in (("6", FAILED), ("5\n6", PASSED)):
        dq("ingest", "parent", lab.file(f"id\n{parents}\n"))
        assert ui.assets()["staged/things"].check("known") == {"a.csv": expected}


def test_the_sweeper_repairs_a_wipe_a_lost_partition_and_a_run_that_crashed(lab, dq, daemon, ui, instance, monkeypatch):
    lab.declare(columns=PAIR, assertions=[TOTAL])
    ingest(lab, dq, "a.csv", 1), ingest(lab, dq, "b.csv", 500, code=1), ingest(lab, dq, "c.csv", 2)

    def seen():
        shown = ui.assets()
        checks = {name: shown["staged/things"].check(name) for name in ("total", "gate")}
        return (
            {name: (each.partitions, each.statuses) for name, each in shown.items()},
            checks,
            shown["silver/things"].state,
        )

    right = seen()
    first, _, last = right[0]["silver/things"][0]
    instance.wipe_assets([key("silver", "things"), key("staged", "things")])
    instance.delete_dynamic_partition("things_versions", first)
    instance.add_dynamic_partitions("things_versions", ["0123456789abcdef"])
    with monkeypatch.context() as patched:
        patched.setattr("dq_platform.ingest.runner.Runner.promote", lambda *_: 1 / 0)
        assert not daemon.materialize(last, "bronze", "staged", "silver").success
    assert ui.assets()["staged/things"].check("gate")["c.csv"] == "executionFailed"
    daemon.tick("sweeper")
    assert seen() == right


def test_the_sweeper_ends_a_report_that_a_crash_left_open(lab, daemon, ui, monkeypatch):
    lab.declare(columns=PAIR, assertions=[TOTAL])
    lab.ingest("id,n\n1,500\n")
    with monkeypatch.context() as patched:
        patched.setattr(dg.DagsterInstance, "report_run_failed", lambda *_: 1 / 0)
        daemon.tick("dq_status")
    before = list(ui.assets()["silver/things"].statuses.values())
    daemon.tick("sweeper")
    assert before != list(ui.assets()["silver/things"].statuses.values()) == ["failed"]


def test_a_long_past_is_told_in_turns_and_only_its_newest_versions_stay(lab, daemon, ui, instance, monkeypatch):
    monkeypatch.setattr(limits, "PARTITIONS", 3)
    lab.declare(columns=PAIR, assertions=[TOTAL])
    for number, value in enumerate([1, 500, 1, 1, 1, 1]):
        lab.ingest(lab.file(f"id,n\n{number},{value}\n", f"{number}.csv"))
    turns = 0
    while projection.behind(lab.project(), instance, ["things"]):
        projection.Projection(lab.project(), Events(instance, "things"), seconds=0).sync()
        turns += 1
    silver = ui.assets()["silver/things"]
    assert (turns, silver.rows) == (4, 5)
    assert silver.statuses == {"1.csv": FAILED, "3.csv": MADE, "4.csv": MADE, "5.csv": MADE}


def test_a_file_that_is_overwritten_while_its_run_is_queued_leaves_one_partition(lab, daemon, drop, ui):
    lab.declare(columns=PAIR)
    drop("a.csv", "id,n\n1,1\n")
    (request,) = daemon.tick()
    drop("a.csv", "id,n\n22,22\n")
    assert daemon.execute(request).success
    staged = ui.assets()["staged/things"]
    assert (len(staged.partitions), staged.check("gate"), lab.pairs()) == (1, {"a.csv": PASSED}, [(22, 22)])


def test_dagsters_freshness_goes_by_the_data_and_not_by_the_last_run(lab, dq, daemon, ui, instance):
    rule = {"name": "recent", "type": "freshness", "within": "2d", "column": "day"}
    lab.declare(columns={"day": {"type": "date"}}, assertions=[rule])
    dq("ingest", "things", lab.file("day\n2020-03-01\n", "old.csv"))
    shown = ui.assets()
    daemon.materialize(shown["silver/things"].partitions[0], "silver")
    carrier = dg.AssetKey(["freshness", "things", "recent"])
    policy = daemon.definitions.resolve_asset_graph().get(carrier).freshness_policy
    newest = datetime.fromtimestamp(instance.get_latest_materialization_event(carrier).timestamp, UTC)
    assert (policy.fail_window.days, f"{newest:%Y-%m}") == (2, "2020-03")
    assert shown["staged/things"].check("recent") == {"old.csv": FAILED}


def test_a_version_can_be_late_more_than_once(lab, daemon, ui):
    lab.configure(probation=False)
    for within, expected in (("1h", FAILED), ("9h", PASSED), ("2h", FAILED)):
        lab.declare(columns=PAIR, assertions=[{"name": "fresh", "type": "freshness", "within": within}])
        lab.ingest(lab.file("id,n\n1,1\n", "a.csv"))
        with later(hours=3):
            daemon.tick("sweeper")
        assert ui.assets()["staged/things"].check("fresh") == {"a.csv": expected}


@pytest.mark.parametrize("source", ["a...b.csv", "[1, 2]|x.csv", "line\nbreak\t.csv", "x" * 300, "März\udce9.csv"])
def test_any_file_name_makes_a_key_that_dagster_takes(source):
    version = SimpleNamespace(id="897dd2fd00000000", source=source, arrived_at=datetime(2026, 2, 10, tzinfo=UTC))
    made = partition_key("things", version)
    assert dg.StaticPartitionsDefinition([made]).get_partition_keys() == [made.encode().decode()]
    assert re.fullmatch(r"2026-02-10 [^,\[\]|]{1,80} 897dd2fd", made)


@given(st.lists(st.sampled_from([*"ab _*`[]()!<>\\~&;#", "![x](y)", "<b>", "&amp;"])).map("".join))
def test_a_description_shows_its_text_and_no_markup(text):
    (inline,) = MarkdownIt().enable("strikethrough").parseInline(as_markdown(f"a{text}b"))
    assert {each.type for each in inline.children} <= {"text", "code_inline"}
    if "`" not in text:
        assert "".join(each.content for each in inline.children) == f"a{text}b"


def test_events_that_are_stored_together_come_all_or_not_at_all(instance):
    events, asset = Events(instance, "things"), key("silver", "things")
    with suppress(KeyError), events.together():
        events.materialize(asset, "first", {})
        raise KeyError
    with events.together():
        events.materialize(asset, "second", {})
    assert instance.get_materialized_partitions(asset) == {"second"}
