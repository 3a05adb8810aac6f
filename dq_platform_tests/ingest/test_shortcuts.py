"""What is remembered or done together to save time gives the answers that reading everything afresh gives."""

import gzip
import hashlib
import os
import random
import shutil
from unittest.mock import patch

import polars as pl
import pytest
from deltalake import DeltaTable

from dq_platform import limits
from dq_platform.actions import holds
from dq_platform.ingest import promotion, staging
from dq_platform.lake import s3_memory
from dq_platform.lake.delivery import DeliveredFile
from dq_platform.lake.location import Location
from dq_platform.maintenance.tidying import tidy
from dq_platform.model.errors import DqError, Unreadable
from dq_platform.readers.delivery import open_delivery
from dq_platform.readers.spans import one_by_one
from dq_platform.record.renaming import rename_facts
from dq_platform.sinks import shipping
from dq_platform.tables.delta import DeltaStore
from dq_platform_tests.conftest import need_spark
from dq_platform_tests.stores.proxy import proxying
from dq_platform_tests.support import HEADER, OPEN_GATE, PAIR, SMALL_SPARK, TEXT, USUAL_SIZE, floor, rows, statements


@pytest.mark.parametrize("mode", ["append", "merge", "replace"])
def test_a_table_that_follows_its_own_commits_is_what_a_new_reader_finds(lab, mode):
    lab.payments(mode=mode, gate=OPEN_GATE)
    runner, pick = lab.runner(), random.Random(1)
    for number in range(5):
        days = pick.sample(["2026-01-15", "2026-02-01", "2027-12-31", ""], 2)
        content = "".join(rows(pick.sample(range(30), 3), f"{number}.50", at=day) for day in days)
        runner.ingest(lab.listed(HEADER + content))
        ours, fresh = runner.table.store, DeltaStore(runner.table.location)
        for name in ("version", "files", "schema", "partitions", "last_judgement"):
            assert getattr(ours, name) == getattr(fresh, name)


def test_a_runner_that_lives_on_sees_what_others_do_to_its_table(lab):
    lab.declare(columns=PAIR, key=["id"], gate=OPEN_GATE)
    (runner := lab.runner()).ingest(lab.listed("id,n\n1,1\n"))
    lab.ingest("id,n\n2,2\n")
    assert runner.ingest(lab.listed("id,n\n2,2\n3,3\n")).as_json()["errors"] == {"DUPLICATE_KEY": 1}
    DeltaTable(runner.table.location.url).delete("id = 1")
    assert "DELETE" in runner.recover()
    shutil.rmtree(runner.table.location.uri)
    with pytest.raises(DqError, match="its table is gone"):
        runner.recover()


def test_facts_that_were_read_before_are_not_kept_once_the_record_has_others(lab):
    lab.declare(columns=PAIR)
    record, versions = lab.record(), [lab.ingest("id,n\n1,1\n")["version"]]
    assert [each.version for each in record.decisions.all()] == versions
    versions += [lab.ingest("id,n\n2,2\n")["version"]]
    assert [each.version for each in record.decisions.all()] == versions
    rename_facts(record.database, "things", "earlier", (), keeps_erasures=True)  # as a drop does
    shutil.rmtree(lab.root / "lake")
    versions = [lab.ingest(f"id,n\n{n},3\n")["version"] for n in range(3)]
    assert [each.version for each in record.decisions.all()] == versions


@pytest.mark.parametrize("step", [(staging, "judge"), (promotion, "check_contract")], ids=["rules", "contract"])
def test_a_version_that_is_dismissed_while_it_is_judged_again_is_not_served(lab, step):
    lab.payments(USUAL_SIZE)
    version, judge = lab.ingest(HEADER + rows([1], "900.00"))["version"], getattr(*step)
    lab.payments()

    def dismissed_meanwhile(*arguments):
        holds.dismiss(lab.project(), lab.record().versions.get(version), "not ours")
        return judge(*arguments)

    with patch.object(*step, dismissed_meanwhile):
        assert lab.release(version)["decision"] == "held"
    assert lab.column("id") == []


