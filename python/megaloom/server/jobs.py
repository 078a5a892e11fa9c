"""Brings the engine's events to the event loop. A job is the sequences of one HTTP request."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from starlette.exceptions import HTTPException

from megaloom.c_api import Event
from megaloom.errors import InputError, KernelError
from megaloom.output import Output
from megaloom.request import Request
from megaloom.server.metrics import Metrics


@dataclass
class _Sequence:
    index: int
    request: Request
    tokens: int = 0
    first_token_time: float = 0.0


class Job:
    def __init__(self, metrics: Metrics, arrival: float) -> None:
        self.unfinished: dict[int, _Sequence] = {}
        self._metrics, self._arrival = metrics, arrival
        self._events: list[Event] = []
        self._error: Exception | None = None
        self._has_news = asyncio.Event()

    def add(self, event: Event) -> None:
        self._events.append(event)
        self._has_news.set()

    def abort(self, error: Exception) -> None:
        self._error = error
        self._has_news.set()

    async def next_parts(self) -> list[tuple[int, Output]]:
        """With the index of their sequence. A client that falls behind gets many at once, and holds up nobody."""
        await self._has_news.wait()
        self._has_news.clear()
        if self._error is not None:
            raise self._error
        events, self._events = self._events, []
        parts = []
        for event in events:
            if (sequence := self.unfinished.get(event.request)) and (part := sequence.request.read(event)):
                parts.append((sequence.index, part))
                self._count(sequence, part)
        return parts

    def _count(self, sequence: _Sequence, part: Output) -> None:
        if sequence.tokens == 0:
            sequence.first_token_time = time.monotonic()
            self._metrics.first_token.observe(sequence.first_token_time - self._arrival)
            self._metrics.prompt_tokens.inc(part.prompt_tokens)
        sequence.tokens += 1
        self._metrics.output_tokens.inc(len(part.token_ids))
        if part.finish_reason is not None:
            del self.unfinished[sequence.request.id]
            self._metrics.finished.labels(part.finish_reason).inc()
            if sequence.tokens > 1:
                self._metrics.per_token.observe((time.monotonic() - sequence.first_token_time) / (sequence.tokens - 1))


class Jobs:
    """Only the event loop's thread may call it."""

    def __init__(self, metrics: Metrics, most_sequences: int) -> None:
        self._metrics, self._most = metrics, most_sequences
        self._places = 0
        self._by_request: dict[int, Job] = {}
        self._loop: asyncio.AbstractEventLoop | None = None

    @contextmanager
    def places(self, count: int) -> Iterator[None]:
        if count > self._most:
            raise InputError(f"this asks for {count} sequences, and the server's --max-queue is {self._most}")
        if self._places + count > self._most:
            raise HTTPException(429, f"the queue of {self._most} sequences is full", {"Retry-After": "1"})
        self._places += count
        try:
            yield
        finally:
            self._places -= count

    @contextmanager
    def running(self, requests: list[Request], arrival: float) -> Iterator[Job]:
        """Whatever is unfinished at its end is cancelled."""
        self._loop = asyncio.get_running_loop()
        job, reason = Job(self._metrics, arrival), "cancelled"
        try:
            for index, request in enumerate(requests):
                request.submit(self._pass_on)
                self._by_request[request.id], job.unfinished[request.id] = job, _Sequence(index, request)
            yield job
        except KernelError:
            reason = "failed"
            raise
        finally:
            for sequence in job.unfinished.values():
                sequence.request.cancel()
                self._metrics.finished.labels(reason).inc()
            for request in requests:
                self._by_request.pop(request.id, None)

    def abort(self) -> None:
        for job in self._by_request.values():
            job.abort(HTTPException(503, "the server is stopping"))

    def _pass_on(self, events: list[Event]) -> None:
        """On the engine's thread, once for all the events of a step."""
        assert self._loop is not None
        try:
            self._loop.call_soon_threadsafe(self._deliver, events)
        except RuntimeError:  # the loop has closed, and nobody waits for them
            pass

    def _deliver(self, events: list[Event]) -> None:
        for event in events:
            if job := self._by_request.get(event.request):
                job.add(event)
