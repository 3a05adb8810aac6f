"""Cells to types, and the conventions that settle ambiguous ones, on every engine."""

import csv
import io
import math
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import zip_longest
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from dq_platform.model.errors import Unreadable
from dq_platform.readers import csv_file
from dq_platform_tests.conformance.running import BAD, read
from dq_platform_tests.support import INTEGER, MONEY, TEXT

DATE, TIMESTAMP, FLOAT = ({"type": kind} for kind in ("date", "timestamp", "float"))


def at(*parts):
    return datetime(*parts, tzinfo=UTC)


def money(spellings):
    return {text: value if value in (BAD, None) else Decimal(value) for text, value in spellings.items()}


def bad(*spellings):
    return dict.fromkeys(spellings, BAD)


SPELLINGS = {
    "text": (TEXT, {"0870": "0870", "NA": "NA", " a\u00a0": "a", "  ": None, "1e3": "1e3", "a\0": "a\0"}),
    "listed nulls": (TEXT | {"nulls": ["NA"], "case": "upper"}, {" NA": None, "na": "NA", "ß": "SS"}),
    "integers": (
        INTEGER,
        {"007": 7, " +5 ": 5, "12.0": 12, "1,234,567": 1234567, "(3)": -3, "9223372036854775807": 2**63 - 1}
        | bad("1.5", "1e3", "9223372036854775808", "٣", "1_0", "0x1F", "-", "5²"),
    ),
    "money": (
        MONEY,
        money({"1.13": "1.13", "£1,200.50": "1200.50", "(7.00)": "-7", "(£7)": "-7", "-£0.5": "-0.5", "5-": "-5"})
        | money({"\u22122.5": "-2.5", ".5": "0.5", "1.500": "1.5", "1 000.25": "1000.25", "12,34,567": "1234567"})
        | money({"99999999999999.99": "99999999999999.99", "\uff11\uff12": "12", "1'000": "1000", "100.": "100"})
        | bad("1.005", "1e-3", "100000000000000", "12,5", "1,23,4", "--1", "(-1)", "5%%", "12 kg", "NaN", "1 2", "(1"),
    ),
    "percentages": (
        {"type": "decimal(6,4)"},
        money({"12.5%": "0.125", "100 %": "1", "-0.01%": "-0.0001", "(5%)": "-0.05"}) | bad("0.001%", "£5%"),
    ),
    "exponents": (
        MONEY,
        money({"1.2005E+03": "1200.5", "1e3": "1000", "-2.5e-1": "-0.25", "1.2345678901234E+12": "1234567890123.4"})
        | bad("1.23457E+11", "1.23457E+08", "1e400", "1e-400"),
    ),
    "a bank's marks": (
        MONEY,
        money({"5.00 DR": "-5", "7.00CR": "7", "Dr. 1,000.00": "-1000", "£2 dr": "-2"}) | bad("-5 DR"),
    ),
    "a ledger's marks": (MONEY | {"negative": "CR"}, money({"5.00": "5", "7.00 CR": "-7"})),
    "seconds": (
        TIMESTAMP | {"formats": ["epoch_s"], "timezone": "Asia/Tokyo"},
        {"1767261600.25": at(2026, 1, 1, 10, 0, 0, 250_000), "-1": at(1969, 12, 31, 23, 59, 59)} | bad("1767261600000"),
    ),
    "a second format": (
        TIMESTAMP | {"formats": ["%d%b%Y", "epoch_us"]},
        {"1767261600000001": at(2026, 1, 1, 10, 0, 0, 1)},
    ),
    "a spreadsheet's days": (
        TIMESTAMP | {"formats": ["excel"], "timezone": "Asia/Tokyo"},
        {"46085": at(2026, 3, 3, 15), "46085,4166666667": at(2026, 3, 4, 1)} | bad("60", "1e9", "99999999"),
    ),
    "past years": (DATE | {"two_digit_years": "past"}, {"1-Jan-27": date(1927, 1, 1), "1-Jan-26": date(2026, 1, 1)}),
    "future years": (DATE | {"two_digit_years": "future", "formats": ["%d%m%y"]}, {"010175": date(2075, 1, 1)}),
    "decimal comma": (MONEY, money({"1.234,56": "1234.56", "-0,5": "-0.5", "1.234": "1234", "7": "7"}) | bad("1.5")),
    "declared comma": (MONEY | {"decimal": ","}, money({"1.234": "1234", "1,230": "1.23"})),
    "widest": ({"type": "decimal(38,0)"}, money({"9" * 38: "9" * 38}) | bad("1" + "0" * 38)),
    "floats": (
        FLOAT,
        {"1e3": 1000.0, "-1.5E-2": -0.015, "0.125": 0.125, "-inf": -math.inf, "1,000.5": 1000.5, "7%": 0.07}
        | bad("1e999", "e3"),
    ),
    "mantissas": (FLOAT, {"1.234e-05": 1.234e-05, "2.500E+03": 2500.0}),
    "a century before a zone": (
        TIMESTAMP | {"formats": ["%d%m%y %H:%M"], "timezone": "America/New_York"},
        {"311269 23:00": at(1970, 1, 1, 4), "311236 23:00": at(2037, 1, 1, 4)},
    ),
    "booleans": ({"type": "boolean"}, {"TRUE": True, "no": False, "1": True, "f": False} | bad("2", "maybe")),
    "dates": (
        DATE,
        dict.fromkeys(
            ["2026-03-04", "2026/3/4", "20260304", "04-Mar-26", "4th March 2026", "Mar 4, 2026"], date(2026, 3, 4)
        )
        | dict.fromkeys(["Wed, 04 Mar 2026", "2026-03-04 00:00:00", "2026-W10-3", "2026-063"], date(2026, 3, 4))
        | {"1-Jan-69": date(1969, 1, 1), "1 sept 36": date(2036, 9, 1), "0001-01-01": date(1, 1, 1)}
        | bad("2026", "2026-02-30", "46085", "2026-03-04 10:00", "March 2026", "0000-01-01", "4 Marc 2026"),
    ),
    "day first": (
        DATE,
        {"30/04/19": date(2019, 4, 30), "13.4.2019": date(2019, 4, 13), "01/05/19": date(2019, 5, 1)} | bad("04/30/19"),
    ),
    "month first": (TIMESTAMP, {"1/22/2020 17:00": at(2020, 1, 22, 17), "2/1/20 1:05 PM": at(2020, 2, 1, 13, 5)}),
    "timestamps": (
        TIMESTAMP,
        dict.fromkeys(["2026-01-15T10:00:00Z", "2026-01-15 10:00", "2026-01-15T15:30:00+05:30"], at(2026, 1, 15, 10))
        | dict.fromkeys(
            ["2026-01-15T05:00:00-0500", "20260115T100000Z", "15 Jan 2026 10:00:00 GMT"], at(2026, 1, 15, 10)
        )
        | {"2026-01-15T10:00:00.1234567": at(2026, 1, 15, 10, 0, 0, 123456), "2026-01-15 12:00 am": at(2026, 1, 15)}
        | {"1500-01-01": at(1500, 1, 1)}
        | bad("2026-02-30T10:00:00Z", "2026-01-15T24:00:00Z", "2026-01-15T10:00:60Z", "2026-01-15 10:00 EST", "10:00")
        | bad("2026-01-15T10:00+25:00", "9999-12-31T23:00:00-05:00", "2026-01-15 13:00 pm"),
    ),
    "a zone": (
        TIMESTAMP | {"timezone": "Europe/Berlin"},
        {
            "2026-07-01 12:00:00": at(2026, 7, 1, 10),
            "2026-07-01T12:00:00Z": at(2026, 7, 1, 12),
            "1 Jan 2026": at(2025, 12, 31, 23),
        }
        | bad("2026-03-29 02:30:00", "2026-10-25 02:30:00"),
    ),
    "formats": (
        DATE | {"formats": ["%d%m%y", "%m/%d/%Y"]},
        {"040369": date(1969, 3, 4), "03/04/2026": date(2026, 3, 4), "2026-03-04": date(2026, 3, 4)}
        | bad("13/04/2026", "03/04/26"),
    ),
    "a format with a zone": (
        TIMESTAMP | {"formats": ["%d.%m.%Y %H%M %z"]},
        {"04.03.2026 1030 +0100": at(2026, 3, 4, 9, 30)},
    ),
}


