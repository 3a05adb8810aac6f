"""A project to test in. It calls the pipeline's steps as Dagster's assets do, or the command as a user does."""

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
import yaml

from dq_platform.authoring.loading import load_declarations
from dq_platform.lake.location import Location
from dq_platform.model import clock
from dq_platform.pipeline import browsing, dry_run, landing, promotion, staging
from dq_platform.pipeline.context import Context
from dq_platform.pipeline.results import result_of
from dq_platform.pipeline.standing import states
from dq_platform.pipeline.stewardship import holds
from dq_platform.tables.delta import Silver

TEXT = {"type": "string"}
INTEGER = {"type": "integer"}
MONEY = {"type": "decimal(16,2)"}
REQUIRED = {"required": True}
OPEN_GATE = {"ceiling": 1}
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


@contextmanager
def later(**span):
    real = clock.now
    with patch.object(clock, "now", lambda: real() + timedelta(**span)):
        yield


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

    def context(self, name="things"):
        return Context.open(load_declarations(self.root), name, run_id=str(uuid.uuid4()), engine=self.engine)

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

    def ingest(self, content, name="things"):
        context, file = self.context(name), Location(str(self.file(content)))
        with context.lock():
            landed = landing.land(context, file)
            if landed.is_repeat:
                return result_of(context, landed.version, file.name).as_json()
            return self._gate(context, landed.version)

    def _gate(self, context, version):
        staging.stage(context, version)
        if promotion.review(context, version).promoted:
            promotion.promote(context, version)
        return result_of(context, version).as_json()

    def release(self, version, name="things"):
        context = self.context(name)
        return self._gate(context, context.ledger.version(version))

    def approve(self, version, name="things"):
        context = self.context(name)
        holds.approve(context, context.ledger.version(version), "checked")
        return self.release(version, name)

    def check(self, content, name="things"):
        return dry_run.check(self.context(name), Location(str(self.file(content)))).as_json()

    def state(self, name="things"):
        return states.state_of(self.context(name)).as_json(name)

    def silver(self, name="things"):
        """As any Delta reader sees it."""
        context = self.context(name)
        table = Silver(context.lake, context.dataset).table
        return (
            pl.DataFrame(table.scan().read_all()).sort("ingestion_timestamp", "source_row") if table else pl.DataFrame()
        )

    def column(self, column, name="things"):
        served = self.silver(name)
        return served[column].to_list() if len(served) else []

    def set_aside(self, layer="quarantine", version=None, name="things"):
        found = browsing.set_aside_rows(self.context(name), layer, version, None)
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


def published(lab):
    lines = (line for file in sorted(lab.root.glob("outbox/*.jsonl")) for line in file.read_text().splitlines())
    return [json.loads(line, parse_float=Decimal) for line in lines]


def outcomes(result):
    return {verdict["assertion"]: verdict["outcome"] for verdict in result["verdicts"]}


def verdict(result, assertion):
    return next(each for each in result["verdicts"] if each["assertion"] == assertion)
