"""Runs the product against its model for a short time. `python -m dq_platform_tests.model` runs for longer."""

import re
import shutil
from collections import Counter
from dataclasses import replace

import pytest

from dq_platform.quarantine import duplicates
from dq_platform.sinks import shipping
from dq_platform.status import obligations
from dq_platform_tests.model import changes_machine
from dq_platform_tests.model.machine import CRASH, STEPS, Difference, play

pytestmark = pytest.mark.system
SEEDS = (1, 3, 4, 7, 8, 16)  # between them, they take nearly every kind of step
SHORT_EPISODES = ((1, {"ingest", "replace", "override", "wait"}), (1, {"ingest", "override", "wait"}))  # the rest
CHANGES_SEEDS = (5, 26, 2802)  # the last reprocesses after a replay


def test_the_product_agrees_with_the_model_through_every_kind_of_step(monkeypatch):
    counts = Counter()
    for seed in SEEDS:
        play(seed, without=["replace"], counts=counts)
    assert any(kind.startswith(CRASH) for kind in counts)
    monkeypatch.setattr("dq_platform_tests.model.machine.CRASH_SHARE", 0.5)
    for seed, kinds in SHORT_EPISODES:
        play(seed, 10, set(STEPS) - kinds, counts)
    assert [kind for kind in STEPS if not counts[kind]] == []
    assert counts[f"{CRASH} in replace"]


def test_merging_erasing_and_reprocessing_agree_with_their_model_through_crashes():
    counts = Counter()
    for seed in CHANGES_SEEDS:
        play(seed, counts=counts, kind=changes_machine.ChangesMachine)
    crashes = [f"{CRASH} in {command}" for command in ("ingest", "retract", "erase", "reprocess")]
    assert [kind for kind in (*changes_machine.STEPS, *crashes) if not counts[kind]] == []


def doubt_ends_with_the_next_version(real):
    def unjudged_rows(timeline, evidence):
        found = real(timeline, evidence)
        return (
            each for each in found if each.kind != obligations.UNJUDGED or each.promotion in timeline.unretracted[-1:]
        )

    return unjudged_rows


def a_refill_is_noted_under_the_retracted_version(real):
    def steps(timeline, sink, position):
        versions = {each.id: each.version for each in timeline.decisions}
        return (
            replace(it, version=versions[it.reaches]) if it.replaces else it for it in real(timeline, sink, position)
        )

    return steps


def any_retraction_frees_all_duplicates(real):
    return lambda table, versions: set() if table.record.acts.retractions() else real(table, versions)


FAULTS = {
    "doubt": (obligations, "_unjudged_rows", doubt_ends_with_the_next_version),
    "sink": (shipping, "_steps", a_refill_is_noted_under_the_retracted_version),
    "duplicates": (duplicates, "would_double", any_retraction_frees_all_duplicates),
}


@pytest.mark.parametrize(
    ("fault", "seed", "told"),
    [
        ("doubt", 13, r"state: the model has unknown \(served but unjudged\), and the product good"),
        ("sink", 1, r"SQL sink: the product lacks \[Row"),
        ("duplicates", 13, r"silver.*: the product lacks \[\], and adds \[\(Row"),
    ],
)
def test_the_model_finds_a_fault_whose_fix_is_taken_out(monkeypatch, fault, seed, told):
    module, name, broken = FAULTS[fault]
    monkeypatch.setattr(module, name, broken(getattr(module, name)))
    with pytest.raises(Difference, match=told) as found:
        play(seed, without=["replace"])
    shutil.rmtree(re.search(r"kept in (.*)", str(found.value))[1])
