"""What depends on no input's values is computed here, by PyTorch: weights, and tables such as a causal mask."""

import bisect
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils import _pytree as pytree

from megaloom.torch.layouts import Layout
from megaloom.torch.nodes import (
    SHAPE_READERS,
    UnsupportedError,
    draws_random_numbers,
    function_of,
    is_data,
    is_tensor,
    op_of,
    operands_of,
    shape_of,
)
from megaloom.torch.values import SEQUENCE, Dimension

LARGEST_TABLE = 2**24
# By which PyTorch says that a table has no such row, or that a size is out of the program's range.
OUT_OF_RANGE = (IndexError, RuntimeError, ZeroDivisionError)


class TooLongError(Exception):
    """A table serves only sequences of up to this length."""

    def __init__(self, length: int) -> None:
        self.length = length


def number_of(size: Any, sizes: Mapping[Any, int]) -> int:
    if isinstance(size, int):
        return size
    if not size.free_symbols <= sizes.keys():
        raise UnsupportedError("depends on a dynamic size that counts no tokens here")
    return int(size.xreplace(sizes))


class Constants:
    def __init__(self, program: ExportedProgram) -> None:
        stored = {**program.state_dict, **program.constants}
        specs = zip(program.graph.nodes, program.graph_signature.input_specs, strict=False)
        self.names: dict[Node, str] = {node: spec.target for node, spec in specs if spec.target is not None}
        self.stored: dict[Node, Any] = {node: stored[name] for node, name in self.names.items()}
        self.nodes = set(self.names)
        self._sized: set[Node] = set()  # these depend on a dynamic size
        self._known: dict[Node, Any] = {}
        for node in program.graph.nodes:
            if node.op == "placeholder" and not isinstance(node.meta.get("val"), Tensor | torch.SymInt):
                self.nodes.add(node)
                self._known.setdefault(node, node.meta.get("val"))
            is_pure = node.op == "call_function" and not draws_random_numbers(node)
            if is_pure and self.nodes.issuperset(operands_of(node)):
                self.nodes.add(node)
                reads_size = op_of(node) in SHAPE_READERS and not all(
                    isinstance(n, int) for n in shape_of(node.args[0])
                )
                if reads_size or self._sized.intersection(node.all_input_nodes):
                    self._sized.add(node)

    def __contains__(self, node: object) -> bool:
        return node in self.nodes

    def forget(self) -> None:
        """Frees the host's copies."""
        self._known = {node: value for node, value in self._known.items() if not is_data(node)}

    def depends_on_sizes(self, node: Node) -> bool:
        return node in self._sized

    def evaluate(self, node: Node, sizes: Mapping[Any, int], found: dict[Node, Any] | None = None) -> Any:
        """On the CPU."""
        found = {} if found is None else found
        known = found if node in self._sized else self._known
        if node in known:
            return known[node]
        if node in self.stored:
            return known.setdefault(node, self.stored[node].detach().cpu().contiguous())

        def value_of(one: Node) -> Any:
            if one in operands_of(node):
                return self.evaluate(one, sizes, found)
            blank = torch.zeros((), dtype=one.meta["val"].dtype, device="cpu")
            is_asked = [op_of(node) != "sym_size" or at == node.args[1] for at in range(len(shape_of(one)))]
            return blank.expand(
                [number_of(n, sizes) if ask else 1 for n, ask in zip(shape_of(one), is_asked, strict=True)]
            )

        arguments, keywords = pytree.tree_map_only(
            torch.device, lambda _: torch.device("cpu"), torch.fx.map_arg((node.args, node.kwargs), value_of)
        )
        known[node] = function_of(node)(*arguments, **keywords)
        if op_of(node).startswith("empty"):
            known[node].zero_()
        return known[node]

    def origin(self, node: Node) -> Node:
        """The stored tensor that it was made from, or else itself."""
        first = node
        while first not in self.stored and (tensors := list(filter(is_tensor, operands_of(first)))):
            first = tensors[0]
        return first if first in self.stored else node

    def table(self, node: Node, layout: Layout) -> tuple[Tensor, list[Dimension]] | None:
        """Its value for the longest sequence, with a batch of 1, if that of every step is a corner of it."""
        dimensions = [layout.dimension(size) for size in layout.shape(node)]
        if None in dimensions:
            return None
        found = [factors or () for factors in dimensions]
        if node not in self._sized:
            return self.evaluate(node, {}), found
        if (whole := self._attempt(node, layout, 1, layout.longest)) is None:
            lengths = range(2, layout.longest)
            fit = bisect.bisect(lengths, False, key=lambda length: self._attempt(node, layout, 1, length) is None)
            if fit == 0 or isinstance(layout.axes[-1].size, int):
                return None
            raise TooLongError(lengths[fit - 1])
        for batch, length in ((1, layout.longest - 1), (2, layout.longest // 2 + 1), (3, 7), (2, 2)):
            part = self._attempt(node, layout, batch, length) if 0 < length <= layout.longest else None
            corner = [slice(length if factors and factors[0].axis == SEQUENCE else None) for factors in found]
            if part is not None and not is_same(part, whole[tuple(corner)].expand_as(part)):
                return None
        return whole, found

    def _attempt(self, node: Node, layout: Layout, batch: int, length: int) -> Tensor | None:
        sizes = layout.sizes(batch, length)
        shape = [number_of(size, sizes) for size in shape_of(node)]
        if math.prod(shape) > LARGEST_TABLE:
            return None
        try:
            tensor: Tensor = self.evaluate(node, sizes)
        except OUT_OF_RANGE:
            return None
        return tensor if list(tensor.shape) == shape else None


def is_same(one: Tensor, other: Tensor) -> bool:
    """But for float32's last bits, which depend on how PyTorch has vectorized a loop."""
    return one.equal(other) or (one.dtype.itemsize > 2 and one.allclose(other, 1e-6, 1e-6, equal_nan=True))
