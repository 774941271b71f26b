"""The memory that `grounded` takes as a ratio to the size of the results, and how long it stalls the event loop.

    uv run python -m benchmarks.grounded_memory [megabytes] [part of a shape's name]

A result's size is that of its text, or else of its compact JSON, in UTF-8. `first` is the check that has to read the
results, and `miss` a later one for a value that is not there. Tracing memory is slow and would distort the times, so
it has a round of its own, with results of at most 1 MB.
"""

import asyncio
import json
import sys
import time
import tracemalloc
from collections.abc import Callable, Sequence
from typing import Any

from talentry.session.sources import Sources


def compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def words(size: int) -> str:
    return " ".join(f"w{n}" for n in range(size // 8))


def rows(size: int) -> list[dict[str, Any]]:
    return [{"id": f"A-{n}", "total": n / 4} for n in range(size // 34)]


SHAPES: dict[str, Callable[[int], list[Any]]] = {
    "one string": lambda size: [words(size)],
    "one token": lambda size: ["x" * size],
    "digits": lambda size: ["1" * size],
    "punctuation": lambda size: ["-," * (size // 2)],
    "prices": lambda size: [" ".join(f"{n:,}.50" for n in range(size // 12))],
    "CJK": lambda size: ["订单已经退款。" * (size // 21)],
    "one emoji": lambda size: [words(size) + "\U0001f600"],
    "list of dicts": lambda size: [rows(size)],
    "list of numbers": lambda size: [list(range(size // 8))],
    "JSON list": lambda size: [compact(rows(size))],
    "JSON object": lambda size: [compact({f"k{n}": 1 for n in range(size // 12)})],
    "JSON string, one emoji": lambda size: [compact({"text": words(size) + "\U0001f600"})],
    "JSON in JSON": lambda size: [compact({"text": compact(rows(size))})],
    "small results": rows,
}


async def read(results: list[Any], seqs: Sequence[int]) -> Sources:
    sources, arguments = Sources(), {"query": "all"}
    for seq, result in zip(seqs, results, strict=True):
        sources.add(result, seq, arguments)
        if seq % 1_000 == 999:
            await asyncio.sleep(0)  # results do not all arrive at once
    await sources.has("Z-9", len(results))
    return sources


async def memory(results: list[Any]) -> tuple[float, float]:
    """Peak and retained memory, as ratios."""
    size = sum(len((result if isinstance(result, str) else compact(result)).encode()) for result in results)
    seqs = list(range(len(results)))  # in a session these belong to the events
    tracemalloc.start()
    sources = await read(results, seqs)
    retained, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del sources
    return peak / size, retained / size


async def times(results: list[Any]) -> tuple[float, float, float]:
    """Seconds for the first check, for a miss, and of the longest stall."""
    stall = 0.0

    async def heartbeat() -> None:
        nonlocal stall
        while True:
            asleep = time.perf_counter()
            await asyncio.sleep(0.001)
            stall = max(stall, time.perf_counter() - asleep)

    beating = asyncio.create_task(heartbeat())
    await asyncio.sleep(0)
    began = time.perf_counter()
    sources = await read(results, range(len(results)))
    ready = time.perf_counter()
    await sources.has("Z-8", len(results))
    missed = time.perf_counter()
    await asyncio.sleep(0.01)
    beating.cancel()
    return ready - began, missed - ready, stall


async def main(megabytes: str = "5", only: str = "") -> None:
    size = int(float(megabytes) * 1e6)
    print(f"{'':24}{'peak':>8}{'retained':>10}{'first':>10}{'miss':>10}{'stall':>10}")
    for name, make in SHAPES.items():
        if only in name:
            peak, retained = await memory(make(min(size, 10**6)))
            first, miss, stall = await times(make(size))
            print(f"{name:24}{peak:7.2f}x{retained:9.2f}x{first:8.1f} s{miss * 1e3:7.0f} ms{stall * 1e3:7.0f} ms")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
