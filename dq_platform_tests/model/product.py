"""Runs commands on a project as a user would, and reads silver and the sinks as their consumers would."""

import csv
import io
import json
import sqlite3
from contextlib import closing, redirect_stderr, redirect_stdout
from typing import NamedTuple

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

from dq_platform.cli.main import execute
from dq_platform_tests.model.reference import Row

CHILD, PARENT = "orders", "customers"
SINK_VARIABLE, SINK_URL = "MODEL_SINK_URL", "sqlite:///sink.db"
SINKS = [
    {"name": "sql", "type": "sql", "connection_url_env": SINK_VARIABLE, "table_name": CHILD},
    {"name": "folder", "type": "file", "path": "out/parts", "format": "csv", "spreadsheet_safe": False},
    {"name": "whole", "type": "file", "path": "out/whole.csv", "spreadsheet_safe": False},
]
WITHOUT_JSON = {"sink", "backup", "restore", "quarantine"}


class Reply(NamedTuple):
    """Holds a command's exit code, its JSON results, and all that it printed."""

    code: int
    results: list
    text: str


def as_row(record, kind=Row):
    return kind(*("" if record.get(column) is None else str(record[column]) for column in kind._fields))


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


class Product:
    """Stands for one project's folder."""

    def __init__(self, root, row=Row):
        self.root, self.row = root, row
        self.source = root / "landing" / CHILD
        for folder in (self.source, root / "datasets", root / "inbox"):
            folder.mkdir(parents=True)
        (root / "dq.yaml").write_text("probation: false\n")
        columns = {"id": {"type": "string"}, "edition": {"type": "integer"}}
        self.write_yaml(PARENT, mode="replace", columns=columns, key=["id"])

    def write_yaml(self, name, **settings):
        (self.root / "datasets" / f"{name}.yaml").write_text(json.dumps({"version": 1, "name": name, **settings}))

    def declare(self, rules):
        """Writes the dataset's YAML."""
        types = {"id": "integer", "customer": "string", "amount": "integer"}
        types |= {"note": "string"} if rules.has_note else {}
        reference = {"name": "known", "type": "references", "column": "customer", "to": f"{PARENT}.id"}
        self.write_yaml(
            CHILD,
            tier=rules.tier,
            mode="replace" if rules.replaces else "append",
            schema_v=f"v{rules.schema_v}",
            columns={name: {"type": kind} for name, kind in types.items()},
            **({"key": ["id"]} if rules.keyed else {}),
            gate={"ceiling": rules.ceiling, "approval": rules.approval},
            assertions=[
                {"name": "floor", "type": "between", "column": "amount", "min": rules.floor},
                {"name": "cap", "type": "aggregate", "metric": "max", "column": "amount", "max": rules.cap},
                *([reference] if rules.references else []),
            ],
            sinks=SINKS,
        )

    def dq(self, command, *arguments):
        """Runs a command in this process."""
        out, errors = io.StringIO(), io.StringIO()
        options = ["--project", str(self.root)] + ([] if command in WITHOUT_JSON else ["--json"])
        with redirect_stdout(out), redirect_stderr(errors):
            code = execute([command, *map(str, arguments), *options])
        results = [json.loads(line) for line in out.getvalue().splitlines() if line.startswith("{")]
        return Reply(code, results, out.getvalue() + errors.getvalue())

    def delta_table(self, schema_v, version=None):
        path = self.root / "lake" / "silver" / CHILD / f"schema_v=v{schema_v}"
        return DeltaTable(path, version=version) if any(path.glob("_delta_log/*.json")) else None

    def silver(self, schema_v, version=None):
        """Returns the rows of silver, each with its version's id."""
        if (table := self.delta_table(schema_v, version)) is None:
            return []
        records = pa.table(QueryBuilder().register("silver", table).execute("select * from silver")).to_pylist()
        return sorted((as_row(record, self.row), record["source_file_id"]) for record in records)

    def sinks(self):
        """Returns the rows of each sink."""
        out, records = self.root / "out", []
        with closing(sqlite3.connect(self.root / "sink.db")) as database:
            database.row_factory = sqlite3.Row
            if database.execute("select 1 from sqlite_master where name = ?", [CHILD]).fetchone():
                records = [dict(record) for record in database.execute(f"select * from {CHILD}")]
        found = {
            "SQL sink": records,
            "folder sink": [record for path in out.glob(f"parts/{CHILD}*.csv") for record in read_csv(path)],
            "whole-table sink": [record for path in out.glob("whole.csv") for record in read_csv(path)],
        }
        return {name: sorted(as_row(each, self.row) for each in records) for name, records in found.items()}
