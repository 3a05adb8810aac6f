"""Watched tables that are moved, made again, put back or renamed, or whose declarations or parents change."""

import shutil
from contextlib import suppress

import polars as pl
import pytest
from pyiceberg.types import LongType

from dq_platform import api
from dq_platform.cli.main import execute
from dq_platform.ingest import retroactive
from dq_platform_tests.databases import table_source
from dq_platform_tests.support import INTEGER, WHY, later
from dq_platform_tests.watched.owners import Delta, Folder, Iceberg, look, row
from dq_platform_tests.watched.reference import COLUMNS, FLOOR

pytestmark = [pytest.mark.slow, pytest.mark.system]
KNOWN = {"name": "known", "type": "references", "column": "n", "to": "parents.id"}


@pytest.fixture
def duck(open_database):
    return open_database("duckdb")


def fill(duck, *rows, table="things"):
    duck.create(table, COLUMNS, [each.values() for each in rows])


def watch(lab, source, **more):
    lab.declare(source=source, **{"columns": COLUMNS, "assertions": [FLOOR]} | more)


def said(lab, name="things"):
    now = lab.state(name)
    return now["state"], now["why"], now["delta_version"], now["snapshot_id"]


def pinned(column="n"):
    with suppress(api.DqError):
        return api.read("things")[column].to_list()
    return []


@pytest.mark.parametrize("how", ["backfill", "renew"])
def test_an_override_does_not_end_while_the_bad_rows_are_there(lab, dq, duck, how):
    watch(lab, table_source())
    fill(duck, row(1), row(2, -5))
    (held,) = look(lab)
    dq("override", "things", held["version"], "--for", "1h", *WHY)
    execute(
        ["backfill", "things"] if how == "backfill" else ["override", "things", held["version"], "--for", "1h", *WHY]
    )
    with later(hours=3):
        look(lab)
        assert said(lab)[0] == "blocked", said(lab)


def test_the_pin_is_not_read_from_a_table_that_was_made_again(lab, dq, tmp_path):
    watch(lab, (owner := Delta(tmp_path)).source)
    owner.append([row(1)])
    look(lab)
    shutil.rmtree(owner.path)
    owner.append([row(1, -5)])
    assert pinned() == []


@pytest.mark.parametrize("writes_on", [False, True])
def test_a_delta_table_that_is_put_back_from_a_copy_is_judged(lab, dq, tmp_path, writes_on):
    watch(lab, (owner := Delta(tmp_path)).source)
    owner.append([row(1, -5)])
    look(lab)
    shutil.copytree(owner.path, tmp_path / "copy")
    owner.overwrite([row(1)])
    look(lab)
    shutil.rmtree(owner.path)
    shutil.copytree(tmp_path / "copy", owner.path)
    if writes_on:
        owner.append([row(2, -6)])
    look(lab)
    assert said(lab)[0] == "blocked"
    assert pinned() == []


def test_an_iceberg_pin_keeps_the_columns_that_were_judged(lab, dq, tmp_path):
    watch(lab, (owner := Iceberg(tmp_path)).source)
    owner.append([row(1, 5)])
    look(lab)
    owner.table.update_schema().delete_column("n").commit()
    owner.table.update_schema().add_column("n", LongType()).commit()
    look(lab)
    assert said(lab)[0] == "blocked"
    assert pinned() == [5]


@pytest.mark.parametrize("kind", ["delta", "table"])
def test_taking_the_ceiling_away_judges_again(lab, duck, tmp_path, kind):
    rows, owner = [row(n, -5 if n == 0 else 1) for n in range(200)], Delta(tmp_path)
    source = owner.source if kind == "delta" else table_source()
    owner.append(rows) if kind == "delta" else fill(duck, *rows)
    watch(lab, source, gate={"ceiling": 0.02})
    look(lab)
    assert said(lab)[0] == "good"
    watch(lab, source)
    look(lab)
    assert said(lab)[0] == "blocked"


