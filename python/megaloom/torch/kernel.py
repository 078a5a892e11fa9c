"""A part of a program, as the function that stands for it in PyTorch's graph."""

import dataclasses
import hashlib
import json
import logging
import math
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from megaloom.errors import InputError
from megaloom.torch import native
from megaloom.torch.constants import number_of
from megaloom.torch.converter import Conversion, Part, convert_part
from megaloom.torch.nodes import (
    UnsupportedError,
    dtype_of,
    function_of,
    is_data,
    module_path,
    op_of,
    operands_of,
    shape_of,
)
from megaloom.torch.rehearsal import relative_error
from megaloom.torch.report import KernelReport
from megaloom.torch.writer import token_sizes, write

LOG = logging.getLogger("megaloom.torch")


@dataclass(frozen=True)
class Options:
    """docs/pytorch.md describes them."""

    device: str = "cuda"
    db: str | os.PathLike[str] = ""
    knobs: Mapping[str, Any] = field(default_factory=dict)
    save: str | os.PathLike[str] = ""
    explain: bool = False
    check: bool = True

    @staticmethod
    def of(given: Mapping[str, Any]) -> "Options":
        known = [one.name for one in dataclasses.fields(Options)]
        for name in given.keys() - known:
            raise InputError(f"the backend has no option {name!r}; it has {', '.join(known)}")
        options = Options(**given)
        if options.device not in ("cuda", "emulator"):
            raise InputError(f"device must be cuda or emulator, not {options.device!r}")
        if not isinstance(options.knobs, Mapping):
            raise InputError("knobs must be a dict of names and values")
        if options.db and not Path(options.db).is_file():
            raise InputError(f"the database {options.db} does not exist")
        return options


def place_of(device: str, tensors: Sequence[Tensor]) -> torch.device | None:
    """Where the kernels' memory is, if they can take these tensors."""
    if device == "emulator":
        return torch.device("cpu")
    return next((tensor.device for tensor in tensors if tensor.is_cuda), None)


def symbols_of(part: Part, inputs: Sequence[Tensor]) -> dict[Any, int]:
    pairs = zip(part.inputs, inputs, strict=True)
    return {size: given for node, tensor in pairs for size, given in zip(shape_of(node), tensor.shape, strict=True)}


def empty_for(node: Node, symbols: Mapping[Any, int]) -> Tensor:
    shape = [number_of(size, symbols) for size in shape_of(node)]
    return torch.empty(shape, dtype=dtype_of(node), device=node.meta["val"].device)


def run_in_pytorch(part: Part, inputs: Sequence[Tensor], symbols: Mapping[Any, int]) -> list[Tensor]:
    values: dict[Node, Any] = part.constants.stored | dict(zip(part.inputs, inputs, strict=True))

    def value_of(node: Node) -> Any:
        if op_of(node) == "sym_size":
            return number_of(shape_of(node.all_input_nodes[0])[node.args[1]], symbols)  # type: ignore[index]
        if node not in values:
            needed = operands_of(node)
            arguments, keywords = torch.fx.map_arg(
                (node.args, node.kwargs), lambda one: value_of(one) if one in needed else empty_for(one, symbols)
            )
            values[node] = function_of(node)(*arguments, **keywords)
        return values[node]

    last_readers = {one: node for node in part.nodes for one in operands_of(node) if one not in part.constants}
    for node in part.nodes:
        value_of(node)
        for one in operands_of(node):
            if last_readers.get(one) is node and one not in part.outputs:
                del values[one]
    return [values[node] for node in part.outputs]


def order_in_memory(node: Node) -> list[int]:
    """Of its dimensions, in PyTorch's own result. The views that follow rely on it."""
    strides = [(one.node.hint or 0) if isinstance(one, torch.SymInt) else one for one in node.meta["val"].stride()]
    return sorted(range(len(strides)), key=lambda index: -strides[index])


