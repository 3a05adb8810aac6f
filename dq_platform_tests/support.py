"""A project to test in. It calls the runner as Dagster's assets do, or the command as a user does."""

import gzip
import json
import os
import subprocess
import sys
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from unittest.mock import patch

import polars as pl
import pytest
import sqlalchemy as sa
import yaml

from dq_platform.actions import holds, retraction
from dq_platform.authoring.loading import load_declarations
from dq_platform.ingest import dry_run
from dq_platform.ingest.runner import Runner
from dq_platform.ingest.sources import SourceFolder
from dq_platform.lake.location import Location
from dq_platform.model import clock
from dq_platform.project import Project
from dq_platform.quarantine.rows import set_aside_rows
from dq_platform.status import index

TEXT = {"type": "string"}
INTEGER = {"type": "integer"}
MONEY = {"type": "decimal(16,2)"}
REQUIRED = {"required": True}
OPEN_GATE = {"ceiling": 1}
PAIR = {"id": INTEGER, "n": INTEGER}
WHY = ("--reason", "because")
# Planning and compiling would take longer than the tiny data. The cluster tests keep Spark's defaults.
SMALL_SPARK = {"spark.sql.shuffle.partitions": "2", "spark.sql.adaptive.enabled": "false"}
SMALL_SPARK["spark.sql.codegen.wholeStage"] = "false"
DQ = str(Path(sys.executable).with_name("dq"))

HEADER = "id,customer,amount,currency,at\n"
PAYMENTS = {
    "columns": {
        "id": TEXT,
        "customer": TEXT | REQUIRED | {"pii": True},
        "amount": MONEY | REQUIRED,
        "currency": TEXT | {"case": "upper"},
        "at": {"type": "timestamp"},
    },
    "key": ["id"],
    "partition_by": "at",
}
KNOWN_CURRENCY = {"name": "currency", "type": "in_set", "column": "currency", "values": ["EUR", "USD"]}
ONE_A_DAY = {"name": "one_a_day", "type": "unique", "columns": ["customer", "date(at)"]}
USUAL_SIZE = {"name": "size", "type": "aggregate", "metric": "mean", "column": "amount", "max": 500}


def rows(numbers, amount="10.00", currency="EUR", at="2026-01-15T10:00:00Z"):
    return "".join(f"P{n},C{n},{amount},{currency},{at}\n" for n in numbers)


def named(rules):
    return [{"name": name} | rule for name, rule in rules.items()]


def floor(least):
    return {"name": "floor", "type": "between", "column": "n", "min": least}


class Crash(BaseException):
    """Not an Exception, so that nothing on the way out can take it for an error to recover from."""


@contextmanager
def killed_at(owner, method):
    with patch.object(owner, method, side_effect=Crash), pytest.raises(Crash):
        yield


@contextmanager
def later(**span):
    real = clock.now
    with patch.object(clock, "now", lambda: real() + timedelta(**span)):
        yield


@contextmanager
def statements(database=""):
    """The SQL that is sent meanwhile to any database whose URL ends like this."""
    seen = []

    def note(connection, cursor, statement, *_):
        if str(connection.engine.url).endswith(database):
            seen.append(statement)

    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    yield seen
    sa.event.remove(sa.Engine, "before_cursor_execute", note)


def need(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this test needs {what}")


@dataclass
class Reply:
    code: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Lab:
    def __init__(self, root, engine=None):
        self.root, self.engine = Path(root), engine
        (self.root / "datasets").mkdir(parents=True, exist_ok=True)
        self._files, self._settings = 0, {}

    def declare(self, name="things", **spec):
        plain = json.loads(json.dumps({"version": 1, "name": name} | spec))
        (self.root / "datasets" / f"{name}.yaml").write_text(yaml.safe_dump(plain, sort_keys=False))

    def payments(self, *assertions, **changes):
        self.declare(**PAYMENTS | {"assertions": [KNOWN_CURRENCY, *assertions]} | changes)

    def configure(self, **settings):
        self._settings |= settings
        (self.root / "dq.yaml").write_text(yaml.safe_dump(self._settings))

    def project(self):
        return Project.open(load_declarations(self.root), id=str(uuid.uuid4()), engine=self.engine)

    def runner(self, name="things"):
        return Runner(self.project(), name)

    def table(self, name="things"):
        return self.project().table(name)

    def record(self, name="things"):
        return self.project().record(name)

    def file(self, content, name=None):
        if isinstance(content, Path):
            return content
        self._files += 1
        path = self.root / (name or f"file{self._files}.csv")
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pl.DataFrame):
            content.write_parquet(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def listed(self, content, name="things"):
        place = content if isinstance(content, Location) else Location(str(self.file(content)))
        return SourceFolder.of(self.project(), name).named(place)

    def ingest(self, content, name="things"):
        return self.runner(name).ingest(self.listed(content, name)).as_json()

    def land(self, content, name="things"):
        return self.runner(name).land(self.listed(content, name)).version

    def release(self, version, name="things"):
        runner = self.runner(name)
        return runner.run(runner.record.versions.get(version)).as_json()

    def approve(self, version, name="things"):
        holds.approve(self.project(), self.record(name).versions.get(version), "checked")
        return self.release(version, name)

    def retract(self, version, name="things"):
        runner = self.runner(name)
        retraction.retract(runner, runner.record.versions.get(version), "wrong")
        runner.finish()

    def check(self, content, name="things"):
        return dry_run.check(self.project(), name, self.listed(content, name)).as_json()

    def state(self, name="things"):
        return index.state_of(self.project(), name).as_json(name)

    def delta(self, name="things"):
        return self.table(name).store.table

    def silver(self, name="things"):
        """As any Delta reader sees it."""
        table = self.delta(name)
        return (
            pl.DataFrame(table.scan().read_all()).sort("ingestion_timestamp", "source_row") if table else pl.DataFrame()
        )

    def column(self, column, name="things"):
        served = self.silver(name)
        return served[column].to_list() if len(served) else []

    def pairs(self, name="things"):
        return sorted(zip(self.column("id", name), self.column("n", name), strict=True))

    def set_aside(self, layer="quarantine", version=None, name="things"):
        found = set_aside_rows(self.table(name), layer, version, None)
        return found.sort("ingestion_timestamp", "source_row").collect()

    def start(self, *arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([DQ, *map(str, arguments)], cwd=self.root, **pipes | options)

    def dq(self, *arguments, code=0, **options):
        process = self.start(*arguments, **options)
        out, err = process.communicate()
        assert process.returncode == code, out + err
        assert "Traceback" not in err
        return Reply(process.returncode, out, err)


def files_with(folder, text):
    """The files that have this text, whether they are packed or not."""

    def has(path):
        content = path.read_bytes()
        if content.startswith(b"PAR1"):
            return text in str(pl.read_parquet(content).rows()) or text.encode() in content
        return text.encode() in (gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content).replace(
            b"\0", b""
        )

    return [str(path.relative_to(folder)) for path in sorted(folder.rglob("*")) if path.is_file() and has(path)]


def published(lab):
    lines = (line for file in sorted(lab.root.glob("outbox/*.jsonl")) for line in file.read_text().splitlines())
    return [json.loads(line, parse_float=Decimal) for line in lines]


def outcomes(result):
    return {verdict["assertion"]: verdict["outcome"] for verdict in result["verdicts"]}


def verdict(result, assertion):
    return next(each for each in result["verdicts"] if each["assertion"] == assertion)
