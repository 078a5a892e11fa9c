"""The bundle's kernels on PyTorch tensors. Nothing is copied but the weights, which are packed once.

The library is looked for in build/ beside this folder, or at the path in BUNDLE_LIBRARY.
"""

import ctypes
import functools
import itertools
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from ctypes import POINTER, byref, c_char, c_char_p, c_float, c_int, c_int32, c_int64, c_uint64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch


class Info(ctypes.Structure):
    _fields_ = [
        ("ranks", c_int32),
        ("gpus", c_int32),
        ("layers", c_int32),
        ("kv_heads", c_int32),
        ("head_dim", c_int32),
        ("vocabulary", c_int32),
        ("logits_stride", c_int32),
        ("page_tokens", c_int32),
        ("max_tokens", c_int32),
        ("max_sequences", c_int32),
        ("max_context", c_int32),
        ("weight_bytes", c_int64),
        ("workspace_bytes", c_int64),
        ("ports", c_int32),
    ]


class Sampling(ctypes.Structure):
    """Takes its fields as keywords. With none, it chooses the best token."""

    _fields_ = [
        ("temperature", c_float),
        ("top_k", c_int32),
        ("top_p", c_float),
        ("counter", c_int32),
        ("seed", c_uint64),
        ("reserved", c_uint64),
    ]


_ROWS = ("token_ids", "positions", "sequence_ids", "sampling", "next_tokens", "logits")
_DTYPES = {torch.bfloat16: 0, torch.float16: 1, torch.float32: 2}
_OnToken = ctypes.CFUNCTYPE(c_int, c_void_p, c_int32, c_int32)


class _Buffers(ctypes.Structure):
    _fields_ = [
        ("device", c_int32),
        ("workspace", c_void_p),
        ("workspace_bytes", c_int64),
        ("ports", POINTER(c_void_p)),
        *((name, c_void_p) for name in _ROWS),
        ("keys", POINTER(c_void_p)),
        ("values", POINTER(c_void_p)),
        ("pages", c_int32),
        ("page_table", c_void_p),
        ("page_table_rows", c_int32),
        ("page_table_stride", c_int32),
    ]


class _Tensor(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("data", c_void_p), ("dtype", c_int32), ("rank", c_int32), ("shape", c_int64 * 8)]


class _Port(ctypes.Structure):
    _fields_ = [
        ("name", c_char_p),
        *((name, c_int32) for name in ("is_output", "dtype", "width", "stride", "limit", "is_split")),
    ]


