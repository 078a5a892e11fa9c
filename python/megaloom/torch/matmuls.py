"""Chooses how a product of matrices runs."""

import math
from dataclasses import replace

from megaloom.torch import arrays
from megaloom.torch.attention import Attention, is_weights, scores_of
from megaloom.torch.builder import MIXES_TOKENS, Builder
from megaloom.torch.limits import LARGEST_MATMUL
from megaloom.torch.nodes import UnsupportedError
from megaloom.torch.terms import Read, Term
from megaloom.torch.values import SEQUENCE, Value, has_tokens, is_sequence, own_dimension

# Up to so many rows of each token get a node each, which takes that row of all tokens at once.
MOST_SEPARATE_ROWS = 16
# Multiplications for each token, past which the tiles that take one token at a time are far slower than a library.
LARGEST_QUICK_MATMUL = 2**22
WIDEST_POOLED_PRODUCT = 2**16


class SlowError(UnsupportedError):
    """It could run, with this choice of token axes, but should not."""


class Matmuls:
    def __init__(self, builder: Builder, must_be_quick: bool) -> None:
        self.builder = builder
        self.attention = Attention(builder)
        self._must_be_quick = must_be_quick

    def product(self, left: Value, right: Value, bias: Value | None = None) -> Value:
        """By the rules of torch.matmul."""
        builder = self.builder
        if bias is not None and not (bias.is_fixed and bias.shape == right.shape[-1:] and self._projects(left, right)):
            return builder.apply(Term.__add__, self.product(left, right), bias)
        if right.rank == 1:
            return self.product(left, right.unsqueezed(1)).without(-1)
        if self._projects(left, right):
            return self._linear(left.with_rank(right.rank) if left.rank > 1 else left, right, bias)
        if left.rank == 1:
            return self.product(left.unsqueezed(0), right).without(-2)
        if is_weights(left):
            return self.attention.attend(left, right)
        if left.is_fixed and not right.is_fixed and not has_tokens(right.dimensions[-2]):
            return self.product(right.transposed(), left.transposed()).transposed()
        if left.shape[-1] == 1:
            return builder.apply(Term.__mul__, left, right)
        if has_tokens(left.dimensions[-1] + right.dimensions[-2]):
            terms = builder.apply(Term.__mul__, left.unsqueezed(-1), right.unsqueezed(-3))
            if terms.count(terms.own_places()) > WIDEST_POOLED_PRODUCT:
                raise UnsupportedError(MIXES_TOKENS)
            return arrays.reduced(builder, terms, [-2], "sum").without(-2)
        if is_sequence(left.dimensions[-2]) and is_sequence(right.dimensions[-1]):
            return scores_of(builder, left, right.transposed())
        return self._batched(left, right)

    def _projects(self, left: Value, right: Value) -> bool:
        """Whether it is rows times one weight."""
        is_matrix = right.rank > 1 and all(size == 1 for size in right.shape[:-2]) and right.shape[-2] != 1
        is_weight = right.is_fixed and not has_tokens(right.factors)
        return is_matrix and is_weight and not has_tokens(left.dimensions[-1]) and not left.is_fixed

    def _check_cost(self, multiplications: int, *operands: Value) -> None:
        if multiplications > LARGEST_MATMUL:
            raise UnsupportedError(f"makes more than {LARGEST_MATMUL} multiplications for each token")
        along = {one.factors[at].axis for one in operands for at in one.token_places()}
        is_repeated = SEQUENCE not in along and self.builder.layout.longest > 1  # by every token of a sequence
        if multiplications * (64 if is_repeated else 1) > LARGEST_QUICK_MATMUL and self._must_be_quick:
            raise SlowError("has large matrices for each token, which a library multiplies faster")

    def _linear(self, left: Value, right: Value, bias: Value | None) -> Value:
        builder = self.builder
        matrix = right.without(*range(right.rank - 2))
        left = builder.per_token(left)
        inner = left.places(-1)
        rows = left.own_places(but=inner)
        if rows:
            self._check_cost(left.count(rows) * math.prod(matrix.shape), left)
        operand = builder.array(left, *([rows] if rows else []), inner)
        shape = [*operand.shape[:-1], matrix.shape[1]]
        vectors = [] if bias is None else [builder.as_weight(bias)]
        if is_stored_as(matrix):  # as [inputs, outputs]
            source = builder.emit("matmul", [operand, builder.as_weight(matrix), *vectors], shape)
        else:
            source = builder.emit("linear", [operand, builder.as_weight(matrix.transposed()), *vectors], shape)
        result = left.without(-1).unsqueezed(-1).repeated(-1, own_dimension(matrix.shape[1]))
        return replace(result.holding(source, rows + result.places(-1)), is_wide=False)

    def _batched(self, left: Value, right: Value) -> Value:
        builder = self.builder
        left, right = builder.aligned([left, right], but=[-2, -1])
        batch = [at for at in left.places(*range(left.rank - 2)) if not left.factors[at].axis]
        count = left.count(batch)
        rows = [at for at in left.places(-2) if not left.factors[at].axis]
        if right.is_fixed and not rows and 1 < count <= MOST_SEPARATE_ROWS and left.shape[-1] >= 16:
            return self._by_heads(left, right, batch)

        whole = builder.apply(
            Term.__mul__, *(builder.stored(one) for one in (left.unsqueezed(-1), right.unsqueezed(-3)))
        )
        result = whole.without(-2)
        if builder.per_token(result).dimensions != result.dimensions:
            raise UnsupportedError(MIXES_TOKENS)
        left, right = (builder.stored(one) if not isinstance(one.term, Read) else one for one in (left, right))
        columns = [at for at in right.places(-1) if not right.factors[at].axis]
        shape = [count, left.count(rows), right.count(columns)]
        self._check_cost(math.prod(shape) * left.shape[-1], left, right)
        operands = [
            builder.array(left, batch, rows, left.places(-1)),
            builder.array(right, batch, right.places(-2), columns),
        ]
        order = [at for at, (_, axis) in enumerate(result.factors) if not axis]
        return result.holding(builder.emit("matmul", operands, shape), order)

    def _by_heads(self, left: Value, right: Value, batch: list[int]) -> Value:
        """Each head has a weight of its own."""
        outer = left.factors[: len(left.places(*range(left.rank - 2)))]
        at = batch[0]
        each = [
            replace(one, dimensions=(*((factor,) for factor in outer), *one.dimensions[-2:])) for one in (left, right)
        ]
        parts = []
        for head in range(outer[at].size):
            rows, weight = (one.sliced(at, head, 1) for one in each)
            steady = [index for index in range(len(outer)) if not any(map(weight.varies, weight.places(index)))]
            parts.append(self.product(rows, weight.without(*steady) if len(steady) == len(outer) else weight))
        joined = arrays.concatenated(self.builder, parts, at)
        return self.builder.reshaped(joined, left.shape[:-1] + right.shape[-1:])


def is_stored_as(matrix: Value) -> bool:
    read = matrix.term
    return (
        isinstance(read, Read)
        and read.source.shape == matrix.shape
        and read == Value.of(read.source, matrix.dimensions).term
    )
