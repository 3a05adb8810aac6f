"""Watched tables whose declarations are edited after they have been judged."""

import pytest

from dq_platform_tests.databases import Database, table_source
from dq_platform_tests.support import TEXT, files_with
from dq_platform_tests.watched.owners import Delta, Folder, Iceberg, look, row
from dq_platform_tests.watched.reference import COLUMNS, FLOOR
from dq_platform_tests.watched.test_upheavals import duck, fill, pinned, said, watch  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.system]
SECRET = "ada@example.com"
PII = COLUMNS | {"code": TEXT | {"pii": True}}
MEAN = {"name": "mean", "type": "aggregate", "metric": "mean", "column": "n", "max": 10}


@pytest.fixture
def made(request, tmp_path, monkeypatch):
    """Makes a table of a kind, and gives its source. Each later one has the same name, in another place."""
    places = iter(range(9))

    def make(kind, *rows, **settings):
        (folder := tmp_path / f"place{(number := next(places))}").mkdir()
        if kind == "table":
            monkeypatch.setenv(f"URL{number}", (database := Database("duckdb", folder / "it.duckdb")).url)
            fill(database, *rows)
            return table_source(connection_url_env=f"URL{number}", **settings)
        (owner := {"delta": Delta, "folder": Folder, "iceberg": Iceberg}[kind](folder)).append(list(rows))
        return owner.source

    return make


@pytest.mark.parametrize("kind", ["table", "iceberg", "folder", "delta"])
def test_another_table_of_the_same_name_is_judged_before_it_is_good(lab, dq, made, monkeypatch, kind):
    settings = {"cursor": "changed"} if kind == "table" else {}
    sources = [made(kind, row(1, n), **settings) for n in (1, -5)]
    for number, (source, state) in enumerate(zip([*sources, sources[0]], ["good", "blocked", "good"], strict=True)):
        monkeypatch.setenv("DATA", source.get("path", ""))
        watch(lab, source | ({"path": "${DATA}"} if "path" in source else {}))
        assert said(lab)[0] == "unknown" or number == 2
        if number == 1 and kind == "iceberg":
            assert pinned() == []
        dq("run", "things", code=int(state == "blocked"))
        assert said(lab)[0] == state
    assert kind in ("table", "folder") or pinned() == [1]


def test_the_pin_is_back_when_the_catalog_is_edited_back(lab, dq, made):
    watch(lab, source := made("iceberg", row(1))), look(lab)
    watch(lab, made("iceberg", row(1, -5))), pinned()
    watch(lab, source), dq("run", "things")
    assert pinned() == [1]


@pytest.mark.parametrize("kind", ["table", "delta"])
@pytest.mark.parametrize(
    "edit",
    [
        {"columns": COLUMNS | {"code": TEXT | {"required": True}}},
        {"columns": COLUMNS | {"changed": TEXT}},
        {"key": ["id"]},
        {"assertions": [FLOOR | {"action": "block"}]},
        {"assertions": [FLOOR, MEAN]},
    ],
    ids=["required", "type", "key", "action", "measure"],
)
def test_a_declaration_that_asks_more_is_unknown_until_the_next_look(lab, dq, made, kind, edit):
    lab.configure(probation=False)
    source = made(kind, row(0, -5), *(row(n % 50, 500) for n in range(199)))
    advising = {"gate": {"ceiling": 0.02}, "assertions": [FLOOR, MEAN | {"action": "advise"}]}
    watch(lab, source, **advising), dq("run", "things")
    watch(lab, source, **advising | edit)
    assert said(lab)[:2] == ("unknown", "its columns or rules have changed, and the table has not been judged by them")
    dq("run", "things", code=1)
    assert said(lab)[0] == "blocked"
    watch(lab, source, **advising), dq("run", "things")
    assert said(lab)[0] == "good"
    assert dq("run", "things", "--json").lines == []


def test_a_measure_that_is_put_back_judges_the_newest_partitions(lab, dq, duck):  # noqa: F811
    def run(rules, *rows, code=0):
        fill(duck, *rows), watch(lab, table_source(), assertions=rules, partition_by="day")
        return dq("run", "things", "--json", code=code).lines

    old = [row(n, day=1) for n in range(99)]
    run([MEAN], *old), watch(lab, table_source(), assertions=[], partition_by="day")
    assert said(lab)[0] == "good"
    run([], *old, row(100, 500, day=2))
    (held,) = run([MEAN], *old, row(100, 500, day=2), code=1)
    assert (held["source"], held["rows"]["read"], said(lab)[0]) == ("partition 2026-01-02", 1, "blocked")


@pytest.mark.parametrize("migrates_first", [False, True])
def test_migrating_hides_the_partitions_of_a_column_that_became_pii(lab, dq, made, migrates_first):
    watch(lab, source := made("table", row(1, code=SECRET), row(2, code="x")), partition_by="code"), look(lab)
    watch(lab, source, columns=PII)
    migrates_first and dq("migrate")
    assert (SECRET in dq("run", "things", "--json").out) <= (not migrates_first)
    dq("migrate")
    assert SECRET not in dq("verdicts", "things", "--json").out
    assert [name for name in files_with(lab.root, SECRET) if "state.db" in name] == []
    assert (dq("run", "things", "--json").lines, said(lab)[0]) == ([], "good")


def test_migrating_takes_a_column_that_became_pii_out_of_the_stored_results_once(lab, dq, made):
    rule = {"name": "few", "type": "aggregate", "metric": "distinct_count", "column": "code", "max": 10}
    watch(lab, source := made("delta", *[row(n, code=SECRET) for n in range(50)]), assertions=[rule]), look(lab)
    assert files_with(lab.root, SECRET)
    watch(lab, source, assertions=[rule], columns=PII), dq("migrate")
    assert files_with(lab.root, SECRET) == []
    watch(lab, source, assertions=[rule], columns=PII, key=["id"]), look(lab), dq("migrate")
    assert list(lab.root.glob("lake/results/things/*"))


@pytest.mark.parametrize("kind", ["table", "folder", "iceberg", "delta"])
def test_a_gated_dataset_that_never_served_can_be_watched(lab, dq, made, kind):
    lab.declare(columns=COLUMNS, assertions=[FLOOR])
    assert lab.ingest("id,n\n1,-5\n")["decision"] == "held"
    watch(lab, made(kind, row(1))), dq("run", "things")
    assert said(lab)[0] == "good"


def test_a_gated_dataset_that_has_served_needs_another_name_to_be_watched(lab, made):
    lab.declare(columns=COLUMNS), lab.ingest("id,n\n1,1\n"), watch(lab, made("delta", row(1)))
    assert "give the watched table another `name`" in said(lab)[1]
