"""Operators that only move elements: views, slices, joins and writes to a slice."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Node

from megaloom.torch import arrays
from megaloom.torch.functions import where
from megaloom.torch.nodes import UnsupportedError
from megaloom.torch.operators.handlers import Handlers
from megaloom.torch.values import Value, own_dimension


class Views(Handlers):
    def op_copy(self, node: Node, target: Node, source: Node, *_: Any) -> Value:
        return self._expanded(self._cast(node, source), self.layout.shape(node))

    def _expanded(self, value: Value, shape: Sequence[Any]) -> Value:
        value = value.with_rank(len(shape))
        dimensions = [own or self.layout.dimension(size) for own, size in zip(value.dimensions, shape, strict=True)]
        if None in dimensions:
            raise UnsupportedError("makes a dynamic dimension that counts no tokens")
        return value.broadcast([factors or () for factors in dimensions])

    def op_expand(self, node: Node, source: Node, *_: Any) -> Value:
        return self._expanded(self.value(source), self.layout.shape(node))

    def op_full(self, node: Node, _: Any, number: Any, *rest: Any) -> Value:
        return self._expanded(self.value(number), self.layout.shape(node))

    op_full_like = op_full

    def op_scalar_tensor(self, _: Node, number: Any, *rest: Any) -> Value:
        return self.value(number)

    def op_repeat(self, node: Node, source: Node, counts: Sequence[Any]) -> Value:
        shape = self.layout.shape(node)
        value = self.value(source).with_rank(len(shape))
        for index, size in enumerate(shape):
            times = size / value.shape[index]
            factors = self.layout.dimension(times if getattr(times, "free_symbols", None) else int(times))
            if factors is None:
                raise UnsupportedError("makes a dynamic dimension that counts no tokens")
            value = value.repeated(index, factors, each=False)
        return value

    def op_permute(self, _: Node, source: Node, order: Sequence[int]) -> Value:
        return self.value(source).permuted(order)

    def op_flip(self, _: Node, source: Node, dimensions: Sequence[int]) -> Value:
        value = self.value(source)
        for index in dimensions:
            value = self.builder.owned(value, index)
            value = value.sliced(index, value.shape[index] - 1, value.shape[index], -1)
        return value

    def op_slice(self, node: Node, source: Node, index: int, start: Any, end: Any, step: int) -> Value:
        value, count = self.value(source), self.layout.shape(node)[index]
        if count == value.shape[index]:
            return value
        if not isinstance(count, int):
            raise UnsupportedError("takes a part of a dynamic dimension, or one of a dynamic size")
        start = self._place(start or 0, value.shape[index])
        return arrays.sliced(self.builder, value, index, start, count, step)

    def _place(self, given: Any, size: Any) -> int:
        """In a dynamic dimension, a place that depends on its size is negative."""
        if isinstance(given, Node) and isinstance(number := given.meta["val"], torch.SymInt):
            if (from_end := number.node.expr.xreplace(self.layout.aliases) - size).is_number:
                return int(from_end)
        place: int = self._number(given)
        return max(place, -size) if isinstance(size, int) else place

    def op_select(self, _: Node, source: Node, index: int, place: Any) -> Value:
        value = self.value(source)
        return arrays.sliced(self.builder, value, index, self._place(place, value.shape[index]), 1).without(index)

    def op_split_with_sizes(self, _: Node, source: Node, sizes: Sequence[Any], index: int) -> list[Value | None]:
        value, counts = self.value(source), [self._number(size) for size in sizes]
        return [
            arrays.sliced(self.builder, value, index, sum(counts[:at]), count) if count else None
            for at, count in enumerate(counts)
        ]

    def op_cat(self, _: Node, parts: Sequence[Node], index: int) -> Value:
        return arrays.concatenated(
            self.builder, [self.value(one) for one in parts if 0 not in self.layout.shape(one)], index
        )

    def op_constant_pad_nd(self, _: Node, source: Node, amounts: Sequence[Any], number: float) -> Value:
        value, amounts = self.value(source), [self._number(amount) for amount in amounts]
        for back, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
            index = -1 - back
            if min(before, after) < 0:
                count = self.builder.owned(value, index).shape[index] + min(before, 0) + min(after, 0)
                value = arrays.sliced(self.builder, value, index, max(-before, 0), count)
            sides = [[arrays.filled(value, index, size, number)] if size > 0 else [] for size in (before, after)]
            value = arrays.concatenated(self.builder, [*sides[0], value, *sides[1]], index)
        return value

    def op_slice_scatter(self, _: Node, base: Node, part: Node, index: int, start: Any, end: Any, step: int) -> Value:
        return self._scattered(self.value(base), self.value(part), index, self._number(start) or 0, step)

    def op_select_scatter(self, _: Node, base: Node, part: Node, index: int, place: Any) -> Value:
        whole = self.value(base)
        return self._scattered(whole, self.value(part).unsqueezed(index % whole.rank), index, self._number(place), 1)

    def _scattered(self, base: Value, part: Value, index: int, start: int, step: int) -> Value:
        if part.shape == base.shape:
            return part
        base = self.builder.owned(base, index)
        size, count = base.shape[index], part.shape[index]
        start = max(start, -size) % size
        if count * step == size and start < step:
            marks = torch.arange(step, device="cpu") == start
            side = Value.of(self.builder.weight("marks", marks, ("marks", step, start)), [own_dimension(step)])
            side = side.repeated(0, own_dimension(count), each=False)
            side = replace(side, dimensions=side.dimensions + ((),) * (base.rank - 1 - index % base.rank))
            return self.builder.apply(where, side, part.repeated(index, own_dimension(step)), base)
        if step != 1:
            raise UnsupportedError("writes with a step to a part of a dimension")
        sides = [
            [base.sliced(index, first, length)] if length else []
            for first, length in ((0, start), (start + count, size - start - count))
        ]
        return arrays.concatenated(self.builder, [*sides[0], part, *sides[1]], index)
