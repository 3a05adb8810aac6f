"""Judging 30 versions again by a new rule, beside the same rows as one version, and a query by hand."""

import argparse
import contextlib
import io
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import polars as pl
import yaml

from benchmarks.data import write_payments
from dq_platform.cli.main import execute

VERSIONS = 30
AMOUNT = "TransactionAmount"
RULES: dict[str, Callable[[int], dict[str, Any]]] = {
    "mean by currency": lambda most: {"type": "aggregate", "metric": "mean", "max": most, "group_by": ["Currency"]},
    "row rule": lambda most: {"type": "between", "max": most},
}
BY_HAND: dict[str, Callable[[pl.LazyFrame], pl.LazyFrame]] = {
    "mean by currency": lambda rows: rows.group_by("source_file_id", "Currency").agg(pl.col(AMOUNT).mean()),
    "row rule": lambda rows: rows.filter(pl.col(AMOUNT) > 500).group_by("source_file_id").len(),
}


def dq(project: Path, *arguments: str | Path) -> Any:
    with contextlib.redirect_stdout(io.StringIO()) as out:
        execute([*map(str, arguments), "--json", "--project", str(project)])
    return json.loads(out.getvalue())


def declare(project: Path, **spec: Any) -> None:
    (project / "datasets").mkdir(parents=True, exist_ok=True)
    (project / "datasets/payments.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def backfill(project: Path, spec: dict[str, Any], rule: dict[str, Any], versions: int, rows: int) -> float:
    declare(project, **spec | {"assertions": [*spec["assertions"], rule]})
    start = time.perf_counter()
    report = dq(project, "rules", "backfill", "payments", rule["name"])
    took = time.perf_counter() - start
    if (report["versions"], report["unknown"], report["rows"]) != (versions, [], rows):
        raise SystemExit(f"The backfill by {rule} gave a wrong answer.")
    return took


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000, help="in each version")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    spec = yaml.safe_load(Path(__file__).with_name("ingest.yaml").read_text())
    with tempfile.TemporaryDirectory(prefix="dq-benchmark-") as name:
        past, single, file = Path(name, "past"), Path(name, "single"), Path(name, "rows")
        declare(past, **spec)
        for number in range(VERSIONS):
            write_payments(file, options.rows, number * options.rows)
            dq(past, "ingest", "payments", file)
        served = pl.scan_parquet(sorted(past.glob("lake/silver/*/*/year=*/**/*.parquet")), hive_partitioning=False)
        served.select(*spec["columns"]).sink_parquet(file)
        declare(single, **spec)
        dq(single, "ingest", "payments", file)
        title = f"{VERSIONS} versions of {options.rows:,} rows"
        print(f"| {title} | dq rules backfill | As one version | Ratio | A Polars query by hand | Ratio |")
        print("|---|---|---|---|---|---|")
        for label, rule_with in RULES.items():
            times = []
            for attempt in range(options.rounds):
                rule = {"name": "late", "column": AMOUNT} | rule_with(500 + attempt)  # a new version each time
                failing = served.filter(pl.col(AMOUNT) > 500 + attempt).select(pl.len()).collect().item()
                expected = failing if label == "row rule" else 0
                again, once = (
                    backfill(project, spec, rule, versions, expected)
                    for project, versions in ((past, VERSIONS), (single, 1))
                )
                times.append((again, once, seconds(BY_HAND[label](served).collect)))
            again, once, by_hand = map(median, zip(*times, strict=True))
            cells = (f"{again:.2f} s", f"{once:.2f} s", f"{again / once:.2f}x", f"{by_hand:.2f} s")
            print(f"| {label} | {' | '.join(cells)} | {again / by_hand:.2f}x |")


main()
