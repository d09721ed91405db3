"""Load that does not wait for the server. wrk does, and so hides a stall from its percentiles."""

import asyncio
import gc
import json
import random
import re
import time
from collections import defaultdict
from collections.abc import Mapping
from urllib.parse import urlsplit

Waits = dict[str, list[tuple[float, float]]]  # by route: when each was due, and its seconds


def run(url: str, rate: float, seconds: float, views: Mapping[str, float]) -> Waits:
    """Requests at ``rate`` a second, and a GET of each of the ``views`` every so many seconds.

    One decision in twenty gets a reward. A wait counts from when its request was due.
    """
    gc.disable()  # its pauses would count against the server
    try:
        return asyncio.run(_run(url, rate, seconds, views))
    finally:
        gc.enable()


async def _run(url: str, rate: float, seconds: float, views: Mapping[str, float]) -> Waits:
    waits: Waits = defaultdict(list)
    address, idle, clicked, rng = urlsplit(url), [], [], random.Random(0)
    start = time.perf_counter()

    async def until(due: float) -> None:
        await asyncio.sleep(start + due - time.perf_counter())

    async def send(due: float, route: str, content: dict | None = None) -> None:
        body = json.dumps(content) if content else ""
        pair = idle.pop() if idle else await asyncio.open_connection(address.hostname, address.port)
        pair[1].write(
            f"{'POST' if body else 'GET'} {route} HTTP/1.1\r\nHost: localhost\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        head = await pair[0].readuntil(b"\r\n\r\n")
        answer = await pair[0].readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        waits[route].append((due, time.perf_counter() - start - due))
        idle.append(pair)
        if not head.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(f"{route} failed: {answer!r}")
        if route == "/decisions" and rng.random() < 0.05:
            clicked.append(json.loads(answer)["id"])

    async def look(route: str, every: float) -> None:
        for i in range(max(int(seconds / every), 1)):
            await until(due := i * every + 1)
            await send(due, route)

    async with asyncio.TaskGroup() as tasks:
        for route, every in views.items():
            tasks.create_task(look(route, every))
        due = 0.0
        while (due := due + rng.expovariate(rate)) < seconds:
            await until(due)
            if clicked:
                tasks.create_task(send(due, "/rewards", {"id": clicked.pop(), "reward": 1}))
            else:
                tasks.create_task(send(due, "/decisions", {"unit": rng.randrange(10**6)}))
    for _, writer in idle:
        writer.close()
    return waits