def test_a_retraction_asks_the_record_no_more_for_having_more_versions(lab):
    lab.declare(columns=PAIR, key=["id"], gate=OPEN_GATE)
    counts = []
    for numbers in (range(3), range(3, 6), range(6, 15)):
        versions = [lab.ingest(f"id,n\n0,0\n{n + 1},1\n")["version"] for n in numbers]
        with statements() as seen:
            lab.retract(versions[-1])
        counts.append(len(seen))
    assert counts[1] == counts[2]


@pytest.mark.parametrize("cells", [1, 40, 10**6])
def test_a_new_folder_sink_gets_each_versions_own_rows_from_compacted_files(lab, monkeypatch, cells):
    monkeypatch.setattr(shipping, "CELLS_READ_TOGETHER", cells)
    monkeypatch.setattr("dq_platform.maintenance.tidying.FEWEST_FILES", 2)
    lab.declare(columns=PAIR)
    sent = {}
    for size in (3, 1, 20, 2, 2):
        numbers = list(range(start := 100 * len(sent), start + size))
        sent[lab.ingest("id,n\n" + "".join(f"{n},1\n" for n in numbers))["version"]] = numbers
    assert tidy(lab.project(), "things").compacted == len(sent)
    lab.declare(columns=PAIR, sinks=[{"type": "file", "path": "out", "format": "csv"}])
    lab.file("id,n\n", "out/things-0123456789abcdef.csv")
    assert lab.runner().catch_up() is None
    assert {file.stem[-16:]: pl.read_csv(file)["id"].to_list() for file in lab.root.glob("out/*")} == sent


def test_the_quarantine_summary_reads_a_few_versions_and_open_rows_first(lab, dq, monkeypatch):
    monkeypatch.setattr("dq_platform.cli.queries.VERSIONS_SHOWN", 2)
    lab.declare(columns=PAIR, key=["id"], assertions=[floor(0)], gate=OPEN_GATE)
    typo, *negative = (lab.ingest(f"id,n\n{at},{n}\n9{at},1\n")["version"] for at, n in enumerate(["x", -1, -2, -3]))
    lab.ingest("id,n\n3,3\n")
    out = dq("quarantine", "things").out
    assert [each in out for each in (typo, *negative)] == [False, True, True, False]
    assert "leaves out 2 other versions" in out
    assert typo in dq("quarantine", "things", "--code", "type_error").out
    assert len(dq("quarantine", "things", "--json").lines) == 4


def test_only_its_owner_can_read_temporary_scratch(lab):
    with lab.project().compute() as compute:
        assert compute.workspace.scratch.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("elsewhere", [None, one_by_one])
def test_parts_share_one_limit_on_expansion_wherever_they_are_opened(lab, tmp_path, monkeypatch, elsewhere):
    monkeypatch.setattr(limits, "EXPANSION_FLOOR", 1_000_000)
    lab.declare(columns=PAIR)

    def opened(*lines):
        places = [lab.file(gzip.compress(b"id,n\n" + b"1,1\n" * each)) for each in lines]
        files = [DeliveredFile(each.name, Location(str(each))) for each in places]
        return open_delivery(lab.table().dataset, files, Location(str(tmp_path / places[0].name)), elsewhere)

    assert opened(1, 200_000, 1, 1).expanded_size == 4 * 200_003 + 4 * 5
    with pytest.raises(Unreadable, match="expands to more than"):
        opened(1, 200_000, 1, 200_000)


def test_what_is_remembered_of_s3_follows_writes_and_ends_with_its_block(bucket):
    folder = Location(f"s3://{bucket.name}/in")
    with s3_memory.remembering(f"{folder}/"):
        (folder / "a").write(b"one")
        (folder / "b").link_or_copy(folder / "a")
        (folder / "a").write(b"second")
        assert [(folder / name).read(1, 99) for name in "ab"] == [b"econd", b"ne"]
        (folder / "b").delete()
        assert (folder / "b").size() is None
    bucket.put_object(Key="in/a", Body=b"theirs")
    assert (folder / "a").read(0, 99) == b"theirs"


