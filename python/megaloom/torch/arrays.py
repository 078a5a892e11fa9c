"""Operators that rearrange or reduce values."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from megaloom.torch.builder import MIXES_TOKENS, Builder, type_of
from megaloom.torch.functions import equal, exp, log, where
from megaloom.torch.limits import MOST_OPERANDS, MOST_PARTS
from megaloom.torch.nodes import UnsupportedError
from megaloom.torch.terms import Call, Number, Read, Term
from megaloom.torch.values import SEQUENCE, Factor, Value, has_tokens, is_sequence, own_dimension


def filled(like: Value, index: int, size: int, number: float) -> Value:
    return Value(tuple(like.with_dimension(index, own_dimension(size))), Number(number))


def sliced(builder: Builder, value: Value, index: int, start: int, count: int, step: int = 1) -> Value:
    """Along a sequence it takes one token, and a negative start counts from the end."""
    if count == 1 and is_sequence(value.dimensions[index]):
        return pooled(builder, value, index, "token", index=start)
    value = builder.owned(value, index)
    return value.sliced(index, start % value.shape[index], count, step)


def chosen(builder: Builder, value: Value, index: int, choices: Sequence[int]) -> Value:
    """A dimension's elements in any order, as a few slices."""
    runs: list[list[int]] = []
    for choice in choices:
        continues = runs and (len(runs[-1]) == 1 or choice - runs[-1][-1] == runs[-1][1] - runs[-1][0])
        runs.append([*runs.pop(), choice] if continues else [choice])
    if len(runs) > MOST_PARTS:
        raise UnsupportedError(f"picks more than {MOST_PARTS} runs of evenly spaced elements")
    parts = [sliced(builder, value, index, run[0], len(run), run[1] - run[0] if run[1:] else 1) for run in runs]
    return concatenated(builder, parts, index)


def chosen_jointly(builder: Builder, value: Value, first: int, choices: Sequence[torch.Tensor]) -> Value:
    """Each tensor has the places in one dimension, from `first` on. Those dimensions become one."""
    places, end = choices[0], first + len(choices)
    for size, own in zip(value.shape[first + 1 : end], choices[1:], strict=True):
        if not isinstance(size, int):
            raise UnsupportedError(MIXES_TOKENS)
        places = places * size + own % size
    joined = builder.reshaped(value, [*value.shape[:first], math.prod(value.shape[first:end]), *value.shape[end:]])
    return chosen(builder, joined, first, places.flatten().tolist())


def picked_by(builder: Builder, value: Value, index: int, choice: Value) -> Value:
    """The element that the data choose. `choice` has the size 1 in that dimension, and so has the result."""
    only = builder.apply(
        lambda x, at, wanted: where(equal(at, wanted), x, 0), value, counted(builder, value, index), choice
    )
    return reduced(builder, replace(only, is_wide=value.is_wide), [index], "sum")


def counted(builder: Builder, like: Value, index: int) -> Value:
    """The index along a dimension, to broadcast with `like`."""
    positions = builder.positions(like.dimensions[index])
    return replace(positions, dimensions=positions.dimensions + ((),) * (like.rank - 1 - index % like.rank))


def concatenated(builder: Builder, parts: Sequence[Value], index: int) -> Value:
    if len(parts) == 1:
        return parts[0]
    if len(parts) > MOST_PARTS:
        return concatenated(builder, [concatenated(builder, parts[:MOST_PARTS], index), *parts[MOST_PARTS:]], index)
    index = index % parts[0].rank - parts[0].rank
    parts = [builder.owned(part, index) if has_tokens(part.dimensions[index]) else part for part in parts]
    is_wide = any(part.is_wide for part in parts)
    # Two halves stay a term, so that what RoPE does before and after joining them is one expression.
    if len(parts) == 2 and parts[0].shape == parts[1].shape:
        halves = [part.repeated(index, (Factor(2),), each=False) for part in builder.aligned(parts)]
        reads = {read for half in halves for read in half.term.reads}
        if len(reads) < MOST_OPERANDS or halves[0].term == halves[1].term:
            side = builder.weight("halves", torch.tensor([0.0, 1.0], device="cpu"), "halves")
            strides = tuple(int(at == halves[0].places(index)[0]) for at in range(len(halves[0].factors)))
            second = replace(halves[0], term=Read(side, 0, strides))
            return replace(builder.apply(where, second, halves[1], halves[0]), is_wide=is_wide)

    parts = builder.aligned([builder.per_token(part) for part in parts], but=[index])
    size = sum(part.shape[index] for part in parts)
    # It varies wherever any part does, and along the joined dimension.
    others = [part.without(index).unsqueezed(index).repeated(index, (Factor(size),)) for part in parts]
    everything = Call("add", tuple(part.term for part in others))
    whole = builder.per_token(replace(others[0], term=everything, label=builder.label, is_wide=is_wide))
    if whole.dimensions != others[0].dimensions:
        raise UnsupportedError(MIXES_TOKENS)
    [middle] = whole.places(index)
    before, after = ([at for at in whole.own_places() if test(at)] for test in (middle.__gt__, middle.__lt__))
    arrays = []
    for part in parts:
        own = part.places(index)
        arrays.append(builder.array(part, before, own, [at + len(own) - 1 for at in after]))
    shape = [whole.count(before), size, whole.count(after)]
    source = builder.emit("concatenate", arrays, shape, axis=-2, **type_of(whole))
    return whole.holding(source, [*before, middle, *after])


