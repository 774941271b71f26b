"""Where a step's CPU time goes, by sampling the innermost frame that belongs to a part. Unix only.

uv run python -m benchmarks.step_profile
"""

import asyncio
import signal
import time
from collections import Counter
from types import FrameType

from benchmarks.peers.drivers import talentry_plain
from benchmarks.peers.serving import scripted_server
from benchmarks.peers.work import WORKS

SECONDS = 15
OUTSIDE = "aiohttp, asyncio and the kernel"
PARTS = {
    "/aiohttp/": OUTSIDE,
    "/talentry/providers/": "Writing the request, and reading and repairing the reply",
    **{f"/talentry/{name}/": "Validating and enforcing" for name in ("tools", "enforcement")},
    **{f"/talentry/{name}/": "Recording events, and their views" for name in ("stores", "session")},
    **{f"/talentry/{name}/": "The loop, and starting a run" for name in ("engine", "agents")},
}


def part_of(frame: FrameType | None) -> str:
    while frame:
        if part := next((part for path, part in PARTS.items() if path in frame.f_code.co_filename), None):
            return part
        frame = frame.f_back
    return OUTSIDE


async def shares(name: str, url: str) -> Counter[str]:
    run, samples = talentry_plain.build(WORKS[name], url), Counter[str]()
    await run()
    signal.signal(signal.SIGPROF, lambda number, frame: samples.update([part_of(frame)]))
    signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
    until = time.process_time() + SECONDS
    while time.process_time() < until:
        await run()
    signal.setitimer(signal.ITIMER_PROF, 0)
    return samples


async def main(url: str) -> None:
    short, long = await shares("step", url), await shares("long", url)
    print("| Share of a step | 10 steps | 100 steps |\n|---|---|---|")
    for part, count in short.most_common():
        print(f"| {part} | {count / short.total():.0%} | {long[part] / long.total():.0%} |")


if __name__ == "__main__":
    with scripted_server() as address:
        asyncio.run(main(address))