def test_a_listing_passes_over_one_folder_alike_on_disk_and_on_s3(bucket, tmp_path):
    kept = {"0.parquet": 1, "_delta_log.txt": 2, "_delta_log0": 3, "_delta_log_old/a": 4, "year=1/_delta_log/b": 5}
    for folder in (Location(str(tmp_path)), Location(f"s3://{bucket.name}/table")):
        for name, size in (kept | {"_delta_log/1.json": 6}).items():
            (folder / name).write(bytes(size))
        assert folder.sizes(without="_delta_log") == kept


@pytest.mark.slow
@pytest.mark.system
def test_a_small_file_and_a_query_make_few_requests(lab, dq, bucket, moto_server, monkeypatch):
    lab.configure(lake=f"s3://{bucket.name}/lake")
    lab.payments(gate=OPEN_GATE)
    with proxying(moto_server) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        for number in range(6):
            proxy.start()
            dq("ingest", "things", lab.file(HEADER + rows([number]) + rows([100 + number], currency="XQZ")))
        assert sum("_last_checkpoint" in each.path for each in proxy.seen) == 1
        assert sum("_delta_log" not in each.path for each in proxy.seen) < 22
        assert len(proxy.seen) <= 40
        proxy.start()
        assert dq("query", "select count(*) as n from silver.things", "--json").lines == [{"n": 6}]
        assert not any("quarantine" in each.path for each in proxy.seen)


@pytest.mark.slow
@pytest.mark.system
def test_sparks_driver_makes_no_request_for_each_file(lab, bucket, moto_server):
    """It has a Spark of its own, since executors keep the address of S3 that they started with."""
    need_spark()
    config = SMALL_SPARK | {"spark.executorEnv.AWS_ENDPOINT_URL": moto_server}
    lab.configure(lake=f"s3://{bucket.name}/lake", engines={"spark": {"config": config}})
    lab.payments()
    for part in range(12):
        content = HEADER + rows([part], at=f"2025-{part + 1:02}-15T10:00:00Z")
        bucket.put_object(Key=f"in/day/{part}.csv", Body=content.encode())
    with proxying(moto_server) as proxy:
        env = os.environ | {"AWS_ENDPOINT_URL": proxy.url}
        lab.dq("ingest", "things", f"s3://{bucket.name}/in/day", "--engine", "spark", env=env)
    keys = {each.path for each in proxy.seen if "list-type" not in each.path}
    assert any("_delta_log" in key for key in keys)
    assert len({key for key in keys if "/day/" in key or "/year=" in key}) <= 1  # the sample for conventions
    assert sorted(lab.column("id")) == sorted(f"P{part}" for part in range(12))
    assert [file.rows for file in lab.table().store.files] == [1] * 12
    assert not list(bucket.objects.filter(Prefix="lake/staged/"))


@pytest.mark.slow
@pytest.mark.system
def test_spark_does_not_read_the_files_whose_keys_are_out_of_range(lab, bucket, moto_server):
    need_spark()
    lab.configure(lake=f"s3://{bucket.name}/lake", engines={"spark": {"config": SMALL_SPARK}})
    lab.declare(columns={"id": TEXT}, key=["id"], gate=OPEN_GATE)
    lab.ingest("id\n" + "".join(f"a{hashlib.sha256(str(n).encode()).hexdigest()}\n" for n in range(100_000)))
    (large,) = lab.table().store.files
    lab.ingest("id\nb1\nb2\n")
    with proxying(moto_server) as proxy, pytest.MonkeyPatch.context() as patches:
        patches.setenv("AWS_ENDPOINT_URL", proxy.url)
        (result,) = lab.dq("ingest", "things", lab.file("id\nb2\nb3\n"), "--engine", "spark", "--json").lines
    assert result["errors"] == {"DUPLICATE_KEY": 1}
    assert 0 < sum(each.received for each in proxy.seen if large.name in each.path) < large.size / 5
