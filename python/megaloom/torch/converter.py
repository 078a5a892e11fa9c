"""Translates an exported program, or a part of one, into a graph file's contents."""

import functools
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node

from megaloom.torch import arrays
from megaloom.torch.builder import VIEWS, Builder
from megaloom.torch.constants import OUT_OF_RANGE, Constants, TooLongError
from megaloom.torch.layouts import Layout, layouts_of
from megaloom.torch.limits import MOST_TOKENS, VERSION
from megaloom.torch.matmuls import SlowError
from megaloom.torch.nodes import (
    NORMS,
    UnsupportedError,
    check_tensor,
    draws_random_numbers,
    dtype_of,
    is_complex,
    is_data,
    is_piece,
    is_tensor,
    module_path,
    multiplies_matrices,
    op_of,
    operands_of,
)
from megaloom.torch.operators import Operators
from megaloom.torch.terms import Call, Number, Read, Source
from megaloom.torch.values import ROW, SEQUENCE, Value, has_tokens, own_dimension


@dataclass(frozen=True)
class Part:
    """Some of a program."""

    program: ExportedProgram
    constants: Constants
    inputs: Sequence[Node]
    outputs: Sequence[Node]

    @functools.cached_property
    def nodes(self) -> list[Node]:
        """All that lie between the two, in order."""
        needed = set(self.outputs)
        for node in reversed(self.program.graph.nodes):
            needed.update(operands_of(node) if node in needed and node not in self.inputs else ())
        needed.difference_update(self.inputs)
        return [node for node in self.program.graph.nodes if node in needed and node not in self.constants]

    def upstream_of(self, nodes: Iterable[Node]) -> set[Node]:
        """As far as values could stay float32."""
        found = set(nodes)
        for node in reversed(self.nodes):
            if multiplies_matrices(node) or op_of(node) in (*NORMS, "embedding"):
                found.discard(node)
            found.update(operands_of(node) if node in found else ())
        return found

    def angles(self) -> set[Node]:
        """A large angle needs every bit."""
        return self.upstream_of(
            one for node in self.nodes if op_of(node) in ("sin", "cos") for one in operands_of(node)
        )


@dataclass(frozen=True)
class Conversion:
    part: Part
    layout: Layout
    file: dict[str, Any]
    weights: dict[str, Tensor]
    wide: Collection[Node]  # those that stay float32

    @property
    def tolerance(self) -> float:
        """As Megaloom's checks have it."""
        return 0.02 * math.sqrt(2 + sum(node["op"] not in VIEWS for node in self.file["nodes"]) / 16)


def convert_part(part: Part, wide: Collection[Node], for_backend: bool = False) -> Conversion:
    """With the first choice of token axes that works. For the backend it must also be quick."""
    refusals: list[UnsupportedError] = []
    layouts = list(layouts_of(part.inputs, part.program.range_constraints))
    for must_be_quick in (True, False):
        for layout in layouts:
            try:
                return convert_with(part, layout, wide, must_be_quick, for_backend)
            except UnsupportedError as error:
                refusals.append(error)
        if for_backend or not any(isinstance(error, SlowError) for error in refusals):
            break
    if not refusals:
        raise UnsupportedError(f"takes more than {MOST_TOKENS} tokens", part.nodes[0] if part.nodes else None)
    order: dict[Node | None, int] = {node: index for index, node in enumerate(part.program.graph.nodes)}
    raise max(refusals, key=lambda error: (not isinstance(error, SlowError), order.get(error.node, -1)))


def convert_with(part: Part, layout: Layout, wide: Collection[Node], must_be_quick: bool, splits: bool) -> Conversion:
    while True:
        try:
            return Converter(part, layout, wide, must_be_quick).run(splits)
        except TooLongError as error:
            layout = layout.shortened(error.length)


