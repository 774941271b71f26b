"""This checkout's CPU time as a ratio to another revision's, in one run, on the work that the peers do.

    uv run python -m benchmarks.revision main

Both run in this environment. Each sample is a fresh process, and the two take turns at going first.
"""

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median, quantiles

from benchmarks.peers.entrants import ROOT
from benchmarks.peers.serving import scripted_server
from benchmarks.peers.work import WORKS

DRIVERS = {"plain": "talentry_plain", "under rules": "talentry_ruled"}


def seconds(checkout: Path, driver: str, work: str, url: str) -> float:
    command = [sys.executable, "-m", "benchmarks.peers.client", driver, work, url]
    environment = os.environ | {"PYTHONPATH": str(checkout / "src"), "NO_PROXY": "127.0.0.1"}
    printed = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=True).stdout
    return json.loads(printed.rpartition("COST ")[2])["seconds"]


def ratios(other: Path, driver: str, work: str, url: str, rounds: int) -> list[float]:
    found = []
    for number in range(rounds):
        taken = {checkout: seconds(checkout, driver, work, url) for checkout in [ROOT, other][:: (-1) ** number]}
        found.append(taken[ROOT] / taken[other])
    return found


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("revision")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--works", default="step,long,wide,token,start", help="default: %(default)s")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, scripted_server() as url:
        archive = subprocess.run(["git", "archive", options.revision, "src"], cwd=ROOT, capture_output=True, check=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        for checkout in (ROOT, Path(folder)):
            compileall.compile_dir(checkout / "src", quiet=1)
        print("| Work |", " | ".join(f"{name}: median (quartiles)" for name in DRIVERS), "|\n|---|---|---|")
        for work in options.works.split(","):
            rows = (ratios(Path(folder), driver, work, url, options.rounds) for driver in DRIVERS.values())
            cells = (f"{median(row):.2f} ({quantiles(row)[0]:.2f} to {quantiles(row)[2]:.2f})" for row in rows)
            print(f"| {WORKS[work].title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
