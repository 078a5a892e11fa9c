"""The C interface for ctypes. Its header, api.h, documents each field and call."""

import array as arrays
import ctypes
import enum
from collections.abc import Mapping, Sequence
from ctypes import POINTER, c_char, c_char_p, c_float, c_int, c_int32, c_int64, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any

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
    _fields_ = [("name", c_char_p), *_fields(c_int32, "dtype", "heads", "rows", "width", "window")]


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


class RawEvent(ctypes.Structure):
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
        *_fields(c_int64, "preemptions", "cached_tokens", "drafted_tokens", "accepted_tokens"),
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


def call(function: Any, *arguments: Any) -> None:
    message = (c_char * 1024)()
    if status := function(*arguments, message):
        raise BundleError(status, message.value.decode(errors="replace"))


def int32(value: int) -> c_int32:
    """ctypes would wrap a larger one round."""
    if not -(2**31) <= value < 2**31:
        raise ValueError(f"{value} does not fit 32 bits")
    return c_int32(value)


def array(kind: Any, values: Sequence[Any]) -> Any:
    return (kind * len(values))(*values)


def integers(values: Sequence[int]) -> Any:
    try:
        return (c_int32 * len(values)).from_buffer(arrays.array("i", list(values)))
    except OverflowError:
        raise ValueError("a token id does not fit 32 bits") from None


class Finish(enum.Enum):
    """Why a request ended."""

    STOP = 1
    LENGTH = 2
    CANCELLED = 3
    NO_TOKEN = 4  # every logit was NaN, or every token was banned
    FAILED = 5  # a poll has raised the cause


@dataclass(frozen=True)
class Event:
    """A token of a request, its end, or both. Only a request's last event has a finish."""

    request: int
    token: int | None
    position: int  # counted from the start of the prompt
    is_prompt: bool  # it only brings the log-probabilities of a token of the prompt
    finish: Finish | None
    cached_tokens: int  # of the prompt, which were not computed again
    logprob: float  # 0 unless the request asked for it
    top_logprobs: dict[int, float]  # by token, likeliest first


def event_of(raw: RawEvent) -> Event:
    return Event(
        request=raw.request,
        token=raw.token if raw.token >= 0 else None,
        position=raw.position,
        is_prompt=bool(raw.is_prompt),
        finish=Finish(raw.finish) if raw.finish else None,
        cached_tokens=raw.cached_tokens,
        logprob=raw.logprob,
        top_logprobs={raw.top_tokens[index]: raw.top_logprobs[index] for index in range(raw.top_count)},
    )


def submission(
    prompt: Sequence[int],
    max_new_tokens: int,
    sampling: Sampling | None = None,
    *,
    ignore_eos: bool = False,
    stop_tokens: Sequence[int] = (),
    min_p: float = 0.0,
    repetition_penalty: float | None = None,
    presence_penalty: float = 0.0,
    frequency_penalty: float = 0.0,
    logit_bias: Mapping[int, float] | None = None,
    logprobs: bool = False,
    prompt_logprobs: bool = False,
    top_logprobs: int = 0,
    skip_prefix_cache: bool = False,
) -> Submission:
    """Without a `repetition_penalty` the request gets the model's."""
    if repetition_penalty is not None and not repetition_penalty > 0:
        raise ValueError("repetition_penalty must be above 0; 1 turns it off")
    biases = [LogitBias(int32(token), bias) for token, bias in (logit_bias or {}).items()]
    return Submission(
        prompt=integers(prompt),
        prompt_length=len(prompt),
        max_new_tokens=int32(max_new_tokens),
        ignores_eos=ignore_eos,
        sampling=sampling or Sampling(),
        min_p=min_p,
        repetition_penalty=repetition_penalty or 0.0,
        presence_penalty=presence_penalty,
        frequency_penalty=frequency_penalty,
        stop_tokens=integers(stop_tokens),
        stop_token_count=len(stop_tokens),
        logit_biases=array(LogitBias, biases),
        logit_bias_count=len(biases),
        logprobs=logprobs,
        prompt_logprobs=prompt_logprobs,
        top_logprobs=int32(top_logprobs),
        skips_prefix_cache=skip_prefix_cache,
    )
