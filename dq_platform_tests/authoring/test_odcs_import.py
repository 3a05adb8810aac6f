import re

import pytest
import yaml

from dq_platform.authoring.loading import load_declarations
from dq_platform.authoring.odcs.notation import whole_pattern
from dq_platform_tests.support import TEXT, outcomes

HEAD = "apiVersion: v3.1.0\nkind: DataContract\n"
ID = {"name": "id", "logicalType": "string"}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))


def table(*properties, name="things", **rest):
    return {"name": name, "properties": list(properties)} | rest


def contract(lab, *tables, **rest):
    return lab.file(HEAD + yaml.safe_dump({"schema": list(tables)} | rest), "contract.yaml")


@pytest.fixture
def bring(lab, dq):
    def run(*tables, **rest):
        lines = dq("contract", "import", contract(lab, *tables, **rest), "--json").lines
        return load_declarations(lab.root).datasets, {each["path"] for line in lines for each in line["not_carried"]}

    return run


@pytest.mark.parametrize(
    ("kind", "options", "good", "bad"),
    [
        ("integer", {"exclusiveMinimum": -1}, "0", "-1"),
        ("integer", {"maximum": 5, "exclusiveMaximum": True}, "4", "5"),
        ("integer", {"format": "u8"}, "255", "256"),
        ("number", {"multipleOf": 0.05}, "1.15", "1.16"),
        ("date", {"exclusiveMinimum": "2020-01-01", "format": "dd.MM.yyyy"}, "02.01.2020", "01.01.2020"),
        (
            "timestamp",
            {"exclusiveMaximum": "2020-01-01 10:00:00", "defaultTimezone": "Asia/Tokyo"},
            "2020-01-01 09:59:59",
            "2020-01-01 10:00:00",
        ),
        ("string", {"pattern": "A[0-9]"}, "xA1x", "xAx"),
    ],
)
def test_options_keep_their_meaning(lab, bring, kind, options, good, bad):
    bring(table({"name": "x", "logicalType": kind, "logicalTypeOptions": options}))
    assert [lab.check(f"x\n{cell}\n")["rows"]["valid"] for cell in (good, bad)] == [1, 0]


def test_metrics_keep_their_meaning(lab, bring):
    rules = {
        "pass_nulls": {"metric": "nullValues", "mustBeLessOrEqualTo": 25, "unit": "percent"},
        "fail_nulls": {"metric": "nullValues", "mustBeLessThan": 1},
        "pass_missing": {"metric": "missingValues", "arguments": {"missingValues": [None, "n/a"]}, "mustBe": 2},
        "pass_text": {"metric": "missingValues", "arguments": {"missingValues": ["null"]}, "mustBe": 0},
        "pass_valid": {"metric": "invalidValues", "arguments": {"validValues": ["NO", "010"]}, "mustBeLessThan": 2},
        "pass_shape": {"metric": "invalidValues", "arguments": {"pattern": r"^\d"}, "mustBe": 2},
        "fail_old": {"rule": "validValues", "validValues": ["NO", "10", "n/a"]},
        "pass_count": {"metric": "rowCount", "mustBeBetween": [3, 5]},
        "fail_count": {"metric": "rowCount", "mustBeBetween": [4, 9]},
    }
    quality = [rule | {"name": name, "severity": "warning"} for name, rule in rules.items()]
    assert bring(table(ID, {"name": "x", "logicalType": "string", "quality": quality}))[1] == set()
    found = outcomes(lab.check("id,x\n1,NO\n2,010\n3,n/a\n4,\n"))
    assert {name: found[name] for name in rules} == {name: name[:4] for name in rules}


@pytest.mark.parametrize("pattern", ["a", "^a", "a$", "^a|b$", "^(?:a|b)$", "^(?:a)|(?:b)$", r"a\$", "^[|$]$"])
def test_a_search_becomes_a_whole_match(pattern):
    for text in ("a", "b", "ax", "xa", "xb", "bx", "a$x", "|", "x\na"):
        assert bool(re.fullmatch(whole_pattern(pattern), text)) == bool(re.search(pattern, text))


def test_structure_is_carried(bring):
    datasets, left = bring(
        table(
            ID | {"primaryKey": True, "primaryKeyPosition": 2, "relationships": [{"to": "Shop List.id"}]},
            {"name": "day", "logicalType": "date", "primaryKey": True, "primaryKeyPosition": 1, "partitioned": True},
            {"name": "pay", "logicalType": "number", "physicalType": "NUMERIC(9, 2)", "classification": "restricted"},
        ),
        table(ID, name="Shop List"),
        team=[{"username": "finance", "role": "Owner"}],
        servers=[{"type": "s3", "location": "s3://bucket/{model}"}],
        slaProperties=[{"property": "latency", "value": 1.5, "unit": "d", "element": "things.day"}],
    )
    things = datasets["things"]
    assert (things.key, things.partition_by, things.owner) == (["day", "id"], "day", "finance")
    assert (str(things.columns["pay"].type), things.columns["pay"].pii) == ("decimal(9,2)", True)
    assert things.source.path == "s3://bucket/things"
    fresh, known = things.assertions
    assert (fresh.within.total_seconds(), fresh.column, known.to, left) == (36 * 3600, "day", "shop_list.id", set())


def test_the_rest_is_listed_and_text_stays_text(lab, bring):
    quality = [{"type": "sql"}, {"metric": "nullValues", "mustBe": 0, "new": 1}, {"metric": "rowCount", "mustBe": 1.5}]
    datasets, left = bring(
        table(
            ID | {"primaryKey": True, "quality": quality, "relationships": [{"to": "nowhere.id"}]},
            {"name": "tags", "logicalType": "array", "primaryKey": True},
            {"name": "run_id", "logicalType": "string", "logicalTypeOptions": {"pattern": "(?=a)"}},
            name="../../Up",
        ),
        **{"x\ntier: 3": 1},
    )
    parts = ["[0].primaryKey", "[0].quality[0]", "[0].quality[1].new", "[0].quality[2]", "[0].relationships[0].to"]
    parts += ["[1]", "[2].logicalTypeOptions.pattern"]
    assert left == {"x\ntier: 3", *(f"schema[0].properties{part}" for part in parts)}
    assert (datasets["up"].tier, datasets["up"].key, list(datasets["up"].columns)) == (1, [], ["id", "source_run_id"])
    assert "schema[0].properties[0].quality[1].new" in (lab.root / "datasets" / "up.yaml").read_text()


def test_nothing_is_written_if_one_name_is_taken_or_when_printing(lab, dq):
    lab.declare(columns={"mine": TEXT})
    file = contract(lab, table(ID, name="other"), table(ID))
    assert "already has things" in dq("contract", "import", file, code=2).err
    printed = yaml.safe_load_all(dq("contract", "import", file, "--print").out)
    assert [each["name"] for each in printed] == ["other", "things"]
    assert {name: list(each.columns) for name, each in load_declarations(lab.root).datasets.items()} == {
        "things": ["mine"]
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: [", "not valid YAML"),
        ("- a", "not an ODCS contract"),
        ("kind: DataContract\napiVersion: v2.2.2", "only ODCS v3"),
        (HEAD + "schema: [3]", "no schema object"),
        (BOMB, "past the limit"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a,' * 100}]", "past the limit"),
    ],
    ids=range(6),
)
def test_bad_input_is_refused(lab, dq, text, message):
    assert message in dq("contract", "import", lab.file(text), code=2).err
