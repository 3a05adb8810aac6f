"""Runs the product against its model for a short time. `python -m dq_platform_tests.model` runs for longer."""

from collections import Counter

from dq_platform_tests.model.machine import CRASH, STEPS, play

FEWEST_EPISODES, MOST_EPISODES = 6, 20


def test_the_product_agrees_with_the_model_through_every_kind_of_step():
    counts = Counter()
    for seed in range(1, MOST_EPISODES + 1):
        play(seed, counts=counts)
        if seed >= FEWEST_EPISODES and counts.keys() >= STEPS.keys():
            break

    assert [kind for kind in STEPS if not counts[kind]] == []
    assert any(kind.startswith(CRASH) for kind in counts)
