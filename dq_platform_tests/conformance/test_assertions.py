"""Every assertion type, through the whole pipeline, on every engine."""

import hashlib
from datetime import UTC, datetime
from decimal import Decimal

from dq_platform_tests.support import INTEGER, MONEY, OPEN_GATE, REQUIRED, TEXT, Lab, outcomes, verdict

COLUMNS = {
    "id": INTEGER,
    "who": TEXT | REQUIRED,
    "country": TEXT,
    "amount": MONEY,
    "at": {"type": "timestamp"},
}
RULES = [
    {"name": "once", "type": "unique", "columns": ["who", "date(at)"], "where": "amount > 0"},
    {"name": "whole", "type": "expression", "sql": "country <> 'JP' OR amount % 1 = 0"},
    {"name": "size", "type": "between", "column": "amount", "min": -5, "max": "99.50"},
    {"name": "country", "type": "in_set", "column": "country", "values": ["NO", "JP"], "code": "WHERE_FROM"},
    {"name": "shape", "type": "matches", "column": "who", "pattern": "c[0-9]|x"},
    {"name": "known", "type": "references", "column": "who", "to": "people.id"},
    {"name": "recent", "type": "between", "column": "at", "min": "2026-01-01", "action": "advise"},
    {"name": "present", "type": "expression", "sql": "amount IS NOT NULL", "where": "country = 'JP'"},
]
FILE = """id,who,country,amount,at
1,c1,NO,99.50,2026-01-05T10:00:00Z
2,c1,NO,1.00,2026-01-05T23:00:00Z
3,c1,NO,-5,2026-01-05T23:00:00Z
4,c22,XX,100.00,2026-01-05T10:00:00Z
5,,JP,1.50,never
6,c2,JP, ten ,
7,c3,,,
8,c2,,,2025-01-01
9,c2,JP,,
1,c2,NO,1,250.00,2026-01-05
"""


def test_row_rules(engine_lab):
    lab = engine_lab
    lab.declare("people", columns={"id": TEXT}, mode="replace")
    lab.declare(columns=COLUMNS, key=["id"], assertions=RULES, gate=OPEN_GATE, partition_by="at")
    Lab(lab.root).ingest("id\nc1\nc2\nc2\nc22\n", "people")
    result = lab.ingest(FILE)

    assert (result["decision"], result["engine"]) == ("promoted", lab.engine)
    assert lab.silver().select("id", "amount", "at", "source_row", "year").rows() == [
        (1, Decimal("99.50"), datetime(2026, 1, 5, 10, tzinfo=UTC), 1, 2026),
        (3, Decimal("-5.00"), datetime(2026, 1, 5, 23, tzinfo=UTC), 3, 2026),
        (8, None, datetime(2025, 1, 1, tzinfo=UTC), 8, 2025),
    ]
    quarantine = lab.set_aside()
    assert dict(quarantine.select("source_row", "errors").rows()) == {
        2: ["ONCE"],
        4: ["SHAPE", "WHERE_FROM", "SIZE"],
        5: ["NULL_VALUE_ERROR", "TIMESTAMP_ERROR", "WHOLE"],
        6: ["TYPE_ERROR"],
        7: ["KNOWN"],
        9: ["PRESENT"],
        10: ["MALFORMED_ROW"],
    }
    assert quarantine["error_code"].to_list() == quarantine["errors"].list.first().to_list()
    assert quarantine.select("amount", "row_hash").row(3) == (
        " ten ",
        hashlib.sha256(b"1:62:c22:JP3:ten0:").hexdigest(),
    )
    assert quarantine["raw_row"][-1] == "1,c2,NO,1,250.00,2026-01-05"
    measured = {each["assertion"]: each["measured"] for each in result["verdicts"]}
    assert measured == {rule["name"]: "1" for rule in RULES} | {"columns": "3", "contract": "0"}


def test_version_rules(engine_lab):
    def rule(metric, column, **settings):
        return {"type": "aggregate", "metric": metric, "column": column, **settings}

    expected = {
        "count": ({"type": "row_count", "min": 4, "max": 4}, "pass", "4"),
        "count_where": ({"type": "row_count", "min": 1, "where": "g = 'z'"}, "fail", "0"),
        "count_by": ({"type": "row_count", "min": 2, "group_by": ["g"]}, "fail", "2"),
        "sum": (rule("sum", "m", min="0.60", max="0.60"), "pass", "0.60"),
        "mean": (rule("mean", "m", min="0.2", max="0.2"), "pass", "0.2"),
        "mean_by": (rule("mean", "m", max="0.15", group_by=["g"]), "fail", "1"),
        "no_values_in_a_group": (rule("max", "m", max=1, group_by=["g"]), "unknown", None),
        "groups_out_of_scope": (rule("max", "m", max=1, group_by=["g"], where="g = 'a'"), "pass", "0"),
        "no_values": (rule("min", "m", min=0, where="g = 'b'"), "unknown", None),
        "past_64_bits": (rule("sum", "i", min=1), "pass", str(3 * (2**63 - 1))),
        "float_sum": (rule("sum", "f", max="0.3", where="g = 'a'"), "pass", "0.3"),
        "nan": (rule("min", "f", min=0), "fail", "NaN"),
        "latest": (rule("max", "d", max="2026-01-01"), "fail", "2026-01-02"),
        "too_large": (rule("sum", "big", min=0), "unknown", None),
        "private": (rule("max", "salary", max=1), "fail", None),
    }
    columns = {"g": TEXT, "m": MONEY, "i": INTEGER, "f": {"type": "float"}, "d": {"type": "date"}}
    columns |= {"big": {"type": "decimal(38,0)"}, "salary": INTEGER | {"pii": True}}
    rules = [{"name": name} | spec for name, (spec, _, _) in expected.items()]
    engine_lab.declare(columns=columns, assertions=rules, gate=OPEN_GATE)
    large, huge = 2**63 - 1, "9" * 38
    result = engine_lab.check(
        f"g,m,i,f,d,big,salary\na,0.10,{large},0.1,2026-01-01,{huge},777\na,0.20,{large},0.2,2026-01-02,{huge},\n"
        f",0.30,{large},NaN,,,\nb,,,,,,\na,900,bad,,,,\n"
    )
    found = {name: (outcomes(result)[name], verdict(result, name)["measured"]) for name in expected}
    assert found == {name: (outcome, measured) for name, (_, outcome, measured) in expected.items()}
    assert "777" not in str(result["verdicts"]) + result["message"]


def test_a_file_with_no_rows(engine_lab):
    rules = [RULES[0], {"name": "few", "type": "row_count", "max": 5}]
    engine_lab.declare(columns=COLUMNS, key=["id"], assertions=rules, gate={"allow_empty": True})
    result = engine_lab.ingest("id,who\n")
    assert (result["decision"], set(outcomes(result).values())) == ("promoted", {"pass"})


def test_rows_saved_again_are_known_without_a_key(engine_lab):
    engine_lab.declare(columns={"a": TEXT, "b": MONEY})
    Lab(engine_lab.root).ingest("a,b\nx,1.5\nx,1.5\ny,2\n")
    again = engine_lab.ingest("B;A\r\n2,00;y\r\n1,50;x\r\n1,50;x\r\n")
    assert (again["decision"], again["repeat"], again["errors"]) == ("promoted", True, {"DUPLICATE_ROW": 3})
    assert len(engine_lab.silver()) == 3
