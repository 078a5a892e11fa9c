"""What each of PyTorch's operators does to values. All others are decomposed into these, by PyTorch, or refused."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from megaloom.torch import arrays
from megaloom.torch.attention import scores_in
from megaloom.torch.functions import ELEMENTWISE, LOGICAL
from megaloom.torch.limits import MOST_INDICES
from megaloom.torch.nodes import RESHAPES, UnsupportedError, arguments_of, dtype_of, op_of
from megaloom.torch.operators.indexing import Indexing
from megaloom.torch.operators.layers import Layers
from megaloom.torch.operators.reductions import Reductions
from megaloom.torch.operators.views import Views
from megaloom.torch.terms import Read, Term
from megaloom.torch.values import Value

SIMPLE_REDUCTIONS = {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min"}


def handler_of(op: str) -> str:
    return "op_" + op.lstrip("_")


def is_lowered(op: str) -> bool:
    return op in {*RESHAPES, *ELEMENTWISE, *LOGICAL, *SIMPLE_REDUCTIONS} or hasattr(Operators, handler_of(op))


class Operators(Views, Indexing, Reductions, Layers):
    def lower(self, node: Node) -> Value | Sequence[Value | None]:
        op, given = op_of(node), list(arguments_of(node).values())
        if op in RESHAPES:
            return self.builder.reshaped(self._cast(node, given[0]), self.layout.shape(node))
        if op in ELEMENTWISE or op in LOGICAL:
            return self._elementwise(node, op, given)
        if op in SIMPLE_REDUCTIONS:
            asked = arguments_of(node)
            return self._reduce(
                self._cast(node, given[0]), asked.get("dim"), asked.get("keepdim"), SIMPLE_REDUCTIONS[op]
            )
        if not is_lowered(op):
            raise UnsupportedError("is not supported")
        result: Value | Sequence[Value | None] = getattr(self, handler_of(op))(node, *given)
        return result

    def _elementwise(self, node: Node, op: str, given: list[Any]) -> Value:
        dtype = dtype_of(node)
        function = LOGICAL[op] if dtype == torch.bool and op in LOGICAL else ELEMENTWISE.get(op)
        if function is None or (not dtype.is_floating_point and dtype != torch.bool and dtype.itemsize < 4):
            raise UnsupportedError(f"computes with integers of {dtype}")
        if not dtype.is_floating_point and any(isinstance(one, int) and abs(one) > MOST_INDICES for one in given):
            raise UnsupportedError(f"has an integer beyond {MOST_INDICES}, which float32 would round")
        places = [at for at, one in enumerate(given) if one is not None and not isinstance(one, str)]
        operands = [self.value(given[at]) for at in places]

        def term_of(*terms: Term) -> Term:
            by_place = dict(zip(places, terms, strict=True))
            return function(*(by_place.get(at, one) for at, one in enumerate(given)))

        result = self.builder.apply(term_of, *operands)
        if self.is_wide or scores_in(result.term):
            return result
        # A bias or a residual becomes a matmul's epilogue only as a node of its own.
        ops = [one.term.source.op for one in operands[:2] if isinstance(one.term, Read)]
        if op == "add" and len(ops) == 2 and {"linear", "matmul"}.intersection(ops):
            return self.builder.stored(result)
        return self.norms.recognised(result)

    def op_view_as_real(self, _: Node, product: Node) -> Value:
        """Only as RoPE has it: pairs of values times a table of complex numbers."""
        factors = product.all_input_nodes if op_of(product) == "mul" else []
        pairs = [one for one in factors if op_of(one) == "view_as_complex" and one not in self.constants]
        tables = [one for one in factors if one in self.constants]
        if len(pairs) != 1 or len(tables) != 1:
            raise UnsupportedError("takes complex numbers that are not pairs of values times a fixed table")
        parts = [
            arrays.sliced(self.builder, self.value(one), -1, half, 1)
            for one in (pairs[0].args[0], tables[0])
            for half in (0, 1)
        ]
        real = self.builder.apply(lambda x, y, cos, sin: x * cos - y * sin, *parts)
        imaginary = self.builder.apply(lambda x, y, cos, sin: x * sin + y * cos, *parts)
        return arrays.concatenated(self.builder, [real, imaginary], -1)
