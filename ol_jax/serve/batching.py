"""Steps together the samples of requests that arrive together."""

import asyncio
from collections.abc import Callable, Sequence
from itertools import islice

from ol_jax.serve.stepping import MAX_BATCH, Answer, Job

Waiting = tuple[Job, asyncio.Future[list[Answer]]]


class Batcher:
    """It waits for no timer: a batch is whatever came while the last one was being answered.

    Args:
        step: answers the samples of several jobs, in order.
        is_slow: whether to call that in a thread. For a quick step, handing over takes longer than it does.
    """

    def __init__(self, step: Callable[[Sequence[Job]], list[Answer]], is_slow: bool) -> None:
        self._step, self._is_slow = step, is_slow
        self._waiting: list[Waiting] = []
        self._worker: asyncio.Task[None] | None = None

    async def answers(self, job: Job) -> list[Answer]:
        """A large job goes to the back of the queue after each batch, so that others get their turn."""
        answers = []
        for start in range(0, len(job.samples), MAX_BATCH):
            future = asyncio.get_running_loop().create_future()
            self._waiting.append((Job(job.point, job.samples[start : start + MAX_BATCH]), future))
            if self._worker is None or self._worker.done():
                self._worker = asyncio.create_task(self._work())
            answers += await future
        return answers

    async def _work(self) -> None:
        while self._waiting:
            await asyncio.sleep(0)  # Requests that have already arrived get to join.
            await self._answer(self._next_batch())

    def _next_batch(self) -> list[Waiting]:
        """The oldest job, and all that fit beside it."""
        model, room, batch, rest = self._waiting[0][0].point.model, MAX_BATCH, [], []
        for job, future in self._waiting:
            if job.point.model is model and len(job.samples) <= room:
                batch.append((job, future))
                room -= len(job.samples)
            else:
                rest.append((job, future))
        self._waiting = rest
        return batch

    async def _answer(self, batch: list[Waiting]) -> None:
        jobs = [job for job, _ in batch]
        try:
            answers = iter(await asyncio.to_thread(self._step, jobs) if self._is_slow else self._step(jobs))
        except Exception as error:
            if len(batch) > 1:  # Each is tried alone, so that only the one at fault fails.
                for waiting in batch:
                    await self._answer([waiting])
            elif not (future := batch[0][1]).cancelled():
                future.set_exception(error)
            return
        for job, future in batch:
            own = [*islice(answers, len(job.samples))]
            if not future.cancelled():
                future.set_result(own)
