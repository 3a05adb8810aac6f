"""State reads from `dq serve`, over a record of 12,000 datasets and a million verdicts. The client shares the cores."""

import argparse
import asyncio
import json
import os
import random
import tempfile
import time
from pathlib import Path
from statistics import quantiles

import httpx
import sqlalchemy as sa

from dq_platform.project import Project
from dq_platform.record import schema
from dq_platform.status.index import rebuild
from dq_platform_tests.services import accepts, free_port, postgres, postgres_programs, running, wait_until
from dq_platform_tests.support import DQ, HEADER, USUAL_SIZE, Lab, later, rows

VERSIONS = 12
RULES = [USUAL_SIZE | {"name": f"size_{number}", "max": 500 + number} for number in range(4)]
COPIED = ("versions", "arrivals", "judgements", "verdicts", "decisions", "acts")
IDS = ("id", "arrival", "judgement", "token", "sequence")


def fill(lab: Lab, datasets: int) -> Project:
    """Two datasets are really ingested, one good and one blocked. The others are copies of their records."""
    for name, amount in (("d0", "10.00"), ("d1", "900.00")):
        lab.payments(*RULES, name=name, owner="team0")
        for number in range(VERSIONS):
            with later(days=number + 1 - VERSIONS):
                lab.ingest(HEADER + rows([number], amount if number == VERSIONS - 1 else "10.00"), name)
    declaration = (lab.root / "datasets/d0.yaml").read_text()
    with lab.project().database.engine.begin() as connection:
        for table in (schema.metadata.tables[name] for name in COPIED):
            originals = connection.execute(sa.select(table)).mappings().all()
            for start in range(2, datasets, 500):
                copies = [
                    {**row, "dataset": f"d{n}"} | {id: row[id] + n * 1000 for id in IDS if row.get(id)}
                    for n in range(start, min(start + 500, datasets))
                    for row in originals
                    if row["dataset"] == f"d{n % 2}"
                ]
                connection.execute(table.insert(), copies)
    for n in range(2, datasets):
        text = declaration.replace("name: d0", f"name: d{n}").replace("team0", f"team{n % 100}")
        (lab.root / f"datasets/d{n}.yaml").write_text(text)
    return lab.project()


async def ask(port: int, datasets: int, until: float, seed: int) -> list[float]:
    """One connection, one request after another. A library's client would take more time than the server."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    pick, times = random.Random(seed), []
    while (began := time.perf_counter()) < until:
        writer.write(
            b"GET /v1/datasets/d%d/state HTTP/1.1\r\nHost: localhost\r\n\r\n" % (n := pick.randrange(datasets))
        )
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(head.partition(b"content-length: ")[2].partition(b"\r")[0]))
        times.append(time.perf_counter() - began)
        if json.loads(body).get("state") != ("good", "blocked")[n % 2]:
            raise SystemExit(f"d{n} got the wrong answer: {body!r}")
    writer.close()
    return times


async def load(port: int, datasets: int, connections: int, seconds: float) -> list[float]:
    until = time.perf_counter() + seconds
    each = await asyncio.gather(*(ask(port, datasets, until, seed) for seed in range(connections)))
    return [time for times in each for time in times]


def measure(label: str, lab: Lab, datasets: int, seconds: float) -> None:
    project, port = fill(lab, datasets), free_port()
    with project.database.engine.begin() as connection:
        if connection.dialect.name == "postgresql":  # as its autovacuum soon would
            connection.exec_driver_sql("ANALYZE")
        verdicts = connection.scalar(sa.select(sa.func.count()).select_from(schema.verdicts))
    command, address = [DQ, "serve", "--port", port, "--workers", 2], f"http://127.0.0.1:{port}"

    def row(what: str, connections: int, span: float) -> None:
        times = asyncio.run(load(port, datasets, connections, span))
        cuts = quantiles(times, n=100)
        cells = f"{len(times) / span:,.0f} | {cuts[49] * 1000:.1f} ms | {cuts[98] * 1000:.1f} ms"
        print(f"| {label}, {verdicts:,} verdicts{what} | {connections} | {cells} |", flush=True)

    began = time.perf_counter()
    with running(command, lab.root / "log", lambda: accepts(port), cwd=lab.root):
        wait_until(lambda: httpx.get(f"{address}/healthz", timeout=600).is_success, 600)
        others = {"start": time.perf_counter() - began}
        asyncio.run(load(port, 2, 8, others["start"] / 2))  # until the second worker is up too
        row(", none in the index", 1, seconds / 2)
        rebuild(project)
        for connections in (1, 8, 32):
            row("", connections, seconds)
        for path in ("/v1/states", "/", "/inbox", "/metrics", "/v1/scorecards?limit=20", "/v1/debt"):
            others[path] = httpx.get(address + path, timeout=600).raise_for_status().elapsed.total_seconds()
    print(f"{label}: " + ", ".join(f"{name} {time:.1f} s" for name, time in others.items()), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=12_000)
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    print(f"| {options.datasets:,} datasets | Connections | Reads a second | Median | p99 |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="dq-benchmark-") as folder:
        measure("SQLite", Lab(Path(folder, "embedded")), options.datasets, options.seconds)
        with postgres(postgres_programs()) as url:
            os.environ["BENCHMARK_URL"] = f"{url}/postgres"
            (lab := Lab(Path(folder, "shared"))).configure(state="${BENCHMARK_URL}")
            measure("PostgreSQL", lab, options.datasets, options.seconds)


if __name__ == "__main__":
    main()
