"""Silver is an ordinary Delta table, which other engines may list, skip through and compact."""

from datetime import UTC, datetime
from decimal import Decimal

import polars as pl
import pytest
from deltalake import DeltaTable

from dq_platform import api
from dq_platform.maintenance import tidying
from dq_platform_tests.support import INTEGER, OPEN_GATE, PAIR, TEXT, WHY, floor


def statistics(lab):
    return pl.DataFrame(lab.delta().get_add_actions(flatten=True))


def stored_bytes(lab, pattern):
    return b"".join(path.read_bytes() for path in lab.root.glob(f"lake/silver/things/*/{pattern}") if path.is_file())


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_its_folder_has_no_row_that_was_not_served(lab, mode):
    lab.declare(columns=PAIR, mode=mode, assertions=[floor(0)], gate=OPEN_GATE | {"approval": True})
    lab.approve(lab.ingest("id,n\n1,1\n2,-2\n")["version"])
    lab.ingest("id,n\n3,3\n")
    assert pl.read_parquet(lab.root / "lake/silver/**/*.parquet")["id"].to_list() == [1]


def test_files_have_bounds_and_null_counts_and_private_columns_no_bounds(engine_lab, monkeypatch):
    lab = engine_lab
    monkeypatch.setattr(tidying, "FEWEST_FILES", 2)
    lab.declare(columns={"id": INTEGER, "who": TEXT | {"pii": True}, "n": INTEGER})
    lab.ingest("id,who,n\n3,secret a,1\n7,,\n")
    (file,) = statistics(lab).to_dicts()
    assert [file[name] for name in ("num_records", "min.id", "max.id", "null_count.n")] == [2, 3, 7, 1]
    lab.declare(columns={"id": INTEGER, "who": TEXT | {"pii": True}, "n": INTEGER, "more": TEXT | {"pii": True}})
    second = lab.ingest("id,who,n,more\n8,secret b,1,secret c\n")["version"]
    lab.ingest("id,who,n,more\n9,secret d,1,secret e\n")
    assert tidying.tidy(lab.project(), "things").compacted == 3
    lab.retract(second)
    assert statistics(lab).select("min.id", "max.id").rows() == [(3, 9)]
    assert b"secret" not in stored_bytes(lab, "_delta_log/*.json")


VALUES = {
    "at": ("timestamp", "2026-01-01T10:00:00.000999Z", datetime(2026, 1, 1, 10, 0, 0, 999, UTC)),
    "big": ("decimal(30,4)", "90071992547409931.0001", Decimal("90071992547409931.0001")),
    "whole": ("integer", str(2**63 - 1), 2**63 - 1),
    "text": ("string", "z" * 100 + "é", "z" * 100 + "é"),
}


@pytest.mark.parametrize("compacts", [False, True])
def test_no_row_is_skipped_for_its_files_statistics(lab, dq, monkeypatch, compacts):
    monkeypatch.setattr(tidying, "FEWEST_FILES", 2)
    lab.declare(columns={"id": INTEGER} | {name: {"type": kind} for name, (kind, *_) in VALUES.items()})
    header = ",".join(["id", *VALUES])
    lab.ingest(f"{header}\n1,{','.join(text for _, text, _ in VALUES.values())}\n")
    lab.ingest(f"{header}\n2,,,,\n")
    if compacts:
        assert tidying.tidy(lab.project(), "things").compacted == 2
    for name, (_, text, value) in VALUES.items():
        for condition, id in ((f"= '{text}'", 1), (f">= '{text}'", 1), (f"<= '{text}'", 1), ("is null", 2)):
            found = dq("query", f'select id from silver.things where "{name}" {condition}', "--json").lines
            assert found == [{"id": id}], (name, condition)
        assert pl.scan_delta(lab.delta()).filter(pl.col(name) >= value).collect()["id"].to_list() == [1], name


@pytest.mark.parametrize("partition", [{}, {"partition_by": "day"}])
def test_another_engines_optimize_and_vacuum_do_no_harm(anywhere, dq, partition):
    lab = anywhere
    lab.declare(columns=PAIR | {"day": {"type": "date"}}, key=["id"], **partition)
    versions = [lab.ingest(f"id,n,day\n{n},{n},2026-01-01\n")["version"] for n in range(3)]
    lab.delta().optimize.compact()
    lab.delta().vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert sorted(api.read("things", project=lab.root)["id"]) == [0, 1, 2]
    assert lab.ingest("id,n,day\n0,0,2026-01-01\n3,3,2026-01-01\n")["errors"] == {"DUPLICATE_KEY": 1}
    dq("retract", "things", versions[1], *WHY)
    assert (lab.column("id"), lab.state()["state"]) == ([0, 2, 3], "good")
    pinned = DeltaTable(lab.delta().table_uri, lab.state()["delta_version"], lab.table().location.storage_options)
    assert len(pl.DataFrame(pinned.scan().read_all())) == 3
