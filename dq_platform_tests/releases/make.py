"""Writes this release's project, which every later one must open: python -m dq_platform_tests.releases.make"""

import json
import shutil
import tempfile
import tomllib
from pathlib import Path
from unittest.mock import patch

from dq_platform.maintenance import tidying
from dq_platform_tests.support import HEADER, TEXT, USUAL_SIZE, Lab, rows

# Not the installed version, which may be stale, and would name an archive that must never be written again.
RELEASE = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]["version"]
WHY = ("--reason", "for the record")
ASKED = [
    *((command, name) for command in ("state", "verdicts") for name in ("things", "rates", "refunds")),
    *(("query", f"from {table} order by all") for table in ("silver.things", "silver.rates", "insight.totals")),
    *(("query", f"from {layer}.things order by all") for layer in ("quarantine", "condemned")),
    *(("query", f"from {layer}.refunds order by all") for layer in ("silver", "quarantine")),
    ("rules", "list", "things"),
    ("impact",),
    ("audit",),
]
MODEL = "select currency, sum(amount) as total from {{ source('silver', 'things') }} group by all"
SOURCES = "sources: [{name: silver, schema: silver, tables: [{name: things}]}]"


def write_refunds(lab):
    """A delivery in parts, a replay of one of its rows, and a version that is held."""
    lab.payments(USUAL_SIZE, name="refunds", gate={"ceiling": 0.5}, sinks=[{"type": "file", "path": "out"}])
    lab.file(HEADER + rows([1, 2]), "monday/part-00000.csv")
    lab.file(HEADER + rows([3]) + rows([4], currency="GBP"), "monday/part-00001.csv")
    lab.file("", "monday/_SUCCESS")
    lab.dq("ingest", "refunds", "monday")
    lab.dq("quarantine", "refunds", "--export", "export.csv", "--show-pii")
    lab.dq("replay", "refunds", lab.file((lab.root / "export.csv").read_text().replace("GBP", "EUR")))
    (lab.root / "export.csv").unlink()
    lab.ingest(HEADER + rows([5, 6], "900.00") + rows([7], currency="XQZ"), "refunds")


def write(lab):
    spec = {"gate": {"ceiling": 0.5}, "sinks": [{"type": "file", "path": "out"}], "owner": "payments"}
    lab.payments(drift := {"name": "steady", "type": "drift"}, **spec)
    lab.declare("rates", columns={"rate": TEXT}, mode="replace", gate={"approval": True}, upstream=["things"])
    lab.file("name: fixture\nprofile: dq", "dbt_project/dbt_project.yml")
    lab.file(MODEL, "dbt_project/models/totals.sql")
    lab.file(SOURCES, "dbt_project/models/sources.yml")
    lab.file("not a secret: " * 3, ".secrets/token.key")
    lab.configure(insights={"publish": {"totals": {"key": ["currency"]}}})

    lab.ingest(HEADER + rows([1, 2, 2]) + rows([3], currency="XQZ"))
    lab.ingest(HEADER + rows([4], "900.00"))
    retracted = lab.ingest(HEADER + rows([5]))["version"]
    with patch.object(tidying, "FEWEST_FILES", 2):
        tidying.tidy(lab.project(), "things")
    lab.dq("retract", "things", retracted, *WHY)
    lab.ingest(HEADER + rows([6]))
    with patch.object(tidying, "FEWEST_FILES", 2):
        tidying.tidy(lab.project(), "things")
    lab.dq("insights")
    lab.dq("pin", "things", "--consumer", "report")
    lab.dq("approve", "rates", lab.ingest("rate\n1\n", "rates")["version"], *WHY)
    lab.ingest("rate\n2\n", "rates")
    lab.payments(drift, USUAL_SIZE, **spec)
    lab.dq("rules", "backfill", "things", "size", code=1)
    lab.dq("rules", "confirm", "things", "size", *WHY)
    write_refunds(lab)
    lab.dq("alerts", code=1)
    lab.dq("backup", "backup")
    answers = [lab.start(*asked, "--json").communicate()[0].splitlines() for asked in ASKED]
    expected = [
        {"asked": asked, "lines": list(map(json.loads, lines))} for asked, lines in zip(ASKED, answers, strict=True)
    ]
    lab.file(json.dumps(expected), "expected.json")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write(Lab(folder))
        for name in ("dagster", "dbt", "index", "locks", "logs", "scratch"):
            shutil.rmtree(Path(folder, ".dq", name), ignore_errors=True)
        shutil.rmtree(Path(folder, "lake/logs"), ignore_errors=True)
        Path(folder, ".env").unlink()
        shutil.make_archive(str(Path(__file__).with_name(RELEASE)), "xztar", folder)
