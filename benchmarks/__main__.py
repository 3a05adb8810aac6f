"""Runs every contender in turn, several times over, and prints medians and ratios as Markdown."""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.data import write_payments
from benchmarks.peers import typed_rows

NO_TELEMETRY = {"SODA_CORE_TELEMETRY_ENABLED": "false", "GX_ANALYTICS_ENABLED": "false", "DO_NOT_TRACK": "1"}
FAILING_ASSERTIONS = 4
STARTS = ("cold", "warm")
NEW_ROWS = 100_000


@dataclass(frozen=True)
class Contender:
    label: str
    job: str
    packages: tuple[str, ...] | None = None
    """None for dq-platform itself."""
    is_peer: bool = True

    def run(self, source: Path, folder: Path, start: str = "cold") -> dict[str, Any]:
        command = [sys.executable, "-m", "benchmarks.ours"]
        if self.packages is not None:
            extras = [part for package in ("polars", "pyarrow", *self.packages) for part in ("--with", package)]
            command = [
                os.environ.get("UV", "uv"),
                "run",
                "-q",
                "--isolated",
                "--no-project",
                *extras,
                "python",
                "-m",
                "benchmarks.peers",
            ]
        done = subprocess.run(
            [*command, self.job, source, folder, start], env=os.environ | NO_TELEMETRY, capture_output=True, text=True
        )
        shutil.rmtree(f"{folder}-warm-up", ignore_errors=True)
        if done.returncode:
            sys.exit(f"{self.label} failed:\n{done.stderr[-3000:]}")
        return json.loads(done.stdout.splitlines()[-1])


OUR_INGEST = Contender("dq ingest", "ingest", is_peer=False)
INGEST = [
    OUR_INGEST,
    Contender("dataframely 3.1", "dataframely_ingest", ("dataframely==3.1.*",)),
    Contender("DuckDB 2.0, by hand", "duckdb_ingest", ("duckdb==2.0.*",)),
    Contender("pandera 0.37", "pandera_ingest", ("pandera[polars]==0.37.*",)),
    Contender("a copy with no checks", "copy", (), is_peer=False),
]
JUDGE = [
    Contender("dq check", "judge", is_peer=False),
    Contender("pandera 0.37", "pandera_judge", ("pandera[polars]==0.37.*",)),
    Contender("Soda 4.28", "soda_judge", ("soda-duckdb==4.28.*",)),
    Contender("pointblank 1.1", "pointblank_judge", ("pointblank==1.1.*", "importlib-resources")),
    Contender("Great Expectations 1.25", "great_expectations_judge", ("great-expectations==1.25.*",)),
    Contender("one Polars query, by hand", "polars_judge", (), is_peer=False),
]


def verified(result: dict[str, Any], expected: int, who: str) -> dict[str, Any]:
    if result["answer"] not in (expected, None):
        sys.exit(f"{who} answered {result['answer']}, and the right answer is {expected}.")
    return result


def race(title: str, contenders: list[Contender], source: Path, expected: int, rounds: int) -> float:
    """Returns our median. Rounds are interleaved, so that a slow minute hits everyone."""
    runs: dict[tuple[Contender, str], list[dict[str, Any]]] = {
        (who, start): [] for start in STARTS for who in contenders
    }
    for _ in range(rounds):
        for (who, start), results in runs.items():
            results.append(verified(who.run(source, source.parent / "work", start), expected, who.label))
            shutil.rmtree(source.parent / "work")
    seconds = {entry: median(run["seconds"] for run in results) for entry, results in runs.items()}
    best = {start: min(seconds[who, start] for who in contenders if who.is_peer) for start in STARTS}
    print(f"\n| {title} | First call | Ratio | Warm | Ratio | Peak memory |\n|---|---|---|---|---|---|")
    for who in contenders:
        cells = (f"{seconds[who, start]:.2f} s | {seconds[who, start] / best[start]:.2f}x" for start in STARTS)
        print(f"| {who.label} | {' | '.join(cells)} | {max(run['megabytes'] for run in runs[who, 'cold']):,} MB |")
    return seconds[contenders[0], "cold"]


def scale(folder: Path, rows: int, small_seconds: float, rounds: int) -> None:
    more_rows = f"{NEW_ROWS:,} more | Into an empty table | Ratio"
    print(f"\n| Keys | {rows:,} rows | Against a tenth of them | Peak memory | {more_rows} |")
    print("|---|---|---|---|---|---|---|")
    source, full, empty = folder / "payments.csv", folder / "full", folder / "empty"
    for random_keys in (False, True):
        valid = write_payments(source, rows, random_keys=random_keys)
        large = verified(OUR_INGEST.run(source, full), valid, "dq ingest")
        times: dict[Path, list[float]] = {full: [], empty: []}
        for number in range(rounds):
            valid = write_payments(source, NEW_ROWS, rows + number * NEW_ROWS, random_keys)
            for table, each in times.items():
                each.append(verified(OUR_INGEST.run(source, table), valid, "dq ingest")["seconds"])
            shutil.rmtree(empty)
        shutil.rmtree(full)
        more, first = median(times[full]), median(times[empty])
        keys, seconds = "random" if random_keys else "rising", large["seconds"]
        load = f"{seconds:.1f} s | {seconds / small_seconds:.1f}x | {large['megabytes']:,} MB"
        print(f"| {keys} | {load} | {more:.2f} s | {first:.2f} s | {more / first:.2f}x |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000, help="the large table has ten times as many")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, {options.rounds} rounds")
    with tempfile.TemporaryDirectory(prefix="dq-benchmark-") as name:
        folder = Path(name)
        for stem, rows in (("warm-up", 2000), ("payments", options.rows)):
            valid = write_payments(folder / f"{stem}.csv", rows)
            typed_rows(folder / f"{stem}.csv").sink_parquet(folder / f"{stem}.parquet")
        ours = race(f"Ingest {rows:,} rows", INGEST, folder / "payments.csv", valid, options.rounds)
        race(f"Judge {rows:,} rows", JUDGE, folder / "payments.parquet", FAILING_ASSERTIONS, options.rounds)
        scale(folder, 10 * rows, ours, options.rounds)


main()
