"""Edits to the YAML and to the models after an insight table has been served, and models that cannot be served."""

import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import polars as pl
import pytest

from dq_platform.insights import inputs, publishing, purging, sending
from dq_platform.orchestration.insights import _has_post
from dq_platform.status.index import insight_state
from dq_platform_tests.insights.test_older_builds import KEY, build, catch_up
from dq_platform_tests.support import INTEGER, REQUIRED, TEXT, WHY, files_with, published

pytestmark = [pytest.mark.slow, pytest.mark.system]
OPEN = {"who": TEXT, "n": INTEGER | REQUIRED}
PRIVATE = OPEN | {"who": TEXT | {"pii": True}}
CSV = {"type": "file", "path": "out/a.csv"}


def start(lab, columns, rows="who,n\nada@x.org,1\n", **insights):
    lab.declare(columns=columns)
    lab.configure(insights=insights)
    lab.file(KEY, ".secrets/token.key")
    lab.ingest(rows)


def models(lab, **sql):
    lab.file("name: mine\nprofile: warehouse\n", "dbt_project/dbt_project.yml")
    lab.file("sources: [{name: lake, schema: silver, tables: [{name: things}]}]", "dbt_project/models/schema.yml")
    for name, text in sql.items():
        lab.file(text.replace("THINGS", "{{ source('lake', 'things') }}"), f"dbt_project/models/{name}.sql")


def traced(lab, *tables):
    """A hand-written build of `select who, n, who as name`, with its lineage."""
    build(lab, *tables)
    record = lab.project().insights
    made, origins = record.last_try(), [["things.who"], ["things.n"], ["things.who"]]
    record.add(replace(made, tables={it: replace(made.tables[it], origins=origins) for it in tables}))


def post(lab):
    """What the step `publish` does."""
    project = lab.project()
    for each in publishing.publishers(project):
        if not inputs.why_not_to_publish(project, each.name, each.build):
            each.publish()
    purging.purge(project)
    return sending.send(project)


@pytest.mark.parametrize("more", [{}, {"email": PRIVATE["who"]}], ids=["removed", "renamed"])
def test_a_pii_column_that_leaves_the_yaml_is_not_sent(lab, dq, more):
    start(lab, PRIVATE, sinks={"a": [CSV]}, publish={"a": {"key": ["n"]}})
    models(lab, a="select who, n, source_row from THINGS"), dq("insights")
    lab.declare(columns={"n": OPEN["n"]} | more)
    assert "things.who is no longer declared" in dq("insights", code=1).err
    assert files_with(lab.root / "out", "ada@") + files_with(lab.root / "outbox", "ada@") == []


@pytest.mark.parametrize("edit", [{"safe": ["who"]}, {"columns": ["n"]}])
def test_a_sink_that_is_edited_back_is_refilled(lab, edit):
    start(lab, PRIVATE), traced(lab, "a")
    had = []
    for sink in (CSV, CSV | edit, CSV):
        lab.configure(insights={"sinks": {"a": [sink]}})
        assert catch_up(lab) == (["a"], [])
        had.append((lab.root / "out/a.csv").read_text())
    assert had[0] == had[2] != had[1]
    assert catch_up(lab) == ([], [])


def test_a_file_that_goes_to_another_table_and_back_is_refilled(lab):
    start(lab, OPEN), build(lab, "a"), build(lab, "b", other=pl.lit(1))
    for table in "aba":
        lab.configure(insights={"sinks": {table: [CSV]}}), catch_up(lab)
    assert pl.read_csv(lab.root / "out/a.csv").columns == ["who", "n", "name"]


def test_no_message_leaves_with_values_that_have_become_pii(lab):
    start(lab, OPEN, publish={"a": {"key": ["n"]}}), traced(lab, "a"), post(lab)
    assert not _has_post(lab.project())
    lab.declare(columns=PRIVATE)
    assert _has_post(lab.project())
    lab.configure(outbox={"folder": "partner"}), sending.send(lab.project())
    assert list(lab.root.glob("partner/*")) == []
    post(lab)
    first, second = (json.loads(file.read_text())["insights"] for file in sorted(lab.root.glob("partner/*")))
    assert (first, [each["n"] for each in second], files_with(lab.root / "partner", "ada@")) == ([], [1], [])
    assert not _has_post(lab.project())


def test_another_order_of_the_key_changes_nothing(lab):
    start(lab, OPEN, publish={"a": {"key": ["who", "n"]}}), traced(lab, "a"), post(lab)
    lab.configure(insights={"publish": {"a": {"key": ["n", "who"]}}}), post(lab)
    assert [(len(each["insights"]), each["removed"]) for each in published(lab)] == [(1, [])]


def test_a_sink_that_cannot_take_the_tokens_of_a_column_that_became_pii_is_emptied(lab, monkeypatch):
    monkeypatch.setenv("BI", "sqlite:///bi.db")
    start(lab, OPEN, sinks={"a": [{"type": "sql", "connection_url_env": "BI", "table_name": "a"}]})
    traced(lab, "a"), catch_up(lab)
    with closing(sqlite3.connect(lab.root / "bi.db")) as database:
        for is_private, rows, behind in [(True, [], {"sql": 1}), (False, [(1,)], {})]:
            lab.declare(columns=OPEN | {"n": OPEN["n"] | {"pii": is_private}}), catch_up(lab)
            assert database.execute("select n from a").fetchall() == rows
            assert insight_state(lab.project(), "a").sinks_behind == behind


