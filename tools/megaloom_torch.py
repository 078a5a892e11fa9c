#!/usr/bin/env python3
"""Turns a torch.export program into a Megaloom graph file, with its weights and an example beside it.

    megaloom_torch.py block.pt2 -o block.json       or, from Python:       convert(program, "block.json")

Every input's leading dimensions, up to its last dynamic one, count tokens.
"""

import argparse
import json
import math
import operator
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import sympy
import torch
from safetensors.torch import save_file
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils import _pytree as pytree

MOST_TOKENS = 8192

# Of the operator's arguments, in their order. Those that are numbers are written in.
EXPRESSIONS = {
    **{name: name + "({0})" for name in "neg abs exp log sqrt rsqrt sin cos tanh erf relu sigmoid silu".split()},
    **{name: name + "({0}, {1})" for name in ("pow", "maximum", "minimum")},
    "add": "{0} + {2} * {1}",
    "sub": "{0} - {2} * {1}",
    "rsub": "{1} - {2} * {0}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "reciprocal": "1 / {0}",
    "square": "{0} * {0}",
    "log1p": "log(1 + {0})",
    "lt": "less({0}, {1})",
    "gt": "less({1}, {0})",
    "le": "1 - less({1}, {0})",
    "ge": "1 - less({0}, {1})",
    "where": "where({0}, {1}, {2})",
    "masked_fill": "where({1}, {2}, {0})",
    "clamp": "minimum(maximum({0}, {1}), {2})",
    "clamp_min": "maximum({0}, {1})",
    "clamp_max": "minimum({0}, {1})",
    "hardtanh": "minimum(maximum({0}, {1}), {2})",
    "relu6": "minimum(relu({0}), 6)",
    "leaky_relu": "where(less({0}, 0), {1} * {0}, {0})",
    "elu": "{2} * where(less({0}, 0), {1} * (exp({3} * {0}) - 1), {0})",
    "softplus": "softplus({1} * {0}) / {1}",
    "log_sigmoid": "-softplus(-{0})",
    "mish": "{0} * tanh(softplus({0}))",
    "hardsigmoid": "minimum(relu({0} + 3), 6) / 6",
    "hardswish": "{0} * minimum(relu({0} + 3), 6) / 6",
}
REDUCTIONS = {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min"}
# Their elements stay in order.
RESHAPES = set(
    "view _unsafe_view reshape flatten unflatten squeeze unsqueeze view_as reshape_as "
    "contiguous clone alias detach to _to_copy type_as".split()
)


class UnsupportedError(ValueError):
    pass


class Token(NamedTuple):
    """One of the axes that count tokens."""

    axis: int


# A dimension of PyTorch's is a product of these. The numbers, in order, are a token's own axes in the graph.
Factor = Token | int
# For each dimension, the token axes that it is made of; none for a fixed one.
Layout = list[tuple[Token, ...]]


@dataclass(frozen=True)
class Value:
    name: str
    factors: list[Factor]

    @property
    def own_shape(self) -> list[int]:
        return [factor for factor in self.factors if isinstance(factor, int)]


def shape_of(node: Node) -> list[Any]:
    return [
        size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size) for size in node.meta["val"].shape
    ]


def is_data(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor | list | tuple)


def source_line(node: Node) -> str:
    frames = re.findall(r'File "(.*)", line (\d+).*\n?(.*)', node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(str(Path(torch.__file__).parent) + "/")] or frames
    return "{}:{}: {}".format(*(part.strip() for part in own[-1])) if own else "no source line was recorded"


def literal(number: float) -> str:
    if abs(number) > 3e38:
        return "log(0)" if number < 0 else "(-log(0))"
    return f"({float(number)!r})" if number < 0 else repr(float(number) if abs(number) > 1e-37 else 0.0)


