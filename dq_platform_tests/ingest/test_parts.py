"""A delivery of many files is one version, from the source to silver."""

import io
import shutil
import zipfile
from datetime import date

import boto3
import pytest

from dq_platform_tests.support import OPEN_GATE, PAIR, TEXT, WHY, floor


def parts(lab, folder, *contents):
    files = [lab.file(f"id,n\n{rows}", f"{folder}/part-{at}.csv") for at, rows in enumerate(contents)]
    return files[0].parent


def test_a_snapshot_in_parts_is_taken_whole_and_only_when_it_is_complete(lab, daemon, drop):
    lab.declare(columns=PAIR, mode="replace")
    folder = parts(lab, "landing/things/export", "1,1\n", "2,2\n", "3,3\n")
    assert daemon.tick() == []
    (folder / "_temporary").mkdir()
    drop("export/_SUCCESS", "")
    assert daemon.tick() == daemon.tick("sweeper") == []
    (folder / "_temporary").rmdir()
    assert [run.success for run in daemon.run()] == [True]
    assert (lab.pairs(), len(set(lab.column("source_file_id"))), daemon.tick()) == ([(1, 1), (2, 2), (3, 3)], 1, [])


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_a_part_that_comes_late_is_served_with_the_others_and_none_twice(lab, daemon, drop, mode):
    lab.declare(columns=PAIR, mode=mode)
    parts(lab, "landing/things/export", "1,1\n", "2,2\n")
    drop("export/_SUCCESS", "")
    daemon.run()
    drop("export/part-9.csv", "id,n\n3,3\n")
    daemon.run()
    assert (lab.pairs(), lab.state()["state"]) == ([(1, 1), (2, 2), (3, 3)], "good")


def test_a_manifest_says_when_a_folder_is_complete(lab, daemon, drop):
    lab.declare(columns=PAIR, source={"delivery": "folder", "ready_when": {"manifest": "manifest.json"}})
    drop("monday/manifest.json", '["a.csv", "b.csv"]')
    drop("monday/a.csv", "id,n\n1,1\n")
    assert daemon.tick() == []
    drop("monday/b.csv", "n,id\n20,2\n")
    daemon.run()
    assert lab.pairs() == [(1, 1), (2, 20)]


def test_equal_files_in_two_partition_folders_are_two_versions_and_survive_a_new_table(lab, dq, daemon, drop):
    columns = {"sku": TEXT, "dt": {"type": "date", "required": True}}
    lab.declare(columns=columns)
    for day in (1, 2):
        drop(f"dt=2026-01-0{day}/stock.csv", "sku\na\n")
    daemon.run()
    assert sorted(lab.column("dt")) == [date(2026, 1, 1), date(2026, 1, 2)]
    shutil.rmtree(lab.root / "landing")
    lab.declare(columns=columns, schema_v="v2")
    dq("backfill", "things", "--from", "v1")
    assert sorted(lab.column("dt")) == [date(2026, 1, 1), date(2026, 1, 2)]


def zipped(lab, folder):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for file in sorted(folder.iterdir()):
            archive.write(file, file.name)
    return lab.file(content.getvalue(), "export.zip")


@pytest.mark.parametrize("as_zip", [False, True], ids=["folder", "zip"])
def test_results_name_the_file_and_its_line(engine_lab, as_zip):
    lab = engine_lab
    lab.declare(columns=PAIR, key=["id"], gate=OPEN_GATE, assertions=[floor(0)])
    folder = parts(lab, "export", "1,1\n2,2\n", "3,3\n4,-4\n1,1\n")
    delivery = zipped(lab, folder) if as_zip else folder
    for result in (lab.check(delivery), lab.ingest(delivery)):
        assert result["first_lines"] == {"DUPLICATE_KEY": ["part-1.csv line 4"], "FLOOR": ["part-1.csv line 3"]}
    assert lab.pairs() == [(1, 1), (2, 2), (3, 3)]


def test_one_bad_part_holds_them_all(lab):
    lab.declare(columns=PAIR | {"n": PAIR["n"] | {"required": True}})
    folder = parts(lab, "export", "1,1\n")
    lab.file("id\n2\n", "export/part-1.csv")
    assert (lab.ingest(folder)["decision"], lab.pairs()) == ("held", [])


def test_the_same_parts_under_other_names_are_a_repeat(lab):
    lab.declare(columns=PAIR)
    first = lab.ingest(parts(lab, "a", "1,1\n", "2,2\n"))["version"]
    assert (lab.ingest(parts(lab, "b", "2,2\n", "1,1\n"))["version"], lab.pairs()) == (first, [(1, 1), (2, 2)])


@pytest.mark.parametrize(
    ("first", "second"), [("a", "b"), ("a/part-0.csv", "b"), ("a", "b/part-0.csv")], ids=["grown", "around", "inside"]
)
def test_a_file_that_is_served_is_not_served_again_as_part_of_another_delivery(lab, dq, first, second):
    lab.declare(columns=PAIR)
    parts(lab, "a", "1,1\n", "2,2\n")
    parts(lab, "b", "1,1\n", "2,2\n", "3,3\n")
    served = lab.ingest(lab.root / first)["version"]
    before, told = lab.pairs(), f"part-0.csv is already served, in version {served}"
    for command in ("check", "ingest"):
        assert told in " ".join(dq(command, "things", second, code=1).out.split())
    assert lab.pairs() == before
    dq("retract", "things", served, *WHY)
    dq("ingest", "things", second)
    assert lab.column("id") == ([1, 2, 3] if second == "b" else [1])


