"""Runs the model test for as long as is asked: `python -m dq_platform_tests.model --steps 20000 --seed 1`."""

import argparse
import gc
import multiprocessing
import sys
import time
from collections import Counter
from functools import partial

from dq_platform_tests.model import changes_machine, machine
from dq_platform_tests.model.machine import CRASH, EPISODE_STEPS, episode

STEPS = machine.STEPS | changes_machine.STEPS


def main():
    parser = argparse.ArgumentParser(description="Compares the product with its model, in episodes of random steps.")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1, help="Of the first episode. Each later one adds 1.")
    parser.add_argument("--without", nargs="+", default=[], choices=[*STEPS, CRASH], metavar="KIND")
    parser.add_argument("--keep-going", action="store_true", help="Go on to the next episode after a failure.")
    parser.add_argument("--changes", action="store_true", help="Play the model of merging, erasing and reprocessing.")
    options = parser.parse_args()

    kind = changes_machine.ChangesMachine if options.changes else machine.Machine
    counts, failed, start = Counter(), [], time.monotonic()
    seeds = range(options.seed, options.seed - (-options.steps // EPISODE_STEPS))
    with multiprocessing.get_context("spawn").Pool(initializer=gc.set_threshold, initargs=[50_000]) as pool:
        for seed, found, difference in pool.imap(partial(episode, without=options.without, kind=kind), seeds):
            counts += found
            if difference:
                print(difference, end="\n\n", flush=True)
                failed.append(seed)
                if not options.keep_going:
                    break

    for kind, count in sorted(counts.items(), key=lambda each: (each[0] not in STEPS, each[0])):
        print(f"{count:7} {kind}")
    done, minutes = sum(counts[kind] for kind in STEPS), (time.monotonic() - start) / 60
    print(f"{done} steps, seeds {options.seed} to {seed}, in {minutes:.0f} minutes. Failed: {failed or 'none'}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
