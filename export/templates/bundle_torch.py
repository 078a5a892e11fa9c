"""The bundle's kernels on PyTorch tensors. Nothing is copied but the weights, which are packed once.

It needs PyTorch 2.4 or newer, and bundle_api.py beside it. torch.compile needs 2.5, or a later one where keys and
values are views of one tensor.

The library is the one at the path in BUNDLE_LIBRARY, or else the one in build/ beside this folder, or else Megaloom's
own libmegaloom-runtime. That one reads the kernels from this folder's parent, so the bundle needs no build. It must be
of the version that exported them.
"""

import ctypes
import functools
import itertools
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from ctypes import byref, c_double, c_int32, c_int64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import bundle_api as api
from bundle_api import BundleError, Event, Finish, Info, Sampling, Statistics

__all__ = [
    "Buffers",
    "BundleError",
    "Event",
    "Finish",
    "Info",
    "Model",
    "Program",
    "Sampling",
    "Statistics",
    "devices",
    "info",
    "pools",
]

OLDEST_PYTORCH = "2.4"  # the first with torch.library.custom_op
if torch.__version__ < f"{OLDEST_PYTORCH}.0.dev0":  # which compares as a version, not as text
    raise ImportError(f"bundle_torch needs PyTorch {OLDEST_PYTORCH} or newer, and this is {torch.__version__}")

_FOLDER = Path(__file__).resolve().parent.parent
# In the order of their numbers in api.h.
_DTYPES = (torch.bfloat16, torch.float16, torch.float32, torch.int32, torch.float8_e4m3fn, torch.uint8)
_GROUP_INDICES = (".g_idx", ".weight_g_idx")  # of GPTQ, and of compressed-tensors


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


def _function(name: str) -> Any:
    return getattr(_library(), ("megaloom_" if _is_generic() else "bundle_") + name)


def _call(name: str, *arguments: Any) -> None:
    api.call(_function(name), *arguments)


@functools.cache
def _package() -> c_void_p:
    """Null for the bundle's own library, which has the kernels linked in."""
    handle = c_void_p()
    if _is_generic():
        _call("open_package", os.fsencode(_FOLDER), byref(handle))
    return handle


def _stream_of(device: torch.device) -> c_void_p:
    if device.type != "cuda":
        raise ValueError(f"the kernels need tensors on a GPU, not on {device}")
    return c_void_p(torch.cuda.current_stream(device).cuda_stream)


def _ordinals_of(places: Sequence[torch.device]) -> list[int]:
    return [place.index or 0 for place in places]


def info() -> Info:
    result = Info()
    _call("get_package_info", _package(), byref(result))
    return result


def devices() -> list[torch.device]:
    """A GPU for each rank: the current one if they share it, and otherwise the first ones."""
    shape = info()
    return [torch.device("cuda" if shape.gpus == 1 else f"cuda:{rank}") for rank in range(shape.ranks)]


def pools() -> list[api.PoolInfo]:
    """What each layer remembers of the sequences."""
    count = c_int32()
    _call("get_pools", _package(), None, 0, byref(count))
    described = (api.PoolInfo * count.value)()
    _call("get_pools", _package(), described, count, byref(count))
    return list(described)


def _shape_of(pool: api.PoolInfo, pages: int, sequences: int, page_tokens: int) -> tuple[int, ...]:
    return (sequences if pool.rows else pages, pool.heads, pool.rows or page_tokens, pool.width)