def test_parts_without_rows_may_be_in_every_delivery(lab):
    lab.declare(columns=PAIR)
    for n in (1, 2):
        lab.ingest(parts(lab, f"day{n}", "", f"{n},{n}\n"))
    assert lab.pairs() == [(1, 1), (2, 2)]


@pytest.mark.slow
def test_the_markers_event_brings_the_whole_folder_from_s3(lab, daemon, bucket):
    queue = boto3.resource("sqs").create_queue(QueueName=bucket.name)
    lab.declare(columns=PAIR, mode="replace", source={"path": f"s3://{bucket.name}/in"})
    lab.configure(sensors={"queue": queue.url, "quiet": "1s"})
    events = [{"QueueArn": queue.attributes["QueueArn"], "Events": ["s3:ObjectCreated:*"]}]
    bucket.Notification().put(NotificationConfiguration={"QueueConfigurations": events})
    for n in (1, 2):
        bucket.put_object(Key=f"in/export/part-{n}.csv", Body=f"id,n\n{n},{n}\n")
    assert daemon.tick("dq_sources") == []
    bucket.put_object(Key="in/export/_SUCCESS", Body="")
    daemon.run("dq_sources")
    assert (lab.pairs(), daemon.tick("dq_sources")) == ([(1, 1), (2, 2)], [])


@pytest.mark.parametrize(
    ("names", "waits"),
    [(["000000_0", "000001_0"], True), (["a.csv", "b.csv"], False), (["k=1/0.csv", "k=2/0.csv"], False)],
)
@pytest.mark.parametrize("looks_early", [False, True])
def test_a_marked_folder_is_one_snapshot_whatever_its_files_are_called(lab, daemon, drop, names, waits, looks_early):
    lab.declare(columns=PAIR, mode="replace")
    for n, name in enumerate(names):
        drop(f"export/{name}", f"id,n\n{n},{n}\n")
    if looks_early:
        assert (daemon.run() == []) == waits
    drop("export/_SUCCESS", "")
    daemon.run()
    assert (lab.pairs(), daemon.tick()) == ([(0, 0), (1, 1)], [])


def test_a_snapshot_that_is_written_again_with_fewer_parts_is_taken_and_one_that_is_cleared_away_is_not(
    lab, daemon, drop
):
    lab.declare(columns=PAIR, mode="replace")
    folder = parts(lab, "landing/things/export", "1,1\n", "2,2\n")
    drop("export/_SUCCESS", "")
    daemon.run()
    (folder / "part-1.csv").unlink()
    assert daemon.tick() == []
    drop("export/_SUCCESS", "")
    daemon.run()
    assert (lab.pairs(), daemon.tick()) == ([(1, 1)], [])


@pytest.mark.parametrize("then", ["a new table", "a copy of the source"])
@pytest.mark.parametrize("key", [{"key": ["id"]}, {}], ids=["keyed", "keyless"])
def test_a_late_part_that_was_retracted_stays_away(lab, daemon, drop, key, then):
    lab.declare(columns=PAIR, **key)
    folder = parts(lab, "landing/things/export", "1,1\n", "2,2\n")
    drop("export/_SUCCESS", "")
    daemon.run()
    drop("export/part-9.csv", "id,n\n3,3\n")
    daemon.run()
    lab.retract(lab.state()["version"])
    if then == "a new table":
        lab.declare(columns=PAIR, schema_v="v2", **key)
    else:
        for file in folder.iterdir():
            file.touch()
    assert [run.success for run in daemon.run()] == [True]
    assert (lab.pairs(), lab.state()["state"], daemon.tick()) == ([(1, 1), (2, 2)], "good", [])


def test_a_retracted_folder_with_one_part_corrected_is_taken_whole(lab, daemon, drop):
    lab.declare(columns=PAIR)
    parts(lab, "landing/things/export", "1,1\n", "2,999\n")
    drop("export/_SUCCESS", "")
    daemon.run()
    lab.retract(lab.state()["version"])
    drop("export/part-1.csv", "id,n\n2,2\n")
    daemon.run()
    assert lab.pairs() == [(1, 1), (2, 2)]


@pytest.mark.parametrize(
    ("named", "known_by"),
    [("export", "aliases"), ("export/E-Mail=secret a", "aliases"), ("export.zip", "aliases"), ("export", "path")],
)
def test_private_values_in_folder_names_are_not_shown(lab, dq, named, known_by):
    lab.declare(columns=PAIR | {"contact": TEXT | {"pii": True, known_by: ["e-mail"]}}, gate=OPEN_GATE)
    for who in "ab":
        parts(lab, f"export/E-Mail=secret {who}", "1,1\n2,x\n")
    shutil.make_archive(str(lab.root / "export"), "zip", lab.root / "export")
    replies = [dq(command, "things", named, "--json") for command in ("check", "ingest")]
    replies += [dq(command, "things") for command in ("verdicts", "quarantine", "state")]
    logs = [file.read_text() for file in lab.root.glob(".dq/logs/*")]
    assert "secret a" in lab.column("contact")
    assert "secret" not in "".join([*(each.out + each.err for each in replies), *logs])
    assert "E-Mail=***1" in replies[1].out
