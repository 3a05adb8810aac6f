"""Sources that are edited, moved or retracted from after rows have been served."""

import os
import shutil
import sqlite3
import time
from contextlib import closing
from unittest.mock import ANY

import pytest

from dq_platform.ingest.sources import SourceFolder
from dq_platform_tests.support import INTEGER, PAIR, TEXT, WHY

pytestmark = [pytest.mark.slow, pytest.mark.system]
ALL = dict.fromkeys(("id", "n", "seq"), INTEGER)
MERGE = {"mode": "merge", "merge": {"order_by": "seq"}}


@pytest.fixture
def shop(lab, monkeypatch):
    monkeypatch.setenv("SHOP_URL", "sqlite:///shop.db")
    with closing(sqlite3.connect(lab.root / "shop.db", isolation_level=None)) as connection:
        connection.execute("create table t (id, n, seq)")
        connection.execute("insert into t values (1, 1, 10), (2, 2, 20), (3, 3, 30), (4, 4, 40), (5, 5, 50)")
        yield connection


def sql(lab, query="select * from t", columns=ALL, cursor="seq", key=("id",), **more):
    source = {"type": "sql", "connection_url_env": "SHOP_URL", "query": query, "cursor": {"column": cursor}}
    lab.declare(source=source, key=list(key), columns=columns, **more)


def put(lab, name, text, age):
    os.utime(path := lab.file(text, name), (time.time() - age,) * 2)
    return path


def served(lab, column="id"):
    assert lab.state()["state"] == "good"
    return sorted(lab.column(column))


def test_a_filter_does_not_drop_a_hard_delete(lab, dq, shop):
    sql(lab, **MERGE), dq("run", "things")
    sql(lab, **MERGE, processors=[{"type": "filter_rows", "column": "id", "operator": ">", "value": 1}])
    shop.execute("delete from t where id = 1"), dq("run", "things", "--compare")
    assert served(lab) == [2, 3, 4, 5]


def hourly(lab, zone, **more):
    columns = {"at": {"type": "timestamp", "timezone": zone}, "n": INTEGER, "seq": INTEGER}
    sql(lab, "select printf('2026-01-15 %02d:00:00', id) as at, n, seq from t", columns, key=["at"], **more)


def test_another_timezone_for_the_key_waits_until_all_versions_are_read_again(lab, dq, shop):
    hourly(lab, "UTC"), dq("run", "things"), hourly(lab, "America/New_York")
    assert "`dq reprocess things` of all versions" in dq("run", "things", "--compare", code=2).err
    dq("reprocess", "things", *WHY), dq("run", "things", "--compare")
    assert served(lab, "n") == [1, 2, 3, 4, 5]


def test_hard_deletes_cannot_be_read_again_under_another_timezone(lab, dq, shop):
    hourly(lab, "UTC", **MERGE), dq("run", "things")
    shop.execute("delete from t where id = 2"), dq("run", "things", "--compare"), hourly(lab, "Europe/Paris", **MERGE)
    assert "hard deletes" in dq("reprocess", "things", *WHY, code=2).err
    hourly(lab, "Europe/Paris", **MERGE, schema_v="v2")
    assert "hard deletes" in dq("backfill", "things", "--from", "v1", code=2).err
    dq("run", "things")
    assert served(lab, "n") == [1, 3, 4, 5]


def test_an_update_is_not_lost_when_the_order_gets_another_timezone(lab, dq, shop):
    def declare(zone):
        sql(lab, columns=PAIR | {"seq": {"type": "timestamp", "timezone": zone}}, **MERGE)

    shop.execute("update t set seq = '2026-01-15 10:00:00'"), declare("UTC"), dq("run", "things")
    declare("Asia/Tokyo"), shop.execute("update t set n = 9, seq = '2026-01-15 12:00:00' where id = 1")
    dq("run", "things", code=2), dq("reprocess", "things", *WHY), dq("run", "things")
    assert served(lab, "n") == [2, 3, 4, 5, 9]


def test_a_query_that_is_changed_back_brings_its_rows_back(lab, dq, shop):
    sql(lab, **MERGE), dq("run", "things")
    sql(lab, "select * from t where id > 1", **MERGE), dq("run", "things", "--compare")
    assert served(lab) == [2, 3, 4, 5]
    sql(lab, **MERGE), dq("run", "things")
    assert served(lab) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("settings", [{}, MERGE], ids=["append", "merge"])
