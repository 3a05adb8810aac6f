"""What the record keeps of a column's values: digests that cannot be guessed, and nothing of a pii column's."""

import json
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest
import sqlalchemy as sa
import yaml

from dq_platform.checks.drift.profile import Profile
from dq_platform.record import schema
from dq_platform_tests.support import HEADER, PAIR, TEXT, WHY, Lab, files_with, floor, rows

RELEASE = Path(__file__).parents[1] / "releases/0.1.0.tar.xz"


def stored(lab, table, name="things"):
    with lab.project().database.reading() as connection:
        return connection.execute(table.select().where(table.c.dataset == name).order_by(table.c.id)).all()


def frequencies(lab, column):
    return [each.profile["columns"].get(column, {}).get("frequencies") for each in stored(lab, schema.profiles)]


def test_another_project_cannot_check_a_guess_against_the_digests(tmp_path):
    ours, theirs = Lab(tmp_path / "ours"), Lab(tmp_path / "theirs")
    for lab in (ours, theirs):
        lab.declare(columns={"illness": TEXT})
        lab.ingest("illness\nflu\n")
    ours.ingest("illness\nflu\nflu\n")
    (first, second), (guess,) = ([it["labels"][0][0] for it in frequencies(lab, "illness")] for lab in (ours, theirs))
    assert first == second != guess
    assert frequencies(ours, "illness")[0]["buckets"][first % 64] == 1
    assert files_with(ours.root / ".dq", (ours.root / "lake/rules/profiles.salt").read_text()) == []


def test_migrating_salts_old_digests_and_drops_those_of_a_column_that_became_pii(anywhere, dq):
    lab = anywhere
    lab.declare(columns={"illness": TEXT, "name": TEXT})
    with patch.object(Profile, "salted", lambda profile, _: profile):
        lab.ingest("illness,name\nflu,ada\n")
    lab.declare(columns={"illness": TEXT, "name": TEXT | {"pii": True}})
    lab.ingest("illness,name\nflu,bob\n")
    old, new = (each.profile for each in stored(lab, schema.profiles))
    assert old != new
    for _ in range(2):
        dq("migrate")
        assert [each.profile for each in stored(lab, schema.profiles)] == [new, new]
    with pytest.raises(sa.exc.DBAPIError, match="append-only"), lab.project().database.writing() as connection:
        connection.execute(schema.profiles.delete())


@pytest.mark.slow
@pytest.mark.system
@pytest.mark.parametrize("is_private", [True, False])
def test_the_months_that_the_first_release_recorded_go_if_they_are_private(lab, dq, is_private):
    shutil.unpack_archive(RELEASE, lab.root, filter="data")
    lab.configure(insights=None)
    spec = yaml.safe_load((lab.root / "datasets/things.yaml").read_text())
    spec["columns"]["at"]["pii"] = is_private
    lab.declare(**spec)
    assert files_with(lab.root / ".dq", "year=2026")
    if is_private:
        assert "so it cannot be pii" in dq("lint", code=2).err
    lab.declare(**spec | {"partition_by": None, "schema_v": "v9"})
    dq("table", "switch", "things", "--reason", "no partitions")
    dq("migrate")
    assert bool(files_with(lab.root / ".dq", "year=2026")) != is_private
    assert any(each.partition for each in stored(lab, schema.files)) != is_private
    assert all(each["salt"] for each in frequencies(lab, "currency") if each)
    assert dq("query", 'from silver."things@v1"', "--json").lines
    assert lab.ingest(HEADER + rows([70]))["decision"] == "promoted"
    dq("tidy"), dq("audit", "verify"), dq("backup", "second")


@pytest.mark.slow
@pytest.mark.system
@pytest.mark.parametrize("ceiling", [0, 1])
@pytest.mark.parametrize("named", ["export", "export/email=secret a", "export/email=secret a/part-0.csv", "export.zip"])
def test_migrating_masks_the_folders_of_a_column_that_became_pii(anywhere, dq, named, ceiling):
    lab = anywhere
    spec = {"gate": {"ceiling": ceiling}, "assertions": [floor(0)]}
    lab.declare(columns=PAIR | {"email": TEXT}, **spec)
    for who in ("a", "ab"):
        lab.file("id,n\n1,1\n2,x\n3,-1\n", f"export/email=secret {who}/part-0.csv")
    shutil.make_archive(str(lab.root / "export"), "zip", lab.root / "export")
    version = dq("ingest", "things", named, "--json", code=1 - ceiling).lines[0]["version"]
    lab.declare(columns=PAIR | {"email": TEXT | {"pii": True}}, **spec)
    dq("migrate")
    before = stored(lab, schema.judgements)
    dq("migrate")
    assert stored(lab, schema.judgements) == before
    dq("report", "things", version, "--output", "report.html")
    said = [(lab.root / "report.html").read_text()]
    for flags in ([], ["--json"]):
        said += [dq(command, "things", *flags).out for command in ("verdicts", "quarantine")]
        said += [dq("verdicts", "things", "--version", version, *flags).out, json.dumps(lab.state())]
    assert [text for text in said if "secret" in text] == []
    assert "email=***1" in "".join(said) or named.endswith(".csv")
    dq("reprocess", "things", *WHY, code=0 if ceiling else 2)
    assert ("secret a" in lab.column("email")) == bool(ceiling)
