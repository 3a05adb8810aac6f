import csv
import gzip
import os
import pty
import subprocess
import sys

import pytest

from dq_platform.engines import router
from dq_platform_tests.support import HEADER, MONEY, OPEN_GATE, REQUIRED, TEXT, USUAL_SIZE, rows


def test_init_makes_a_project_whose_sample_ingests_and_overwrites_nothing(lab, dq):
    dq("init")
    assert "promoted" in dq("ingest", "orders", "samples/orders.csv").out
    assert dq("query", "select sum(total) as total from silver.orders", "--json").lines == [{"total": "1480.00"}]
    assert "already exists" in dq("init", code=2).err
    assert "did you mean 'transactions'" in dq("init", "other", "--example", "transaction", code=2).err


@pytest.mark.slow
def test_the_demo_tells_its_story(lab):
    out = lab.dq("demo").out
    story = [
        "5 quarantined",
        "a repeat",
        "held (blocked)",
        "held (awaiting_approval)",
        "held (halted)",
        "is blocked",
        "dq dev",
    ]
    assert [out.index(part) for part in story] == sorted(out.index(part) for part in story)


def test_files_are_taken_in_order_and_a_held_one_stops_no_other(lab, dq):
    lab.payments(USUAL_SIZE)
    files = [lab.file(HEADER + body) for body in (rows([1]), rows([2], amount="900.00"), rows([3]), rows([1]))]
    results = dq("ingest", "things", *files, "--json", code=1).lines
    assert [(each["source"], each["reason"], each["repeat"]) for each in results] == [
        ("file1.csv", None, False),
        ("file2.csv", "blocked", False),
        ("file3.csv", None, False),
        ("file4.csv", None, True),
    ]
    assert dq("state", "things", "--json", code=1).lines[0]["held"] == [results[1]["version"]]
    sizes = [each for each in dq("verdicts", "things", "--json").lines if each["assertion"] == "size"]
    assert [(each["outcome"], each["measured"], each["retroactive"]) for each in sizes[:2]] == [
        ("pass", "10", False),
        ("fail", "900", False),
    ]
    dq("dismiss", "things", results[1]["version"][:6], "--reason", "a test file")
    assert "things is good" in dq("state", "things").out


def test_approve_and_resume(lab, dq):
    lab.payments(gate=OPEN_GATE | {"approval": True, "breaker": {"errors": 0, "within": "1h"}})
    (held,) = dq("ingest", "things", lab.file(HEADER + rows([1]) + rows([2], currency="XQZ")), "--json", code=1).lines
    assert "dq resume things" in dq("approve", "things", held["version"], "--reason", "fine", code=2).err
    assert dq("resume", "things", "--json").lines[0]["reason"] == "awaiting_approval"
    dq("approve", "things", held["version"], code=2)
    dq("approve", "things", held["version"], "--reason", " ", code=2)
    dq("approve", "things", held["version"], "--reason", "totals agree")
    assert lab.column("id") == ["P1"]
    assert "already been promoted" in dq("dismiss", "things", held["version"], "--reason", "x", code=2).err


def test_run_takes_what_is_new_in_the_source(lab, dq):
    lab.payments(mode="replace")
    assert "does not exist" in dq("run", "things", code=2).err
    for age, name in enumerate(["b.csv", "2026/a.csv", ".hidden.csv", "c.csv.part", "~$d.csv", "_tmp/e.csv"]):
        os.utime(lab.file(HEADER + rows([age]), f"landing/things/{name}"), (age, age))
    assert [each["source"] for each in dq("run", "things", "--json").lines] == ["b.csv", "a.csv"]
    assert dq("run", "things", "--json").lines == []
    lab.file(HEADER + rows([7], currency="GBP"), "landing/things/b.csv")
    assert [each["reason"] for each in dq("run", "things", "--json", code=1).lines] == ["over_ceiling"]
    lab.payments(mode="replace", assertions=[])
    dq("run", "things")
    assert lab.column("id") == ["P7"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ingest", "things", "missing.csv"], "no file missing.csv"),
        (["ingest", "things", "nowhere/"], "There is no file"),
        (["ingest", "thing", "x.csv"], "did you mean 'things'"),
        (["ingest", "things", "x.csv", "--engine", "pandas"], "pandas"),
        (["state", "things", "--project", "elsewhere"], "no datasets folder"),
        (["--project", "elsewhere", "lint"], "no datasets folder"),
        (["verdicts", "things", "--version", "%"], "no version"),
        (["query", "select nothing from silver.things"], "nothing"),
        (["query", "copy (select 1) to 'out.csv'"], "one SELECT"),
        (["query", "from 'lake/silver/**/*.parquet'"], "disabled"),
    ],
)
def test_a_wrong_call_gets_a_message(lab, dq, arguments, message):
    lab.payments()
    reply = dq(*arguments, code=2)
    assert (reply.out, message in reply.err) == ("", True)


def test_check_and_the_questions_leave_a_new_project_untouched(lab, dq):
    lab.payments()
    file = lab.file(HEADER + rows([1]))
    before = sorted(lab.root.rglob("*"))
    assert "1 row would be served" in dq("check", "things", file).out
    assert dq("query", "from silver.things union all by name from quarantine.things", "--json").lines == []
    assert "unknown" in dq("state", "things", code=1).out
    assert "No rows" in dq("quarantine", "things").out
    assert sorted(lab.root.rglob("*")) == before


