"""Totals, notes and lines of dashes are told from data by evidence, on every engine."""

import random

import pytest

from dq_platform.readers import csv_file
from dq_platform_tests.conformance.running import MALFORMED, NOT_DATA, read
from dq_platform_tests.support import MONEY, TEXT

COLUMNS = {"item": TEXT, "amount": MONEY}
HEAD, ROWS = "item,amount\n", "a,40.00\nb,35.00\nc,25.00\n"

# Each line below the header is d for data, n for not data, or m for malformed.
FILES = {
    "a total": (HEAD + ROWS + "Total,100\n", "dddn"),
    "a company called Total": (HEAD + "Shell,40\nBP,35\nTotal,25\n", "ddd"),
    "ids that add up": ("id,item,amount\n1,Shell,40\n2,BP,35\n3,Total,25\n", "ddd"),
    "ids alone": ("id,item\n1,Shell\n2,BP\n3,Total\n", "ddd"),
    "the company and a total": (HEAD + "Shell,40\nTotal,35\nBP,25\nTotal,100\n", "dddn"),
    "subtotals": (HEAD + "a,1\nb,2\nEast Total,3\nc,4\nWest Total,4\nGrand Total,7\n", "ddndnn"),
    "a total on top": (HEAD + "Total,100\n" + ROWS, "nddd"),
    "no label": (HEAD + ROWS + ",100.00\n", "dddn"),
    "no label and no sum": (HEAD + ROWS + ",99.00\n", "dddd"),
    "german": ("item;amount\na;1.000,50\nb;2,25\nGesamt:;1.002,75\n", "ddn"),
    "an undeclared column": ("item,hours,rate\na,70,5\nb,40.5,7\nTotal,110.5,6\nAverage,55.25,\n", "ddnn"),
    "rounded rows": (HEAD + "a,33.33\nb,33.33\nc,33.33\nTotal,100.00\n", "dddn"),
    "a label among dates": ("item,amount\n2026-01-01,1\n2026-01-02,2\nTotal,9\n", "ddn"),
    "gaps and no sum": ("item,amount,who\n" + "a,1,x\n" * 6 + "Total,9,\n", "ddddddm"),
    "a payee after the same amount": (HEAD + "Netflix,15.99\nTotal Wine,15.99\nShell,40\n", "ddd"),
    "a date of its own": ("on,item,amount\n1/2,a,50\n1/3,b,70\n1/4,Total Gas,120\n", "ddd"),
    "everyday words": (HEAD + "Ann,10\nMax,10\nLump sum,20\nTotal,40\n", "dddn"),
    "larger ids that add up": ("id,item\n100,Shell\n101,BP\n201,Total\n", "ddd"),
    "a category": (HEAD + "a,100\nb,100\nTotal loss,200\nc,5\nTotal loss,7\nTotal loss,9\n", "dddddd"),
    "a data frame's index and margin": (",item,amount\n0,a,140\n1,b,35\n2,All,175\n", "ddn"),
    "a year carried down": ("year,item,amount\n2025,a,12\n2025,b,23\n2025,Total,35\n", "ddn"),
    "rounded counts": (HEAD + "a,125\nb,235\nc,110\nTotal,471\n", "dddn"),
    "a ledger that balances": ("item,memo,amount\na,x,100\nb,y,-100\nTotal,,0.00\n", "ddn"),
    "totals both ways": (
        "item,sex,amount\nN,M,100\nN,F,110\nS,M,200\nS,F,220\nTotal,M,300\nTotal,F,330\nTotal,Total,630\n",
        "ddddnnn",
    ),
    "numbered notes": ("item,x,amount\na,b,1\nc,d,2\n,,\nNotes,,\n1,Provisional,\nSource: a, b, c\n", "ddnnn"),
    "a row above has the same shape": (HEAD + "Alien,1979\nHeat,\nMission: Impossible,\n", "ddd"),
    "rows that start like notes": (HEAD + "Patent Office,4\nCopyright Office,12\nsource:bing,7\n", "ddd"),
    "a name that is cut short": (HEAD + "Ann Lee,1\nBob Ray,2\nMary Jane Wat", "ddm"),
    "sqlcmd": (HEAD + "----,------\n" + ROWS + "\n(3 rows affected)\n", "ndddn"),
    "psql": (" item | amount\n------+--------\n a | 1\n(1 row)\n\n", "ndn"),
    "dashes for nothing": ("item,other\n--,--\na,b\n", "dd"),
    "notes": (HEAD + ROWS + "Total,100\nSource: ONS, 2026\n* provisional,\nConfidential\n", "dddnnnn"),
    "a note after a gap": (HEAD + ROWS + ",\nConfidential,\n", "dddn"),
    "a sentence": (HEAD + ROWS + "Prices exclude VAT", "dddn"),
    "a last row with one cell": (HEAD + ROWS + "d,\n", "dddd"),
    "a long name with no amount": (HEAD + "Acme Trading Co Ltd,5\nBolt and Nut Ltd,\n", "dd"),
    "a last row that is cut short": (HEAD + ROWS + "wid", "dddm"),
}


def kinds(found):
    return "".join({NOT_DATA: "n", MALFORMED: "m"}.get(row, "d") for row in found)


@pytest.mark.parametrize("case", FILES)
def test_lines_that_are_not_rows(case):
    content, expected = FILES[case]
    assert kinds(read("polars", COLUMNS, content)) == expected


def test_totals_can_be_kept():
    assert kinds(read("polars", COLUMNS, FILES["subtotals"][0], source={"keep_totals": True})) == "dddddd"


def test_subtotals_are_found_across_blocks(engine, monkeypatch):
    monkeypatch.setattr(csv_file, "BLOCK_BYTES", 150)
    rng, lines, expected, whole = random.Random(1), [], "", 0
    for group in range(8):
        cents = [rng.randrange(100, 10**6) for _ in range(rng.randint(1, 9))]
        lines += [f'"{rng.choice(["x", "y, z", "Total Ltd"])}",{each / 100}' for each in cents]
        lines.append(f"Subtotal {group},{sum(cents) / 100}")
        expected, whole = expected + "d" * len(cents) + "n", whole + sum(cents)
    assert kinds(read(engine, COLUMNS, HEAD + "\n".join([*lines, f"Total,{whole / 100}\n"]))) == expected + "n"


def test_a_note_is_found_at_the_end_of_a_long_file_with_cells_of_several_lines():
    found = read("polars", COLUMNS, HEAD + '"one\ntwo",1.00\n' * 9000 + "Source: the ledger\n")
    assert kinds(found) == "d" * 9000 + "n"
