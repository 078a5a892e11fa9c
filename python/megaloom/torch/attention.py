"""Attention, whether it is one operator or is written out.

Queries times keys is a value that reads a source of its own kind, which no node can store. Scales, masks, biases and
the softmax only add to its term. Multiplying that by the values emits one node, with the term as its `score`.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch

from megaloom.torch import arrays
from megaloom.torch.builder import MIXES_TOKENS, Builder
from megaloom.torch.limits import LARGEST_HEAD
from megaloom.torch.nodes import UnsupportedError
from megaloom.torch.terms import Call, Number, Read, Source, Term
from megaloom.torch.values import ROW, SEQUENCE, Value, elements_of, has_tokens, is_sequence, own_dimension

KEY = 2 * ROW  # the scores' stride along their keys
HIDDEN = -1e4  # a bias that leaves a key no weight


@dataclass(eq=False, kw_only=True)
class Scores(Source):
    queries: Value
    keys: Value


def scores_in(term: Term) -> list[Read]:
    return [read for read in term.reads if isinstance(read.source, Scores)]


def scores_of(builder: Builder, queries: Value, keys: Value) -> Value:
    """Both end with a sequence and a head's size."""
    queries, keys = builder.aligned([queries, keys], but=[-2, -1])
    blank = replace(queries, dimensions=(*queries.dimensions[:-1], keys.dimensions[-2]))
    *outer, _, _ = blank.factors
    if any(axis == SEQUENCE for _, axis in outer):
        raise UnsupportedError(MIXES_TOKENS)
    source = Scores("", [], "scores", queries=queries, keys=keys)
    return replace(blank, term=Read(source, 0, head_strides(blank)), is_wide=False)


def head_strides(scores: Value) -> tuple[int, ...]:
    outer = scores.factors[:-2]
    later = [math.prod(size for size, axis in outer[at + 1 :] if not axis) for at in range(len(outer))]
    return *(ROW if axis else stride for (_, axis), stride in zip(outer, later, strict=True)), ROW, KEY


def weights_of(scores: Value, index: int) -> Value:
    reads = scores_in(scores.term)
    if len(reads) > 1 or [reads[0].strides[at] for at in scores.places(index)] != [KEY] or scores.term.uses("softmax"):
        raise UnsupportedError("must run along the keys of one product of queries and keys")
    return replace(scores, term=Call("softmax", (scores.term,)))


def is_weights(value: Value) -> bool:
    return isinstance(value.term, Call) and value.term.function == "softmax"


def without_factor(term: Term) -> tuple[Term, float]:
    """What is left of a term once a positive factor is taken out, and that factor."""
    match term:
        case Call("mul", (inner, Number(factor)) | (Number(factor), inner)) if 1e-10 < factor < 1e10:
            pass
        case Call("div", (inner, Number(divisor))) if 1e-10 < divisor < 1e10:
            factor = 1 / divisor
        case _:
            return term, 1.0
    rest, more = without_factor(inner)
    return rest, factor * more


def scales_of(term: Term, scores: Read) -> set[float]:
    rest, factor = without_factor(term)
    if rest == scores:
        return {factor}
    return {scale for one in term.arguments for scale in scales_of(one, scores)} if isinstance(term, Call) else set()


def unscaled(term: Term, scores: Read) -> Term:
    if without_factor(term)[0] == scores:
        return scores
    return (
        Call(term.function, tuple(unscaled(one, scores) for one in term.arguments)) if isinstance(term, Call) else term
    )


def ceiling(term: Term) -> float:
    """About the largest that a score can be, beside the others of its row."""
    match term:
        case Number(value):
            return value
        case Call("add", parts):
            return sum(map(ceiling, parts))
        case Call("where", (_, *parts)) | Call("maximum", (*parts,)):
            return max(map(ceiling, parts))
        case Call("minimum", parts):
            return min(map(ceiling, parts))
    return 0