def test_a_new_alias_judges_again(lab, dq, tmp_path):
    pl.DataFrame({"id": [1], "betrag": [-5]}).write_delta(tmp_path / "t")
    source = {"type": "delta", "path": str(tmp_path / "t")}
    watch(lab, source, columns={"id": INTEGER, "n": INTEGER})
    look(lab)
    assert said(lab)[0] == "good"
    watch(lab, source, columns={"id": INTEGER, "n": INTEGER | {"aliases": ["betrag"]}})
    look(lab)
    assert said(lab)[0] == "blocked"


def parents(lab, duck, *ids, **more):
    lab.declare("parents", source=table_source("parents"), columns={"id": INTEGER | {"required": True}}, **more)
    duck.create("parents", {"id": INTEGER}, [[id] for id in ids])


def test_a_parent_row_that_came_and_went_between_looks(lab, dq, duck):
    parents(lab, duck, 7)
    watch(lab, table_source(), assertions=[KNOWN])
    look(lab, "parents")
    parents(lab, duck, 7, 8)
    fill(duck, row(1, 8))
    look(lab)
    parents(lab, duck, 7)
    look(lab, "parents", True), look(lab, thorough=True)
    execute(["run", "parents"]), execute(["run", "things", "--compare"])
    assert said(lab)[0] == "degraded"


def test_a_parent_that_lost_a_row_in_a_held_version(lab, dq, duck):
    parents(lab, duck, 7, 8)
    watch(lab, table_source(), assertions=[KNOWN])
    fill(duck, row(1, 8))
    look(lab, "parents"), look(lab)
    parents(lab, duck, 7, None)
    look(lab, "parents"), look(lab)
    execute(["run", "parents"]), execute(["run", "things", "--compare"])
    assert said(lab, "parents")[0] == "blocked"
    assert said(lab)[0] == "degraded"


def test_a_rolling_window_recovers_after_its_parent_changes(lab, dq, duck):
    parents(lab, duck, 1)
    watch(lab, table_source(), assertions=[KNOWN], partition_by="day")
    look(lab, "parents")
    for day in (1, 2, 3):
        fill(duck, row(day, day=day))
        look(lab)
    assert said(lab)[0] == "good"
    parents(lab, duck, 1, 2)
    look(lab, "parents")
    fill(duck, row(4, day=4))
    look(lab)
    execute(["run", "things", "--compare"])
    assert said(lab)[0] == "good", said(lab)


def test_a_table_that_was_away_has_its_pin_again(lab, dq, tmp_path):
    watch(lab, (owner := Delta(tmp_path)).source)
    owner.append([row(1)])
    look(lab)
    owner.path.rename(tmp_path / "away")
    pinned()
    look(lab)
    (tmp_path / "away").rename(owner.path)
    look(lab)
    assert (said(lab)[0], pinned()) == ("good", [1]), said(lab)


@pytest.mark.parametrize("kind", ["table", "missing delta"])
def test_another_table_is_not_good_before_it_is_judged(lab, dq, duck, tmp_path, kind):
    fill(duck, row(1)), fill(duck, row(1, -5), table="other")
    (owner := Delta(tmp_path)).append([row(1)])
    watch(lab, table_source() if kind == "table" else owner.source)
    look(lab)
    watch(lab, table_source("other") if kind == "table" else {"type": "delta", "path": str(tmp_path / "nowhere")})
    if kind != "table":
        with suppress(api.DqError):
            look(lab)
    assert said(lab)[0] == "unknown"


@pytest.mark.parametrize("child", ["files", "delta"])
def test_a_vacuumed_parent_is_no_crash(lab, tmp_path, child):
    lab.declare("parents", source=(parent := Delta(tmp_path, "parents")).source, columns=COLUMNS, assertions=[FLOOR])
    owner = Delta(tmp_path)
    lab.declare(columns=COLUMNS, assertions=[KNOWN], **{"source": owner.source} if child == "delta" else {})
    parent.append([row(1)])
    look(lab, "parents")
    parent.overwrite([row(1, -5)])
    look(lab, "parents")
    parent.table.vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False)
    owner.append([row(1, 1)])
    result = look(lab)[0] if child == "delta" else lab.ingest("id,n\n1,1\n")
    assert result["reason"] != "unreadable" and said(lab)[0] == "unknown"