def test_spellings(engine):
    text = io.StringIO()
    cells = zip_longest(range(40), *(spellings for _, spellings in SPELLINGS.values()))
    csv.writer(text).writerows([["n", *SPELLINGS], *cells])
    columns = {"n": INTEGER} | {name: column for name, (column, _) in SPELLINGS.items()}
    _, *found = zip(*read(engine, columns, text.getvalue()), strict=True)
    for (name, (_, expected)), values in zip(SPELLINGS.items(), found, strict=True):
        assert dict(zip(expected, values, strict=False)) == expected, name


def column_of(*cells):
    return "n;v\n" + "".join(f"1;{cell}\n" for cell in cells)


@pytest.mark.parametrize(
    ("column", "cells", "earlier", "message"),
    [
        (DATE, ["03/04/2026"], [], "Column v .* nothing settles .*date_order"),
        (MONEY, ["1,234", "7"], [], "Column v .* nothing settles .*decimal"),
        (MONEY, ["1.5", "2,5"], [], "equally often"),
        (DATE, ["13/04/2026", *["03/04/2026"] * 10], [], "a single value"),
        (DATE, ["13/04/2026", "14/04/2026", "03/04/2026"], ["mdy"], "contradict"),
        (DATE, ["03/04/2026"], ["mdy", "dmy"], "nothing settles"),
        (INTEGER, ["1,000", "2,5"], [], "nothing settles"),
        (DATE, ["13/04/2026", "14/04/2026", "03/04/2026"], ["mdy", "dmy"], "contradict"),
        (MONEY, ["£1", "$2"], [], "mixes currency signs"),
    ],
)
def test_what_cannot_be_settled_is_named(engine, column, cells, earlier, message):
    with pytest.raises(Unreadable, match=message):
        read(engine, {"n": TEXT, "v": column}, column_of(*cells), {"v": earlier})