def test_a_sink_keeps_its_rows_while_the_key_for_tokens_is_missing(lab):
    start(lab, PRIVATE, sinks={"a": [CSV]}), traced(lab, "a"), catch_up(lab)
    (lab.root / ".secrets/token.key").unlink()
    assert catch_up(lab)[1] and len(pl.read_csv(lab.root / "out/a.csv")) == 1


def test_a_table_that_cannot_be_written_or_published_holds_up_no_other(lab, dq):
    start(lab, OPEN, "who,n\nada,1\nada,2\n", publish={"a": {"key": ["who"]}, "c": {"key": ["n"]}})
    models(lab, a="from THINGS", b="select 'infinity'::date as valid_to from THINGS", c="select n from THINGS")
    said = lab.dq("insights", code=1)
    assert "b cannot be written as a Delta table" in said.out + said.err and "rows of a share the key who" in said.err
    assert [each["metadata"]["table"] for each in published(lab)] == ["c"]


def test_two_models_of_one_alias_are_refused(lab, dq):
    start(lab, OPEN)
    models(lab, **{it: f"{{{{ config(schema='{it}', alias='totals') }}}} from THINGS" for it in ("north", "south")})
    assert "would both be insight.totals" in dq("insights", code=2).err


def test_the_table_of_a_deleted_model_goes_when_its_rows_are_retracted(lab, dq):
    start(lab, OPEN)
    wrong = lab.ingest("who,n\nbo,2\n")["version"]
    models(lab, a="select n from THINGS", b="select n from THINGS"), dq("insights")
    (lab.root / "dbt_project/models/a.sql").unlink(), dq("insights")
    assert (lab.root / "lake/insight/a").exists()
    dq("retract", "things", wrong, *WHY)
    assert [each.name for each in lab.root.glob("lake/insight/*")] == ["b"]


def test_another_value_of_an_env_var_builds_again(lab, dq, monkeypatch):
    start(lab, OPEN), models(lab, a="select n * {{ env_var('RATE') }} as n from THINGS")
    for rate in (2, 3):
        monkeypatch.setenv("RATE", str(rate)), dq("insights")
        assert dq("query", "from insight.a", "--json").lines == [{"n": rate}]


def test_a_map_is_sent_as_a_list_of_its_entries(lab, dq):
    start(lab, OPEN, sinks={"a": [CSV]}, publish={"a": {"key": ["n"]}})
    models(lab, a="select n, histogram(who) as seen from THINGS group by n"), dq("insights")
    entries = [{"key": "ada@x.org", "value": 1}]
    assert published(lab)[0]["insights"] == [{"n": 1, "seen": entries}]
    assert json.loads(pl.read_csv(lab.root / "out/a.csv")["seen"].item()) == entries


@pytest.mark.parametrize("publish", [{}, {"a": {"key": ["n"], "tokenize": ["whoo"]}}, {"a": {"key": ["n"]}}])
def test_messages_with_values_that_have_become_pii_wait_while_nothing_can_replace_them(lab, publish):
    start(lab, OPEN, publish={"a": {"key": ["n"]}}), traced(lab, "a"), post(lab)
    lab.declare(columns=PRIVATE), (lab.root / ".secrets/token.key").unlink()
    lab.configure(insights={"publish": publish}, outbox={"folder": "partner"}), sending.send(lab.project())
    assert (list(lab.root.glob("partner/*")), sending.backlog(lab.project())) == ([], {"withheld": 1})


def test_a_sink_is_refilled_when_an_earlier_lake_and_state_are_back(lab, postgres_url):
    start(lab, OPEN, sinks={"a": [CSV]}), build(lab, "a"), catch_up(lab)
    lab.configure(lake="other", state=postgres_url), lab.ingest("who,n\nbo,2\n"), build(lab, "a"), catch_up(lab)
    lab.configure(lake="lake", state=None), catch_up(lab)
    assert (pl.read_csv(lab.root / "out/a.csv")["n"].to_list(), catch_up(lab)) == ([1], ([], []))


@pytest.mark.parametrize(("columns", "rows"), [(["who"], 1), (["who", "n"], 0)])
def test_while_an_input_is_blocked_only_a_sink_that_has_the_new_pii_column_is_emptied(lab, columns, rows):
    start(lab, PRIVATE, sinks={"a": [CSV | {"columns": columns}]}), traced(lab, "a"), catch_up(lab)
    lab.ingest("who,n\nbo,x\n"), lab.declare(columns=PRIVATE | {"n": OPEN["n"] | {"pii": True}}), catch_up(lab)
    assert len(pl.read_csv(lab.root / "out/a.csv")) == rows


def test_a_sink_whose_settings_change_with_the_pii_mark_is_emptied_too(lab):
    start(lab, OPEN, sinks={"a": [CSV]}), traced(lab, "a"), catch_up(lab), lab.ingest("who,n\nbo,x\n")
    lab.declare(columns=PRIVATE), lab.configure(insights={"sinks": {"a": [CSV | {"columns": ["n"]}]}}), catch_up(lab)
    assert pl.read_csv(lab.root / "out/a.csv").is_empty()


def test_no_message_names_a_folder_that_has_become_private(lab):
    start(lab, OPEN, publish={"a": {"key": ["n"]}})
    lab.ingest(lab.file("n\n2\n", "export/who=secret/part.csv").parent), traced(lab, "a"), post(lab)
    lab.declare(columns=PRIVATE), lab.configure(outbox={"folder": "partner"}), post(lab)
    assert [json.loads(it.read_text())["sourceFile"] for it in lab.root.glob("partner/*")] == ["who=***1"] * 2