def test_a_folder_that_became_a_delta_table_takes_a_new_rule(lab, dq, tmp_path):
    watch(lab, (folder := Folder(tmp_path)).source)
    folder.append([row(1)])
    look(lab)
    watch(lab, (owner := Delta(tmp_path)).source)
    owner.append([row(1)])
    look(lab)
    watch(lab, owner.source, assertions=[FLOOR, FLOOR | {"name": "other", "min": -1}])
    table = lab.table()
    past = retroactive.as_promoted(table.record, table.record.decisions.promotions())
    found = retroactive.judge(lab.project(), table, table.dataset.assertions[1], past)
    assert [each.outcome for each in found] == ["unknown", "pass"]


def test_a_commit_whose_file_was_away_is_judged_when_it_is_back(lab, dq, tmp_path):
    watch(lab, (owner := Delta(tmp_path)).source)
    owner.append([row(1)])
    (file,) = owner.path.rglob("*.parquet")
    file.rename(tmp_path / "away")
    look(lab)
    (tmp_path / "away").rename(file)
    look(lab)
    execute(["backfill", "things"])
    assert said(lab)[0] == "good", said(lab)


@pytest.mark.parametrize("kind", ["delta", "table"])
def test_rename_backup_restore_and_drop(lab, dq, duck, tmp_path, kind):
    owner = Delta(tmp_path)
    source = owner.source if kind == "delta" else table_source()

    def put(*rows):
        owner.overwrite(list(rows)) if kind == "delta" else fill(duck, *rows)

    watch(lab, source, key=["id"])
    put(row(1)), look(lab), put(row(1), row(2, -5)), look(lab)
    dq("rename", "things", "stuff", *WHY)
    (lab.root / "datasets/things.yaml").unlink()
    lab.declare("stuff", source=source, columns=COLUMNS, assertions=[FLOOR], key=["id"])
    assert (said(lab, "stuff")[0], lab.set_aside(name="stuff")["n"].to_list()) == ("blocked", ["-5"])
    dq("backup", tmp_path / "bk")
    put(row(1)), look(lab, "stuff")
    shutil.rmtree(lab.root / "lake"), shutil.rmtree(lab.root / ".dq")
    dq("restore", tmp_path / "bk")
    assert (said(lab, "stuff")[0], lab.set_aside(name="stuff")["n"].to_list()) == ("blocked", ["-5"])
    look(lab, "stuff")
    assert said(lab, "stuff")[0] == "good"
    (lab.root / "datasets/stuff.yaml").unlink()
    dq("drop", "stuff", *WHY)
    assert not [p for p in (lab.root / "lake").rglob("*") if p.is_file() and ("stuff" in str(p) or "things" in str(p))]


def test_a_renamed_parent_is_still_enforced(lab, dq, duck):
    parents(lab, duck, 1)
    watch(lab, table_source(), assertions=[KNOWN])
    fill(duck, row(1, 1))
    look(lab, "parents"), look(lab)
    dq("rename", "parents", "folks", *WHY)
    (lab.root / "datasets/parents.yaml").unlink()
    lab.declare("folks", source=table_source("parents"), columns={"id": INTEGER | {"required": True}})
    watch(lab, table_source(), assertions=[KNOWN | {"to": "folks.id"}])
    fill(duck, row(1, 1), row(2, 9))
    look(lab)
    assert said(lab)[0] == "blocked", lab.state()


def test_a_renamed_parent_keeps_orphans_out_of_silver(lab, dq):
    lab.declare("parents", columns={"id": INTEGER})
    lab.declare(columns=COLUMNS, assertions=[KNOWN], gate={"ceiling": 1})
    lab.ingest("id\n1\n", "parents"), lab.ingest("id,n\n1,1\n")
    dq("rename", "parents", "folks", *WHY)
    (lab.root / "datasets/parents.yaml").unlink()
    lab.declare("folks", columns={"id": INTEGER})
    lab.declare(columns=COLUMNS, assertions=[KNOWN | {"to": "folks.id"}], gate={"ceiling": 1})
    lab.ingest("id,n\n2,1\n3,9\n")
    assert 9 not in lab.column("n"), said(lab)


