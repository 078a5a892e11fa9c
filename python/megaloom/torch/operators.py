"""What each of PyTorch's operators does to values. All others are decomposed into these, by PyTorch, or refused."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from megaloom.torch import arrays
from megaloom.torch.attention import scores_in, weights_of
from megaloom.torch.builder import Builder
from megaloom.torch.constants import Constants
from megaloom.torch.functions import (
    ELEMENTWISE,
    LOGICAL,
    equal,
    less,
    less_equal,
    magnitude,
    truncated,
    truth,
    where,
)
from megaloom.torch.limits import BFLOAT16, MOST_INDICES
from megaloom.torch.matmuls import Matmuls
from megaloom.torch.nodes import RESHAPES, UnsupportedError, arguments_of, dtype_of, is_tensor, op_of
from megaloom.torch.norms import Norms
from megaloom.torch.terms import Number, Read, Term, call
from megaloom.torch.values import Value, has_tokens, is_sequence, own_dimension

SIMPLE_REDUCTIONS = {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min"}


def handler_of(op: str) -> str:
    return "op_" + op.lstrip("_")


def is_lowered(op: str) -> bool:
    return op in {*RESHAPES, *ELEMENTWISE, *LOGICAL, *SIMPLE_REDUCTIONS} or hasattr(Operators, handler_of(op))


class Operators:
    """A handler takes its node, and then the operator's arguments in the order of its schema."""

    def __init__(
        self, builder: Builder, constants: Constants, value_of: Callable[[Any], Value], is_quick: bool
    ) -> None:
        self.builder, self.constants, self.value = builder, constants, value_of
        self.layout = builder.layout
        self.matmuls, self.norms = Matmuls(builder, is_quick), Norms(builder)
        self.is_wide = False  # of the node in hand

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

    def _cast(self, node: Node, source: Node) -> Value:
        value, before, after = self.value(source), dtype_of(source), dtype_of(node)
        if before != after and op_of(node) == "view":
            raise UnsupportedError(f"turns {before} into {after}")
        if before == after or after.is_floating_point or before == torch.bool:
            return value
        if after == torch.bool:
            return self.builder.apply(truth, value)
        if after.itemsize < 4:
            raise UnsupportedError(f"turns {before} into {after}, which could overflow")
        return self.builder.apply(truncated, value) if before.is_floating_point else value

    def _number(self, given: Any) -> Any:
        """An argument that must be known now."""
        if not isinstance(given, Node):
            return given
        if given not in self.constants or self.constants.depends_on_sizes(given):
            raise UnsupportedError("needs a fixed number where it has one that changes from step to step")
        return self.constants.evaluate(given, {})

    # Elementwise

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

    def op_copy(self, node: Node, target: Node, source: Node, *_: Any) -> Value:
        return self._expanded(self._cast(node, source), self.layout.shape(node))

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

    # Views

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

    # Indexing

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

    def length(self) -> Value:
        """Of a sequence."""
        counts = self.builder.apply(lambda position: position + 1, self.builder.positions(self.layout.axes[-1:]))
        return arrays.sliced(self.builder, replace(counts, is_wide=True), 0, -1, 1).without(0)

    # Reductions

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

    # Norms

    def _affine(self, value: Value, gain: Node | None, bias: Node | None) -> Value:
        return self.builder.apply(lambda x, a, b: x * a + b, value, self.value(gain or 1), self.value(bias or 0))

    def op_layer_norm(
        self, _: Node, source: Node, shape: list[int], gain: Any, bias: Any, epsilon: float, *rest: Any
    ) -> Value:
        if epsilon < BFLOAT16.tiny:
            raise UnsupportedError("needs an eps above 0")
        weights = [self.value(one) for one in (gain, bias) if one]
        is_usual = gain is not None and all(weight.is_fixed for weight in weights)
        result = arrays.normalized(
            self.builder, "layer_norm", self.value(source), range(-len(shape), 0), *weights * is_usual, epsilon=epsilon
        )
        return result if is_usual else self._affine(result, gain, bias)

    def op_rms_norm(self, _: Node, source: Node, shape: list[int], gain: Node | None, epsilon: float | None) -> Value:
        if epsilon is None:
            epsilon = torch.finfo(torch.promote_types(dtype_of(source), torch.float32)).eps
        if epsilon < BFLOAT16.tiny:
            raise UnsupportedError("needs an eps above 0")
        value = self.value(source)
        rows = self.builder.reshaped(value, [*value.shape[: -len(shape)], math.prod(value.shape[-len(shape) :])])
        plain = self.norms.rms_norm(self.builder.owned(rows, -1), None, epsilon)
        return self.norms.recognised(self._affine(self.builder.reshaped(plain, value.shape), gain, None))

    def op_native_group_norm(self, _: Node, source: Node, gain: Any, bias: Any, *given: Any) -> list[Value]:
        *sizes, groups, epsilon = given
        if epsilon < BFLOAT16.tiny:
            raise UnsupportedError("needs an eps above 0")
        builder, value = self.builder, self.value(source)
        rows = builder.reshaped(value, [value.shape[0], groups, value.shape[1] // groups, *value.shape[2:]])
        plain = builder.reshaped(
            arrays.normalized(builder, "layer_norm", rows, range(2, rows.rank), epsilon=epsilon), value.shape
        )
        return [self._affine(plain.transposed(1, -1), gain, bias).transposed(1, -1)]

    def op_native_batch_norm_legit_no_training(self, node: Node, source: Node, *given: Any) -> list[Value]:
        gain = self._number(given[0]) if given[0] else torch.ones(())
        bias = self._number(given[1]) if given[1] else torch.zeros(())
        mean, variance, epsilon = self._number(given[2]), self._number(given[3]), given[-1]
        scale = gain.double() / (variance.double() + epsilon).sqrt()
        value = self.value(source)

        def vector(name: str, tensor: Tensor) -> Value:
            weight = self.builder.weight(f"{self.builder.label}.{name}", tensor.float(), is_wide=True)
            return Value.of(weight, [own_dimension(len(tensor)), *[()] * (value.rank - 2)])

        return [
            self.builder.apply(
                lambda x, a, b: x * a + b, value, vector("scale", scale), vector("shift", bias - mean * scale)
            )
        ]

    # Matmuls

    def op_linear(self, _: Node, source: Node, weight: Node, bias: Node | None) -> Value:
        matrix = self.value(weight)
        right = matrix.transposed() if matrix.rank > 1 else matrix
        return self.matmuls.product(self.value(source), right, self.value(bias) if bias else None)

    def op_matmul(self, _: Node, left: Node, right: Node) -> Value:
        return self.matmuls.product(self.value(left), self.value(right))

    op_mm = op_bmm = op_matmul

    def op_addmm(self, _: Node, bias: Node, left: Node, right: Node, beta: float, alpha: float) -> Value:
        if beta == 1 and alpha == 1:
            return self.matmuls.product(self.value(left), self.value(right), self.value(bias))
        product = self.matmuls.product(self.value(left), self.value(right))
        return self.builder.apply(lambda x, b: x * alpha + (b * beta if beta else 0), product, self.value(bias))

    def op_scaled_dot_product_attention(self, _: Node, *given: Any) -> Value:
        apply = self.builder.apply
        queries, keys, values = map(self.value, given[:3])
        mask, _, is_causal, scale, shares_heads = given[3:]
        if shares_heads:
            keys, values = (
                one.repeated(-3, own_dimension(queries.shape[-3] // one.shape[-3])) for one in (keys, values)
            )
        factor = queries.shape[-1] ** -0.5 if scale is None else self._number(scale)
        scores = apply(lambda x: x * factor, self.matmuls.product(queries, keys.transposed()))
        if mask is not None:
            is_flag = dtype_of(mask) == torch.bool
            scores = apply(lambda x, own: where(own, x, -math.inf) if is_flag else x + own, scores, self.value(mask))
        if scores_in(scores.term):
            return self.matmuls.attention.attend(weights_of(scores, -1), values, is_causal)

        # Each token holds its own keys.
        if is_causal:
            places = (arrays.counted(self.builder, scores, index) for index in (-1, -2))
            scores = apply(lambda x, key, query: where(less_equal(key, query), x, -math.inf), scores, *places)
        weights = arrays.softmax(self.builder, replace(scores, is_wide=has_tokens(scores.dimensions[-1])), -1)
        if mask is not None:  # a query that sees no key gives zeros
            largest = arrays.reduced(self.builder, scores, [-1], "max")
            weights = apply(lambda x, best: where(equal(best, -math.inf), 0, x), weights, largest)
        return self.matmuls.product(weights, values)


def is_piece(node: Node) -> bool:
    """Whether it takes one of an operator's several results."""
    return node.target is operator.getitem


def is_complex(node: Node) -> bool:
    return is_tensor(node) and dtype_of(node).is_complex
