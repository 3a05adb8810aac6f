"""What the holder of a dataset's lock remembers of its record is what the record says."""

import random
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest

from dq_platform.actions import holds
from dq_platform.ingest import promotion
from dq_platform.model import acts, clock
from dq_platform.record import database, memory, notes
from dq_platform.record.findings import MISSING_ROWS, Finding
from dq_platform.status import index
from dq_platform.status.index import indexed_states
from dq_platform_tests.support import HEADER, OPEN_GATE, USUAL_SIZE, rows, statements


@pytest.fixture(autouse=True)
def never_too_old(monkeypatch):
    monkeypatch.setattr(memory, "SECONDS", 1000)


def on_another_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def unnoticed(work):
    """As another process would do it."""
    with patch.object(database, "note_write", lambda url: (None, 0)):
        return on_another_thread(work)


def answers(record, versions):
    found = [record.versions.get(id) for id in versions]
    judged = list(filter(None, map(record.judgements.of, found)))
    return (
        found,
        judged,
        [(record.decisions.on(it.arrival), record.decisions.was_held(it.id)) for it in found],
        [(record.versions.content(it.id), record.versions.last_origin(it.id)) for it in found],
        [(record.verdicts.on(it.id), record.files.of(it.id, "staged", "quarantine")) for it in judged],
        (record.decisions.all(), record.decisions.last_change(), record.decisions.unserved_sources()),
        (record.acts.of(acts.DISMISS, acts.HALT), record.acts.halted_by(), record.acts.retractions()),
        (record.notes.of(notes.COVER, notes.KEYS_CHECKED), record.findings.all(), record.table_checks.all()),
        (record.known_delta_version(), record.decisions.mode()),
    )


def test_after_any_steps_it_answers_as_a_reader_without_it(anywhere):
    anywhere.payments(USUAL_SIZE, gate=OPEN_GATE)
    runner, pick, versions = anywhere.runner(), random.Random(3), []
    record = runner.record

    def act(kind):
        record.acts.add([acts.Act(kind, "someone", "because", clock.now(), pick.choice(versions))])

    def ingest(amount="10.00"):
        content = HEADER + rows(pick.sample(range(40), 2), amount) + rows([99], currency="XQZ")
        versions.append(runner.ingest(anywhere.listed(content)).as_json()["version"])

    steps = [
        ingest,
        lambda: ingest("900.00"),
        lambda: record.notes.add(notes.COVER),
        lambda: record.findings.update([Finding(1, MISSING_ROWS, rows=pick.randrange(3))]),
        lambda: act(acts.RESUME),
        lambda: on_another_thread(lambda: act(acts.DISMISS)),
        lambda: (unnoticed(lambda: act(acts.DISMISS)), record.look_again()),
        lambda: (unnoticed(lambda: act(acts.DISMISS)), record.findings.update([Finding(len(versions), "", rows=1)])),
    ]
    with record.lock():
        for step in (ingest, *pick.sample(steps * 2, 2 * len(steps))):
            step()
            record.look_again()
            assert answers(record, versions) == on_another_thread(lambda: answers(anywhere.record(), versions))
        with statements() as seen:
            record.decisions.all(), record.acts.halted_by(), record.versions.get(versions[0])
    assert len(seen) <= 1


@pytest.mark.parametrize("tells", ["a write", "the index", "time"])
def test_it_hears_of_what_a_person_did_without_the_lock(lab, monkeypatch, tells):
    lab.payments(USUAL_SIZE)
    version, project = lab.ingest(HEADER + rows([1], "900.00"))["version"], lab.project()
    record = project.record("things")
    with record.lock():
        assert record.acts.of(acts.DISMISS) == []
        unnoticed(lambda: holds.dismiss(lab.project(), lab.record().versions.get(version), "not ours"))
        if tells == "a write":
            record.findings.update([Finding(1, MISSING_ROWS, rows=1)])
        elif tells == "the index":
            index.state_of(project, "things")
        else:
            monkeypatch.setattr(memory, "SECONDS", 0)
        assert [each.version for each in record.acts.of(acts.DISMISS)] == [version]


def test_it_knows_of_a_table_whose_first_version_has_just_landed(lab):
    lab.payments()
    lab.ingest(HEADER + rows([1]))
    old = lab.record()
    lab.payments(schema_v="v2")
    content = (runner := lab.runner()).copy(listed := lab.listed(HEADER + rows([2])))
    with old.lock():
        assert old.siblings() == []
        runner.land(listed, content=content)
        assert [each.record for each in old.siblings()] == ["things@v2"]


def test_a_state_from_an_old_memory_is_never_stored(lab):
    lab.payments(USUAL_SIZE)
    lab.ingest(HEADER + rows([1]))
    version, project = lab.ingest(HEADER + rows([2], "900.00"))["version"], lab.project()
    with project.record("things").lock():
        assert index.state_of(project, "things").as_json("things")["state"] == "blocked"
        unnoticed(lambda: holds.dismiss(lab.project(), lab.record().versions.get(version), "not ours"))
        index.state_of(project, "things")
    assert lab.state()["state"] == "good"


def test_a_version_that_another_process_dismisses_at_the_last_moment_is_not_served(lab):
    lab.payments(USUAL_SIZE)
    version, decide = lab.ingest(HEADER + rows([1], "900.00"))["version"], promotion.decide
    lab.payments()

    def dismissed_meanwhile(*arguments):
        answer = decide(*arguments)
        unnoticed(lambda: holds.dismiss(lab.project(), lab.record().versions.get(version), "not ours"))
        return answer

    with patch.object(promotion, "decide", dismissed_meanwhile):
        assert lab.release(version)["decision"] == "held"
    assert lab.column("id") == []


def test_a_small_file_takes_forty_statements_and_leaves_its_state_in_the_index(lab, dq):
    lab.payments(gate=OPEN_GATE)
    for number in range(3):
        file = lab.file(HEADER + rows([number]) + rows([100 + number], currency="XQZ"))
        with statements("state.db") as seen:
            dq("ingest", "things", file)
    assert len(seen) <= 40
    assert indexed_states(lab.project(), ["things"])["things"].state == "good"