class Converter:
    def __init__(self, part: Part, layout: Layout, wide: Collection[Node], must_be_quick: bool) -> None:
        self.part, self.layout, self.wide = part, layout, wide
        self.constants = part.constants
        self.builder = Builder(layout)
        self.operators = Operators(self.builder, self.constants, self.value, must_be_quick)
        self.values: dict[Node, Any] = {}

    def run(self, splits_outputs: bool) -> Conversion:
        """With `splits_outputs`, an output may have several axes for a dimension that joins tokens with others."""
        inputs = [self.add_input(node) for node in self.part.inputs]
        for node in self.part.nodes:
            if not is_complex(node):  # its reader looks back
                self.values[node] = self.lowered(node)
        outputs = [self.add_output(node, index, splits_outputs) for index, node in enumerate(self.part.outputs)]
        body, weights = self.builder.finish([source for source, _ in outputs])
        axes = {"megaloom_graph": VERSION, "extents": self.layout.extents(), "token_axes": self.builder.token_axes}
        file = {**axes, "inputs": inputs, **body, "outputs": [port for _, port in outputs]}
        return Conversion(self.part, self.layout, file, weights, self.wide)

    def is_wide(self, node: Node) -> bool:
        is_integer = is_tensor(node) and not dtype_of(node).is_floating_point and dtype_of(node) != torch.bool
        return node in self.wide or (is_integer and not is_complex(node))

    def add_input(self, node: Node) -> dict[str, Any]:
        names, sizes = self.layout.inputs[node], self.layout.shape(node)
        # A sequence's second dimension lies in each token's row.
        follows = [bool(name) and name not in names[:index] for index, name in enumerate(names)]
        own = [
            1 if row else self.layout.most.get(name, size)
            for row, name, size in zip(follows, names, sizes, strict=True)
        ]
        shape = [size for size, row in zip(own, follows, strict=True) if not row]
        try:
            check_tensor(node)
            self.builder.check_shape(shape)
            if any(name not in ("", SEQUENCE) and not row for name, row in zip(names, follows, strict=True)):
                raise UnsupportedError(f"takes '{node.name}', which has the batch in two dimensions")
        except UnsupportedError as error:
            reader = next((one for one in self.part.nodes if node in one.all_input_nodes), node)
            raise UnsupportedError(error.reason, reader) from None
        dtype = dtype_of(node)
        kind = "bool" if dtype == torch.bool else "int32"
        if dtype.is_floating_point:
            kind = "float32" if node in self.wide and dtype != torch.bfloat16 else "bfloat16"
        source = Source(self.builder.fresh_name(node.name), shape, is_wide=kind in ("float32", "int32"))
        axes = {axis.axis: (axis,) for axis in self.layout.axes}
        dimensions = [axes[name] if name else own_dimension(size) for name, size in zip(names, sizes, strict=True)]
        strides = [ROW if row else math.prod(own[index + 1 :]) for index, row in enumerate(follows)]
        self.values[node] = Value.of(source, dimensions, strides)
        return {
            "name": source.name,
            "shape": [name or size for name, size in zip(names, sizes, strict=True)],
            "type": kind,
        }

    def add_output(self, node: Node, index: int, splits: bool) -> tuple[Source, dict[str, Any]]:
        self.builder.label = f"output{index or ''}:value"
        try:
            value = self.builder.per_token(self.value(node))
            groups = [[factor] for factor in value.factors] if splits else [list(own) for own in value.dimensions]
            axes = [axis for _, axis in value.factors if axis]
            if len(set(axes)) < len(axes) or any(has_tokens(own) and len(own) > 1 for own in groups):
                raise UnsupportedError("is an output with a dimension that joins or repeats the axes that count tokens")
            source = self.builder.array(value, [at for at, (_, axis) in enumerate(value.factors) if not axis])
            if not source.per_token:
                raise UnsupportedError("is an output that depends on no input")
        except UnsupportedError as error:
            raise UnsupportedError(error.reason, error.node or node) from None
        shape = [own[0].axis if has_tokens(own) else math.prod(size for size, _ in own) for own in groups]
        port = {"name": self.builder.fresh_name(f"output{index or ''}"), "from": source.name, "shape": shape}
        return source, port | ({"type": "float32"} if self.is_wide(node) else {})

    def value(self, given: Node | float) -> Value:
        if not isinstance(given, Node):
            return Value((), Number(float(given)))
        if given not in self.values:
            if given not in self.constants:
                raise UnsupportedError(f"works in {dtype_of(given)}, which graph files do not have")
            self.values[given] = self.constant(given) if is_tensor(given) else self.size(given)
        result: Value = self.values[given]
        return result

    def label_of(self, node: Node) -> str:
        """A module's own operator has its path. Any other has that and its kind."""
        path, op = module_path(node), op_of(node).strip("_")
        weights = [
            self.constants.names.get(self.constants.origin(one), "")
            for one in operands_of(node)
            if one in self.constants
        ]
        if (multiplies_matrices(node) or op == "embedding") and weights and weights[0].endswith(".weight"):
            return weights[0].removesuffix(".weight")
        op = {"scaled_dot_product_attention": "attention", "native_batch_norm_legit_no_training": "batch_norm"}.get(
            op, op
        )
        return f"{path}.{op}" if path else op

    def lowered(self, node: Node) -> Any:
        outer = self.builder.label, self.operators.is_wide
        self.builder.label, self.operators.is_wide = self.label_of(node), self.is_wide(node)
        try:
            result = self.lower(node)
            return self.settled(node, result) if isinstance(result, Value) else result
        except UnsupportedError as error:
            raise type(error)(error.reason, node if node in self.constants else error.node or node) from None
        finally:
            self.builder.label, self.operators.is_wide = outer

    def lower(self, node: Node) -> Any:
        if node.op != "call_function" or not is_data(node):
            raise UnsupportedError("is not supported")
        if draws_random_numbers(node):
            raise UnsupportedError("draws random numbers; call eval() before exporting, or pass them as an input")
        if is_tensor(node):
            check_tensor(node)
        if not is_piece(node):
            return self.operators.lower(node)
        whole, index = node.args
        assert isinstance(whole, Node) and isinstance(index, int)
        pieces = self.values[whole] if whole in self.values else self.lowered(whole)
        if index >= len(pieces):
            raise UnsupportedError("has a result that is not supported", whole)
        return pieces[index]

    def settled(self, node: Node, value: Value) -> Value:
        """Stored, if several nodes would each compute it."""
        value = replace(value, is_wide=self.is_wide(node))
        if not isinstance(value.term, Call) or sum(map(is_data, node.users)) < 2:
            return value
        axes = [value.factors[at].axis for at in value.token_places()]
        sources = [read.source for read in value.term.reads]
        is_mask = all(source.tensor is not None or math.prod(source.shape) == 1 for source in sources)
        is_cheap = is_mask and value.term.depth < 8 and not value.term.uses("sin", "cos", "exp", "pow")
        return value if is_cheap or len(set(axes)) < len(axes) else self.builder.stored(value)

    def constant(self, node: Node) -> Value:
        """Complex numbers get a last dimension of 2."""
        if not is_complex(node):
            check_tensor(node)
        try:
            found = self.constants.table(node, self.layout)
        except OUT_OF_RANGE as error:
            raise UnsupportedError(f"takes a value that PyTorch cannot compute on the CPU: {error}") from None
        if found is None:
            try:
                result: Value = self.lowered(node)
            except UnsupportedError as error:
                raise UnsupportedError(
                    f"takes a value that depends on the sizes, whose {error.node and error.node.target} {error.reason}"
                ) from None
            return result
        tensor, dimensions = found
        if tensor.is_complex():
            tensor, dimensions = torch.view_as_real(tensor.resolve_conj()), [*dimensions, own_dimension(2)]
        origin = self.constants.origin(node)
        name = self.constants.names.get(origin) or self.label_of(node)
        whole = self.constants.evaluate(origin, {}) if origin in self.constants.stored else None
        if whole is not None and is_most_of(tensor, whole):
            source = self.builder.weight(name, whole, origin, node in self.wide)
            strides = [stride if size > 1 else 0 for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]
            value = Value.of(source, dimensions, strides)
            assert isinstance(value.term, Read)
            return replace(value, term=replace(value.term, offset=tensor.storage_offset() - whole.storage_offset()))
        for index in range(tensor.dim()):
            first = tensor.narrow(index, 0, 1)
            tensor = first if tensor.equal(first.expand_as(tensor)) else tensor
        if tensor.numel() == 1:
            return Value(tuple(dimensions), Number(float(tensor)))
        name += ":derived" if whole is not None else ":table"
        source = self.builder.weight(name, tensor, is_wide=node in self.wide)
        strides = [math.prod(tensor.shape[index + 1 :]) if size > 1 else 0 for index, size in enumerate(tensor.shape)]
        return Value.of(source, dimensions, strides)

    def size(self, node: Node) -> Value:
        """A number that depends on the length is a table's row for a sequence's last token."""
        if not self.constants.depends_on_sizes(node):
            return self.value(self.constants.evaluate(node, {}))
        number = node.meta["val"]
        symbols = number.node.expr.xreplace(self.layout.aliases).free_symbols if hasattr(number, "node") else set()
        if not symbols:
            return self.value(float(number))
        if symbols != {self.layout.axes[-1].size}:
            raise UnsupportedError("computes with the size of the batch")

        def at(length: int) -> float:
            try:
                return float(self.constants.evaluate(node, self.layout.sizes(1, length)))
            except (*OUT_OF_RANGE, ValueError):
                return math.nan

        table = torch.tensor([at(1 + position) for position in range(self.layout.longest)], device="cpu")
        source = self.builder.weight(node.name + ":table", table, is_wide=True)
        return arrays.sliced(self.builder, Value.of(source, [self.layout.axes[-1:]], [1]), 0, -1, 1).without(0)


def is_most_of(view: Tensor, whole: Tensor) -> bool:
    """Whether it is a view that is worth keeping the whole tensor for."""
    is_view = view.dtype == whole.dtype and view.untyped_storage().data_ptr() == whole.untyped_storage().data_ptr()
    elements = math.prod(size for size, stride in zip(view.shape, view.stride(), strict=True) if stride)
    return is_view and elements == whole.numel()