def pooled(builder: Builder, value: Value, dimension: int, kind: str, **keys: Any) -> Value:
    """Along the sequence, which is a factor of this dimension. All but a cumsum leave it the size 1."""
    value = builder.per_token(value)
    along = [at for at in value.places(dimension) if value.factors[at].axis == SEQUENCE]
    if not along or any(value.factors[at].axis == SEQUENCE and at not in along for at in value.token_places()):
        raise UnsupportedError(MIXES_TOKENS)
    order = value.own_places()
    is_wide = value.is_wide or kind == "cumsum" and value.count(order) == 1  # as positions from a mask are
    value = replace(value, is_wide=is_wide)
    source = builder.emit(
        "pool", [builder.array(value, order)], [value.count(order)], kind=kind, **keys, **type_of(value)
    )
    if kind != "cumsum":
        return value.holding(source, order).without(dimension).unsqueezed(dimension % value.rank)
    return replace(
        value, term=value.term + counted(builder, value, dimension).broadcast(value.dimensions).term
    ).holding(source, order)


def reduced(builder: Builder, value: Value, dimensions: Sequence[int], kind: str) -> Value:
    """Those dimensions get the size 1."""
    dimensions = sorted({index % value.rank for index in dimensions})
    if kind != "sum":  # nothing changes where all elements are equal
        for index in dimensions:
            if not any(map(value.varies, value.places(index))):
                value = value.without(index).unsqueezed(index)
    value = builder.per_token(value)
    places = value.places(*dimensions)
    if any(value.factors[at].axis not in ("", SEQUENCE) for at in places):
        raise UnsupportedError("works across sequences")
    if inner := [at for at in places if not value.factors[at].axis]:
        outer = value.own_places(but=inner)
        operand = builder.array(value, outer, inner)
        value = value.holding(builder.emit(kind, [operand], [value.count(outer)], **type_of(value)), outer)
    for index in dimensions:
        value = pooled(builder, value, index, kind) if has_tokens(value.dimensions[index]) else value
        value = value.without(index).unsqueezed(index)
    return value


def normalized(
    builder: Builder, op: str, value: Value, dimensions: Sequence[int], *weights: Value, **keys: Any
) -> Value:
    """By an operator that works along the last axis."""
    for index in dimensions:
        value = builder.owned(value, index) if has_tokens(value.dimensions[index]) else value
    value = builder.per_token(value)
    inner = value.places(*dimensions)
    outer = value.own_places(but=inner)
    operand = builder.array(value, *([outer] if outer else []), inner)
    vectors = [builder.as_weight(builder.reshaped(weight, [math.prod(weight.shape)])) for weight in weights]
    label = vectors[0].name.removesuffix(".weight") if vectors and vectors[0].name.endswith(".weight") else ""
    source = builder.emit(op, [operand, *vectors], operand.shape, label, **keys)
    return value.holding(source, outer + inner)


def softmax(builder: Builder, value: Value, index: int, is_log: bool = False) -> Value:
    if not is_sequence(value.dimensions[index]):
        return normalized(builder, "log_softmax" if is_log else "softmax", value, [index])
    value = builder.stored(replace(value, is_wide=True))
    below = builder.apply(Term.__sub__, value, pooled(builder, value, index, "max"))
    total = pooled(builder, replace(builder.apply(exp, below), is_wide=True), index, "sum")
    return builder.apply(lambda x, whole: x - log(whole) if is_log else exp(x) / whole, below, total)


def gathered(builder: Builder, table: Value, ids: Value) -> Value:
    """Rows of a fixed table."""
    if not table.is_fixed:
        raise UnsupportedError("indexes a tensor that depends on the inputs")
    width = math.prod(table.shape[1:])
    ids = builder.per_token(replace(ids, is_wide=True))
    order = ids.own_places()
    operand = builder.array(ids, *([order] if order else []))
    if not operand.per_token or (order and width > 4096):
        raise UnsupportedError("needs ids that depend on the token, and with several for each, rows of at most 4096")
    matrix = builder.as_weight(builder.reshaped(table, [table.shape[0], width]))
    source = builder.emit("gather", [matrix, operand], [*operand.shape, width])
    rows = ids.unsqueezed(-1).repeated(-1, own_dimension(width))
    result = replace(rows.holding(source, order + rows.places(-1)), is_wide=False)
    return builder.reshaped(result, ids.shape + table.shape[1:])