class _Request(ctypes.Structure):
    _fields_ = [
        ("prompt", POINTER(c_int32)),
        ("prompt_length", c_int32),
        ("max_new_tokens", c_int32),
        ("ignores_eos", c_int32),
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
    built = Path(__file__).resolve().parent.parent / "build" / "lib@PREFIX@.so"
    return ctypes.CDLL(os.environ.get("BUNDLE_LIBRARY") or str(built))


def _call(function: str, *arguments: Any) -> None:
    message = (c_char * 1024)()
    if status := getattr(_library(), "bundle_" + function)(*arguments, message):
        raise BundleError(status, message.value.decode(errors="replace"))


def _int32(value: int) -> c_int32:
    """ctypes would wrap a larger one round."""
    if not -(2**31) <= value < 2**31:
        raise ValueError(f"{value} does not fit 32 bits")
    return c_int32(value)


def _integers(values: Sequence[int]) -> "ctypes.Array[c_int32]":
    return (c_int32 * len(values))(*map(_int32, values))


def _pointers(tensors: Sequence[torch.Tensor]) -> "ctypes.Array[c_void_p]":
    return (c_void_p * len(tensors))(*(tensor.data_ptr() for tensor in tensors))


def _stream_of(device: torch.device) -> c_void_p:
    if device.type != "cuda":
        raise ValueError(f"the kernels need tensors on a GPU, not on {device}")
    return c_void_p(torch.cuda.current_stream(device).cuda_stream)


def info() -> Info:
    result = Info()
    _call("get_info", byref(result))
    return result


def devices() -> list[torch.device]:
    """A GPU for each rank: the current one if they share it, and otherwise the first ones."""
    shape = info()
    return [torch.device("cuda" if shape.gpus == 1 else f"cuda:{rank}") for rank in range(shape.ranks)]


@dataclass(frozen=True)
class Buffers:
    """What one rank's kernels read and write. api.h describes each."""

    token_ids: torch.Tensor
    positions: torch.Tensor
    sequence_ids: torch.Tensor
    sampling: torch.Tensor
    next_tokens: torch.Tensor
    logits: torch.Tensor
    keys: Sequence[torch.Tensor]
    values: Sequence[torch.Tensor]
    page_table: torch.Tensor

    @staticmethod
    def allocate(sequences: int, context: int, device: torch.device | str = "cuda") -> "Buffers":
        """With pages of their own, in order, for each sequence. dataclasses.replace puts in a cache of yours."""
        shape = info()
        pages = -(-context // shape.page_tokens)
        pool = (sequences * pages, shape.kv_heads, shape.page_tokens, shape.head_dim)
        rows = functools.partial(torch.zeros, dtype=torch.int32, device=device)
        return Buffers(
            token_ids=rows(shape.max_tokens),
            positions=rows(shape.max_tokens),
            sequence_ids=rows(shape.max_tokens),
            sampling=rows(shape.max_tokens, 8),
            next_tokens=rows(shape.max_tokens),
            logits=torch.empty(shape.max_tokens, shape.logits_stride, dtype=torch.float32, device=device),
            keys=[torch.zeros(pool, dtype=torch.bfloat16, device=device) for _ in range(shape.layers)],
            values=[torch.zeros(pool, dtype=torch.bfloat16, device=device) for _ in range(shape.layers)],
            page_table=torch.arange(sequences * pages, dtype=torch.int32, device=device).view(sequences, pages),
        )

    def check(self, shape: Info) -> None:
        if len(self.keys) != shape.layers or len(self.values) != shape.layers or self.page_table.dim() != 2:
            raise ValueError(f"keys and values need {shape.layers} tensors each, and the page table two dimensions")
        rows = shape.max_tokens
        pool = (len(self.keys[0]), shape.kv_heads, shape.page_tokens, shape.head_dim)
        wanted: list[tuple[str, torch.Tensor, torch.dtype, tuple[int, ...]]] = [
            ("token_ids", self.token_ids, torch.int32, (rows,)),
            ("positions", self.positions, torch.int32, (rows,)),
            ("sequence_ids", self.sequence_ids, torch.int32, (rows,)),
            ("sampling", self.sampling, torch.int32, (rows, 8)),
            ("next_tokens", self.next_tokens, torch.int32, (rows,)),
            ("logits", self.logits, torch.float32, (rows, shape.logits_stride)),
            ("page_table", self.page_table, torch.int32, tuple(self.page_table.shape)),
            *(("a layer's keys or values", one, torch.bfloat16, pool) for one in (*self.keys, *self.values)),
        ]
        device = self.logits.device
        for name, tensor, dtype, size in wanted:
            if (tensor.dtype, tuple(tensor.shape), tensor.device) != (
                dtype,
                size,
                device,
            ) or not tensor.is_contiguous():
                raise ValueError(f"{name} must be a contiguous {dtype} tensor of shape {list(size)} on {device}")


# An operator's arguments cannot be objects, so a model passes its key.
_models: "weakref.WeakValueDictionary[int, _Kernels]" = weakref.WeakValueDictionary()
_keys = itertools.count()


class _Kernels:
    """Works on PyTorch's current stream of each GPU."""

    def __init__(self, places: Sequence[torch.device]) -> None:
        self.info = info()
        if len(places) != self.info.ranks:
            raise ValueError(f"these kernels were exported for {self.info.ranks} ranks, not {len(places)}")
        self._devices = list(places)
        size = self.info.workspace_bytes + 256
        self._workspaces = [torch.empty(size, dtype=torch.uint8, device=device) for device in places]
        self._handle = c_void_p()
        self._key = next(_keys)
        self._read: list[torch.Tensor] = []
        self._written: list[torch.Tensor] = []

    def _create(self, ranks: Sequence[_Buffers]) -> None:
        for rank, workspace in zip(ranks, self._workspaces, strict=True):
            rank.device = workspace.device.index or 0
            rank.workspace = -(-workspace.data_ptr() // 256) * 256
            rank.workspace_bytes = self.info.workspace_bytes
        _call("create", (_Buffers * len(ranks))(*ranks), self._streams(), byref(self._handle))
        weakref.finalize(self, _library().bundle_destroy, self._handle)
        _models[self._key] = self

    def _streams(self) -> "ctypes.Array[c_void_p]":
        streams = [_stream_of(device) for device in self._devices[: self.info.gpus]]
        return (c_void_p * len(streams))(*streams)

    def _run(self, function: str, *arguments: Any) -> None:
        _call(function, self._handle, *arguments, self._streams())

    def load_safetensors(self, path: str | os.PathLike[str]) -> None:
        self._run("load_safetensors", os.fsencode(path))

    def load_random(self) -> None:
        self._run("load_random")

    def load_state_dict(self, tensors: Mapping[str, torch.Tensor]) -> None:
        """From a whole module on the ranks' GPUs, which may be freed afterwards."""
        tensors = {name: tensor for name, tensor in tensors.items() if tensor.dtype not in (torch.int64, torch.bool)}
        for name, tensor in tensors.items():
            if tensor.dtype not in _DTYPES or tensor.device not in self._devices or not tensor.is_contiguous():
                raise ValueError(f"{name} must be contiguous bfloat16, float16 or float32 on {self._devices[0]}")
        described = [
            _Tensor(name.encode(), one.data_ptr(), _DTYPES[one.dtype], one.dim(), tuple(one.shape[:8]))
            for name, one in tensors.items()
        ]
        self._run("load_tensors", (_Tensor * len(described))(*described), len(described))

    def check(self) -> None:
        """Waits for the streams, and raises if a step hung or faulted."""
        self._run("check")


class Program(_Kernels):
    """A program's kernels, on a device or on one for each rank. `inputs` and `outputs` are their own rows:
    [max_tokens, values of a token]. They are the first of `rank_inputs` and `rank_outputs`."""

    def __init__(self, device: torch.device | str | Sequence[torch.device | str] | None = None) -> None:
        places = [device] if isinstance(device, torch.device | str) else device or devices()
        super().__init__([torch.empty(0, device=place).device for place in places])
        self.rank_inputs: list[dict[str, torch.Tensor]] = [{} for _ in places]
        self.rank_outputs: list[dict[str, torch.Tensor]] = [{} for _ in places]
        self.inputs, self.outputs = self.rank_inputs[0], self.rank_outputs[0]
        self._create([self._allocate(rank) for rank in range(len(places))])
        self._widths = [(name, rows.shape[1]) for name, rows in self.outputs.items()]

    def _allocate(self, rank: int) -> _Buffers:
        tensors = []
        for index in range(self.info.ports):
            port = _Port()
            _call("get_port", index, byref(port))
            dtype = (*_DTYPES, torch.int32)[port.dtype]
            rows = torch.zeros(self.info.max_tokens, port.stride, dtype=dtype, device=self._devices[rank])
            tensors.append(rows)
            (self._written if port.is_output else self._read).append(rows)
            named = self.rank_outputs if port.is_output else self.rank_inputs
            named[rank][port.name.decode()] = rows[:, : port.width]
        return _Buffers(ports=_pointers(tensors))

    def run(self, tokens: int, sequence_tokens: int = 0) -> dict[str, torch.Tensor]:
        """Runs the first rows of `inputs`, and returns views of `outputs`. Can be captured or compiled."""
        _step(self._key, tokens, sequence_tokens, self._read, self._written)
        # Cut anew: torch.compile cannot follow a tensor that is written together with a stored view of it.
        return {name: rows[:tokens, :width] for (name, width), rows in zip(self._widths, self._written, strict=False)}


class Model(_Kernels):
    """A language model's kernels, over buffers or over some for each rank. `buffers` is the first of `ranks`, and a
    step needs the same rows in all of them."""

    def __init__(self, buffers: Buffers | Sequence[Buffers]) -> None:
        self.ranks = [buffers] if isinstance(buffers, Buffers) else list(buffers)
        super().__init__([rank.logits.device for rank in self.ranks])
        self.buffers = self.ranks[0]
        self._vocabulary = int(self.info.vocabulary)  # torch.compile cannot read a C struct
        self._create([self._bind(rank) for rank in self.ranks])

    def _bind(self, buffers: Buffers) -> _Buffers:
        buffers.check(self.info)
        self._read += [buffers.token_ids, buffers.positions, buffers.sequence_ids, buffers.sampling, buffers.page_table]
        self._written += [buffers.next_tokens, buffers.logits, *buffers.keys, *buffers.values]
        return _Buffers(
            **{name: getattr(buffers, name).data_ptr() for name in _ROWS},
            keys=_pointers(buffers.keys),
            values=_pointers(buffers.values),
            pages=len(buffers.keys[0]),
            page_table=buffers.page_table.data_ptr(),
            page_table_rows=buffers.page_table.shape[0],
            page_table_stride=buffers.page_table.shape[1],
        )

    def step(self, tokens: int, sequences: int | None = None) -> torch.Tensor:
        """Runs the first rows of the buffers, and returns a view of `buffers.logits`. Can be captured or compiled."""
        _step(self._key, tokens, tokens if sequences is None else sequences, self._read, self._written)
        return self.buffers.logits[:tokens, : self._vocabulary]

    def prefill(
        self, prompt: Sequence[int], sequence: int = 0, first_position: int = 0, sampling: Sampling | None = None
    ) -> int:
        """Returns the row of the logits and of next_tokens that follows the prompt."""
        row = c_int32()
        place = (_int32(sequence), _int32(first_position))
        self._run("prefill", _integers(prompt), len(prompt), *place, byref(sampling or Sampling()), byref(row))
        return row.value

    def generate(
        self,
        prompts: Sequence[Sequence[int]],
        max_new_tokens: int,
        sampling: Sampling | None = None,
        ignore_eos: bool = False,
        on_token: Callable[[int, int], object] | None = None,
    ) -> list[list[int]]:
        """Overwrites the cache and the page table. Each prompt adds its index to the seed. `on_token` gets a prompt's
        index and a new token, and ends that prompt by returning True."""
        if not 0 < max_new_tokens <= self.info.max_context:
            raise ValueError(f"max_new_tokens must be from 1 to {self.info.max_context}")
        requests = (_Request * len(prompts))()
        for index, prompt in enumerate(prompts):
            room = (c_int32 * max_new_tokens)()
            requests[index] = _Request(
                _integers(prompt), len(prompt), max_new_tokens, ignore_eos, sampling or Sampling(), room
            )
            requests[index].sampling.seed += index
        raised: list[BaseException] = []

        def pass_on(_: int, request: int, token: int) -> bool:
            try:
                return bool(raised) or (on_token is not None and on_token(request, token) is True)
            except BaseException as error:  # which ctypes would print and drop
                raised.append(error)
                return True

        self._run("generate", requests, len(prompts), _OnToken(pass_on), None)
        if raised:
            raise raised[0]
        return [request.new_tokens[: request.new_token_count] for request in requests]


@torch.library.custom_op("@PREFIX@::step", mutates_args=("written",))
def _step(model: int, tokens: int, sequences: int, read: list[torch.Tensor], written: list[torch.Tensor]) -> None:
    own = _models[model]
    pairs = list(zip(read + written, own._read + own._written, strict=True))
    # The kernels know only the bound addresses, and torch.compile may hand an operator copies.
    moved = [(given, home) for given, home in pairs if given.data_ptr() != home.data_ptr()]
    for given, home in moved:
        home.copy_(given)
    own._run("run" if own.info.ports else "step", _int32(tokens), _int32(sequences))
    for given, home in pairs[len(read) :]:
        if given.data_ptr() != home.data_ptr():
            given.copy_(home)