class Converter:
    def __init__(self, program: ExportedProgram) -> None:
        self.program = program
        self.file: dict[str, Any] = {key: [] for key in ("extents", "inputs", "weights", "nodes", "outputs")}
        self.weights: dict[str, torch.Tensor] = {}
        self.fixed: dict[Node, Any] = {}  # what depends on no input is computed here
        self.stored_names: dict[Node, str] = {}
        self.values: dict[Node, Value] = {}
        self.token_sizes: list[Any] = []
        self.token_axes: list[str | int] = []
        self.names: set[str] = set()
        self.stem = ""

    def run(self) -> None:
        nodes = list(self.program.graph.nodes)
        stored = {**self.program.state_dict, **self.program.constants}
        for node, spec in zip(nodes, self.program.graph_signature.input_specs, strict=False):
            if spec.target is not None:
                self.fixed[node], self.stored_names[node] = stored[spec.target].detach().cpu(), spec.target
            elif is_data(node):
                self.add_input(node)
        results = nodes[-1].args[0]
        if len(results) != len(self.program.graph_signature.user_outputs):
            raise UnsupportedError("the program changes a buffer or an input; call eval() before exporting it")
        if not self.values or not all(isinstance(result, Node) and is_data(result) for result in results):
            raise UnsupportedError("the program must take tensors, and return nothing but tensors")
        self.names |= set(self.stored_names.values())
        needed = set(results)
        for node in reversed(nodes):
            needed.update(filter(is_data, node.all_input_nodes if node in needed else []))
        for node in nodes:
            if node in needed and node.op != "placeholder":
                self.at(node, self.add_node)
        for result in results:
            self.at(result, self.add_output)

    def at(self, node: Node, work: Callable[[Node], None]) -> None:
        self.stem = node.name
        try:
            work(node)
        except UnsupportedError as error:
            raise UnsupportedError(f"{node.target} {error}; at {source_line(node)}") from None

    def add_input(self, node: Node) -> None:
        shape = shape_of(node)
        count = max((axis + 1 for axis, size in enumerate(shape) if not size.is_number), default=0)
        if count == 0 or (self.token_sizes and shape[:count] != self.token_sizes):
            raise UnsupportedError(
                f"input {node.name} must begin with the dynamic dimensions that all inputs share; "
                "name them in torch.export's dynamic_shapes"
            )
        for axis, size in enumerate([] if self.token_sizes else shape[:count]):
            self.token_axes.append(int(size) if size.is_number else "tokens" if axis == count - 1 else f"batch{axis}")
            if not size.is_number:
                bounds = self.program.range_constraints.get(size)
                most = int(min(bounds.upper, MOST_TOKENS)) if bounds else MOST_TOKENS
                self.file["extents"].append({"name": self.token_axes[-1], "max": most})
        self.token_sizes = shape[:count]
        own = [int(size) for size in shape[count:]]
        kind = "bfloat16" if node.meta["val"].is_floating_point() else "int32"
        self.file["inputs"].append({"name": node.name, "shape": [*self.token_axes, *own], "type": kind})
        self.values[node] = Value(node.name, [*self.tokens(), *own])
        self.names.add(node.name)

    def add_output(self, node: Node) -> None:
        shape, count = shape_of(node), len(self.token_sizes)
        factors = [factor for factor in self.values[node].factors if factor != 1] if node in self.values else []
        if shape[:count] != self.token_sizes or factors[: len(self.tokens())] != self.tokens():
            raise UnsupportedError("is an output, so it must begin with the inputs' dynamic dimensions")
        name = self.reshaped(self.values[node], [int(size) for size in shape[count:]])
        outputs = self.file["outputs"]
        outputs.append({"name": f"output{len(outputs) or ''}", "from": name})

    def tokens(self) -> list[Token]:
        return [Token(axis) for axis, size in enumerate(self.token_sizes) if size != 1]

    def fresh_name(self, suffix: str = "") -> str:
        numbered = (f"{self.stem}{suffix}-{number}".removesuffix("-0") for number in range(len(self.names) + 1))
        name = next(name for name in numbered if name not in self.names)
        self.names.add(name)
        return name

    def emit(self, op: str, inputs: Sequence[str], **attributes: Any) -> str:
        name = self.fresh_name("-" + op if op in ("reshape", "transpose") and not self.stem.startswith(op) else "")
        self.file["nodes"].append({"name": name, "op": op, "inputs": list(inputs), **attributes})
        return name

    def reshaped(self, value: Value, own: list[int]) -> str:
        return value.name if own == value.own_shape else self.emit("reshape", [value.name], shape=self.token_axes + own)

    def weight(self, node: Node, shape: Sequence[int] | None = None) -> str:
        """A parameter keeps its name and its shape, so that the module's own checkpoint loads."""
        if node not in self.fixed:
            raise UnsupportedError("needs a weight where it has a tensor that depends on the inputs")
        tensor = self.fixed[node]
        if node not in self.stored_names and tensor.dim() == 2 and node.all_input_nodes:
            source = node.all_input_nodes[0]
            if source in self.stored_names and self.fixed[source].dim() == 2 and self.fixed[source].T.is_set_to(tensor):
                turned = self.emit("transpose", [self.weight(source)])
                return turned if shape in (None, list(tensor.shape)) else self.emit("reshape", [turned], shape=shape)
        if node not in self.stored_names:
            self.stored_names[node] = self.fresh_name()
        name = self.stored_names[node]
        if name not in self.weights:
            keeps_type = tensor.dtype in (torch.bfloat16, torch.float16)
            self.weights[name] = (tensor if keeps_type else tensor.float()).contiguous().clone()
            self.file["weights"].append({"name": name, "shape": list(tensor.shape)})
        return name if shape in (None, list(tensor.shape)) else self.emit("reshape", [name], shape=shape)

    def dimensions(self, value: Value, shape: list[Any]) -> list[list[Factor]]:
        """Deals a value's factors out to the dimensions of a shape that holds them in the same order."""
        pending: list[Factor] = []
        for factor in value.factors:
            if isinstance(factor, int) and pending and isinstance(pending[-1], int):
                pending[-1] *= factor
            elif factor != 1:
                pending.append(factor)
        dimensions: list[list[Factor]] = []
        for size in shape:
            dimensions.append([] if size != 1 else [1])
            while size != 1:
                factor = pending.pop(0) if pending else 1
                if isinstance(factor, int):
                    taken = math.gcd(factor, int(size.as_coeff_Mul()[0]))
                    pending[:0] = [factor // taken] if taken < factor else []
                    factor = taken
                size = size / (factor if isinstance(factor, int) else self.token_sizes[factor.axis])
                if factor == 1 or sympy.denom(size) != 1:
                    raise UnsupportedError("cuts a dynamic dimension apart")
                dimensions[-1].append(factor)
        return dimensions

    def plain(self, node: Node, rank: int = 0) -> tuple[str, Layout]:
        """The value with one axis of its own for each fixed dimension, as if it had at least this rank."""
        shape = shape_of(node)
        dimensions = self.dimensions(self.values[node], [sympy.Integer(1)] * (rank - len(shape)) + shape)
        layout = [tuple(factor for factor in factors if isinstance(factor, Token)) for factors in dimensions]
        if any(tokens and len(tokens) < len(factors) for tokens, factors in zip(layout, dimensions, strict=True)):
            raise UnsupportedError("takes a dimension that joins a dynamic size with a fixed one")
        own = Value("", [factor for factors in dimensions for factor in factors]).own_shape
        return self.reshaped(self.values[node], own), layout

    def aligned(self, nodes: Sequence[Node], rank: int) -> tuple[list[str], Layout]:
        """For broadcasting: all have the tokens in the same dimensions, where weights have none."""
        found = {node: self.plain(node, rank) for node in nodes if node in self.values}
        layout = next(iter(found.values()))[1]
        for node in nodes:
            if node not in found:
                shape = list(self.fixed[node].shape)
                sizes = list(zip(shape, layout[rank - len(shape) :], strict=True))
                if any(size != 1 and tokens for size, tokens in sizes):
                    raise UnsupportedError("has a weight that differs from token to token")
                found[node] = self.weight(node, [size for size, tokens in sizes if not tokens]), layout
            if found[node][1] != layout:
                raise UnsupportedError("mixes tokens, which only scaled_dot_product_attention may")
        return [found[node][0] for node in nodes], layout

    def define(self, node: Node, name: str, layout: Layout) -> None:
        pairs = zip(layout, shape_of(node), strict=True)
        self.values[node] = Value(name, [factor for tokens, size in pairs for factor in tokens or [int(size)]])

    @staticmethod
    def own_axis(layout: Layout, dimension: int) -> int:
        """Counted from the end."""
        if layout[dimension]:
            raise UnsupportedError("works along a dynamic dimension, which only scaled_dot_product_attention may")
        return -sum(not tokens for tokens in layout[dimension % len(layout) :])

    def add_node(self, node: Node) -> None:
        if node.op != "call_function":
            raise UnsupportedError("is not supported")
        if all(source in self.fixed for source in node.all_input_nodes):
            arguments, keywords = torch.fx.map_arg((node.args, node.kwargs), self.fixed.get)
            self.fixed[node] = node.target(*arguments, **keywords)
            return
        if node.target is operator.getitem:
            return self.piece(node, *node.args)
        schema = getattr(node.target, "_schema", None)
        op = schema.name.removeprefix("aten::") if schema else ""
        given = [
            node.args[index] if index < len(node.args) else node.kwargs.get(argument.name, argument.default_value)
            for index, argument in enumerate(schema.arguments if schema else [])
        ]
        if op in ("split", "split_with_sizes", "chunk", "unbind"):
            return
        if op in RESHAPES or (op == "dropout" and not (given[1] and given[2])):
            if not node.meta["val"].is_floating_point() and given[0].meta["val"].is_floating_point():
                raise UnsupportedError("makes integers")
            self.values[node] = self.values[given[0]]
        elif op in EXPRESSIONS and not (op == "div" and len(given) > 2 and given[2]):
            limits = [-math.inf, math.inf] if op == "clamp" else [0, 0]
            self.expression(
                node,
                EXPRESSIONS[op],
                [limits[index - 1] if one is None and index < 3 else one for index, one in enumerate(given)],
            )
        elif op in REDUCTIONS:
            self.reduction(node, REDUCTIONS[op], *given[:3])
        elif hasattr(self, "op_" + op.lstrip("_")):
            getattr(self, "op_" + op.lstrip("_"))(node, *given)
        else:
            raise UnsupportedError("is not supported")

    def expression(self, node: Node, text: str, given: Sequence[Any]) -> None:
        tensors = list(dict.fromkeys(one for one in given if isinstance(one, Node)))
        if not all(map(is_data, tensors)):
            raise UnsupportedError("computes with a dynamic size")
        if any(one in self.values and one.meta["val"].dtype in (torch.int32, torch.int64) for one in tensors):
            raise UnsupportedError("computes with integers")
        words = ["abcde"[tensors.index(one)] if isinstance(one, Node) else literal(one or 0) for one in given]
        names, layout = self.aligned(tensors, len(shape_of(node)))
        text = re.sub(r"(?<![\w.])1\.0 \* ", "", text.format(*words))
        self.define(node, self.emit("elementwise", names, expression=text), layout)

    def reduction(self, node: Node, op: str, source: Node, dimensions: Any = None, keeps: Any = False) -> None:
        name, layout = self.plain(source)
        chosen = {dimension % len(layout) for dimension in dimensions} if isinstance(dimensions, list) else set()
        for dimension in sorted(chosen or range(len(layout))):
            name = self.emit(op, [name], axis=self.own_axis(layout, dimension), keep_axis=bool(keeps))
        self.define(node, name, [tokens for index, tokens in enumerate(layout) if keeps or index not in chosen])

    def sliced(self, node: Node, source: Node, dimension: int, start: int, end: int, step: int = 1) -> None:
        name, layout = self.plain(source)
        name = self.emit("slice", [name], axis=self.own_axis(layout, dimension), start=start, end=end, step=step)
        shape = shape_of(source)
        shape[dimension] = len(range(start, end, step))
        pairs = zip(layout, shape, strict=True)
        self.values[node] = Value(name, [factor for tokens, size in pairs for factor in tokens or [int(size)]])

    def piece(self, node: Node, whole: Node, index: int) -> None:
        op = str(whole.target).split(".")[1]
        position = 1 if op == "unbind" else 2
        dimension = whole.args[position] if len(whole.args) > position else whole.kwargs.get("dim", 0)
        self.own_axis(self.plain(whole.args[0])[1], dimension)
        sizes = [1 if op == "unbind" else int(part.shape[dimension]) for part in whole.meta["val"]]
        self.sliced(node, whole.args[0], dimension, sum(sizes[:index]), sum(sizes[: index + 1]))

    def op_slice(self, node: Node, source: Node, dimension: int, start: Any, end: Any, step: int) -> None:
        size = shape_of(source)[dimension]
        if shape_of(node)[dimension] == size:
            self.values[node] = self.values[source]
        elif size.is_number and not isinstance(start, Node) and not isinstance(end, Node):
            self.sliced(node, source, dimension, *slice(start, end, step).indices(int(size)))
        else:
            raise UnsupportedError("works along a dynamic dimension, or by a dynamic size")

    def op_select(self, node: Node, source: Node, dimension: int, index: int) -> None:
        self.own_axis(self.plain(source)[1], dimension)
        index %= int(shape_of(source)[dimension])
        self.sliced(node, source, dimension, index, index + 1)

    def op_permute(self, node: Node, source: Node, order: Sequence[int]) -> None:
        dimensions = self.dimensions(self.values[source], shape_of(source))
        order = [dimension % len(order) for dimension in order]
        places = [(dimension, index) for dimension in order for index in range(len(dimensions[dimension]))]
        wanted = [(dimension, index) for dimension, index in places if isinstance(dimensions[dimension][index], int)]
        stored = sorted(wanted)
        name = self.reshaped(self.values[source], Value("", sum(dimensions, [])).own_shape)
        for axis, place in enumerate(wanted):
            if (other := stored.index(place)) != axis:
                name = self.emit("transpose", [name], axes=[axis - len(stored), other - len(stored)])
                stored[axis], stored[other] = stored[other], stored[axis]
        self.values[node] = Value(name, [dimensions[dimension][index] for dimension, index in places])

    def op_transpose(self, node: Node, source: Node, first: int, second: int) -> None:
        order = list(range(len(shape_of(source))))
        order[first], order[second] = order[second], order[first]
        self.op_permute(node, source, order)

    def op_expand(self, node: Node, source: Node, *_: Any) -> None:
        if source not in self.values:
            raise UnsupportedError("repeats a weight for each token; let it broadcast instead")
        name, layout = self.plain(source, len(shape_of(node)))
        own = [size for size, tokens in zip(shape_of(node), layout, strict=True) if not tokens]
        if not all(size.is_number for size in own):
            raise UnsupportedError("mixes tokens, which only scaled_dot_product_attention may")
        self.define(node, self.emit("broadcast", [name], shape=self.token_axes + [int(size) for size in own]), layout)

    def op_cat(self, node: Node, parts: Sequence[Node], dimension: int) -> None:
        names, layout = self.aligned(parts, len(shape_of(node)))
        self.define(node, self.emit("concatenate", names, axis=self.own_axis(layout, dimension)), layout)

    def op_stack(self, node: Node, parts: Sequence[Node], dimension: int) -> None:
        names, layout = self.aligned(parts, len(shape_of(node)) - 1)
        layout.insert(dimension % (len(layout) + 1), ())
        own = [int(size) for size, tokens in zip(shape_of(node), layout, strict=True) if not tokens]
        axis = self.own_axis(layout, dimension)
        own[axis] = 1
        names = [self.emit("reshape", [name], shape=self.token_axes + own) for name in names]
        self.define(node, self.emit("concatenate", names, axis=axis), layout)

    def op_gelu(self, node: Node, source: Node, approximation: str) -> None:
        self.expression(node, "gelu_tanh({0})" if approximation == "tanh" else "gelu({0})", [source])

    def along_last(self, node: Node, op: str, source: Node, weights: Sequence[Node | None], **attributes: Any) -> None:
        name, layout = self.plain(source)
        self.own_axis(layout, -1)
        self.define(node, self.emit(op, [name, *(self.weight(one) for one in weights if one)], **attributes), layout)

    def op_softmax(self, node: Node, source: Node, dimension: int, *_: Any, op: str = "softmax") -> None:
        name, layout = self.plain(source)
        self.define(node, self.emit(op, [name], axis=self.own_axis(layout, dimension)), layout)

    def op_log_softmax(self, node: Node, source: Node, dimension: int, *_: Any) -> None:
        self.op_softmax(node, source, dimension, op="log_softmax")

    def op_layer_norm(self, node: Node, source: Node, shape: list[int], gain: Any, bias: Any, *rest: Any) -> None:
        if len(shape) > 1 or (bias and not gain):
            raise UnsupportedError("must be over the last dimension, and have a weight if it has a bias")
        self.along_last(node, "layer_norm", source, [gain, bias], epsilon=rest[0])

    def op_rms_norm(self, node: Node, source: Node, shape: list[int], gain: Any, epsilon: float | None) -> None:
        if len(shape) > 1:
            raise UnsupportedError("must be over the last dimension")
        self.along_last(node, "rms_norm", source, [gain], epsilon=epsilon or torch.finfo(torch.float32).eps)

    def op_linear(self, node: Node, source: Node, weight: Node, bias: Node | None) -> None:
        self.along_last(node, "linear", source, [weight, bias])

    def op_addmm(self, node: Node, bias: Node, source: Node, weight: Node, beta: float, alpha: float) -> None:
        if beta != 1 or alpha != 1 or len(shape_of(bias)) > 1:
            raise UnsupportedError("must add a vector, with no scales")
        self.along_last(node, "matmul", source, [weight])
        self.values[node] = Value(
            self.emit("add", [self.values[node].name, self.weight(bias)]), self.values[node].factors
        )

    def op_matmul(self, node: Node, left: Node, right: Node) -> None:
        if right in self.fixed and self.fixed[right].dim() == 2:
            return self.along_last(node, "matmul", left, [right])
        if min(len(shape_of(left)), len(shape_of(right))) < 2:
            raise UnsupportedError("needs two dimensions on each side")
        names, layout = self.aligned([left, right], len(shape_of(node)))
        for dimension in (-1, -2):
            self.own_axis(layout, dimension)
        self.define(node, self.emit("matmul", names), layout)

    op_mm = op_bmm = op_matmul

    def op_embedding(self, node: Node, table: Node, ids: Node, *_: Any) -> None:
        if self.values[ids].own_shape:
            raise UnsupportedError("must take one id for each token")
        name = self.emit("gather", [self.weight(table), self.values[ids].name])
        self.values[node] = Value(name, [*self.values[ids].factors, int(shape_of(node)[-1])])

    def op_scaled_dot_product_attention(self, node: Node, *given: Any) -> None:
        *heads, mask, dropout, causal, scale = given[:7]
        if mask is not None or dropout:
            raise UnsupportedError("cannot take a mask or dropout; use is_causal")
        names, layouts = [], []
        for one in heads:
            dimensions = self.dimensions(self.values[one], shape_of(one)) if one in self.values else [[], []]
            layouts.append([factor for factors in dimensions for factor in factors if isinstance(factor, Token)])
            if dimensions[-2] != self.tokens()[-1:] or not shape_of(one)[-1].is_number or layouts[-1] != layouts[0]:
                raise UnsupportedError("must attend along the inputs' last dynamic dimension")
            size = int(shape_of(one)[-1])
            names.append(self.reshaped(self.values[one], [math.prod(self.values[one].own_shape) // size, size]))
        name = self.emit("attention", names, causal=causal, **({} if scale is None else {"scale": scale}))
        result = Value(name, [math.prod(self.values[heads[0]].own_shape) // size, size])
        like = self.values[heads[0]]
        self.values[node] = Value(self.reshaped(result, like.own_shape), like.factors)


def convert(program: ExportedProgram, path: str | Path) -> None:
    """Writes nothing if it raises UnsupportedError."""
    path = Path(path)
    converter = Converter(program.run_decompositions({}))
    converter.run()
    file: dict[str, Any] = {"megaloom_graph": 1, **converter.file}
    tensors = {}
    if converter.weights:
        file["weights_from"] = path.stem + ".weights.safetensors"
        tensors[file["weights_from"]] = converter.weights
    if program.example_inputs is not None:
        arguments, keywords = program.example_inputs
        with torch.no_grad():
            results = program.module()(*arguments, **keywords)
        values = [one for one in pytree.tree_leaves((arguments, keywords, results)) if isinstance(one, torch.Tensor)]
        name = path.stem + ".example.safetensors"
        file["example"] = {"inputs": name, "outputs": name}
        ports = zip(file["inputs"] + file["outputs"], values, strict=True)
        tensors[name] = {port["name"]: value.detach().cpu().contiguous().clone() for port, value in ports}
    for name, contents in tensors.items():
        save_file(contents, path.with_name(name))

    def member(key: str, value: Any) -> str:
        if not isinstance(value, list) or len(value) < 2:
            return f'  "{key}": {json.dumps(value)}'
        return f'  "{key}": [\n    ' + ",\n    ".join(map(json.dumps, value)) + "\n  ]"

    path.write_text("{\n" + ",\n".join(member(*item) for item in file.items()) + "\n}\n", encoding="utf-8")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", type=Path, help="from torch.export.save; loading one can run code")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the graph file to write")
    arguments = parser.parse_args()
    if not arguments.program.is_file() or arguments.program.resolve() == arguments.output.resolve():
        parser.error(f"{arguments.program} must be a file, and another than the output")
    if not arguments.output.parent.is_dir():
        parser.error(f"the folder {arguments.output.parent} does not exist")
    try:
        program = torch.export.load(arguments.program)
    except Exception as error:  # its type depends on the damage
        parser.error(f"{arguments.program} is not from torch.export.save: {error}")
    try:
        convert(program, arguments.output)
    except (UnsupportedError, OSError) as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
