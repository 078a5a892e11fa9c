"""Operators that reduce or scan a dimension."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch.fx import Node

from megaloom.torch import arrays
from megaloom.torch.attention import scores_in, weights_of
from megaloom.torch.functions import ELEMENTWISE, equal, magnitude, truth, where
from megaloom.torch.limits import MOST_INDICES
from megaloom.torch.nodes import UnsupportedError, dtype_of, op_of
from megaloom.torch.operators.handlers import Handlers
from megaloom.torch.terms import Number, Term, call
from megaloom.torch.values import Value, is_sequence


class Reductions(Handlers):
    def _reduce(self, value: Value, dimensions: int | Sequence[int] | None, keeps: Any, kind: str) -> Value:
        if value.rank == 0:
            return value
        chosen = [dimensions] if isinstance(dimensions, int) else dimensions or range(value.rank)
        result = arrays.reduced(self.builder, replace(value, is_wide=self.is_wide), chosen, kind)
        if [index % value.rank for index in chosen] == [value.rank - 1]:
            self.norms.note(value, result, kind)
        return result if keeps else result.without(*chosen)

    def op_any(self, _: Node, source: Node, dimensions: Any = None, keeps: bool = False) -> Value:
        return self._reduce(self.builder.apply(truth, self.value(source)), dimensions, keeps, "max")

    def op_max(self, node: Node, source: Node, *given: Any, kind: str = "max") -> Value | list[Value]:
        if len(given) == 1:
            return self.builder.apply(ELEMENTWISE[kind + "imum"], self.value(source), self.value(given[0]))
        self.is_wide |= not dtype_of(source).is_floating_point
        if not given:
            return self._reduce(self.value(source), None, False, kind)
        index, keeps = given
        # The extreme must compare as equal with the element that it came from.
        value = self.builder.stored(self.value(source))
        self.is_wide |= any(read.source.is_wide for read in value.term.reads)
        extreme = self._reduce(value, index, True, kind)
        results = [extreme if keeps else extreme.without(index)]
        if op_of(node).startswith("arg") or any(user.args[1:] == (1,) and user.users for user in node.users):
            places = self.builder.apply(
                lambda x, best, at: where(equal(x, best), at, where(equal(x, x), MOST_INDICES, at)),
                value,
                extreme,
                arrays.counted(self.builder, value, index),
            )
            self.is_wide = True
            results.append(self._reduce(replace(places, is_wide=True), index, keeps, "min"))
        return results

    def op_min(self, node: Node, source: Node, *given: Any) -> Value | list[Value]:
        return self.op_max(node, source, *given, kind="min")

    def op_argmax(self, node: Node, source: Node, index: int | None, keeps: bool, kind: str = "max") -> Value:
        if index is None:
            raise UnsupportedError("needs a dimension")
        self.is_wide = False
        results = self.op_max(node, source, index, keeps, kind=kind)
        assert isinstance(results, list)
        return results[1]

    def op_argmin(self, node: Node, source: Node, index: int | None, keeps: bool) -> Value:
        return self.op_argmax(node, source, index, keeps, "min")

    def op_var(self, _: Node, source: Node, dimensions: Any, correction: float | None, keeps: bool) -> Value:
        value = self.builder.stored(self.value(source))
        centred = self.norms.recognised(
            self.builder.apply(Term.__sub__, value, self._reduce(value, dimensions, True, "mean"))
        )
        squares = self._reduce(self.builder.apply(lambda x: x * x, centred), dimensions, keeps, "mean")
        if correction == 0:
            return squares
        sizes = [value.shape[index] for index in dimensions or range(value.rank)]
        length = Value((), Number(1)) if all(isinstance(size, int) for size in sizes) else self.length()
        count, less_by = (
            math.prod(size for size in sizes if isinstance(size, int)),
            1 if correction is None else correction,
        )
        return self.builder.apply(lambda x, n: x * (n * count / call("relu", n * count - less_by)), squares, length)

    def op_linalg_vector_norm(
        self, _: Node, source: Node, order: float, dimensions: Any, keeps: bool, *rest: Any
    ) -> Value:
        apply, value = self.builder.apply, self.value(source)
        if math.isinf(order):
            return self._reduce(apply(magnitude, value), dimensions, keeps, "max" if order > 0 else "min")
        if order == 0:
            return self._reduce(apply(truth, value), dimensions, keeps, "sum")
        powers = apply(lambda x: call("pow", x if order == 2 else magnitude(x), order), value)
        return apply(lambda x: call("pow", x, 1 / order), self._reduce(powers, dimensions, keeps, "sum"))

    def op_cumsum(self, node: Node, source: Node, index: int, *_: Any) -> Value:
        value = self._cast(node, source)
        if value.rank == 0 or value.shape[index] == 1:
            return value
        if not is_sequence(value.dimensions[index]):
            raise UnsupportedError("is supported only along a sequence")
        return arrays.pooled(self.builder, replace(value, is_wide=self.is_wide), index, "cumsum")

    def op_softmax(self, _: Node, source: Node, index: int, *rest: Any) -> Value:
        value = self.value(source)
        return weights_of(value, index) if scores_in(value.term) else arrays.softmax(self.builder, value, index)

    def op_log_softmax(self, _: Node, source: Node, index: int, *rest: Any) -> Value:
        return arrays.softmax(self.builder, self.value(source), index, is_log=True)