def _require_groups_in_order(name: str, groups: torch.Tensor) -> None:
    """`groups` has the group of each column of a quantized matrix."""
    columns = torch.arange(groups.numel(), device=groups.device)
    if not torch.equal(groups.long(), columns * (groups.max() + 1) // len(columns)):
        raise ValueError(f"{name} reorders the columns, which is not supported; quantize without activation order")


@dataclass(frozen=True)
class Buffers:
    """What one rank's kernels read and write. api.h describes each.

    A layer's keys and values are each [pages, kv_heads, page_tokens, head_dim], and may be views of a cache that is
    stored in any other order, as long as a head's values are adjacent:

        vLLM, [blocks, heads, tokens, 2 * dim]    cache[..., :dim] and cache[..., dim:]
        SGLang, [slots, heads, dim]               cache[:, :, None], for kernels exported with --set kv_page=1
        FlashInfer, [pages, tokens, heads, dim]   cache.transpose(1, 2)

    They are bfloat16, or float8_e4m3fn for kernels exported with --kv-cache fp8. They then hold each value divided by
    the checkpoint's k_scale or v_scale, where it has one.

    A model whose layers differ, so that info().layers is 0, has neither. It has `state`: a tensor for each of pools().
    """

    token_ids: torch.Tensor
    positions: torch.Tensor
    sequence_ids: torch.Tensor
    sampling: torch.Tensor
    next_tokens: torch.Tensor
    logits: torch.Tensor
    keys: Sequence[torch.Tensor]
    values: Sequence[torch.Tensor]
    page_table: torch.Tensor
    state: Sequence[torch.Tensor] = ()

    @staticmethod
    def allocate(sequences: int, context: int, device: torch.device | str = "cuda") -> "Buffers":
        """With pages of their own, in order, for each sequence. dataclasses.replace puts in a cache of yours."""
        shape = info()
        pages = -(-context // shape.page_tokens)
        rows = functools.partial(torch.zeros, dtype=torch.int32, device=device)
        sizes = (sequences * pages, sequences, shape.page_tokens)
        cache = [torch.zeros(_shape_of(pool, *sizes), dtype=_DTYPES[pool.dtype], device=device) for pool in pools()]
        return Buffers(
            token_ids=rows(shape.max_tokens),
            positions=rows(shape.max_tokens),
            sequence_ids=rows(shape.max_tokens),
            sampling=rows(shape.max_tokens, 8),
            next_tokens=rows(shape.max_tokens),
            logits=torch.empty(shape.max_tokens, shape.logits_stride, dtype=torch.float32, device=device),
            keys=cache[: 2 * shape.layers : 2],
            values=cache[1 : 2 * shape.layers : 2],
            page_table=torch.arange(sequences * pages, dtype=torch.int32, device=device).view(sequences, pages),
            state=cache[2 * shape.layers :],
        )

    def check(self, shape: Info) -> None:
        if len(self.keys) != shape.layers or len(self.values) != shape.layers or self.page_table.dim() != 2:
            raise ValueError(f"keys and values need {shape.layers} tensors each, and the page table two dimensions")
        if len(self.pools()) != len(pools()):
            raise ValueError(f"state needs {len(pools()) - 2 * shape.layers} tensors")
        rows = shape.max_tokens
        wanted: list[tuple[str, torch.Tensor, torch.dtype, tuple[int, ...]]] = [
            ("token_ids", self.token_ids, torch.int32, (rows,)),
            ("positions", self.positions, torch.int32, (rows,)),
            ("sequence_ids", self.sequence_ids, torch.int32, (rows,)),
            ("sampling", self.sampling, torch.int32, (rows, 8)),
            ("next_tokens", self.next_tokens, torch.int32, (rows,)),
            ("logits", self.logits, torch.float32, (rows, shape.logits_stride)),
            ("page_table", self.page_table, torch.int32, tuple(self.page_table.shape)),
        ]
        device = self.logits.device

        def matches(tensor: torch.Tensor, dtype: torch.dtype, size: tuple[int, ...]) -> bool:
            return (tensor.dtype, tuple(tensor.shape), tensor.device) == (dtype, size, device)

        for name, tensor, dtype, size in wanted:
            if not matches(tensor, dtype, size) or not tensor.is_contiguous():
                raise ValueError(f"{name} must be a contiguous {dtype} tensor of shape {list(size)} on {device}")
        for tensor, pool in zip(self.pools(), pools(), strict=True):
            dtype = _DTYPES[pool.dtype]
            size = _shape_of(pool, self.pages(), len(self.page_table), shape.page_tokens)
            if not matches(tensor, dtype, size) or tensor.stride(-1) != 1:
                axes = "sequences, heads, rows, width" if pool.rows else "pages, kv_heads, page_tokens, head_dim"
                raise ValueError(
                    f"{'keys and values' if shape.layers else pool.name.decode()} must be {dtype} on {device}, viewed"
                    f" as [{axes}] = {list(size)} with a last stride of 1. One is {tensor.dtype} on {tensor.device},"
                    f" with shape {list(tensor.shape)} and strides {list(tensor.stride())}"
                )

    def pages(self) -> int:
        return next((len(tensor) for tensor, pool in zip(self.pools(), pools(), strict=True) if not pool.rows), 1)

    def pools(self) -> list[torch.Tensor]:
        """In the order of the C interface: each layer's keys, then its values."""
        return [tensor for layer in zip(self.keys, self.values, strict=True) for tensor in layer] + list(self.state)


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

    def _create(self, ranks: Sequence[api.Buffers], cache: Sequence[torch.Tensor] = ()) -> None:
        for rank, ordinal, workspace in zip(ranks, _ordinals_of(self._devices), self._workspaces, strict=True):
            rank.device = ordinal
            rank.workspace = -(-workspace.data_ptr() // 256) * 256
            rank.workspace_bytes = self.info.workspace_bytes
        setup = api.Setup(_package(), api.array(api.Buffers, ranks))
        if cache:
            setup.pools = api.array(api.Pool, [api.Pool(pool.data_ptr(), *pool.stride()[:3]) for pool in cache])
        _call("create_with", byref(setup), self._streams(), byref(self._handle))
        weakref.finalize(self, _function("destroy"), self._handle)
        _models[self._key] = self

    def _streams(self) -> Any:
        return api.array(c_void_p, [_stream_of(device) for device in self._devices[: self.info.gpus]])

    def _run(self, function: str, *arguments: Any) -> None:
        _call(function, self._handle, *arguments, self._streams())

    def load_safetensors(self, path: str | os.PathLike[str]) -> None:
        self._run("load_safetensors", os.fsencode(path))

    def load_draft(self, path: str | os.PathLike[str], model_path: str | os.PathLike[str] | None = None) -> None:
        """The weights of the draft model that it was exported with. A head without an embedding needs `model_path`."""
        self._run("load_draft", os.fsencode(path), None if model_path is None else os.fsencode(model_path))

    def load_random(self) -> None:
        self._run("load_random")

    def load_state_dict(self, tensors: Mapping[str, torch.Tensor]) -> None:
        """From a whole module on the ranks' GPUs, which may be freed afterwards. Quantized matrices and their scales
        have the names and the layouts of their checkpoint."""
        for name, tensor in tensors.items():
            if name.endswith(_GROUP_INDICES):
                _require_groups_in_order(name, tensor)
        tensors = {
            name: tensor
            for name, tensor in tensors.items()
            if tensor.dtype not in (torch.int64, torch.bool) and not name.endswith(_GROUP_INDICES)
        }
        for name, tensor in tensors.items():
            if tensor.dtype not in _DTYPES or tensor.device not in self._devices or not tensor.is_contiguous():
                kinds = ", ".join(str(dtype).removeprefix("torch.") for dtype in _DTYPES)
                raise ValueError(f"{name} must be contiguous, on {self._devices[0]}, and one of {kinds}")
        described = [
            api.Tensor(name.encode(), one.data_ptr(), _DTYPES.index(one.dtype), one.dim(), tuple(one.shape[:8]))
            for name, one in tensors.items()
        ]
        self._run("load_tensors", api.array(api.Tensor, described), len(described))

    def check(self) -> None:
        """Waits for the streams, and raises if a step hung, faulted or had a row out of range."""
        self._run("check")

    def set_wait_limit(self, seconds: float) -> None:
        """For how long an SM may wait for another before the step counts as hung: 2 at first."""
        _call("set_wait_limit", self._handle, c_double(seconds))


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

    def _allocate(self, rank: int) -> api.Buffers:
        tensors = []
        for index in range(self.info.ports):
            port = api.Port()
            _call("get_package_port", _package(), index, byref(port))
            dtype = _DTYPES[port.dtype]
            rows = torch.zeros(self.info.max_tokens, port.stride, dtype=dtype, device=self._devices[rank])
            tensors.append(rows)
            (self._written if port.is_output else self._read).append(rows)
            named = self.rank_outputs if port.is_output else self.rank_inputs
            named[rank][port.name.decode()] = rows[:, : port.width]
        return api.Buffers(ports=api.array(c_void_p, [rows.data_ptr() for rows in tensors]))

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
        self._create([self._bind(rank) for rank in self.ranks], [pool for rank in self.ranks for pool in rank.pools()])

    def _bind(self, buffers: Buffers) -> api.Buffers:
        buffers.check(self.info)
        self._read += [buffers.token_ids, buffers.positions, buffers.sequence_ids, buffers.sampling, buffers.page_table]
        self._written += [buffers.next_tokens, buffers.logits, *buffers.keys, *buffers.values, *buffers.state]
        return api.Buffers(
            **{name: getattr(buffers, name).data_ptr() for name in api.ROWS},
            pages=buffers.pages(),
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
        place = (api.int32(sequence), api.int32(first_position))
        self._run("prefill", api.integers(prompt), len(prompt), *place, byref(sampling or Sampling()), byref(row))
        return row.value

    def submit(
        self, prompt: Sequence[int], max_new_tokens: int, sampling: Sampling | None = None, **settings: Any
    ) -> int:
        """Queues a request from any thread, and returns its id. `settings` are the keywords of bundle_api.submission.
        Until all requests have ended, they have the rows, the cache and the page table to themselves."""
        submission = api.submission(prompt, max_new_tokens, sampling, **settings)
        request = c_int64()
        _call("submit", self._handle, byref(submission), byref(request))
        return request.value

    def poll(self, wait_seconds: float = 0.0, max_events: int = 256) -> list[Event]:
        """Returns what has happened, waiting at most so long for the first event. Requests stand still unless it is
        called again and again. After it raises, call it on for the requests' ends."""
        events, count = (api.RawEvent * max_events)(), c_int32()
        self._run("poll", events, api.int32(max_events), byref(count), api.int32(round(wait_seconds * 1e6)))
        return [api.event_of(event) for event in events[: count.value]]

    def cancel(self, request: int) -> None:
        """From any thread. Tokens that are under way may still come."""
        _call("cancel", self._handle, c_int64(request))

    def statistics(self) -> Statistics:
        result = Statistics()
        _call("get_statistics", self._handle, byref(result))
        return result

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
        requests = (api.Request * len(prompts))()
        for index, prompt in enumerate(prompts):
            room = (c_int32 * max_new_tokens)()
            requests[index] = api.Request(
                api.integers(prompt), len(prompt), max_new_tokens, ignore_eos, sampling or Sampling(), room
            )
            requests[index].sampling.seed += index
        raised: list[BaseException] = []

        def pass_on(_: int, request: int, token: int) -> bool:
            try:
                return bool(raised) or (on_token is not None and on_token(request, token) is True)
            except BaseException as error:  # which ctypes would print and drop
                raised.append(error)
                return True

        self._run("generate", requests, len(prompts), api.OnToken(pass_on), None)
        if raised:
            raise raised[0]
        return [request.new_tokens[: request.new_token_count] for request in requests]


# Spelled out, since PyTorch before 2.7 infers no schema from list[...].
_STEP_SCHEMA = "(SymInt model, SymInt tokens, SymInt sequences, Tensor[] read, Tensor(a!)[] written) -> ()"


@torch.library.custom_op("@PREFIX@::step", mutates_args=("written",), schema=_STEP_SCHEMA)
def _step(model: int, tokens: int, sequences: int, read: list[torch.Tensor], written: list[torch.Tensor]) -> None:
    own = _models[model]
    pairs = list(zip(read + written, own._read + own._written, strict=True))
    # The kernels know only the bound addresses, and torch.compile may hand an operator copies.
    moved = [(given, home) for given, home in pairs if given.data_ptr() != home.data_ptr()]
    for given, home in moved:
        home.copy_(given)
    own._run("run" if own.info.ports else "step", api.int32(tokens), api.int32(sequences))
    for given, home in pairs[len(read) :]:
        if given.data_ptr() != home.data_ptr():
            given.copy_(home)