def test_quarantine_masks_pii_unless_asked(lab, dq):
    lab.payments()
    lab.ingest(
        HEADER + rows([4711], currency="XQZ") + rows([4712], amount="1,250.00") + rows([3], amount="[red]\x1b[2J")
    )
    for flags in ([], ["--json"]):
        assert "C471" not in dq("quarantine", "things", *flags).out
    shown = dq("quarantine", "things", "--show-pii").out
    assert all(text in shown for text in ("C4711", "C4712", r"[red]\x1b[2J"))
    assert [row["source_row"] for row in dq("quarantine", "things", "--code", "currency", "--json").lines] == [1]

    dq("quarantine", "things", "--export", "masked.csv")
    assert "C471" not in (lab.root / "masked.csv").read_text()
    assert "--show-pii" in lab.ingest(lab.root / "masked.csv")["message"]
    assert "may hold corrections" in dq("quarantine", "things", "--export", "masked.csv", code=2).err


def test_removing_a_pii_column_does_not_unmask_the_rows_that_had_it(lab, dq):
    columns = {"id": TEXT | REQUIRED, "amount": MONEY}
    lab.declare(columns=columns | {"email": TEXT | {"pii": True}})
    lab.ingest("id,amount,email\n1,2.00,a@example.com\n2,1,250.00,private@example.com\n")
    lab.declare(columns=columns)
    dq("quarantine", "things", "--export", "old.csv")
    for text in (
        dq("quarantine", "things").out,
        dq("quarantine", "things", "--json").out,
        (lab.root / "old.csv").read_text(),
    ):
        assert "MALFORMED_ROW" in text and "private@" not in text
    assert "private@" in dq("quarantine", "things", "--show-pii", "--json").out


@pytest.mark.parametrize("source", [{}, {"header": False, "separator": ";", "encoding": "cp1252"}])
def test_an_export_stays_text_in_a_spreadsheet_and_ingests_back_unchanged(lab, dq, source):
    notes = ["=1+1", "+é", "-a", "@b", "'quoted", "'=x", "0870", "plain"]
    columns, separator = {"note": TEXT, "amount": MONEY | REQUIRED}, source.get("separator", ",")
    lab.declare(
        columns=columns, source=source, assertions=[{"name": "up", "type": "between", "column": "amount", "min": 0}]
    )
    lines = [*([] if source else ["note,amount"]), *(f"{note},-5.00" for note in notes), "=cmd,1,250.00"]
    lab.ingest("\n".join([*lines, ""]).replace(",", separator).encode("cp1252"))
    dq("quarantine", "things", "--export", "fix.csv")
    with (lab.root / "fix.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [cell for row in csv.reader(file, delimiter=separator) for cell in row]
    assert [cell for cell in cells if cell[:1] in tuple("=+-@")] == ["-5.00"] * len(notes)

    dq("dismiss", "things", *lab.state()["held"], "--reason", "its export takes its place")
    lab.declare(columns=columns, source=source, gate=OPEN_GATE)
    assert lab.ingest(lab.root / "fix.csv")["errors"] == {"MALFORMED_ROW": 1}
    assert lab.column("note") == notes
    assert lab.set_aside()["row_hash"][-1] == lab.set_aside()["row_hash"][-2]


def test_size_picks_the_engine_and_compressed_files_count_expanded(lab):
    lab.payments()
    lab.configure(engines={"polars": {"up_to": "5KB"}})
    small, large = (HEADER + rows(range(count)) for count in (10, 200))
    packed = gzip.compress(large.encode())
    assert len(packed) < 5000
    assert [lab.check(content)["engine"] for content in (small, large, packed)] == ["polars", "duckdb", "duckdb"]
    defaults = lab.project().settings.engines.model_construct()
    assert [router.engine_for(size, defaults) for size in (10**9 - 1, 10**9, 10**11, 10**11 + 1)] == [
        "polars",
        "duckdb",
        "duckdb",
        "spark",
    ]


@pytest.mark.parametrize(("installed", "message"), [(False, "`spark` extra"), (True, "needs Java")])
def test_without_spark_or_java_the_message_says_what_to_install(lab, dq, monkeypatch, installed, message):
    lab.payments()
    monkeypatch.setattr(router, "has_spark", lambda: installed)
    monkeypatch.setenv("JAVA_HOME", str(lab.root))
    assert message in dq("ingest", "things", lab.file(HEADER + rows([1])), "--engine", "spark", code=2).err
    assert lab.state()["state"] == "unknown"


@pytest.mark.parametrize("arguments", [["--help"], ["state", "things"]])
def test_quick_commands_import_no_engine_and_no_dagster(lab, arguments):
    lab.payments()
    heavy = "sorted({'dagster', 'polars', 'duckdb', 'pyarrow'} & set(sys.modules))"
    script = f"import sys; from dq_platform.cli.main import execute; execute({arguments}); print({heavy})"
    out = subprocess.check_output([sys.executable, "-c", script], cwd=lab.root, text=True)
    assert out.endswith("\n[]\n")


def test_on_a_terminal_progress_is_shown_and_json_stays_clean(lab):
    lab.payments()
    screen, terminal = pty.openpty()
    process = lab.start(
        "check", "things", lab.file(HEADER + rows([1])), "--json", stderr=terminal, env=os.environ | {"TERM": "xterm"}
    )
    assert process.communicate()[0].startswith('{"dataset"')
    assert b"file1.csv" in os.read(screen, 65_536)
