"""100,000 changes into a merged table of 20 million rows, beside a bare MERGE in delta-rs."""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl
from deltalake import DeltaTable

from dq_platform_tests.support import INTEGER, MONEY, TEXT, Lab

COLUMNS = {"id": INTEGER, "customer": TEXT, "amount": MONEY, "status": TEXT, "seq": INTEGER, "op": TEXT}
SILVER = "lake/silver/things/schema_v=v1"


def rows(ids: pl.Series, seq: int) -> pl.DataFrame:
    id = pl.col("id")
    return ids.to_frame("id").with_columns(
        customer=pl.format("C{}", id.hash(1) % 1_000_000),
        amount=(id.hash(seq) % 100_000).cast(pl.Decimal(16, 2)),
        status=pl.lit("open" if seq == 0 else "paid"),
        seq=pl.lit(seq, pl.Int64),
        op=pl.when(id % 10 == 0, seq > 0).then(pl.lit("D")).otherwise(pl.lit("U")),
    )


def changes(size: int, count: int, keys: str) -> pl.DataFrame:
    """A tenth are new keys, and of the rest a tenth are deletes."""
    pool = size if keys == "random" else 5 * count
    old = size - 1 - np.random.default_rng(1).choice(pool, count - count // 10, replace=False)
    return rows(pl.Series(np.concatenate([old, size + np.arange(count // 10)])), 1)


def ours(folder: Path) -> None:
    from dq_platform.cli.main import execute

    assert not execute(["ingest", "things", str(folder / "changes.parquet"), "--project", str(folder)])


def bare(folder: Path) -> None:
    source = pl.read_parquet(folder / "changes.parquet").to_arrow()
    merge = DeltaTable(folder / SILVER).merge(source, "t.id = s.id", "s", "t")
    cells = {name: f"s.{name}" for name in COLUMNS}
    merge = merge.when_matched_delete("s.op = 'D' and s.seq > t.seq").when_matched_update(cells, "s.seq > t.seq")
    merge.when_not_matched_insert(cells, "s.op <> 'D'").execute()


def timed(contender: str, folder: Path) -> None:
    if contender == "ours":
        import dq_platform.cli.main
        import dq_platform.orchestration.runs  # noqa: F401
    began = time.perf_counter()
    {"ours": ours, "bare": bare}[contender](folder)
    print(json.dumps([time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000]))


def checksum(rows: pl.LazyFrame) -> tuple[int, int]:
    found = rows.select(pl.len(), pl.struct(list(COLUMNS)).hash().cast(pl.UInt128).sum()).collect(engine="streaming")
    return found.row(0)


def run(start: Path, contender: str, changed: pl.DataFrame, expected: tuple[int, int]) -> list[float]:
    folder = start.with_name("copy")
    shutil.copytree(start, folder)
    changed.write_parquet(folder / "changes.parquet")
    # A new process that this one forks would start with this one's peak memory.
    command = [
        "sh",
        "-c",
        '"$@"; true',
        "sh",
        sys.executable,
        "-m",
        "benchmarks.merging",
        "--time",
        contender,
        str(folder),
    ]
    output = subprocess.run(command, capture_output=True, text=True, check=True)
    served = (pl.scan_parquet(file).select(list(COLUMNS)) for file in DeltaTable(folder / SILVER).file_uris())
    assert checksum(pl.concat(served)) == expected, output.stderr
    shutil.rmtree(folder)
    return list(json.loads(output.stdout.splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--changes", type=int, default=100_000)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--time", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.time:
        timed(options.time[0], Path(options.time[1]))
        return
    with tempfile.TemporaryDirectory(prefix="dq-benchmark-") as folder:
        lab, first = Lab(Path(folder, "start")), Path(folder, "first.parquet")
        lab.declare(mode="merge", key=["id"], columns=COLUMNS, merge={"order_by": "seq", "delete_when": "op = 'D'"})
        rows(pl.int_range(options.rows, eager=True), 0).write_parquet(first)
        lab.dq("ingest", "things", first)
        print("| Keys | dq ingest | Peak memory | delta-rs MERGE | Peak memory | Ratio |\n" + "|---" * 6 + "|")
        for keys in ("recent", "random"):
            changed = changes(options.rows, options.changes, keys)
            kept = pl.scan_parquet(first).join(changed.lazy(), "id", "anti")
            expected = checksum(pl.concat([kept, changed.lazy().filter(op="U")]))
            turns = [
                [run(lab.root, each, changed, expected) for each in ("ours", "bare")] for _ in range(options.turns)
            ]
            found = [(median(t[at][0] for t in turns), max(t[at][1] for t in turns)) for at in (0, 1)]
            cells = " | ".join(f"{seconds:.2f} s | {memory:,} MB" for seconds, memory in found)
            print(f"| {keys} | {cells} | {found[0][0] / found[1][0]:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
