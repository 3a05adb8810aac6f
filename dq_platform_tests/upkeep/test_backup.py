import shutil
from unittest.mock import patch

import pytest

from dq_platform.maintenance import backup
from dq_platform_tests.support import HEADER, OPEN_GATE, USUAL_SIZE, rows

WHY = ("--reason", "because")
ASKED = [("verdicts", "things"), ("audit",), ("query", "from silver.things order by id"), ("quarantine", "things")]


def answers(lab, dq):
    return [lab.state(), *(dq(*asked, "--json").lines for asked in ASKED)]


@pytest.fixture
def held(lab):
    lab.payments(USUAL_SIZE, gate=OPEN_GATE)
    lab.ingest(HEADER + rows([1]) + rows([2], currency="XQZ"))
    return lab.ingest(HEADER + rows([3], "900.00"))["version"]


def lose_everything(lab):
    for folder in ("lake", ".dq"):
        shutil.rmtree(lab.root / folder)


@pytest.mark.slow
def test_a_project_moves_to_s3_and_postgresql_and_back_whole(lab, dq, held, bucket, postgres_url):
    before = answers(lab, dq)
    dq("backup", "first")
    lose_everything(lab)
    lab.configure(lake=f"s3://{bucket.name}/lake", state=postgres_url)
    dq("restore", "first")
    assert answers(lab, dq) == before
    dq("override", "things", held, "--for", "1h", *WHY)
    before = answers(lab, dq)
    dq("backup", f"s3://{bucket.name}/second/")
    lab.configure(lake="lake", state=None)
    dq("restore", f"s3://{bucket.name}/second")
    assert (answers(lab, dq), lab.column("id")) == (before, ["P1", "P3"])
    dq("audit", "verify")


def test_a_lake_that_is_ahead_of_the_record_is_cut_back_to_it(lab, dq, held):
    before = answers(lab, dq)
    shutil.copytree(lab.root / "lake", lab.root / "behind")
    dq("backup", "record", "--record-only")
    dq("override", "things", held, "--for", "1h", *WHY)
    files = [lab.file(HEADER + rows([number])) for number in range(10, 22)]
    for file in files:
        lab.ingest(file)
    dq("backup", "newer", "--record-only")
    shutil.copytree(lab.root / "lake", lab.root / "replica")
    lose_everything(lab)
    assert "--lake" in dq("restore", "record", code=2).err
    assert "behind the record" in dq("restore", "newer", "--lake", "behind", code=2).err
    dq("restore", "record", "--lake", "replica")
    assert answers(lab, dq) == before
    lab.ingest(files[0])
    assert lab.column("id") == ["P1", "P10"]
    dq("audit", "verify")


def test_a_held_version_that_was_judged_again_since_the_backup_is_judged_once_more(lab, dq):
    lab.payments()
    lab.ingest(file := lab.file(HEADER + rows([1]) + rows([2], currency="XQZ")))
    dq("backup", "record", "--record-only")
    lab.ingest(file)
    shutil.copytree(lab.root / "lake", lab.root / "replica")
    lose_everything(lab)
    dq("restore", "record", "--lake", "replica")
    assert (dq("quarantine", "things", "--json").lines, lab.state()["state"]) == ([], "unknown")
    dq("backfill", "things", code=1)
    assert (len(lab.set_aside()), lab.state()["state"]) == (1, "blocked")


def test_what_is_missing_is_not_passed_over(lab, dq, held):
    dq("backup", "record", "--record-only")
    shutil.rmtree(lab.root / "lake/bronze")
    assert "2 files of bronze" in dq("backup", "first", code=1).err
    for file in lab.root.glob("lake/silver/**/_staged/**/*.parquet"):
        file.unlink()
    assert "this is no backup" in dq("backup", "second", code=3).err
    shutil.rmtree(lab.root / ".dq")
    assert "another state database" in dq("doctor", code=1).out
    assert "state database is empty" in dq("backup", "third", code=3).err
    (lab.root / "lake").rename(lab.root / "replica")
    assert "behind the record" in dq("restore", "record", "--lake", "replica", code=2).err


def test_nothing_is_overwritten_and_a_damaged_or_broken_restore_can_be_tried_again(lab, dq, held):
    before = answers(lab, dq)
    dq("backup", "saved")
    for command, why in (
        (("backup", "saved"), "not empty"),
        (("backup", "lake/in"), "inside"),
        (("restore", "saved"), "overwrites nothing"),
        (("restore", "datasets"), "no backup"),
    ):
        assert why in dq(*command, code=2).err
    lose_everything(lab)
    (file, *_) = lab.root.glob("saved/lake/bronze/**/*.csv")
    file.write_bytes((whole := file.read_bytes()).replace(b"P", b"Q"))
    assert "not as it was" in dq("restore", "saved", code=3).err
    file.write_bytes(whole)
    with patch.object(backup, "copy_record", side_effect=OSError):
        dq("restore", "saved", code=3)
    dq("restore", "saved")
    assert answers(lab, dq) == before
