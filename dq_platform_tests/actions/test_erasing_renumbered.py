"""Erasures in versions that have been read in two ways."""

import pytest

from dq_platform_tests.support import OPEN_GATE, PAIR, TEXT, WHY, files_with, floor

pytestmark = [pytest.mark.slow, pytest.mark.system]
PEOPLE = {"columns": PAIR | {"email": TEXT}, "assertions": [floor(0)]}
NO_EMAIL = {"processors": [{"type": "select_columns", "columns": ["id", "n"]}]}
ROWS = "id,n,email\n1,1,ann@x.org\n2,2,bob@x.org\n3,3,cyd@x.org\n"


@pytest.fixture(autouse=True)
def _without_probation(lab):
    lab.configure(probation=False)


def mended(lab, dq, text, **spec):
    """The file is held for a wrong `header`, and then served."""
    file = lab.file(text)
    lab.declare(**PEOPLE | spec, source={"header": False}), dq("ingest", "things", file, code=1)
    lab.declare(**PEOPLE | spec, gate=OPEN_GATE), dq("ingest", "things", file)
    return file


def erase(dq, where="email = 'ann@x.org'", code=0):
    return dq("erase", "things", "--where", where, *WHY, code=code)


def delete_bronze(lab):
    for file in (lab.root / "lake/bronze").rglob("*.csv"):
        file.unlink()


@pytest.mark.parametrize("mode", ["append", "replace", "merge"])
def test_a_set_aside_row_does_not_save_a_served_row_of_the_same_person(lab, dq, mode):
    mended(lab, dq, ROWS + "4,-4,ann@x.org\n", mode=mode, key=["id"], **NO_EMAIL)
    erase(dq)
    assert lab.column("id") == [2, 3]


def test_an_erasure_without_bronze_reaches_a_later_table_that_leaves_the_column_out(lab, dq):
    mended(lab, dq, ROWS)
    lab.declare(**PEOPLE, **NO_EMAIL, schema_v="v2"), dq("backfill", "things", "--from", "v1")
    delete_bronze(lab), erase(dq)
    assert lab.column("id") == [2, 3]


def test_a_mended_file_can_be_sent_again_after_an_erasure_without_bronze(lab, dq):
    file = mended(lab, dq, ROWS)
    delete_bronze(lab), erase(dq)
    lab.declare(**PEOPLE, schema_v="v2"), dq("ingest", "things", file)
    assert lab.column("id") == [2, 3]


def test_an_erasure_by_a_value_that_only_silver_has_rewrites_a_mended_file(lab, dq):
    def derived(sql):
        return {"processors": [{"type": "derive_column", "name": "customer", "sql": sql}]}

    mended(lab, dq, ROWS, **derived("id + 100"))
    lab.declare(**PEOPLE, **derived("id + 200"))
    erase(dq, "customer = 101"), dq("reprocess", "things", *WHY)
    assert (lab.column("id"), files_with(lab.root / "lake", "ann@x.org")) == ([2, 3], [])


def test_an_erasure_reaches_an_earlier_table_that_read_the_header_as_a_row(lab, dq):
    spec = PEOPLE | NO_EMAIL | {"gate": OPEN_GATE}
    lab.declare(**spec, source={"header": False}), lab.ingest(ROWS)
    lab.declare(**spec, schema_v="v2"), dq("backfill", "things", "--from", "v1")
    assert "may still have theirs" in " ".join(erase(dq, code=1).out.split())
    lab.declare(**spec), dq("reprocess", "things", *WHY), erase(dq)
    assert (lab.state()["state"], lab.column("id")) == ("good", [2, 3])


@pytest.mark.parametrize("spec", [{}, NO_EMAIL], ids=["all", "selected"])
def test_an_erasure_goes_by_the_reading_that_was_served_and_not_by_a_later_held_one(lab, dq, spec):
    spec = PEOPLE | spec | {"mode": "replace"}
    lab.declare(**spec), lab.ingest(ROWS), lab.ingest("id,n,email\n9,9,zed@x.org\n")
    lab.declare(**spec, source={"header": False}), lab.ingest(ROWS)
    lab.declare(**spec), erase(dq)
    lab.retract(lab.record().decisions.last_promotion().version)
    assert lab.column("id") == [2, 3]


def test_a_file_can_be_mended_after_an_erasure_while_it_was_held(lab, dq):
    file = lab.file(ROWS)
    lab.declare(**PEOPLE, source={"header": False}), dq("ingest", "things", file, code=1)
    erase(dq), lab.declare(**PEOPLE, gate=OPEN_GATE), dq("ingest", "things", file)
    assert lab.column("id") == [2, 3]