class Kernel:
    """Compiles for each power of two of tokens when a step first needs it, and compares that step with PyTorch's."""

    def __init__(self, conversion: Conversion, options: Options, place: torch.device) -> None:
        self.__name__ = "megakernel"
        self.part, self._options, self._place = conversion.part, options, place
        paths = filter(None, map(module_path, self.part.nodes))
        self.report = KernelReport(sum(map(is_data, self.part.nodes)), list(dict.fromkeys(paths)))
        self._orders = [order_in_memory(node) for node in self.part.outputs]
        self._symbols = {size for node in self.part.inputs for size in shape_of(node) if not isinstance(size, int)}
        self._begin(conversion)
        self._has_widened = self._is_given_up = False

    def _begin(self, conversion: Conversion) -> None:
        self._conversion = conversion
        self._program: native.Program | None = None
        self._buckets: dict[int, native.Bucket] = {}
        self.report.stages.clear()

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        symbols = {size: given for size, given in symbols_of(self.part, inputs).items() if size in self._symbols}
        if self._is_given_up:
            return run_in_pytorch(self.part, inputs, symbols)
        if (sizes := token_sizes(self._conversion, inputs)) is None:
            self._note("PyTorch takes the steps that are past the limits of its graph file")
            return run_in_pytorch(self.part, inputs, symbols)
        tokens = min(
            1 << (math.prod(sizes.values()) - 1).bit_length(), math.prod(self._conversion.layout.most.values())
        )
        if tokens in self._buckets:
            return self._launch(self._buckets[tokens], sizes, inputs, symbols, self._options.check)
        if native.is_capturing(self._place):
            raise InputError("call the module once with these shapes before capturing it in a CUDA graph")

        expected = run_in_pytorch(self.part, inputs, symbols)
        bucket = self._compile(tokens, inputs, expected)
        actual = self._launch(bucket, sizes, inputs, symbols, checks=True)
        error = max(map(relative_error, actual, expected))
        if error <= self._conversion.tolerance:
            self._buckets[tokens], self.report.stages[tokens] = bucket, bucket.stages
            return actual
        if not self._has_widened and self._widen():
            return self(*inputs)
        self._note(f"PyTorch runs it instead, since its result differed by {error:.2g}: it may need more than bfloat16")
        self._is_given_up = True
        return expected

    def _widen(self) -> bool:
        self._has_widened = True
        try:
            self._begin(convert_part(self.part, self.part.upstream_of(self.part.nodes), for_backend=True))
        except UnsupportedError:
            return False
        self.report.notes.append("it keeps float32 wherever it can, since bfloat16 was too coarse")
        return True

    def _note(self, text: str) -> None:
        if text not in self.report.notes:
            self.report.notes.append(text)
            LOG.warning("%s", self.report)

    def _compile(self, tokens: int, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> native.Bucket:
        program = self._program = self._program or self._open(inputs, outputs)
        try:
            return program.compile(tokens, os.fspath(self._options.db))
        except InputError as error:
            if not self._options.db:
                raise
            bucket = program.compile(tokens, "")
            self._note(f"it has the default knobs: {error}")
            return bucket

    def _open(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> native.Program:
        conversion, options = self._conversion, self._options
        name = f"graph-{hashlib.sha256(json.dumps(conversion.file).encode()).hexdigest()[:8]}.json"
        knobs = {
            key: {True: "on", False: "off"}[one] if isinstance(one, bool) else str(one)
            for key, one in options.knobs.items()
        }
        if options.save:
            Path(options.save).mkdir(parents=True, exist_ok=True)
            sizes = token_sizes(conversion, inputs) or {}
            shapes = [[sizes.get(axis, axis) for axis in port["shape"]] for port in conversion.file["outputs"]]
            self.report.file = Path(options.save) / name
            write(conversion, self.report.file, [*inputs, *map(torch.reshape, outputs, shapes)])
        # The program maps its weights' file for as long as it lives, so nothing else may write to that.
        with tempfile.TemporaryDirectory(prefix="megaloom-") as folder:
            write(conversion, Path(folder) / name)
            conversion.weights.clear()
            self.part.constants.forget()
            return native.Program(Path(folder) / name, options.device, self._place, knobs)

    def _launch(
        self,
        bucket: native.Bucket,
        sizes: dict[str, int],
        inputs: Sequence[Tensor],
        symbols: dict[Any, int],
        checks: bool,
    ) -> list[Tensor]:
        assert self._program is not None
        outputs = [
            torch.empty_permuted(
                [number_of(size, symbols) for size in shape_of(node)],
                order,
                dtype=dtype_of(node),
                device=node.meta["val"].device,
            )
            for node, order in zip(self.part.outputs, self._orders, strict=True)
        ]
        self._program.run(bucket, sizes, inputs, outputs, checks)
        self.report.launches += 1
        return outputs
