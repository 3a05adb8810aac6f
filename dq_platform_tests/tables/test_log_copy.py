"""Commits to a table on S3 are made on a copy of its log. delta-rs, on the table itself, says what they did."""

import tempfile
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable

from dq_platform.tables import delta, log_copy
from dq_platform.tables.delta import DeltaStore, Overtaken
from dq_platform_tests.stores.proxy import proxying
from dq_platform_tests.support import PAIR, WHY

pytestmark = [pytest.mark.slow, pytest.mark.system]


@pytest.fixture
def runner(lab, bucket):
    """One that lives on, of a table with the ids 0 and 1."""
    lab.configure(lake=f"s3://{bucket.name}/lake")
    lab.declare(columns=PAIR, key=["id"])
    lab.ingest("id,n\n0,0\n")
    (runner := lab.runner()).ingest(lab.listed("id,n\n1,1\n"))
    return runner


def theirs(runner):
    return DeltaTable(runner.table.location.url, storage_options=runner.table.location.storage_options)


def ids(runner):
    return sorted(pl.DataFrame(theirs(runner).scan())["id"])


@pytest.mark.parametrize("hint", [None, b"{", b"[]", b'{"version": 50}'])
def test_others_read_its_checkpoints_and_it_reads_theirs(lab, runner, bucket, hint):
    versions = [runner.ingest(lab.listed(f"id,n\n{n},1\n")).as_json()["version"] for n in range(2, 11)]
    log = runner.table.location / "_delta_log"
    for number in range(9):  # only the checkpoint has these now
        (log / f"{number:020}.json").delete()
    assert ids(runner) == list(range(11))
    lab.retract(versions[0])
    theirs(runner).create_checkpoint()
    if hint:
        (log / "_last_checkpoint").write(hint)
    assert runner.ingest(lab.listed("id,n\n2,2\n11,1\n")).as_json()["rows"]["valid"] == 2
    (log / "_last_checkpoint").delete()
    assert ids(runner) == list(range(12))


@pytest.mark.parametrize("lost", ["*", "*0.json", "*1.json"])
@pytest.mark.parametrize("is_open", [False, True])
def test_no_row_goes_with_the_copy(lab, runner, lost, is_open):
    store = runner.table.store
    assert not is_open or store._log.version() == 1
    files = list(Path(store._copy.location.uri, "_delta_log").glob(lost))
    assert files
    for file in files:
        file.unlink()
    for number in (2, 3):
        runner.ingest(lab.listed(f"id,n\n{number},2\n"))
    assert ids(runner) == [0, 1, 2, 3]


def test_an_erasure_removes_the_copies_that_others_have_left(lab, dq, runner, tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))

    def found():
        return any(b"7654321" in file.read_bytes() for file in folder.rglob("*.json"))

    lab.ingest("id,n\n7654321,2\n")
    left = DeltaStore(runner.table.location)
    assert (left.version, found()) == (2, True)
    dq("erase", "things", "--where", "id = 7654321", *WHY)
    assert not found()


def test_a_commit_never_replaces_another_writers(runner):
    store = runner.table.store
    theirs(runner).delete("id = 0")
    with pytest.raises(Overtaken):
        store.write([], store.schema, [], keeps_rows=True, removed=store.files, judgement=7)
    assert ids(runner) == [1]


def test_a_commit_whose_answer_is_lost_counts_once(lab, runner, moto_server, monkeypatch):
    def is_commit(request):
        return request.method == "PUT" and "_delta_log" in request.path

    with proxying(moto_server) as proxy, monkeypatch.context() as patches:
        patches.setenv("AWS_ENDPOINT_URL", proxy.url)
        proxy.start(lambda request: is_commit(request) and sum(map(is_commit, proxy.seen)) == 1 and "reset")
        assert lab.ingest("id,n\n2,2\n")["decision"] == "promoted"
        assert sum(map(is_commit, proxy.seen)) == 2
    assert (ids(runner), theirs(runner).version(), lab.state()["state"]) == ([0, 1, 2], 2, "good")


@pytest.mark.parametrize("lost", ["all", "the newest", "the oldest"])
def test_a_copy_that_loses_files_before_it_is_opened_is_not_believed(runner, monkeypatch, lost):
    real = delta.open_table

    def opened(place, *more):
        if place.is_local and lost == "all":  # as by an erasure in another process
            log_copy.remove_copies(runner.table.location)
        elif place.is_local:
            delta.log_file(place, int(lost == "the newest")).delete()
        return real(place, *more)

    monkeypatch.setattr(delta, "open_table", opened)
    store = DeltaStore(runner.table.location)
    assert (store.version, len(store.files)) == (1, 2)


@pytest.mark.parametrize("command", [("rename", "things", "items"), ("drop", "things")], ids=["rename", "drop"])
def test_the_copy_that_a_killed_process_left_goes_with_the_name(lab, dq, bucket, command):
    lab.configure(lake=f"s3://{bucket.name}/lake")
    for schema_v in ("v1", "v2"):
        lab.declare(columns=PAIR, schema_v=schema_v)
        lab.ingest("id,n\n1,1\n")
    left = [log_copy.LogCopy(lab.project().lake.silver(record)) for record in ("things", "things@v2")]
    (lab.root / "datasets/things.yaml").unlink()
    lab.declare("items", columns=PAIR, schema_v="v2")
    dq(*command, *WHY)
    assert [each.location.walk() for each in left] == [{}, {}]