def test_retracted_rows_do_not_come_with_the_next_extract(lab, dq, shop, settings):
    sql(lab, **settings), dq("run", "things"), shop.execute("insert into t values (6, 6, 55), (8, 8, 60)")
    dq("retract", "things", dq("run", "things", "--json").lines[-1]["version"], *WHY), dq("run", "things")
    shop.execute("insert into t values (7, 7, 60)"), dq("run", "things", "--compare")
    assert served(lab) == [1, 2, 3, 4, 5, 7]
    sql(lab, **settings, schema_v="v2"), dq("backfill", "things", "--from", "v1"), dq("run", "things", "--compare")
    assert served(lab) == [1, 2, 3, 4, 5, 7]
    dq("run", "things", "--again")
    assert served(lab) == [1, 2, 3, 4, 5, 6, 7, 8]
    sql(lab, **settings, schema_v="v3"), dq("run", "things")
    assert served(lab) == [1, 2, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize("settings", [{}, MERGE], ids=["append", "merge"])
def test_a_retraction_takes_the_cursor_back_and_lets_mended_rows_come(lab, dq, shop, settings):
    sql(lab, columns=ALL | {"n": TEXT}, **settings), shop.execute("update t set n = 'x'"), dq("run", "things")
    shop.execute("insert into t values (6, '1.1', 55), (7, 'y', 60), (8, 'z', 999999)")
    dq("retract", "things", dq("run", "things", "--json").lines[-1]["version"], *WHY)
    shop.executescript(
        "update t set n = '1.10' where id = 6; alter table t add more; insert into t values (9, 'x', 70, 1)"
    )
    dq("run", "things")
    assert served(lab) == [1, 2, 3, 4, 5, 6, 9]


def test_a_retracted_first_extract_stays_out_until_it_is_asked_for_again(lab, dq, shop):
    sql(lab, "select *, x'ff00' as picture from t")
    dq("retract", "things", dq("run", "things", "--json").lines[-1]["version"], *WHY)
    assert (dq("run", "things", "--json").lines, lab.column("id")) == ([], [])
    dq("run", "things", "--again")
    assert served(lab) == [1, 2, 3, 4, 5]


def test_an_old_snapshot_that_is_renamed_has_not_come_again_but_one_that_is_sent_again_has(lab, dq):
    lab.declare(columns=PAIR, mode="replace")
    old = put(lab, "landing/things/jan.csv", "id,n\n1,1\n", 9000)
    put(lab, "landing/things/feb.csv", "id,n\n1,2\n", 5000), dq("run", "things")
    old.rename(old.with_name("jan-old.csv")), dq("run", "things")
    assert served(lab, "n") == [2]
    shutil.copy2(old.with_name("jan-old.csv"), old.with_name("mar.csv")), dq("run", "things")
    assert served(lab, "n") == [1]


@pytest.mark.parametrize("is_retracted", [False, True])
def test_the_parts_in_a_source_that_is_moved_stay_the_versions_that_they_were(lab, dq, is_retracted):
    def take(age, folder, **parts):
        for name, text in parts.items():
            put(lab, f"a/{folder}/{name.replace('part', 'part-')}", text, age - 100 * (name == "_SUCCESS"))
        return dq("run", "things", "--json").lines[-1]["version"]

    spec = {"columns": PAIR, "key": ["id"], "mode": "merge"}
    lab.declare(**spec, source={"path": "a"}), take(9000, "run1", part0="id,n\n1,1\n", _SUCCESS="")
    late = take(7000, "run1", part1="id,n\n2,2\n")
    take(6000, "run2", part0="id,n\n1,9\n", _SUCCESS="")
    if is_retracted:
        lab.retract(late)
    (lab.root / "a").rename(lab.root / "b"), lab.declare(**spec, source={"path": "b"})
    dq("run", "things", code=int(is_retracted))
    assert served(lab, "n") == [2] * (not is_retracted) + [9]


@pytest.mark.parametrize("settings", [{}, MERGE], ids=["append", "merge"])
def test_retracted_rows_stay_out_of_a_new_table_that_reads_the_source_from_its_start(lab, dq, shop, settings):
    sql(lab, **settings), dq("run", "things"), shop.execute("insert into t values (6, 6, 50), (8, 8, 60)")
    dq("retract", "things", dq("run", "things", "--json").lines[-1]["version"], *WHY)
    shop.execute("insert into t values (7, 7, 70)")
    sql(lab, **settings, schema_v="v2"), dq("run", "things", "--compare")
    assert served(lab) == [1, 2, 3, 4, 5, 7]


@pytest.mark.parametrize("edit", [{"description": "edited"}, {"schema_v": "v2"}])
def test_a_retracted_snapshot_of_a_query_stays_out_after_an_edit(lab, dq, shop, edit):
    spec = {"source": {"type": "sql", "connection_url_env": "SHOP_URL", "query": "select * from t"}, "mode": "replace"}
    lab.declare(columns=ALL, **spec), dq("run", "things"), shop.execute("update t set n = 0")
    dq("retract", "things", dq("run", "things", "--json").lines[-1]["version"], *WHY)
    lab.declare(columns=ALL, **spec, **edit)
    assert dq("run", "things", "--json", code=1).lines[-1]["reason"] == "retracted"
    assert 0 not in lab.column("n")
    dq("run", "things", "--again"), dq("run", "things")
    assert served(lab, "n") == [0] * 5


@pytest.fixture(params=["disk", "s3"])
def snapshots(request, lab):
    """Writes a snapshot that is newer than the one before, and gives the folder that they are in."""
    bucket, ages = request.param == "s3" and request.getfixturevalue("bucket"), iter(range(9000, 0, -1000))

    def write(name, n):
        if not bucket:
            return put(lab, f"landing/{name}", f"id,n\n1,{n}\n", next(ages)) and "landing"
        time.sleep(1.05)  # S3's times are whole seconds
        return bucket.put_object(Key=f"landing/{name}", Body=f"id,n\n1,{n}\n") and f"s3://{bucket.name}/landing"

    return write


def test_an_older_snapshot_that_a_wider_pattern_finds_is_not_served(lab, dq, snapshots):
    snapshots("old-1.csv", 1)
    folder = snapshots("new-2.csv", 2)
    lab.declare(columns=PAIR, mode="replace", source={"path": f"{folder}/new-*.csv"}), dq("run", "things")
    lab.declare(columns=PAIR, mode="replace", source={"path": f"{folder}/*.csv"})
    assert [each["reason"] for each in dq("run", "things", "--json", code=1).lines] == ["superseded"]
    assert served(lab, "n") == [2]


@pytest.mark.parametrize("by", ["run", "daemon"])
def test_the_newest_snapshot_of_each_path_is_served_when_the_path_changes(lab, dq, drop, snapshots, request, by):
    (folder,) = {snapshots(name, n) for n, name in enumerate(["b/0.csv", "a/1.csv", "a/2.csv", "a/3.csv"])}
    for step, (path, n) in enumerate([("a", 2), ("b", 0), ("a", 2), ("a", 2), ("b", 0)]):
        lab.declare(columns=PAIR, mode="replace", source={"path": f"{folder}/{path}"})
        dq("run", "things") if by == "run" else request.getfixturevalue("daemon").reloaded().run()
        if not step:
            lab.retract(lab.state()["version"])
        assert served(lab, "n") == [n]
    assert dq("run", "things", "--json").lines == []


@pytest.mark.parametrize("by", ["run", "sweeper"])
def test_a_sink_is_refilled_when_an_earlier_lake_and_state_are_back(lab, dq, postgres_url, request, by):
    lab.declare(columns=PAIR, sinks=[{"type": "file", "path": "out.csv"}])
    dq("ingest", "things", lab.file("id,n\n1,1\n")), (lab.root / "landing/things").mkdir(parents=True)
    lab.configure(lake="other", state=postgres_url), dq("ingest", "things", lab.file("id,n\n2,2\n"))
    lab.configure(lake="lake", state=None)
    dq("run", "things") if by == "run" else request.getfixturevalue("daemon").run("sweeper")
    assert (lab.root / "out.csv").read_text("utf-8-sig") == "id,n\n1,1\n"


def follow(lab, dq, path):
    lab.declare(columns=PAIR, mode="replace", source={"path": path}), dq("run", "things", code=ANY)
    assert dq("run", "things", "--json").lines == []
    return served(lab, "n")


def test_the_newest_snapshot_that_a_pattern_matches_is_served(lab, dq):
    put(lab, "in/eu-1.csv", "id,n\n1,1\n", 9000), put(lab, "in/us-2.csv", "id,n\n1,2\n", 5000)
    assert [follow(lab, dq, f"in/{each}.csv") for each in ("us-*", "*", "eu-*", "*")] == [[2], [2], [1], [2]]


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_younger_file_from_elsewhere_does_not_keep_the_snapshots_of_a_new_path_out(lab, dq, by_hand):
    put(lab, "real/1.csv", "id,n\n1,1\n", 9000), put(lab, "real/2.csv", "id,n\n1,2\n", 5000)
    put(lab, "trial/1.csv", "id,n\n1,1\n", 10), follow(lab, dq, "trial")
    by_hand and dq("ingest", "things", lab.file("id,n\n1,99\n"))
    assert follow(lab, dq, "real") == [2]


def test_a_query_whose_names_are_mended_is_not_taken_for_its_retracted_snapshot(lab, dq, shop):
    def run(query):
        source = {"type": "sql", "connection_url_env": "SHOP_URL", "query": query}
        lab.declare(columns=ALL, mode="replace", source=source)
        return dq("run", "things", "--json").lines[-1]["version"]

    dq("retract", "things", run("select id, n as seq, seq as n from t"), *WHY), run("select id, n, seq from t")
    assert served(lab, "n") == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("settings", [{}, MERGE], ids=["append", "merge"])
def test_a_new_table_has_the_rows_of_the_old_whichever_overlap_a_retracted_extract_had(lab, dq, shop, settings):
    sql(lab, **settings), dq("run", "things")
    shop.executescript("alter table t add note default 'x'; insert into t values (6, 6, 60, 'y')")
    wrong = dq("run", "things", "--json").lines[0]["version"]
    shop.execute("insert into t values (7, 7, 70, 'z')"), dq("run", "things"), dq("retract", "things", wrong, *WHY)
    sql(lab, **settings, schema_v="v2"), dq("run", "things", "--compare")
    assert served(lab) == [1, 2, 3, 4, 5, 7]


def test_a_pattern_that_matches_the_same_files_undoes_no_correction_and_no_dismissal(lab, dq):
    put(lab, "in/1.csv", "id,n\n1,1\n", 9000), follow(lab, dq, "in"), dq("ingest", "things", lab.file("id,n\n1,7\n"))
    assert follow(lab, dq, "in/*.csv") == [7]
    put(lab, "in/2.csv", "id,n\n1,x\n", 5000), dq("run", "things", code=1)
    dq("dismiss", "things", lab.state()["version"], *WHY), put(lab, "b/3.csv", "id,n\n1,3\n", 7000)
    assert [follow(lab, dq, path) for path in ("in", "b", "in")] == [[7], [3], [1]]


def test_an_older_snapshot_that_is_swapped_in_for_the_served_one_is_served(lab, dq):
    put(lab, "spare/all.csv", "id,n\n1,1\n", 9000), put(lab, "in/all.csv", "id,n\n1,2\n", 5000), follow(lab, dq, "in")
    (lab.root / "in").rename(lab.root / "bad"), (lab.root / "spare").rename(lab.root / "in")
    assert follow(lab, dq, "in") == [1]


def test_a_snapshot_on_s3_that_loses_its_youngest_part_is_served(lab, dq, bucket):
    lab.declare(columns=PAIR, mode="replace", source={"path": f"s3://{bucket.name}/in"})
    for name, text in {"part-0.csv": "id,n\n1,1\n", "part-1.csv": "id,n\n2,2\n", "_SUCCESS": ""}.items():
        time.sleep(1.05), bucket.put_object(Key=f"in/export/{name}", Body=text)
    dq("run", "things"), bucket.Object("in/export/part-1.csv").delete(), time.sleep(1.05)
    bucket.put_object(Key="in/export/_SUCCESS", Body=""), dq("run", "things")
    assert served(lab) == [1]


def test_a_table_that_has_noted_no_path_follows_a_change_of_it(lab, dq, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(SourceFolder, "note_path", lambda self: None)  # as in 0.1.0
        put(lab, "a/1.csv", "id,n\n1,1\n", 9000), put(lab, "b/1.csv", "id,n\n1,2\n", 5000)
        assert (follow(lab, dq, "a"), follow(lab, dq, "b")) == ([1], [2])
    assert follow(lab, dq, "a") == [1]
