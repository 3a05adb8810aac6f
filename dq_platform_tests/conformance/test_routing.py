"""Random deliveries, against the routing table written out in plain Python."""

import hashlib
import itertools
import random
from collections import Counter

import pytest

from dq_platform.gate import deduplication
from dq_platform.lake import hash_index
from dq_platform.readers import csv_file
from dq_platform_tests.conftest import SPARK
from dq_platform_tests.support import INTEGER, OPEN_GATE, TEXT

DECLARATION = {
    "columns": {"id": INTEGER, "u": TEXT, "w": TEXT, "v": INTEGER},
    "key": ["id"],
    "gate": OPEN_GATE,
    "assertions": [
        {"name": "one_u", "type": "unique", "columns": ["u"]},
        {"name": "one_w", "type": "unique", "columns": ["w"], "scope": "version"},
        {"name": "small", "type": "between", "column": "v", "max": 5},
        {"name": "one_v", "type": "unique", "columns": ["v"], "action": "advise"},
    ],
}


class Oracle:
    def __init__(self):
        self.silver, self.failed, self.attempts = {}, set(), Counter()

    def deliver(self, rows):
        """For each row: where it goes, its code and its attempt count."""
        failed, attempts, taken_w = set(self.failed), Counter(self.attempts), set()
        for row in rows:
            id, u, w, v = row
            key = int(id) if id else None
            failure = (
                "NULL_VALUE_ERROR" if not id else "TYPE_ERROR" if v.startswith("x") else "SMALL" if v == "9" else None
            )
            if not failure and u and any(u == served[0] for served in self.silver.values()):
                failure = "ONE_U"
            if not failure and w and w in taken_w:
                failure = "ONE_W"
            if key in self.silver:
                fate = "condemned", "DUPLICATE_KEY" if self.silver[key] == row[1:] else "KEY_CONFLICT", attempts[key]
            elif failure and row in failed:
                fate = "condemned", "DUPLICATE_FAILURE", attempts[key]
            elif attempts[key] >= 3:
                fate = "condemned", "MAX_ATTEMPTS", attempts[key]
            elif failure:
                fate = "quarantine", failure, attempts[key] + 1
                self.attempts[key] = attempts[key] + 1 if id else 0
            else:
                self.silver[key] = row[1:]
                taken_w.add(w)
                fate = ("silver",)
            if fate != ("silver",):
                self.failed.add(row)
                fate += (hashlib.sha256("".join(f"{len(cell)}:{cell}" for cell in row).encode()).hexdigest(),)
            yield fate


def delivery(pick, number, before):
    def row():
        key = pick.choice(["", f"0{pick.randrange(40)}", *[str(pick.randrange(40 + 20 * number))] * 8])
        u, w = (pick.choice(["", *[f"{name}{pick.randrange(size)}"] * 4]) for name, size in (("u", 50), ("w", 20)))
        return key, u, w, pick.choice(["1", "2", "", "9", "x"])

    # Key 999 keeps failing in new ways, and 998 is corrected too late.
    stubborn = [("999", "", "", f"x{number}"), ("998", "", "", f"x{number}" if number < 3 else "1")]
    return [pick.choice(before) if before and pick.random() < 0.2 else row() for _ in range(70)] + stubborn


@pytest.mark.parametrize(
    ("engine", "seed"),
    [*itertools.product(["polars", "duckdb"], range(4)), pytest.param("spark", 0, marks=SPARK.marks)],
    indirect=["engine"],
)
def test_rows_go_where_the_table_says(engine_lab, seed, monkeypatch):
    monkeypatch.setattr(deduplication, "_FEW_TO_WALK", 100 * (seed % 2))
    monkeypatch.setattr(csv_file, "BLOCK_BYTES", 400)
    monkeypatch.setattr(hash_index, "ENTRIES_IN_MEMORY", 16)
    lab, oracle, pick, before, codes = engine_lab, Oracle(), random.Random(seed), [], set()
    lab.declare(**DECLARATION)
    for number in range(4 if lab.engine == "spark" else 6):
        rows = delivery(pick, number, before)
        rows = [row for row in rows if any(row)]
        before += rows
        result = lab.ingest("id,u,w,v\n" + "".join(",".join(row) + "\n" for row in rows))
        found = dict.fromkeys(lab.silver().filter(source_file_id=result["version"])["source_row"], ("silver",))
        for layer in ("quarantine", "condemned"):
            stored = lab.set_aside(layer, result["version"]).select(
                "source_row", "error_code", "attempt_count", "row_hash"
            )
            found |= {row: (layer, *fate) for row, *fate in stored.rows()}
        assert found == dict(enumerate(oracle.deliver(rows), 1))
        assert result["errors"] == Counter(fate[1] for fate in found.values() if fate[1:])
        assert result["rows"]["read"] == len(rows)
        codes |= set(result["errors"])
    assert codes >= {"DUPLICATE_KEY", "KEY_CONFLICT", "DUPLICATE_FAILURE", "MAX_ATTEMPTS", "ONE_U", "ONE_W"}


@pytest.mark.parametrize("rows", [40, 600], ids=["few", "many"])
def test_a_loser_takes_nothing_from_later_rows(engine_lab, rows):
    engine_lab.declare(**DECLARATION)
    chain = "".join(f"{n // 2},u{(n + 1) // 2},,1\n" for n in range(1, rows + 1))
    result = engine_lab.ingest("id,u,w,v\n" + chain)
    assert engine_lab.column("source_row") == list(range(1, rows + 1, 2))
    assert [each["measured"] for each in result["verdicts"] if each["assertion"] == "one_v"] == [str(rows - 1)]
    lists = engine_lab.set_aside().select("errors", "error_columns", "error_causes").rows()
    assert lists == [(["ONE_U"], ["u"], ["fails one_u"])] * (rows // 2)


@pytest.mark.parametrize("last", [7, 8])
def test_rising_keys_are_still_compared_across_blocks(lab, monkeypatch, last):
    monkeypatch.setattr(csv_file, "BLOCK_BYTES", 7)
    lab.declare(columns={"id": INTEGER}, key=["id"], gate=OPEN_GATE)
    errors = lab.check("id\n" + "".join(f"{number}\n" for number in (*range(8), last, 9)))["errors"]
    assert errors == ({"DUPLICATE_KEY": 1} if last == 7 else {})


def test_few_rivals_are_compared_on_a_day_that_python_cannot_hold(lab):
    """In Berlin, the usual sign for "no end" falls in the year 10000."""
    lab.declare(
        columns={"id": INTEGER, "until": {"type": "timestamp", "timezone": "Europe/Berlin"}},
        assertions=[{"name": "one_a_day", "type": "unique", "columns": ["date(until)"]}],
        gate=OPEN_GATE,
    )
    result = lab.ingest("id,until\n1,9999-12-31T23:59:59Z\n2,9999-12-31T23:59:59Z\n3,2026-01-01T00:00:00Z\n")
    assert (result["decision"], result["errors"]) == ("promoted", {"ONE_A_DAY": 1})
    assert lab.column("id") == [1, 3]
