"""Requests that arrive during one commit share the next, and so share its wait for the disk."""

import asyncio
from collections.abc import Callable, Sequence

from pgm_bandits.service.requests import Answer, Outcome, Request

_MOST = 128  # requests in a batch


class Batcher:
    """``handle`` runs in a thread, one batch at a time. A lone request waits for no other."""

    def __init__(self, handle: Callable[[Sequence[Request]], list[Outcome]]) -> None:
        self._handle = handle
        self._waiting: list[tuple[Request, asyncio.Future[Outcome]]] = []
        self._task: asyncio.Task[None] | None = None

    async def submit(self, request: Request) -> Answer:
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((request, future))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        if isinstance(outcome := await future, Exception):
            raise outcome
        return outcome

    async def _drain(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting[:_MOST], self._waiting[_MOST:]
            try:
                outcomes = await asyncio.to_thread(self._handle, [request for request, _ in batch])
            except Exception as error:  # those behind would each wait as long, to fail alike
                batch, self._waiting = batch + self._waiting, []
                outcomes = [error] * len(batch)
            for (_, future), outcome in zip(batch, outcomes, strict=True):
                if not future.cancelled():
                    future.set_result(outcome)
