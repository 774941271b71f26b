"""Run the attack, and print counts by rule and outcome. `--seed N --calls 1` replays one scenario."""

import argparse
import asyncio
import sys
import tempfile
from pathlib import Path

from benchmarks.hostile.scenario import attack

OUTCOMES = ("ran", "passed", "refused", "asked", "rejected", "shadowed", "open")
"""`open` counts the calls on which the oracle accepts either outcome."""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sqlite", action="store_true", help="reload each session from a file at every move")
    parser.add_argument("--kinds", nargs="+", default=(), help="draw only such rules, as in AtMost Approval")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        place = Path(folder) if options.sqlite else None
        report = asyncio.run(attack(options.calls, options.seed, place, kinds=options.kinds))

    print(f"{'':14}" + "".join(f"{outcome:>12}" for outcome in OUTCOMES))
    for row in sorted({row for row, _ in report.counts}):
        print(f"{row:14}" + "".join(f"{report.counts[row, outcome] or '':>12}" for outcome in OUTCOMES))
    print(f"\n{report.calls:,} calls, {len(report.faults)} disagreements with the oracle")
    for fault in report.faults:
        print(fault)
    return 1 if report.faults else 0


if __name__ == "__main__":
    sys.exit(main())
