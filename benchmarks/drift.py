"""How many injected faults the drift rule finds, and how many clean versions it flags, beside a 3-sigma rule."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.drift_feeds import FAULTS, Feed, profiled
from benchmarks.drift_public import HMT, JHU, backfill
from dq_platform.checks.drift.baseline import MIN_VERSIONS, Observation, baseline_for
from dq_platform.checks.drift.catalogue import metrics_of
from dq_platform.checks.drift.verdict import judge_drift

CLEAN = "Clean"
# Seeds below this one are for tuning.
FIRST_REPORTED_SEED = 1000
VERSIONS, HOURLY_VERSIONS = 45, 220
CLEAN_TRIALS, FAULTY_TRIALS = 20, 4
PROMOTED_FAULTS = 0.03


def three_sigma(now: Observation, baseline: Sequence[Observation]) -> bool:
    """Whether any of the same metrics is more than three standard deviations from its mean."""
    for metric in metrics_of([version.profile for version in (*reversed(baseline), now)]):
        values, _ = metric.series()
        past = values[:-1][~np.isnan(values[:-1])]
        if metric.candidates == 1 and len(past) > 1 and abs(values[-1] - past.mean()) > 3 * past.std(ddof=1) + 1e-9:
            return True
    return False


def trials(seed: int) -> Iterator[dict[str, Any]]:
    """Judges some versions of one feed as they are, and some of those again with each fault."""
    feed, random = Feed(seed), np.random.default_rng([seed, 1])
    length = HOURLY_VERSIONS if feed.cadence == "hourly" else VERSIONS
    later = random.permutation(np.arange(MIN_VERSIONS + 1, length)).tolist()
    judged, spoilt = {MIN_VERSIONS, *later[: CLEAN_TRIALS - 1]}, set(later[:FAULTY_TRIALS])
    if random.random() < FAULTY_TRIALS / CLEAN_TRIALS:
        spoilt = {MIN_VERSIONS, *later[: FAULTY_TRIALS - 1]}
    promoted: list[Observation] = []
    for number in range(max(judged) + 1):
        frame, at = feed.version(number), feed.arrival(number)
        cases = {CLEAN: frame} | {fault.name: fault.inject(frame, random) for fault in FAULTS if number in spoilt}
        baseline = baseline_for(at, reversed(promoted))
        for case, rows in cases.items() if number in judged else ():
            now = Observation(str(number), at, profiled(rows))
            yield {
                "case": case,
                "drift": judge_drift(now, baseline).outcome == "fail",
                "sigma": three_sigma(now, baseline),
                "baseline": len(baseline),
                "rows": frame.height,
                "cadence": feed.cadence,
                "backfilled": feed.backfilled,
            }
        if random.random() < PROMOTED_FAULTS:
            frame = FAULTS[random.integers(len(FAULTS))].inject(frame, random)
        promoted.append(Observation(str(number), at, profiled(frame)))


def report(results: pl.DataFrame) -> None:
    clean, baseline = pl.col("case") == CLEAN, pl.col("baseline")
    print("| Versions | Judged | Flagged by drift | Flagged by 3-sigma |\n|---|---|---|---|")
    cases = {fault.name: pl.col("case") == fault.name for fault in FAULTS} | {"All faults": ~clean, CLEAN: clean}
    for label, condition in cases.items():
        rows = results.filter(condition)
        print(f"| {label} | {rows.height:,} | {_share(rows['drift'])} | {_share(rows['sigma'])} |")
    print("\n| Where | Faults | Found | Clean | Flagged |\n|---|---|---|---|---|")
    parts = {
        "Baseline of 7": baseline == MIN_VERSIONS,
        "Baseline of 8 to 20": baseline.is_between(MIN_VERSIONS + 1, 20),
        "Baseline of 21 or more": baseline > 20,
        "Under 300 rows": pl.col("rows") < 300,
        "300 rows or more": pl.col("rows") >= 300,
        "Backfilled": pl.col("backfilled"),
    } | {cadence.capitalize(): pl.col("cadence") == cadence for cadence in results["cadence"].unique().sort()}
    for label, condition in parts.items():
        found, flagged = (results.filter(condition, which)["drift"] for which in (~clean, clean))
        print(f"| {label} | {len(found):,} | {_share(found)} | {len(flagged):,} | {_share(flagged)} |")


def _share(flags: pl.Series) -> str:
    return f"{flags.sum() / len(flags):.1%}" if len(flags) else ""


def report_public(name: str, versions: list[Observation]) -> None:
    flagged = by_sigma = 0
    print()
    for number, now in enumerate(versions[MIN_VERSIONS:], MIN_VERSIONS):
        baseline = baseline_for(now.at, reversed(versions[:number]))
        by_sigma += three_sigma(now, baseline)
        if (finding := judge_drift(now, baseline)).outcome == "fail":
            flagged += 1
            print(f"- {now.version}: {finding.detail}")
    print(f"\n{name}: of {len(versions) - MIN_VERSIONS} versions judged, drift flags {flagged} and 3-sigma {by_sigma}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--feeds", type=int, default=120)
    parser.add_argument("--first-seed", type=int, default=FIRST_REPORTED_SEED)
    parser.add_argument("--jhu", type=Path, help="a folder of JHU CSSE daily reports")
    parser.add_argument("--hmt", type=Path, help="a folder of HM Treasury's monthly spending files")
    options = parser.parse_args()
    if seeds := range(options.first_seed, options.first_seed + options.feeds):
        report(pl.DataFrame([trial for seed in seeds for trial in trials(seed)]))
    if options.jhu:
        report_public("JHU CSSE", backfill(options.jhu, JHU, "last_update"))
    if options.hmt:
        report_public("HM Treasury", backfill(options.hmt, HMT, "paid_on"))


if __name__ == "__main__":
    main()
