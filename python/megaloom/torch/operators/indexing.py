"""Operators that take the elements that a tensor names."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Node

from megaloom.torch import arrays
from megaloom.torch.functions import less, where
from megaloom.torch.nodes import UnsupportedError, dtype_of
from megaloom.torch.operators.handlers import Handlers
from megaloom.torch.values import Value


class Indexing(Handlers):
    def op_embedding(self, _: Node, table: Node, ids: Node, *rest: Any) -> Value:
        return arrays.gathered(self.builder, self.value(table), self.value(ids))

    def op_index_select(self, node: Node, source: Node, index: int, ids: Node) -> Value:
        value = self.op_index(node, source, [None] * (index % len(self.layout.shape(source))) + [ids])
        return self.builder.reshaped(value, self.layout.shape(node))

    def _counts_along(self, ids: Node, size: Any) -> int | None:
        """If the ids are 0, 1, 2 and so on up to this size: their dimension that does so, counted from the end."""
        shape = self.layout.shape(ids)
        if ids not in self.constants or math.prod(shape) != size or (size != 1 and size not in shape):
            return None
        for batch, length in ((2, min(3, self.layout.longest)), (3, self.layout.longest)):
            found = self.constants.evaluate(ids, self.layout.sizes(batch, length)).flatten()
            if not found.equal(torch.arange(len(found), device="cpu").to(found)):
                return None
        return shape.index(size) - len(shape) if size != 1 else 0

    def op_index(self, node: Node, source: Node, indices: Sequence[Node | None]) -> Value:
        builder, value = self.builder, self.value(source)
        given = {index: ids for index, ids in enumerate(indices) if ids is not None}
        first, last = min(given), max(given)
        if len(given) <= last - first or any(dtype_of(ids).itemsize == 1 for ids in given.values()):
            raise UnsupportedError("indexes with a mask, or with tensors that are not next to each other")
        rank = max(len(self.layout.shape(ids)) for ids in given.values())
        counting = {index: self._counts_along(ids, value.shape[index]) for index, ids in given.items()}
        others = [index for index, along in counting.items() if along is None]
        taken = [along for along in counting.values() if along]
        is_tangled = len(others) > 1 or len(set(taken)) < len(taken)
        is_fixed = all(ids in self.constants and not self.constants.depends_on_sizes(ids) for ids in given.values())
        if is_fixed and (is_tangled or len(others) == len(given)):
            choices = [self.constants.evaluate(ids, {}) for ids in given.values()]
            return builder.reshaped(arrays.chosen_jointly(builder, value, first, choices), self.layout.shape(node))
        if is_tangled:
            raise UnsupportedError("indexes with several tensors that are not fixed and do not just count")
        if others:
            size = value.shape[others[0]]
            count = self.value(size) if isinstance(size, int) else self.length()
            ids = builder.apply(lambda x, n: where(less(x, 0), x + n, x), self.value(given[others[0]]), count)
            ids = replace(ids, is_wide=True)
            if len(given) == 1 and value.is_fixed:
                rows = arrays.gathered(
                    builder, value.permuted([first, *(at for at in range(value.rank) if at != first)]), ids
                )
                return rows.permuted([*range(rank, rank + first), *range(rank), *range(rank + first, rows.rank)])

        # Each dimension that is only counted through moves to where its ids have it.
        by_place = {along: index for index, along in counting.items() if along}
        middle = [value.dimensions[by_place[at]] if at in by_place else () for at in range(-rank, 0)]
        order = [*range(first), *(by_place[at] for at in sorted(by_place)), *range(last + 1, value.rank), *others]
        moved = value.permuted(order)
        after = moved.dimensions[first + len(by_place) :]
        moved = replace(moved, dimensions=(*moved.dimensions[:first], *middle, *after))
        if not others:
            return moved
        ids = replace(ids, dimensions=ids.dimensions + ((),) * len(after))
        return arrays.picked_by(builder, moved, -1, ids).without(-1)

    def op_gather(self, node: Node, source: Node, index: int, ids: Node, *_: Any) -> Value:
        value, choice = self.value(source), self.value(ids)
        index %= value.rank
        if any(value.shape[at] != choice.shape[at] for at in range(value.rank) if at != index):
            raise UnsupportedError("needs ids of the tensor's own size in the other dimensions")
        return arrays.picked_by(self.builder, value.unsqueezed(index), index + 1, choice.unsqueezed(index + 1)).without(
            index + 1
        )
