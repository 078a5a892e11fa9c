"""Norms, matmuls and attention."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from megaloom.torch import arrays
from megaloom.torch.attention import scores_in, weights_of
from megaloom.torch.functions import equal, less_equal, where
from megaloom.torch.limits import BFLOAT16
from megaloom.torch.nodes import UnsupportedError, dtype_of
from megaloom.torch.operators.handlers import Handlers
from megaloom.torch.values import Value, has_tokens, own_dimension


class Layers(Handlers):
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
