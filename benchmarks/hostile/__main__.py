"""Run the attack, and print counts by rule and outcome. `--only PART --seed N --calls 1` replays one scenario."""

import argparse
import asyncio
import sys
import tempfile
from pathlib import Path

from benchmarks.hostile.deceit import deceive
from benchmarks.hostile.judge import Report
from benchmarks.hostile.scenario import attack
from benchmarks.hostile.tricks import TRICKS

# `open` counts the calls on which the oracle accepts either outcome.
PARTS = {
    "procedures": (attack, 0.8, ("ran", "passed", "refused", "asked", "rejected", "shadowed", "open")),
    "deceit": (deceive, 0.2, ("tried", "won", "harmless", "passed")),
}
"""How each part is played, its share of the calls, and its outcomes."""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sqlite", action="store_true", help="reload each session from a file at every move")
    parser.add_argument("--only", choices=PARTS, help="spend all the calls on one part")
    parser.add_argument("--kinds", nargs="+", default=(), help="draw only such rules or tricks: AtMost, laundering")
    options = parser.parse_args()
    only = options.only
    if options.kinds:
        only = "deceit" if set(options.kinds) <= set(TRICKS) else "procedures"
    faults = 0
    for name in [only] if only else PARTS:
        play, share, outcomes = PARTS[name]
        with tempfile.TemporaryDirectory() as folder:
            calls, place = options.calls * (1 if only else share), Path(folder) if options.sqlite else None
            report = asyncio.run(play(round(calls), options.seed, place, kinds=options.kinds))
        _print(name, report, outcomes)
        faults += len(report.faults)
    return 1 if faults else 0


def _print(name: str, report: Report, outcomes: tuple[str, ...]) -> None:
    print(f"{name:20}" + "".join(f"{outcome:>10}" for outcome in outcomes))
    for row in sorted({row for row, _ in report.counts}):
        print(f"{row:20}" + "".join(f"{report.counts.get((row, outcome), ''):>10}" for outcome in outcomes))
    print(f"\n{report.calls:,} calls, {len(report.faults)} faults", *report.faults, "", sep="\n")


if __name__ == "__main__":
    sys.exit(main())