def test_a_query_does_not_pass_off_no_rows_as_the_table(lab, dq, tmp_path):
    watch(lab, (owner := Delta(tmp_path)).source)
    owner.append([row(1)])
    look(lab)
    owner.overwrite([row(2)])
    owner.table.vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False)
    assert "does not keep the version" in dq("query", "select count(*) from silver.things", code=3).err


def test_the_old_name_collects_nothing_after_a_rename(lab, dq, tmp_path):
    watch(lab, (owner := Delta(tmp_path)).source)
    owner.append([row(1)])
    look(lab)
    dq("rename", "things", "stuff", *WHY)
    with pytest.raises(api.DqError, match="has been renamed"):
        look(lab)


@pytest.mark.parametrize("kind", ["table", "folder"])
def test_the_same_table_under_another_address_is_good_again_after_a_look(lab, duck, tmp_path, kind):
    fill(duck, row(1))
    (folder := Folder(tmp_path)).append([row(1)])
    sources = [folder.source, folder.source | {"path": f"{folder.source['path']}/"}]
    for source in [table_source(), table_source("main.things")] if kind == "table" else sources:
        watch(lab, source)
        look(lab)
        assert said(lab)[0] == "good"


@pytest.mark.parametrize("newest", [[row(1), row(2, -7), row(3, -7)], [row(1), row(2)]], ids=["worse", "mended"])
def test_an_override_of_an_older_version_does_not_cover_the_rows_of_today(lab, dq, duck, newest):
    watch(lab, table_source())
    fill(duck, row(1), row(2, -5))
    (older,) = look(lab)
    fill(duck, *newest), look(lab)
    before = said(lab)
    execute(["override", "things", older["version"], "--for", "1h", *WHY])
    assert said(lab) == before
    look(lab)
    assert said(lab) == before


def test_an_override_does_not_cover_rows_that_came_after_the_last_look(lab, dq, duck):
    watch(lab, table_source())
    fill(duck, row(1), row(2, -5))
    (held,) = look(lab)
    fill(duck, row(1), row(2, -7), row(3, -7))
    execute(["override", "things", held["version"], "--for", "1h", *WHY]), look(lab)
    assert said(lab)[0] == "blocked", said(lab)


def test_a_rule_that_changes_does_not_stretch_an_override_over_later_rows(lab, dq, duck):
    watch(lab, table_source())
    fill(duck, row(1), row(2, -5))
    (held,) = look(lab)
    fill(duck, row(1), row(2, -7), row(3, -7))
    watch(lab, table_source(), assertions=[FLOOR, {"name": "some", "type": "row_count", "min": 1}])
    execute(["override", "things", held["version"], "--for", "1h", *WHY]), look(lab)
    assert said(lab)[0] == "blocked", said(lab)


@pytest.mark.parametrize("first", ["table", "delta"])
@pytest.mark.parametrize("n", [1, -5])
def test_a_source_of_another_kind_is_judged_afresh(lab, dq, duck, tmp_path, first, n):
    owner = Delta(tmp_path)
    kinds = {
        "table": (table_source(), lambda it: fill(duck, it)),
        "delta": (owner.source, lambda it: owner.append([it])),
    }
    (source, put), (other, put_other) = kinds.pop(first), *kinds.values()
    watch(lab, source)
    for id in (1, 2, 3):
        put(row(id)), look(lab)
    put_other(row(7, n)), watch(lab, other)
    assert said(lab)[0] != "good" and not pinned(), said(lab)
    look(lab)
    assert (said(lab)[0], pinned("id")) == ("good" if n > 0 else "blocked", [7] * (n > 0 and first == "table"))
    watch(lab, source), look(lab)
    assert (said(lab)[0], 7 in pinned("id")) == ("good", False)


def test_an_override_in_a_database_counts_only_while_that_is_the_source(lab, dq, duck, tmp_path):
    watch(lab, table_source())
    fill(duck, row(1), row(2, -5))
    dq("override", "things", look(lab)[0]["version"], "--for", "1h", *WHY)
    (owner := Delta(tmp_path)).append([row(7)])
    watch(lab, owner.source), look(lab)
    with later(hours=3):
        assert said(lab)[0] == "good", said(lab)
        watch(lab, table_source()), look(lab)
        assert said(lab)[0] == "blocked", said(lab)
