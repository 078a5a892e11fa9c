"""A graph file's kernels, on PyTorch's memory and stream."""

import json
import math
import threading
import weakref
from collections.abc import Mapping, Sequence
from ctypes import byref, c_int32, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from megaloom import c_api
from megaloom.engine import call_library
from megaloom.torch.values import SEQUENCE

DTYPES = {"bfloat16": torch.bfloat16, "float32": torch.float32, "int32": torch.int32, "bool": torch.int32}
# A CUDA graph holds their addresses, and nothing tells when it has gone.
CAPTURED: dict[int, tuple["Program", "Bucket"]] = {}


def stream_of(place: torch.device) -> Any:
    return torch.cuda.current_stream(place) if place.type == "cuda" else None


def is_capturing(place: torch.device) -> bool:
    return place.type == "cuda" and torch.cuda.is_current_stream_capturing()


def handle_of(stream: Any) -> c_void_p:
    return c_void_p(None if stream is None else stream.cuda_stream)


@dataclass
class Bucket:
    """The kernel for up to some number of tokens, and a row of each port for each of them."""

    index: int
    stages: int
    rows: list[Tensor]
    sizes: Mapping[str, int] | None = None  # of the last step, with its views of the rows
    views: Sequence[Tensor] = ()


class Program:
    def __init__(self, path: Path, device: str, place: torch.device, knobs: Mapping[str, str]) -> None:
        """`place` is where the device's memory is, for PyTorch."""
        self._file = json.loads(path.read_text())
        self._ports = self._file["inputs"] + self._file["outputs"]
        self._place, self._stream = place, stream_of(place)
        self._lock = threading.Lock()
        self._handle, self._strides = c_void_p(), (c_int32 * len(self._ports))()
        settings = {"file": str(path), "device": device, "ordinal": place.index or 0, "knobs": dict(knobs)}
        call_library("open_program", json.dumps(settings).encode(), byref(self._handle), self._strides)
        closer = weakref.finalize(self, call_library, "close_program", self._handle)
        closer.atexit = False  # type: ignore[misc]

    @torch.inference_mode(False)
    def compile(self, tokens: int, database: str) -> Bucket:
        rows = [
            torch.zeros(tokens, stride, dtype=DTYPES[port.get("type", "bfloat16")], device=self._place)
            for port, stride in zip(self._ports, self._strides, strict=True)
        ]
        pointers, index, stages = c_api.array(c_void_p, [row.data_ptr() for row in rows]), c_int32(), c_int32()
        with self._lock:
            stream = handle_of(self._current_stream())
            call_library(
                "add_bucket", self._handle, tokens, database.encode(), pointers, stream, byref(index), byref(stages)
            )
        return Bucket(index.value, stages.value, rows)

    def run(
        self,
        bucket: Bucket,
        sizes: Mapping[str, int],
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        checks: bool,
    ) -> None:
        """With `checks` it waits for the kernel, and raises what went wrong in it or an earlier one."""
        with self._lock:
            stream = handle_of(self._current_stream())
            if bucket.sizes != sizes:
                pairs = zip(self._ports, bucket.rows, strict=True)
                bucket.sizes, bucket.views = sizes, [self._view(port, rows, sizes) for port, rows in pairs]
            for view, tensor in zip(bucket.views, inputs, strict=False):
                view.copy_(tensor)
            call_library("run_bucket", self._handle, bucket.index, math.prod(sizes.values()), sizes[SEQUENCE], stream)
            for view, tensor in zip(bucket.views[len(inputs) :], outputs, strict=True):
                tensor.view(view.shape).copy_(view)
            if is_capturing(self._place):
                CAPTURED[id(bucket)] = self, bucket
            elif checks:
                call_library("check_bucket", self._handle, bucket.index, stream)

    def _current_stream(self) -> Any:
        """Steps share their memory, so one on another stream must wait for the last."""
        stream = stream_of(self._place)
        if stream != self._stream and not is_capturing(self._place):
            stream.wait_stream(self._stream)
            self._stream = stream
        return stream

    @torch.inference_mode(False)
    def _view(self, port: Mapping[str, Any], rows: Tensor, sizes: Mapping[str, int]) -> Tensor:
        """In the port's shape. An input's begins with the token axes that it lacks, to be repeated along them."""
        axes, shape = self._file["token_axes"], port["shape"]
        if port in self._file["inputs"]:
            shape = [axis for axis in axes if axis not in shape] + shape
        longest = self._file["extents"][-1].get("max", sizes[SEQUENCE])
        strides, own_stride = [], 1
        for index, axis in reversed(list(enumerate(shape))):
            if axis in axes and axis not in shape[:index]:
                strides.append(rows.stride(0) * math.prod(sizes[later] for later in axes[axes.index(axis) + 1 :]))
            else:
                strides.append(own_stride)
                own_stride *= longest if axis in axes else axis
        return rows.as_strided([sizes.get(axis, axis) for axis in shape], strides[::-1])
