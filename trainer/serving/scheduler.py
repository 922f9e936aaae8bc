"""A bounded request queue with round-robin scheduling of batches.

A step decodes one segment of one batch, using all cores. In each cycle every running batch runs one step, and then each
distinct waiting task starts one batch. A short request therefore waits for a long one to finish only if memory is
full, and rows that arrive within one cycle share a batch. No row waits for a batch to fill.
"""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from starlette.exceptions import HTTPException

from schemas.support.errors import UserError
from trainer.pages import web
from trainer.serving.metrics import ServerMetrics
from trainer.serving.servable import Row
from trainer.serving.tasks import Task

_INITIAL_OUTPUTS: Row = {"response": "", "finish_reason": None}


class _Request:
    def __init__(self, task: Task, rows: Sequence[Row]) -> None:
        self.task, self.rows = task, rows
        self.started_count = 0  # rows start in order
        self.outputs = [_INITIAL_OUTPUTS] * len(rows)
        self.error: HTTPException | None = None
        self.update_event = asyncio.Event()

    @property
    def waiting_count(self) -> int:
        return len(self.rows) - self.started_count

    @property
    def running_count(self) -> int:
        return _count_unfinished(self.outputs[: self.started_count])

    @property
    def next_row_load(self) -> Fraction:
        return self.task.estimate_cache_load([self.rows[self.started_count]])


class _Slot(NamedTuple):
    request: _Request
    row_index: int


class _Batch:
    def __init__(self, slots: Sequence[_Slot]) -> None:
        self.slots = slots
        self.requests = list(dict.fromkeys(slot.request for slot in slots))
        self.steps: Iterator[list[Row]] = self.requests[0].task.run_steps(_get_rows(slots))
        self.cache_load = self.requests[0].task.estimate_cache_load(_get_rows(slots))


class Scheduler:
    def __init__(self, batch_size: int, max_rows: int, metrics: ServerMetrics) -> None:
        self._batch_size, self._max_rows, self._metrics = batch_size, max_rows, metrics
        self._requests: dict[_Request, None] = {}  # an ordered set, least recently scheduled first
        self._batches: list[_Batch] = []
        self._worker: asyncio.Task[None] | None = None
        metrics.track_rows("waiting", self._count_waiting)
        metrics.track_rows("running", self._count_running)

    async def stream_outputs(self, task: Task, rows: Sequence[Row]) -> AsyncGenerator[list[Row]]:
        """Yields every row's cumulative outputs until each has a `finish_reason`. Closing it cancels the rows."""
        if self._count_waiting() + len(rows) > self._max_rows:
            raise HTTPException(503, "the server is busy: try again shortly", {"Retry-After": "1"})
        request = _Request(task, rows)
        self._requests[request] = None
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._run_worker())
        try:
            outputs, start_time, is_first_output = request.outputs, time.monotonic(), True
            while _count_unfinished(outputs):
                await request.update_event.wait()
                request.update_event.clear()
                if request.error:
                    raise request.error
                if is_first_output:
                    self._metrics.time_to_first_output.observe(time.monotonic() - start_time)
                    is_first_output = False
                yield (outputs := list(request.outputs))
        finally:
            self._requests.pop(request, None)
            self._metrics.count_tokens(request.outputs)

    async def run_to_completion(self, task: Task, rows: Sequence[Row]) -> list[Row]:
        final_outputs: list[Row] = []
        async for outputs in self.stream_outputs(task, rows):
            final_outputs = outputs
        return final_outputs

    def _count_waiting(self) -> int:
        return sum(request.waiting_count for request in self._requests)

    def _count_running(self) -> int:
        return sum(request.running_count for request in self._requests)

    async def _run_worker(self) -> None:
        while self._batches or self._count_waiting():
            for _ in range(len(self._batches)):
                await self._run_step(self._batches.pop(0))
            for task in dict.fromkeys(request.task for request in self._requests):
                if slots := self._admit_rows(task):
                    await self._run_step(_Batch(slots))

    def _admit_rows(self, task: Task) -> list[_Slot]:
        """To bound memory, the running rows and their caches are at most those of two full batches.

        For fairness, a request is in one batch at a time, and freed memory goes to the one that has waited longest.
        """
        free_load = Fraction(2) - sum(batch.cache_load for batch in self._batches)
        waiting = [request for request in self._requests if request.waiting_count and not request.running_count]
        if waiting and waiting[0].next_row_load > free_load:
            free_load = Fraction(0)
        capacity = min(self._batch_size, 2 * self._batch_size - self._count_running())
        slots: list[_Slot] = []
        for request in (request for request in waiting if request.task == task):
            while request.waiting_count and len(slots) < capacity:
                slot = _Slot(request, request.started_count)
                rows = _get_rows([*slots, slot])
                if slots and not task.is_within_batch_limits(rows):
                    break
                if task.estimate_cache_load(rows) > free_load:
                    break
                slots.append(slot)
                request.started_count += 1
        return slots

    async def _run_step(self, batch: _Batch) -> None:
        if not any(
            request in self._requests and not request.outputs[index]["finish_reason"] for request, index in batch.slots
        ):
            return
        try:
            results = list(zip(batch.slots, await asyncio.to_thread(next, batch.steps, []), strict=True))
        except UserError as error:
            if len(batch.requests) == 1:
                self._fail_batch(batch, HTTPException(400, str(error)))
            else:  # Retry each request separately, so that an invalid row fails only its own request.
                self._batches += [
                    _Batch([slot for slot in batch.slots if slot.request is request]) for request in batch.requests
                ]
            return
        except HTTPException as error:
            self._fail_batch(batch, error)
            return
        except Exception:
            logging.getLogger(__name__).exception("The model failed")
            self._fail_batch(batch, HTTPException(500, web.INTERNAL_ERROR_MESSAGE))
            return
        for (request, index), outputs in results:
            request.outputs[index] = outputs
        for request in batch.requests:
            request.update_event.set()
            if request in self._requests:
                self._requests[request] = self._requests.pop(request)
        self._batches.append(batch)

    def _fail_batch(self, batch: _Batch, error: HTTPException) -> None:
        for request in batch.requests:
            self._requests.pop(request, None)
            request.error = error
            request.update_event.set()


def _get_rows(slots: Sequence[_Slot]) -> list[Row]:
    return [request.rows[index] for request, index in slots]


def _count_unfinished(outputs: Sequence[Row]) -> int:
    return sum(not row["finish_reason"] for row in outputs)
