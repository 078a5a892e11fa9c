"""Finds what bfloat16 would spoil, by running the program in PyTorch with Megaloom's rounding."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils import _pytree as pytree

from megaloom.torch.converter import Converter
from megaloom.torch.nodes import dtype_of, function_of, is_data, op_of, refusal, within_bfloat16
from megaloom.torch.tables import BFLOAT16, MATMULS, REDUCTIONS, RESHAPES, VIEWS


def rounded(value: Any) -> Any:
    is_float = isinstance(value, Tensor) and value.is_floating_point()
    return within_bfloat16(value).bfloat16().float() if is_float else value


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
    pairs = zip(difference.tensor_split(pieces), size.tensor_split(pieces), strict=True)
    return max(float(off.norm() / whole.norm()) if off.any() else 0.0 for off, whole in pairs)


class Rehearsal:
    """Runs a converted program twice in PyTorch: as it is, and rounding to bfloat16 about where Megaloom does."""

    def __init__(self, converter: Converter, inputs: dict[Node, Any]) -> None:
        self.converter = converter
        interpreter = torch.fx.Interpreter(converter.program.graph_module, garbage_collect_values=False)
        with torch.no_grad():
            self.outputs: Sequence[Tensor] = interpreter.run(initial_env=dict(inputs))
            self.exact = interpreter.env
            self.ours: dict[Node, Any] = {}
            for node in converter.computed:
                self.ours[node] = self.compute(node)
        nodes = sum(node["op"] not in VIEWS for node in converter.file["nodes"])
        self.tolerance = 0.02 * math.sqrt(2 + nodes / 16)
        self.error = max(map(self.output_error, converter.program.graph.output_node().args[0]))

    def value(self, node: Node) -> Any:
        return self.ours[node] if node in self.ours else rounded(self.exact[node])

    def compute(self, node: Node) -> Any:
        """Values stay float32 along a chain of elementwise operators, and into a reduction."""
        op = op_of(node)
        read = (lambda one: rounded(self.value(one))) if op in MATMULS else self.value
        arguments, keywords = pytree.tree_map(in_float32, torch.fx.map_arg((node.args, node.kwargs), read))
        if op in RESHAPES:  # which would depend on strides and types that rounding changes
            result = arguments[0].reshape(self.exact[node].shape)
            result = result.float() if dtype_of(node).is_floating_point else result.to(dtype_of(node))
        else:
            result = function_of(node)(*arguments, **keywords)
        is_stored = op in MATMULS or op in REDUCTIONS or sum(map(is_data, node.users)) > 1
        return rounded(result) if is_stored else result

    def output_error(self, node: Node) -> float:
        """Over as few tokens at a time as make 64 values, which is how Megaloom compares it with the example."""
        tokens = math.prod(self.exact[node].shape[: len(self.converter.token_axes)])
        ours, exact = (one.reshape(tokens, -1) for one in (rounded(self.value(node)), self.exact[node]))
        return relative_error(ours, exact, max(tokens // math.ceil(64 / exact.shape[1]), 1))

    def added_error(self, node: Node) -> float:
        def error(one: Node) -> float:
            exact = self.exact[one]
            return min(relative_error(self.value(one), exact), 1) if isinstance(exact, Tensor) else 0

        return error(node) - max(map(error, node.all_input_nodes))

    def require_accuracy(self, case: str) -> None:
        if self.error > self.tolerance:
            raise refusal(
                max(self.converter.computed, key=self.added_error),
                f"needs more precision than bfloat16 has: {case}, the output would have a relative error of "
                f"{self.error:.2g}. Compute this part in PyTorch, and pass its result as an input",
            )


def probe_large_inputs(converter: Converter, example: dict[Node, Any]) -> None:
    """An example's positions, times and angles are usually small, and bfloat16 is too coarse only for later ones."""
    periodic = [node for node in converter.computed if op_of(node) in ("sin", "cos")]
    upstream = set(periodic)
    for node in reversed(converter.computed):
        upstream.update(node.all_input_nodes if node in upstream else [])

    def spoils_an_angle(node: Node, limit: int) -> bool:
        noise = torch.rand(example[node].shape, generator=torch.Generator()) * 2 - 1
        run = Rehearsal(converter, example | {node: (noise * limit).to(example[node])})
        return run.error > run.tolerance and max(map(run.added_error, periodic)) > run.tolerance

    inputs = [node for node in example if node in converter.values]
    for node, port in zip(inputs, converter.file["inputs"], strict=True):
        values = example[node]
        if not values.is_floating_point():
            continue
        largest = float(values.nan_to_num(0, 0, 0).abs().max())
        if math.prod(converter.values[node].own_shape) == 1 and largest > 1 and values.equal(values.round()):
            later = Rehearsal(converter, example | {node: values + 1001})
            later.require_accuracy(f"once '{node.name}' counts past 1000")
        limit = widest = 4096
        while node in upstream and limit > largest and limit > 1 and spoils_an_angle(node, limit):
            limit //= 2
        if limit < widest:
            port["limit"] = max(limit, math.floor(largest) + 1)
