"""Runs the model test for as long as is asked: `python -m dq_platform_tests.model --steps 20000 --seed 1`."""

import argparse
import itertools
import sys
import time
from collections import Counter

from dq_platform_tests.model.machine import CRASH, EPISODE_STEPS, STEPS, Difference, play


def main():
    parser = argparse.ArgumentParser(description="Compares the product with its model, in episodes of random steps.")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1, help="Of the first episode. Each later one adds 1.")
    parser.add_argument("--without", nargs="+", default=[], choices=[*STEPS, CRASH], metavar="KIND")
    parser.add_argument("--keep-going", action="store_true", help="Go on to the next episode after a failure.")
    options = parser.parse_args()

    counts, failed, start, done = Counter(), [], time.monotonic(), 0
    for seed in itertools.count(options.seed):
        try:
            play(seed, min(EPISODE_STEPS, options.steps - done), options.without, counts)
        except Difference as difference:
            print(difference, end="\n\n", flush=True)
            failed.append(seed)
        done = sum(counts[kind] for kind in STEPS)
        if done >= options.steps or (failed and not options.keep_going):
            break

    for kind, count in sorted(counts.items(), key=lambda each: (each[0] not in STEPS, each[0])):
        print(f"{count:7} {kind}")
    pace = (time.monotonic() - start) / max(done, 1)
    print(f"{done} steps, seeds {options.seed} to {seed}, {pace:.2f} s a step. Failed: {failed or 'none'}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