class Attention:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self._tables: dict[Read, tuple[Read, tuple[float, float] | None]] = {}

    def attend(self, weights: Value, values: Value, is_causal: bool = False) -> Value:
        builder = self.builder
        weights, values = builder.aligned([weights, values], but=[-2, -1])
        assert isinstance(weights.term, Call)
        [term], [scores] = weights.term.arguments, scores_in(weights.term)
        assert isinstance(scores.source, Scores)
        if not all(map(is_sequence, (*weights.dimensions[-2:], values.dimensions[-2]))):
            raise UnsupportedError(MIXES_TOKENS)
        if scores.strides != head_strides(weights) or scores.offset != 0:
            raise UnsupportedError("has heads that were sliced or reordered since their scores were made")

        scale = 1.0
        if len(scales := scales_of(term, scores)) == 1:
            scale, term = scales.pop(), unscaled(term, scores)
        parts = []
        for part in (scores.source.queries, scores.source.keys):
            rest, factor = without_factor(part.term)
            scale *= factor
            parts.append(builder.recast(replace(part, term=rest), [*weights.dimensions[:-1], part.dimensions[-1]]))
        size = -(-max(part.shape[-1] for part in (*parts, values)) // 8) * 8
        if size > LARGEST_HEAD:
            raise UnsupportedError(f"has heads of over {LARGEST_HEAD} values")
        queries, keys, padded = (self._padded(part, size) for part in (*parts, values))

        heads = [at for at, (_, axis) in enumerate(weights.factors) if not axis]
        shared = list(heads)  # adjacent heads share keys and values that were repeated
        while shared and not keys.varies(shared[-1]) and not padded.varies(shared[-1]):
            shared.pop()
        inputs = [
            builder.array(part, own, part.places(-1))
            for part, own in ((queries, heads), (keys, shared), (padded, shared))
        ]
        if not all(source.per_token for source in inputs):
            raise UnsupportedError("needs queries, keys and values that depend on the inputs")

        term, hides_future = self._simplified(weights, term)
        options: dict[str, Any] = {"causal": is_causal or hides_future}
        if not math.isclose(scale * scale * size, 1, rel_tol=1e-6):
            options["scale"] = scale
        if term != scores:
            masks = [read for read in term.reads if read != scores]
            operands = [self._operand(weights, read, heads) for read in masks]
            inputs += [source for source, _ in operands]
            options |= {"score": term.text([scores, *masks]), "reads": [way for _, way in operands]}
        source = builder.emit("attention", inputs, inputs[0].shape, **options)
        strides = [
            ROW if axis else size * stride for (_, axis), stride in zip(weights.factors, scores.strides, strict=True)
        ]
        result = Value((*weights.dimensions[:-1], own_dimension(size)), Read(source, 0, (*strides[:-1], 1)))
        return result.sliced(-1, 0, values.shape[-1])

    def _padded(self, part: Value, size: int) -> Value:
        part = self.builder.owned(part, -1) if has_tokens(part.dimensions[-1]) else part
        zeros = [arrays.filled(part, -1, size - part.shape[-1], 0)] if part.shape[-1] < size else []
        return self.builder.per_token(arrays.concatenated(self.builder, [part, *zeros], -1))

    def _simplified(self, weights: Value, term: Term) -> tuple[Term, bool]:
        """With short tables, and without those that only hide later tokens."""
        tables = {
            read: self._table(weights, read)
            for read in term.reads
            if read.source.tensor is not None and read.strides[-1] != 0
        }
        triangles = {read: pair for read, (_, pair) in tables.items() if pair}
        seen, hidden = (
            term.replaced({read: Number(pair[side]) for read, pair in triangles.items()}) for side in (0, 1)
        )
        # With another mask a whole row may be hidden by finite numbers, and PyTorch then attends to later tokens too.
        is_causal = bool(triangles and scores_in(seen)) and (
            ceiling(hidden) == -math.inf
            or (ceiling(hidden) <= HIDDEN and len(seen.reads) == 1 and ceiling(seen) > HIDDEN)
        )
        return (seen if is_causal else term).replaced({read: short for read, (short, _) in tables.items()}), is_causal

    def _table(self, weights: Value, read: Read) -> tuple[Read, tuple[float, float] | None]:
        """A read with the same values. Also its two, if one is for the keys up to the query and one for the rest."""
        if read not in self._tables:
            longest = self.builder.layout.longest
            sizes = [longest if axis else size for size, axis in weights.factors]
            table = elements_of(read, [size if stride else 1 for size, stride in zip(sizes, read.strides, strict=True)])
            read.source.is_wide = True  # a bias may be large, and only differences count
            self._tables[read] = read, None
            if read.strides[-2] != 0 and table[..., 1:, 1:].equal(table[..., :-1, :-1]):
                by_distance = torch.cat([table[..., 1:, 0].flip(-1), table[..., 0, :]], -1)
                source = self.builder.weight(read.source.name + ".by_distance", by_distance, is_wide=True)
                outer = zip(read.strides[:-2], by_distance.contiguous().stride(), strict=False)
                short = Read(source, longest - 1, (*(new if old else 0 for old, new in outer), -1, 1))
                past, future = by_distance[..., :longest].unique(), by_distance[..., longest:].unique()
                self._tables[read] = short, (float(past), float(future)) if len(past) == len(future) == 1 else None
        return self._tables[read]

    def _operand(self, weights: Value, read: Read, heads: list[int]) -> tuple[Source, str]:
        """What a score reads, and by which of its two tokens."""
        along_queries, along_keys = read.strides[-2:]
        if along_keys >= ROW and along_queries != 0:
            raise UnsupportedError("has a mask with its keys before its queries")
        varies = any(read.strides[at] for at in heads)
        shape = [weights.factors[at].size for at in heads if varies]
        strides = [read.strides[at] for at in heads if varies]
        way = "key" if along_keys >= ROW else "pair" if along_keys else "query"
        if way == "pair":
            shape, strides = [*shape, self.builder.layout.longest], [*strides, along_keys]
        return self.builder.view(read.source, shape, strides, read.offset, along_queries % ROW and along_queries), way
