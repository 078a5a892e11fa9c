"""Translates an exported program, node by node."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, cast

import sympy
import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node

from megaloom.torch.nodes import (
    UnsupportedError,
    arguments_of,
    check_cast,
    check_tensor,
    draws_random_numbers,
    dtype_of,
    function_of,
    is_data,
    literal,
    op_of,
    refusal,
    shape_of,
    within_bfloat16,
)
from megaloom.torch.tables import (
    BFLOAT16,
    COMPARISONS,
    EXPRESSIONS,
    INTEGERS,
    LARGEST_HEAD,
    LARGEST_MATMUL,
    MOST_AXES,
    MOST_ITEMS,
    MOST_PARTS,
    MOST_TOKENS,
    NAME,
    REDUCTIONS,
    RESHAPES,
    VIEWS,
    WIDEST_ROW,
    WIDEST_ROWS,
)
from megaloom.torch.values import Factor, Layout, Token, Value, Values, shares_heads_in_order


class Converter:
    def __init__(self, program: ExportedProgram) -> None:
        self.program = program
        self.file: dict[str, Any] = {key: [] for key in ("extents", "inputs", "weights", "nodes", "outputs")}
        self.weights: dict[str, Tensor] = {}
        self.fixed: dict[Node, Any] = {}  # what depends on no input is computed here
        self.stored_names: dict[Node, str] = {}
        self.values = Values()
        self.computed: list[Node] = []  # all that depends on an input, in order
        self.indices: set[str] = set()  # the integer inputs
        self.width = 0  # of all results together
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
            raise refusal(results[0], "changes a buffer or an input; call eval() before exporting the program")
        if not self.values or not all(isinstance(result, Node) and is_data(result) for result in results):
            raise UnsupportedError("the program must take tensors, and return nothing but tensors")
        self.stored_names = {
            node: name for node, name in self.stored_names.items() if NAME.fullmatch(name) and name not in self.names
        }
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
            raise refusal(node, error) from None

    def add_input(self, node: Node) -> None:
        shape = shape_of(node)
        count = max((axis + 1 for axis, size in enumerate(shape) if not size.is_number), default=0)
        if count == 0 or (self.token_sizes and shape[:count] != self.token_sizes):
            raise UnsupportedError(
                f"input '{node.name}' must begin with a dynamic dimension, the same as in every other input. Pass "
                "dynamic_shapes to torch.export.export, for example {0: torch.export.Dim('tokens', max=1024)}"
            )
        for axis, size in enumerate([] if self.token_sizes else shape[:count]):
            self.token_axes.append(int(size) if size.is_number else "tokens" if axis == count - 1 else f"batch{axis}")
            if not size.is_number:
                bounds = self.program.range_constraints.get(size)
                most = int(min(bounds.upper, MOST_TOKENS)) if bounds else MOST_TOKENS
                self.file["extents"].append({"name": self.token_axes[-1], "max": most})
        self.token_sizes = shape[:count]
        own = [int(size) for size in shape[count:]]
        self.at(next(filter(is_data, node.users), node), lambda _: self.check_input(node, own))
        kind = "int32" if dtype_of(node) in INTEGERS else "bfloat16"
        self.indices.update([node.name] if kind == "int32" else [])
        self.file["inputs"].append({"name": node.name, "shape": [*self.token_axes, *own], "type": kind})
        self.values[node] = Value(node.name, [*self.tokens(), *own])
        self.names.add(node.name)

    def check_input(self, node: Node, own: list[int]) -> None:
        check_tensor(node)
        self.check_shape(own)
        if not dtype_of(node).is_floating_point and (own or dtype_of(node) not in INTEGERS):
            raise UnsupportedError(
                f"reads the input '{node.name}' of {dtype_of(node)}. An input must hold floats, or one index for each "
                "token; pass a mask as floats"
            )
        if math.prod(axis for axis in self.token_axes if isinstance(axis, int)) > MOST_TOKENS:
            raise UnsupportedError(f"takes more than {MOST_TOKENS} tokens")

    def check_shape(self, own: list[int]) -> None:
        if len(self.token_axes + own) > MOST_AXES or math.prod(own) > WIDEST_ROW:
            raise UnsupportedError(
                f"needs the shape {self.token_axes + own}, and a tensor may have at most {MOST_AXES} dimensions and "
                f"{WIDEST_ROW} values for each token"
            )

    def check_numbers(self, names: Sequence[str]) -> None:
        for name in self.indices.intersection(names):
            raise UnsupportedError(f"computes with the integer input '{name}', which can only index an embedding")

    def add_output(self, node: Node) -> None:
        shape, count = shape_of(node), len(self.token_sizes)
        factors = [factor for factor in self.values[node].factors if factor != 1] if node in self.values else []
        if shape[:count] != self.token_sizes or factors[: len(self.tokens())] != self.tokens():
            raise UnsupportedError("is an output, so it must begin with the inputs' dynamic dimensions")
        name = self.reshaped(self.values[node], [int(size) for size in shape[count:]])
        self.check_numbers([name])
        self.stem = f"output{len(self.file['outputs']) or ''}"
        exact = {} if dtype_of(node).is_floating_point else {"type": "float32"}  # bfloat16 counts only up to 256
        self.file["outputs"].append({"name": self.fresh_name(), "from": name, **exact})

    def tokens(self) -> list[Token]:
        return [Token(axis) for axis, size in enumerate(self.token_sizes) if size != 1]

    def fresh_name(self, suffix: str = "") -> str:
        numbered = (f"{self.stem}{suffix}-{number}".removesuffix("-0") for number in range(len(self.names) + 1))
        name = next(name for name in numbered if name not in self.names)
        self.names.add(name)
        return name

    def emit(self, op: str, inputs: Sequence[str], **attributes: Any) -> str:
        self.check_numbers(inputs if op != "gather" else [])
        if attributes.get("shape", [])[: len(self.token_axes)] == self.token_axes:
            self.check_shape(attributes["shape"][len(self.token_axes) :])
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
            if tensor.dim() > MOST_AXES or max(tensor.shape, default=1) > WIDEST_ROW:
                raise UnsupportedError(
                    f"has a weight with over {MOST_AXES} dimensions, or one longer than {WIDEST_ROW}"
                )
            self.weights[name] = (tensor if keeps_type else within_bfloat16(tensor)).contiguous().clone()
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
        if draws_random_numbers(node):
            raise UnsupportedError("draws random numbers; call eval() before exporting, or pass them as an input")
        if all(source in self.fixed for source in node.all_input_nodes):
            arguments, keywords = torch.fx.map_arg((node.args, node.kwargs), self.fixed.get)
            self.fixed[node] = function_of(node)(*arguments, **keywords)
            return
        for one in (node, *node.all_input_nodes):
            if isinstance(one.meta.get("val"), Tensor):
                check_tensor(one)
        earlier = len(self.file["nodes"])
        self.lower(node)
        self.computed.append(node)
        own = self.values[node].own_shape if node in self.values else []
        self.check_shape([math.prod(own)])
        # A bias or a gain makes a result of its own.
        results = sum(len(new["inputs"]) for new in self.file["nodes"][earlier:] if new["op"] not in VIEWS)
        self.width += results * math.prod(own)
        if self.width > WIDEST_ROWS or max(len(self.file["nodes"]), len(self.weights)) >= MOST_ITEMS:
            raise UnsupportedError(
                f"is past what a graph file holds: {MOST_ITEMS} nodes or weights, and {WIDEST_ROWS} values a token"
            )

    def lower(self, node: Node) -> None:
        if node.target is operator.getitem:
            return self.piece(node, *cast(tuple[Node, int], node.args))
        op, given = op_of(node), list(arguments_of(node).values())
        if op not in RESHAPES | {"expand", "slice"} and not all(map(is_data, node.all_input_nodes)):
            raise UnsupportedError("computes with a dynamic size")
        if op in ("split", "split_with_sizes", "chunk", "unbind"):
            return
        if op in RESHAPES or op == "dropout":
            check_cast(given[0], node)
            self.values[node] = self.values[given[0]]
        elif op == "add" and dtype_of(node) == torch.bool:
            self.expression(node, "maximum({0}, {2} * {1})", given)
        elif op in COMPARISONS and isinstance(given[1], int | float) and dtype_of(given[0]).is_floating_point:
            # PyTorch rounds the number to the tensor's type, which decides ties.
            node.update_arg(1, torch.tensor(given[1], dtype=torch.float64).to(dtype_of(given[0])).item())
            self.expression(node, EXPRESSIONS[op], node.args)
        elif op in EXPRESSIONS and not (op == "div" and len(given) > 2 and given[2]):
            limits = [-math.inf, math.inf] if op == "clamp" else [0, 0]
            self.expression(
                node,
                EXPRESSIONS[op],
                [limits[index - 1] if one is None and index < 3 else one for index, one in enumerate(given)],
            )
        elif op in REDUCTIONS:
            check_cast(given[0], node)
            self.reduction(node, REDUCTIONS[op], *given[:3])
        elif hasattr(self, "op_" + op.lstrip("_")):
            getattr(self, "op_" + op.lstrip("_"))(node, *given)
        else:
            raise UnsupportedError("is not supported")

    def expression(self, node: Node, text: str, given: Sequence[Any]) -> None:
        tensors = list(dict.fromkeys(one for one in given if isinstance(one, Node)))
        if any(
            one in self.values and not dtype_of(one).is_floating_point and dtype_of(one) != torch.bool
            for one in tensors
        ):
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
        step = min(step, end - start)
        name = self.emit("slice", [name], axis=self.own_axis(layout, dimension), start=start, end=end, step=step)
        shape = shape_of(source)
        shape[dimension] = len(range(start, end, step))
        pairs = zip(layout, shape, strict=True)
        self.values[node] = Value(name, [factor for tokens, size in pairs for factor in tokens or [int(size)]])

    def piece(self, node: Node, whole: Node, index: int) -> None:
        given = arguments_of(whole)
        source, dimension = given["self"], given["dim"]
        self.own_axis(self.plain(source)[1], dimension)
        sizes = [1 if op_of(whole) == "unbind" else int(part.shape[dimension]) for part in whole.meta["val"]]
        self.sliced(node, source, dimension, sum(sizes[:index]), sum(sizes[: index + 1]))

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

    def joined(self, names: list[str], axis: int) -> str:
        while len(names) > MOST_PARTS:
            names = [self.joined(names[:MOST_PARTS], axis), *names[MOST_PARTS:]]
        return self.emit("concatenate", names, axis=axis)

    def op_cat(self, node: Node, parts: Sequence[Node], dimension: int) -> None:
        names, layout = self.aligned(parts, len(shape_of(node)))
        self.define(node, self.joined(names, self.own_axis(layout, dimension)), layout)

    def op_stack(self, node: Node, parts: Sequence[Node], dimension: int) -> None:
        names, layout = self.aligned(parts, len(shape_of(node)) - 1)
        layout.insert(dimension % (len(layout) + 1), ())
        own = [int(size) for size, tokens in zip(shape_of(node), layout, strict=True) if not tokens]
        axis = self.own_axis(layout, dimension)
        own[axis] = 1
        names = [self.emit("reshape", [name], shape=self.token_axes + own) for name in names]
        self.define(node, self.joined(names, axis), layout)

    def op_gelu(self, node: Node, source: Node, approximation: str) -> None:
        self.expression(node, "gelu_tanh({0})" if approximation == "tanh" else "gelu({0})", [source])

    def along_last(self, node: Node, op: str, source: Node, weights: Sequence[Node | None], **attributes: Any) -> None:
        name, layout = self.plain(source)
        self.own_axis(layout, -1)
        if attributes.get("epsilon", 1) < BFLOAT16.tiny:
            raise UnsupportedError("needs an eps above 0")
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
        usual = torch.finfo(torch.promote_types(dtype_of(source), torch.float32)).eps
        self.along_last(node, "rms_norm", source, [gain], epsilon=usual if epsilon is None else epsilon)

    def check_matmul(self, node: Node, left: Node) -> None:
        """All but one row for each token times a weight runs as a reduction over the products."""
        results, inner = math.prod(self.values[node].own_shape), int(shape_of(left)[-1])
        if results > shape_of(node)[-1] and results * inner > LARGEST_MATMUL:
            raise UnsupportedError(f"makes more than {LARGEST_MATMUL} multiplications for each token")

    def op_linear(self, node: Node, source: Node, weight: Node, bias: Node | None) -> None:
        if len(shape_of(weight)) != 2 or (bias and len(shape_of(bias)) > 1):
            raise UnsupportedError("needs a matrix as its weight, and a vector as its bias")
        self.along_last(node, "linear", source, [weight, bias])
        self.check_matmul(node, source)

    def op_addmm(self, node: Node, bias: Node, source: Node, weight: Node, beta: float, alpha: float) -> None:
        if beta != 1 or alpha != 1 or len(shape_of(bias)) > 1:
            raise UnsupportedError("must add a vector, with no scales")
        self.along_last(node, "matmul", source, [weight])
        self.values[node] = Value(
            self.emit("add", [self.values[node].name, self.weight(bias)]), self.values[node].factors
        )

    def op_matmul(self, node: Node, left: Node, right: Node) -> None:
        if right in self.fixed and self.fixed[right].dim() == 2:
            self.along_last(node, "matmul", left, [right])
            return self.check_matmul(node, left)
        if min(len(shape_of(left)), len(shape_of(right))) < 2:
            raise UnsupportedError("needs two dimensions on each side")
        names, layout = self.aligned([left, right], len(shape_of(node)))
        for dimension in (-1, -2):
            self.own_axis(layout, dimension)
        self.define(node, self.emit("matmul", names), layout)
        self.check_matmul(node, left)

    op_mm = op_bmm = op_matmul

    def op_embedding(self, node: Node, table: Node, ids: Node, *_: Any) -> None:
        if self.values[ids].name not in self.indices:
            raise UnsupportedError("must take its ids straight from an input, one for each token")
        name = self.emit("gather", [self.weight(table), self.values[ids].name])
        self.values[node] = Value(name, [*self.values[ids].factors, int(shape_of(node)[-1])])

    def op_scaled_dot_product_attention(self, node: Node, *given: Any) -> None:
        *heads, mask, dropout, causal, scale = given[:7]
        if mask is not None or dropout:
            raise UnsupportedError("cannot take a mask or dropout; use is_causal")
        size = shape_of(node)[-1]
        if any(shape_of(one)[-1] != size for one in heads) or not size.is_number or size % 8 or size > LARGEST_HEAD:
            raise UnsupportedError(f"needs one head size for all three: a multiple of 8, up to {LARGEST_HEAD}")
        if scale is not None and not 1e-30 < scale < 1e30:
            raise UnsupportedError("needs a scale above 0")
        size = int(size)
        names, layouts, leading = [], [], []
        for one in heads:
            dimensions = self.dimensions(self.values[one], shape_of(one)) if one in self.values else [[], []]
            layouts.append([factor for factors in dimensions for factor in factors if isinstance(factor, Token)])
            if dimensions[-2] != self.tokens()[-1:] or layouts[-1] != layouts[0]:
                raise UnsupportedError("must attend along the inputs' last dynamic dimension")
            leading.append(dimensions[:-2])
            names.append(self.reshaped(self.values[one], [math.prod(self.values[one].own_shape) // size, size]))
        if leading[1] != leading[2] or not shares_heads_in_order(leading[0], leading[1]):
            raise UnsupportedError("may share keys and values only among adjacent heads; expand them first")
        name = self.emit("attention", names, causal=causal, **({} if scale is None else {"scale": scale}))
        result = Value(name, [math.prod(self.values[heads[0]].own_shape) // size, size])
        like = self.values[heads[0]]
        self.values[node] = Value(self.reshaped(result, like.own_shape), like.factors)