@pytest.mark.parametrize(
    ("cells", "earlier", "last"),
    [
        (["03/04/2026"], ["mdy"], date(2026, 3, 4)),
        (["13/04/2026", *["03/04/2026"] * 10], ["dmy"], date(2026, 4, 3)),
        (["13/04/2026"], ["mdy"], date(2026, 4, 13)),
        (["03/03/2026"], [], date(2026, 3, 3)),
    ],
)
def test_what_can_be_settled_is(engine, cells, earlier, last):
    assert read(engine, {"n": TEXT, "v": DATE}, column_of(*cells), {"v": earlier})[-1] == ("1", last)


def test_the_last_block_can_settle_the_first(engine, monkeypatch):
    monkeypatch.setattr(csv_file, "BLOCK_BYTES", 12_000)
    found = read(engine, {"n": TEXT, "v": MONEY}, column_of(*["1.234"] * 3000, "0,5", "1,5"))
    assert [value for _, value in found] == [1234] * 3000 + [Decimal("0.5"), Decimal("1.5")]


def test_parquet_obeys_the_same_rules(engine):
    stored = pl.DataFrame(
        {
            "Code": [" 0870 ", "", None, "x"],
            "price": [0.1, 1.005, None, 1e3],
            "count": [Decimal("12.00"), Decimal("1.50"), None, None],
            "at": [datetime(2026, 7, 1, 12), datetime(2026, 3, 29, 2, 30), None, None],  # noqa: DTZ001
            "day": ["13/04/2026", "03/04/2026", None, None],
            "small": [99, 100, None, None],
            "raw": [b"\xff", None, None, None],
            "wait": [timedelta(1), None, None, None],
            "tags": [["a"], None, None, None],
        }
    )
    columns = {"code": TEXT, "price": MONEY, "count": INTEGER, "at": TIMESTAMP | {"timezone": "Europe/Berlin"}}
    assert read(engine, columns | {"day": DATE, "small": {"type": "decimal(3,1)"}}, stored) == [
        ("0870", Decimal("0.10"), 12, at(2026, 7, 1, 10), date(2026, 4, 13), 99),
        (None, BAD, BAD, BAD, date(2026, 4, 3), BAD),
        ("x", 1000, None, None, None, None),
    ]


@pytest.mark.parametrize(
    ("locale", "spellings"),
    [
        ("de", ["4. März 2026", "04-Mrz-26", "Mi., 4. Marz 2026", "04 MÄR 2026", "4 Mar 2026"]),
        ("fr", ["mercredi 4 mars 2026", "4 mars 26"]),
        ("es", ["4 de marzo de 2026", "04/mar/2026"]),
        ("ru", ["4 марта 2026 г.", "4 мар. 2026"]),  # noqa: RUF001
        ("fi", ["4. maaliskuuta 2026"]),
        ("ja", ["2026年3月4日"]),
    ],
)
def test_month_names_in_the_sources_language(locale, spellings):
    found = read("polars", {"v": DATE}, column_of(*spellings), source={"locale": locale})
    assert found == [(date(2026, 3, 4),)] * len(spellings)


@pytest.mark.parametrize("minutes", [15, 60])
@pytest.mark.parametrize("order", [1, -1])
def test_a_series_in_order_passes_twice_through_the_repeated_hour(engine, minutes, order):
    moments = [at(2026, 10, 24, 22) + timedelta(minutes=minutes * n) for n in range(20)][::order]
    clock_times = [each.astimezone(ZoneInfo("Europe/Berlin")).replace(tzinfo=None) for each in moments]
    columns = {"v": TIMESTAMP | {"timezone": "Europe/Berlin"}}
    for content in (column_of(*clock_times), pl.DataFrame({"v": clock_times})):
        assert read(engine, columns, content) == [(each,) for each in moments]
    if minutes == 15:  # sorting by the clock hides which pass is which
        assert read("polars", columns, column_of(*sorted(clock_times))).count((BAD,)) == 8


def test_what_only_the_sender_knows_is_not_guessed():
    with pytest.raises(Unreadable, match="two_digit_years"):
        read("polars", {"v": DATE}, column_of("13-MAR-36", "13-MAR-37"))
    with pytest.raises(Unreadable, match="two_digit_years"):
        read("polars", {"v": DATE | {"formats": ["%d%m%y"]}}, column_of("130355"))
    assert read("polars", {"v": DATE}, column_of("13-MAR-36", "13-MAR-2055")) == [
        (date(2036, 3, 13),),
        (date(2055, 3, 13),),
    ]
    with pytest.raises(Unreadable, match="negative: CR"):
        read("polars", {"v": MONEY}, column_of("5.00", "7.00 CR"))
