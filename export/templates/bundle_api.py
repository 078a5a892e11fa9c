"""include/@PREFIX@/api.h for ctypes, which documents each field and call.

The library is the one at the path in BUNDLE_LIBRARY, or else the one in build/ beside this folder, or else Megaloom's
own libmegaloom-runtime. That one reads the kernels from this folder's parent, so the bundle needs no build. It must be
of the version that exported them.
"""

import ctypes
import functools
import os
from collections.abc import Sequence
from ctypes import POINTER, byref, c_char, c_char_p, c_float, c_int, c_int32, c_int64, c_uint64, c_void_p
from pathlib import Path
from typing import Any

_FOLDER = Path(__file__).resolve().parent.parent
ROWS = ("token_ids", "positions", "sequence_ids", "sampling", "next_tokens", "logits")
MAX_TOP_LOGPROBS = 20
OnToken = ctypes.CFUNCTYPE(c_int, c_void_p, c_int32, c_int32)


def _fields(kind: type, *names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names]


class Info(ctypes.Structure):
    _fields_ = [
        *_fields(c_int32, "ranks", "gpus", "layers", "kv_heads", "head_dim", "vocabulary", "logits_stride"),
        *_fields(c_int32, "page_tokens", "max_tokens", "max_sequences", "max_context"),
        *_fields(c_int64, "weight_bytes", "workspace_bytes"),
        ("ports", c_int32),
    ]


class Sampling(ctypes.Structure):
    """Takes its fields as keywords. With none, it chooses the best token."""

    _fields_ = [
        ("temperature", c_float),
        ("top_k", c_int32),
        ("top_p", c_float),
        ("counter", c_int32),
        *_fields(c_uint64, "seed", "reserved"),
    ]


class Buffers(ctypes.Structure):
    _fields_ = [
        ("device", c_int32),
        ("workspace", c_void_p),
        ("workspace_bytes", c_int64),
        ("ports", POINTER(c_void_p)),
        *_fields(c_void_p, *ROWS, "keys", "values"),
        ("pages", c_int32),
        ("page_table", c_void_p),
        *_fields(c_int32, "page_table_rows", "page_table_stride"),
    ]


class Pool(ctypes.Structure):
    _fields_ = [("data", c_void_p), *_fields(c_int64, "page_stride", "head_stride", "token_stride")]


class PoolInfo(ctypes.Structure):
    _fields_ = [("name", c_char_p), *_fields(c_int32, "dtype", "heads", "width")]


class Setup(ctypes.Structure):
    _fields_ = [
        ("package", c_void_p),
        ("buffers", POINTER(Buffers)),
        ("pools", POINTER(Pool)),
        ("devices", POINTER(c_int32)),
        *_fields(c_int32, "sequences", "context"),
        ("kv_tokens", c_int64),
    ]


class Tensor(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("data", c_void_p), *_fields(c_int32, "dtype", "rank"), ("shape", c_int64 * 8)]


class Port(ctypes.Structure):
    _fields_ = [("name", c_char_p), *_fields(c_int32, "is_output", "dtype", "width", "stride", "limit", "is_split")]


class LogitBias(ctypes.Structure):
    _fields_ = [("token", c_int32), ("bias", c_float)]


class Submission(ctypes.Structure):
    _fields_ = [
        ("prompt", POINTER(c_int32)),
        *_fields(c_int32, "prompt_length", "max_new_tokens", "ignores_eos"),
        ("sampling", Sampling),
        *_fields(c_float, "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty"),
        ("stop_tokens", POINTER(c_int32)),
        ("stop_token_count", c_int32),
        ("logit_biases", POINTER(LogitBias)),
        *_fields(c_int32, "logit_bias_count", "logprobs", "prompt_logprobs", "top_logprobs", "skips_prefix_cache"),
    ]


class Event(ctypes.Structure):
    _fields_ = [
        ("request", c_int64),
        *_fields(c_int32, "token", "position", "is_prompt", "finish", "cached_tokens"),
        ("logprob", c_float),
        ("top_count", c_int32),
        ("top_tokens", c_int32 * MAX_TOP_LOGPROBS),
        ("top_logprobs", c_float * MAX_TOP_LOGPROBS),
    ]


class Statistics(ctypes.Structure):
    _fields_ = [
        *_fields(c_int32, "running", "waiting", "pages", "free_pages", "cached_pages"),
        *_fields(c_int64, "preemptions", "cached_tokens"),
    ]


class Request(ctypes.Structure):
    _fields_ = [
        ("prompt", POINTER(c_int32)),
        *_fields(c_int32, "prompt_length", "max_new_tokens", "ignores_eos"),
        ("sampling", Sampling),
        ("new_tokens", POINTER(c_int32)),
        ("new_token_count", c_int32),
    ]


class BundleError(RuntimeError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@functools.cache
def _library() -> ctypes.CDLL:
    built = _FOLDER / "build" / "lib@PREFIX@.so"
    path = os.environ.get("BUNDLE_LIBRARY") or (str(built) if built.exists() else "libmegaloom-runtime.so.0")
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        raise OSError(
            f"{error}. Build {built} as the README says, or set BUNDLE_LIBRARY to the path of libmegaloom-runtime.so"
        ) from None


@functools.cache
def _is_generic() -> bool:
    return hasattr(_library(), "megaloom_open_package")


def function(name: str) -> Any:
    return getattr(_library(), ("megaloom_" if _is_generic() else "bundle_") + name)


def call(name: str, *arguments: Any) -> None:
    message = (c_char * 1024)()
    if status := function(name)(*arguments, message):
        raise BundleError(status, message.value.decode(errors="replace"))


@functools.cache
def package() -> c_void_p:
    """Null for the bundle's own library, which has the kernels linked in."""
    handle = c_void_p()
    if _is_generic():
        call("open_package", os.fsencode(_FOLDER), byref(handle))
    return handle


def int32(value: int) -> c_int32:
    """ctypes would wrap a larger one round."""
    if not -(2**31) <= value < 2**31:
        raise ValueError(f"{value} does not fit 32 bits")
    return c_int32(value)


def array(kind: Any, values: Sequence[Any]) -> Any:
    return (kind * len(values))(*values)


def integers(values: Sequence[int]) -> Any:
    return array(c_int32, [int32(value) for value in values])
