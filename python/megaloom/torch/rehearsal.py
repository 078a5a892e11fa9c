"""Finds what bfloat16 would spoil, by running the program in PyTorch with Megaloom's rounding."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils import _pytree as pytree

from megaloom.torch.converter import Conversion
from megaloom.torch.limits import BFLOAT16
from megaloom.torch.nodes import (
    NORMS,
    REDUCTIONS,
    RESHAPES,
    UnsupportedError,
    dtype_of,
    function_of,
    is_data,
    multiplies_matrices,
    op_of,
    runnable,
    within_bfloat16,
)


def is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def rounded(value: Any, is_wide: bool = False) -> Any:
    if not is_float(value):
        return value
    return within_bfloat16(value) if is_wide else within_bfloat16(value).bfloat16().float()


def in_float32(argument: Any) -> Any:
    if isinstance(argument, torch.dtype) and argument.is_floating_point:
        return torch.float32
    is_finite = isinstance(argument, float) and math.isfinite(argument)
    return max(BFLOAT16.min, min(argument, BFLOAT16.max)) if is_finite else argument


def relative_error(actual: Tensor, expected: Tensor, pieces: int = 1) -> float:
    """The largest of any piece. As in Megaloom's checks, an expected NaN is not compared."""
    size = expected.double().nan_to_num(0, 0, 0)
    actual, expected = (one.double().clamp(BFLOAT16.min, BFLOAT16.max) for one in (actual, expected))
    difference = (actual - expected).nan_to_num(math.inf).masked_fill(expected.isnan(), 0)
    pairs = zip(difference.flatten().tensor_split(pieces), size.flatten().tensor_split(pieces), strict=True)
    return max(float(off.norm() / whole.norm()) if off.any() else 0.0 for off, whole in pairs)


class Interpreter(torch.fx.Interpreter):
    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        return runnable(target)(*args, **kwargs)


class Rehearsal:
    """Runs a converted program twice in PyTorch: as it is, and rounding to bfloat16 about where Megaloom does."""

    def __init__(self, conversion: Conversion, inputs: dict[Node, Any]) -> None:
        self.conversion, part = conversion, conversion.part
        interpreter = Interpreter(part.program.graph_module, garbage_collect_values=False)
        with torch.no_grad():
            self.outputs: Sequence[Tensor] = interpreter.run(initial_env=dict(inputs))
            self.exact = interpreter.env
            self.ours: dict[Node, Any] = {}
            for node in part.nodes:
                self.ours[node] = self.compute(node)
        self.error = max(map(self.output_error, part.outputs, conversion.file["outputs"]))
        self.is_accurate = self.error <= conversion.tolerance

    def value(self, node: Node) -> Any:
        return self.ours[node] if node in self.ours else rounded(self.exact[node], node in self.conversion.wide)

    def compute(self, node: Node) -> Any:
        """Values stay float32 along a chain of elementwise operators, and into a reduction."""
        op, is_matmul = op_of(node), multiplies_matrices(node)
        read = (lambda one: rounded(self.value(one))) if is_matmul else self.value
        arguments, keywords = pytree.tree_map(in_float32, torch.fx.map_arg((node.args, node.kwargs), read))
        if op in RESHAPES:  # which would depend on strides and types that rounding changes
            result = arguments[0].reshape(self.exact[node].shape)
            result = result.float() if dtype_of(node).is_floating_point else result.to(dtype_of(node))
        else:
            result = function_of(node)(*arguments, **keywords)
        is_stored = is_matmul or op in REDUCTIONS or op in NORMS or sum(map(is_data, node.users)) > 1
        return rounded(result, node in self.conversion.wide) if is_stored else result

    def output_error(self, node: Node, port: dict[str, Any]) -> float:
        """Over as few tokens at a time as make 64 values, which is how Megaloom compares it with the example."""
        exact, axes = self.exact[node], self.conversion.file["token_axes"]
        tokens = math.prod(exact.shape[: len(axes)]) if port["shape"][: len(axes)] == axes else 1
        pieces = max(tokens // math.ceil(64 * tokens / exact.numel()), 1)
        return relative_error(rounded(self.value(node), "type" in port), exact, pieces)

    def added_error(self, node: Node) -> float:
        def error(one: Node) -> float:
            exact = self.exact[one]
            is_real = isinstance(exact, Tensor) and not exact.is_complex()
            return min(relative_error(self.value(one), exact), 1) if is_real else 0

        return error(node) - max(map(error, node.all_input_nodes), default=0)

    def require_accuracy(self, case: str) -> None:
        if not self.is_accurate:
            raise UnsupportedError(
                f"needs more precision than bfloat16 has: {case}, the output would have a relative error of "
                f"{self.error:.2g}. Compute this part in PyTorch, and pass its result as an input",
                max(self.conversion.part.nodes, key=self.added_error),
            )


def probe_large_inputs(conversion: Conversion, example: dict[Node, Any]) -> None:
    """An example's positions, times and angles are usually small, and bfloat16 is too coarse only for later ones."""
    part = conversion.part
    periodic = [node for node in part.nodes if op_of(node) in ("sin", "cos")]
    upstream = set(periodic)
    for node in reversed(part.nodes):
        upstream.update(node.all_input_nodes if node in upstream else [])

    def spoils_an_angle(node: Node, limit: int) -> bool:
        noise = torch.rand(example[node].shape, generator=torch.Generator()) * 2 - 1
        run = Rehearsal(conversion, example | {node: (noise * limit).to(example[node])})
        return not run.is_accurate and max(map(run.added_error, periodic)) > conversion.tolerance

    for node, port in zip(part.inputs, conversion.file["inputs"], strict=True):
        values = example[node]
        if not values.is_floating_point():
            continue
        largest = float(values.nan_to_num(0, 0, 0).abs().max())
        is_scalar = all(size == 1 or isinstance(size, str) for size in port["shape"])
        if is_scalar and 1 < largest < 2**24 and values.min() >= 0 and values.equal(values.round()):
            later = Rehearsal(conversion, example | {node: values + 1001})
            later.require_accuracy(f"once '{node.name}' counts past 1000")
        limit = widest = 4096
        while node in upstream and limit > largest and limit > 1 and spoils_an_angle(node, limit):
            limit //= 2
        if limit < widest:
            port["limit"] = max(limit, math.floor(largest) + 1)
