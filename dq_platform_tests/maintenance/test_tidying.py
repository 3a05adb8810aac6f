import os
from decimal import Decimal

import polars as pl
from deltalake import DeltaTable

from dq_platform import api
from dq_platform.actions import consumers
from dq_platform.history import backfill
from dq_platform.maintenance import tidying
from dq_platform.model.acts import Actor
from dq_platform.status import index
from dq_platform_tests.support import HEADER, PAYMENTS, TEXT, USUAL_SIZE, later, rows

WHY = ("--reason", "because")


def silver_of(lab, version=None):
    store = lab.table().store
    return store if version is None else store.at(version)


def ids_at(lab, version):
    return sorted(pl.DataFrame(silver_of(lab, version).table.scan().read_all())["id"])


def test_a_compacted_table_reads_the_same_and_still_works_by_version(anywhere, dq, monkeypatch):
    lab = anywhere
    monkeypatch.setattr(tidying, "FEWEST_FILES", 3)
    lab.payments()
    versions = [lab.ingest(HEADER + rows([n]) + rows([10 + n], at=""))["version"] for n in range(2)]
    columns = PAYMENTS["columns"] | {"note": TEXT}
    lab.payments(columns=columns)
    versions.append(
        lab.ingest(HEADER + rows([2], "900.00") + rows([12], at="") + rows([22], at="2026-02-01"))["version"]
    )
    before = lab.silver()
    assert dq("tidy", "--json").lines == [{"table": "things", "compacted": 6, "removed": 0, "error": None}]
    assert (len(silver_of(lab).files), lab.silver().equals(before)) == (3, True)

    assert lab.check(HEADER + rows([1, 5]))["errors"] == {"DUPLICATE_KEY": 1}
    lab.payments(USUAL_SIZE | {"max": 100}, columns=columns, sinks=[{"type": "file", "path": "out"}])
    assert backfill.backfill(lab.project(), "things", "size").having("fail") == versions[2:]
    dq("retract", "things", versions[2], *WHY)
    assert (lab.column("id"), len(list(lab.root.glob("out/*")))) == (["P0", "P10", "P1", "P11"], 2)

    lab.ingest(HEADER + rows([3]))
    dq("tidy")
    lab.payments(columns=columns | {"amount": {"type": "decimal(20,4)"}})
    lab.ingest(HEADER + rows([4], "1.2345"))
    assert lab.column("amount") == [10] * 5 + [Decimal("1.2345")]


def test_another_mode_needs_a_new_table_and_troubles_no_other_dataset(lab, dq):
    lab.payments()
    lab.declare("other", columns={"id": TEXT})
    with later(days=-60):
        for number in range(2):
            lab.ingest(HEADER + rows([number]))
    for change in (PAYMENTS | {"mode": "replace"}, {"source": {"type": "delta", "path": "elsewhere"}}):
        lab.declare(**change)
        assert ("another `name`" if "source" in change else "schema_v: v2") in dq("state", "things", code=1).out
        assert [each["dataset"] for each in dq("alerts", "--json", code=1).lines] == ["other", "things"]
    lab.payments(mode="replace")
    assert [bool(each["error"]) for each in dq("tidy", "--json", code=3).lines] == [False, True]
    assert "schema_v: v2" in dq("ingest", "things", lab.file(HEADER + rows([9])), code=2).err
    assert lab.column("id") == ["P0", "P1"]


def test_a_version_that_was_vacuumed_is_not_offered_to_pin(lab, dq):
    lab.payments(mode="replace")
    for days, amount in ((60, "1.00"), (40, "900.00"), (0, "901.00")):
        with later(days=-days):
            lab.ingest(HEADER + rows([1], amount))
    dq("tidy")
    lab.payments(USUAL_SIZE, mode="replace")
    backfill.backfill(lab.project(), "things", "size")
    dq("rules", "confirm", "things", "size", *WHY)
    assert (lab.state()["state"], lab.state()["delta_version"]) == ("suspect", None)


def test_vacuum_keeps_held_pinned_and_recent_snapshots(lab, dq):
    lab.payments(USUAL_SIZE, mode="replace")
    for number, days in enumerate([90, 80, 70, 60, 20, 10]):
        with later(days=-days):
            lab.ingest(HEADER + rows([number]))
            if number in (0, 1):
                api.pin("things", "report", project=lab.root)
    with later(days=-50):
        held = lab.ingest(HEADER + rows([9], "900.00"))["version"]
    consumers.note(lab.record().readings, "pin", "report", index.state_of(lab.project(), "things"), Actor("a stranger"))
    assert dq("tidy", "things", "--json").lines[0]["removed"] == 2 + 3, "from the table, and staged copies"
    assert [ids_at(lab, version) for version in (1, 3, 4, 5)] == [["P1"], ["P3"], ["P4"], ["P5"]]
    assert [each.outcome for each in backfill.backfill(lab.project(), "things", "size").findings] == ["pass"] * 2
    dq("override", "things", held, "--for", "1h", *WHY)
    assert lab.column("id") == ["P9"]
    assert DeltaTable(silver_of(lab).location.url).metadata().configuration["delta.enableExpiredLogCleanup"] == "false"


def test_the_schedule_removes_old_files_and_checkpoints_but_not_a_pinned_one(lab, instance, monkeypatch):
    monkeypatch.setattr(tidying, "FEWEST_FILES", 2)
    lab.payments()
    with later(days=-90):
        for number in range(14):
            lab.ingest(HEADER + rows([number]))
            if number == 2:
                pinned = api.pin("things", "report", project=lab.root)
            tidying.tidy(lab.project(), "things")
    for file in lab.root.glob("lake/silver/**/*.parquet"):
        os.utime(file, (0, 0))
    definitions, table = api.definitions(project=lab.root), silver_of(lab).location
    assert [each.cron_schedule for each in definitions.schedules] == ["0 3 * * *"]
    assert definitions.resolve_job_def("tidy").execute_in_process(instance=instance).success
    checkpoints = [each for each in (table / "_delta_log").children() if "checkpoint.parquet" in each.name]
    assert (len(list(lab.root.glob("lake/silver/*/*/[!_]*/**/*.parquet"))), len(checkpoints)) == (3, 1), (
        "served, or pinned"
    )
    assert (ids_at(lab, pinned), len(api.read("things", project=lab.root)), len(lab.silver())) == (
        ["P0", "P1", "P2"],
        14,
        14,
    )
