"""The serving engine, which works on token ids. A native thread polls it, and a thread here hands out its events."""

import ctypes
import functools
import json
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from ctypes import byref, c_double, c_int32, c_int64, c_uint32, c_void_p
from dataclasses import asdict, dataclass, field
from importlib.resources import files
from typing import Any

from megaloom import c_api
from megaloom.c_api import Event, Finish
from megaloom.errors import Error, InputError, KernelError, MachineError

Sink = Callable[[list[Event]], object]

# For how long the GPU may finish no step, beyond the wait limit at which a kernel gives up by itself.
PATIENCE_SECONDS = 30.0
_MOST_EVENTS = 1024
_TAKE_WAIT_MS = 100
_HANG = 3
_ERRORS: dict[int, type[Error]] = {1: InputError, 2: MachineError, _HANG: KernelError, 4: KernelError}


@dataclass(frozen=True)
class Settings:
    """Each is the flag of that name. A number that is 0 gets its default."""

    model: str
    bundle: str = ""
    random_weights: bool = False
    device: str = "cuda"
    quantize: str = ""
    kv_cache: str = "bf16"
    knobs: Mapping[str, str] = field(default_factory=dict)
    db: str = ""
    devices: Sequence[int] = ()
    tp: int = 0
    batch: int = 0
    context: int = 0
    chunk: int = 0
    kv_tokens: int = 0
    draft: str = ""
    draft_tokens: int = 0
    draft_quantize: str = ""

    def __post_init__(self) -> None:
        if self.device not in ("cuda", "emulator"):
            raise InputError(f"device must be cuda or emulator, not {self.device!r}")
        names = ("tp", "batch", "context", "chunk", "kv_tokens", "draft_tokens")
        counts = [(name, getattr(self, name)) for name in names]
        for name, count in counts + [("a device", ordinal) for ordinal in self.devices]:
            if not isinstance(count, int) or not 0 <= count <= 2**30:
                raise InputError(f"{name} must be a whole number up to {2**30}, not {count!r}")
        compiled = ("device", "quantize", "kv_cache", "knobs", "db", "tp", "chunk", "draft_tokens", "draft_quantize")
        for name in compiled if self.bundle else ():
            if getattr(self, name) != getattr(Settings(""), name):
                raise InputError(f"{name} cannot be chosen for a bundle, whose kernels are compiled for a GPU already")

    def encoded(self) -> bytes:
        return json.dumps(asdict(self)).encode()


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(files("megaloom") / "libengine.so"))
    except OSError as error:
        raise MachineError(f"{error}; install the package with pip, or in a checkout use scripts/run") from None


def call_library(name: str, *arguments: Any) -> None:
    try:
        c_api.call(getattr(_library(), "engine_" + name), *arguments)
    except c_api.BundleError as error:
        raise _ERRORS.get(error.status, Error)(str(error)) from error


def check(settings: Settings) -> None:
    """Refuses a model or a machine that could not serve, whatever the weights."""
    call_library("check", settings.encoded())


def _pace(device: str) -> tuple[c_uint32, c_double]:
    """The steps of a launch, and the patience. The emulator runs within a poll, and a step may take it minutes."""
    if device == "emulator":
        return c_uint32(1), c_double(float("inf"))
    try:
        return c_uint32(-1), c_double(PATIENCE_SECONDS + float(os.environ.get("MEGALOOM_WAIT_LIMIT") or 0))
    except ValueError:
        raise InputError("MEGALOOM_WAIT_LIMIT must be a number of seconds") from None


class Engine:
    """Any thread may call it. Every request gets one event with a finish, even if the GPU is lost."""

    def __init__(self, settings: Settings) -> None:
        self._handle, context = c_void_p(), c_int64()
        call_library("open", settings.encoded(), *_pace(settings.device), byref(self._handle), byref(context))
        self.context = context.value  # the most positions of one request
        self.failure: str | None = None  # what last failed requests, until a token shows that the kernel works again
        self._cause = ""
        self._refusal: str | None = None
        self._sinks: dict[int, Sink] = {}
        self._lock = threading.RLock()  # a finalizer may cancel at any moment
        self._is_closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="megaloom", daemon=True)
        self._thread.start()

    def submit(self, submission: c_api.Submission, sink: Sink) -> int:
        """`sink` is called on another thread and must not block. Requests that share one get their events together."""
        request = c_int64()
        with self._lock:
            if self._refusal is not None:
                raise KernelError(self._refusal)
            call_library("submit", self._handle, byref(submission), byref(request))
            self._sinks[request.value] = sink
        return request.value

    def cancel(self, request: int) -> None:
        with self._lock:
            if request in self._sinks:
                call_library("cancel", self._handle, c_int64(request))

    def statistics(self) -> c_api.Statistics:
        result = c_api.Statistics()
        with self._lock:
            if self._handle:
                call_library("statistics", self._handle, byref(result))
        return result

    def require_success(self, event: Event) -> None:
        if event.finish is Finish.FAILED:
            raise KernelError(self._cause)
        if event.finish is Finish.NO_TOKEN:
            raise KernelError("there is no token to draw: every logit is NaN, or every token is banned")

    def close(self) -> None:
        """Cancels what runs, and frees the device's memory."""
        with self._lock:
            self._refusal = "the model is closed"
            for request in list(self._sinks):
                self.cancel(request)
        self._is_closing.set()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _run(self) -> None:
        room, count = (c_api.RawEvent * _MOST_EVENTS)(), c_int32()
        while self._sinks or not self._is_closing.is_set():
            try:
                c_api.call(_library().engine_take, self._handle, room, _MOST_EVENTS, byref(count), _TAKE_WAIT_MS)
            except c_api.BundleError as error:
                self._cause = str(error)
                if error.status != _HANG:
                    self._give_up()
            else:
                self._deliver([c_api.event_of(raw) for raw in room[: count.value]])
        with self._lock:
            handle, self._handle = self._handle, c_void_p()
        call_library("close", handle)

    def _give_up(self) -> None:
        with self._lock:
            self._refusal = self.failure = self._cause
        self._deliver([Event(request, None, 0, False, Finish.FAILED, 0, 0.0, {}) for request in list(self._sinks)])
        self._is_closing.wait()

    def _deliver(self, events: list[Event]) -> None:
        by_sink: dict[Sink, list[Event]] = defaultdict(list)
        with self._lock:
            for event in events:
                if event.token is not None or event.finish is Finish.FAILED:
                    self.failure = self._cause if event.finish is Finish.FAILED else None
                by_sink[self._sinks.pop(event.request) if event.finish else self._sinks[event.request]].append(event)
        for sink, own in by_sink.items():
            sink(own)
