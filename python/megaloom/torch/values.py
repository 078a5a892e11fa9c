"""A PyTorch tensor as a term and its dimensions. Views and elementwise operators change only these, and emit nothing.

A dimension is a product of factors, each a token axis or a part of a token's own row. Along a token axis, a read has
one of three strides: ROW if it goes on to that token's row, 0 if it stays, and any other to pick from a table.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import sympy
import torch
from torch import Tensor

from megaloom.torch.terms import Read, Source, Term

ROW = 2**40
SEQUENCE = "tokens"  # the name of the last token axis


class Factor(NamedTuple):
    size: Any  # an int, or a token axis's symbol
    axis: str = ""


Dimension = tuple[Factor, ...]


def own_dimension(size: int) -> Dimension:
    return (Factor(size),) if size != 1 else ()


def size_of(factors: Iterable[Factor]) -> Any:
    return math.prod(factor.size for factor in factors)


def has_tokens(factors: Iterable[Factor]) -> bool:
    return any(factor.axis for factor in factors)


def is_sequence(dimension: Dimension) -> bool:
    return [factor.axis for factor in dimension] == [SEQUENCE]


def coalesced(factors: Iterable[Factor]) -> Dimension:
    result: list[Factor] = []
    for factor in factors:
        joins = result and not factor.axis and not result[-1].axis
        result.append(Factor(result.pop().size * factor.size) if joins else factor)
    return tuple(result)


def dealt(factors: Sequence[Factor], shape: Sequence[Any]) -> list[Dimension] | None:
    """The dimensions of a shape that holds these factors in their order, if it cuts no token axis apart."""
    pending, dimensions = list(factors), []
    for size in shape:
        taken = []
        while size != 1:
            factor = pending.pop(0)
            if not factor.axis:
                part = math.gcd(factor.size, int(sympy.sympify(size).as_coeff_Mul()[0]))
                pending[:0] = own_dimension(factor.size // part)
                factor = Factor(part)
            size = sympy.sympify(size) / factor.size
            if factor.size == 1 or sympy.denom(size) != 1 or (size != 1 and not pending):
                return None
            taken.append(factor)
        dimensions.append(tuple(taken))
    return dimensions


def common_factors(one: Dimension, other: Dimension) -> Dimension | None:
    """Of two equally long dimensions. A token axis of a fixed size may stand for a part of a row."""
    if not one or not other:
        return one or other
    for small, large in ((one, other), (other, one)):
        inner, outer = small[-1], large[-1]
        if inner == outer:
            rest: Dimension = ()
        elif not outer.axis and isinstance(inner.size, int) and outer.size % inner.size == 0:
            if outer.size == inner.size and not inner.axis:
                continue
            rest = own_dimension(outer.size // inner.size)
        else:
            continue
        common = common_factors(small[:-1], large[:-1] + rest)
        return None if common is None else (*common, inner)
    return None


def restrided(strides: Sequence[int], old: Sequence[Factor], new: Sequence[Factor]) -> tuple[int, ...] | None:
    """The strides that visit the same elements, if there are any."""
    runs: list[tuple[Factor, int]] = []  # of evenly spaced elements
    for factor, stride in zip(old, strides, strict=True):
        if stride < ROW and isinstance(factor.size, int):
            joins = runs and not runs[-1][0].axis and runs[-1][1] == stride * factor.size
            factor = Factor(factor.size * (runs.pop()[0].size if joins else 1))
        runs.append((factor, stride))
    result = []
    for factor in reversed(new):
        run, stride = runs.pop()
        if run.axis or not isinstance(factor.size, int):
            if run != factor:
                return None
        elif run.size % factor.size != 0 or (stride != 0 and factor.axis not in ("", SEQUENCE)):
            return None
        elif run.size > factor.size:
            runs.append((Factor(run.size // factor.size), stride * factor.size))
        result.append(stride)
    return tuple(reversed(result))


@dataclass(frozen=True)
class Value:
    dimensions: tuple[Dimension, ...]
    term: Term
    label: str = ""  # for the node that would store it
    is_wide: bool = False  # it would be stored as float32

    @staticmethod
    def of(source: Source, dimensions: Sequence[Dimension], strides: Sequence[int] | None = None) -> Value:
        """`strides` has one for each dimension, and is by default that of the source's order."""
        if strides is None:
            strides = [size_of(sum(dimensions[index + 1 :], ())) for index in range(len(dimensions))]
        each = [
            stride * size_of(factors[index + 1 :])
            for factors, stride in zip(dimensions, strides, strict=True)
            for index in range(len(factors))
        ]
        return Value(tuple(dimensions), Read(source, 0, tuple(each)), is_wide=source.is_wide)

    @property
    def rank(self) -> int:
        return len(self.dimensions)

    @cached_property
    def factors(self) -> Dimension:
        return sum(self.dimensions, ())

    @cached_property
    def shape(self) -> list[Any]:
        return [size_of(factors) for factors in self.dimensions]

    @property
    def is_fixed(self) -> bool:
        """Whether it is the same for every token of every step."""
        return all(read.source.tensor is not None for read in self.term.reads) and not self.token_places()

    def places(self, *dimensions: int) -> list[int]:
        """Where the factors of these dimensions lie among all."""
        starts = [len(sum(self.dimensions[: index % self.rank], ())) for index in dimensions]
        pairs = zip(starts, dimensions, strict=True)
        return [start + step for start, index in pairs for step in range(len(self.dimensions[index]))]

    def varies(self, place: int) -> bool:
        return any(read.strides[place] for read in self.term.reads)

    def own_places(self, but: Sequence[int] = ()) -> list[int]:
        """Those along which a token's row must be stored."""
        return [at for at, factor in enumerate(self.factors) if not factor.axis and at not in but and self.varies(at)]

    def token_places(self) -> list[int]:
        return [at for at, factor in enumerate(self.factors) if factor.axis and self.varies(at)]

    def count(self, places: Iterable[int]) -> Any:
        return size_of(self.factors[at] for at in places)

    def moved(self, dimensions: Iterable[Dimension], move: Callable[[Read], Read]) -> Value:
        term = self.term.replaced({read: move(read) for read in self.term.reads})
        return replace(self, dimensions=tuple(dimensions), term=term)

    def picked(self, dimensions: Iterable[Dimension], places: Sequence[int | None]) -> Value:
        """With the strides of these places. None is for a factor along which it stays the same."""
        return self.moved(
            dimensions,
            lambda read: replace(read, strides=tuple(0 if at is None else read.strides[at] for at in places)),
        )

    def holding(self, source: Source, order: Sequence[int]) -> Value:
        """The result of a node that has taken this value, and has stored these factors in this order."""
        strides = {at: self.count(order[index + 1 :]) for index, at in enumerate(order)}
        strides = dict.fromkeys(self.token_places(), ROW) | strides
        read = Read(source, 0, tuple(strides.get(at, 0) for at in range(len(self.factors))))
        return replace(self, term=read)

    def recast(self, dimensions: Sequence[Dimension]) -> Value | None:
        """The same elements in the same order, if no copy is needed for that."""
        new = sum(dimensions, ())
        if new == self.factors:
            return replace(self, dimensions=tuple(dimensions))
        strides = {read: restrided(read.strides, self.factors, new) for read in self.term.reads}
        if None in strides.values():
            return None
        return self.moved(dimensions, lambda read: replace(read, strides=strides[read] or ()))

    def with_dimension(self, index: int, factors: Dimension) -> list[Dimension]:
        return [factors if at == index % self.rank else own for at, own in enumerate(self.dimensions)]

    def permuted(self, order: Sequence[int]) -> Value:
        return self.picked([self.dimensions[index] for index in order], self.places(*order))

    def transposed(self, first: int = -2, second: int = -1) -> Value:
        order = list(range(self.rank))
        order[first], order[second] = order[second], order[first]
        return self.permuted(order)

    def unsqueezed(self, index: int) -> Value:
        index %= self.rank + 1
        return replace(self, dimensions=(*self.dimensions[:index], (), *self.dimensions[index:]))

    def with_rank(self, rank: int) -> Value:
        return replace(self, dimensions=((),) * (rank - self.rank) + self.dimensions)

    def without(self, *dimensions: int) -> Value:
        """Their first elements."""
        kept = [index for index in range(self.rank) if index not in {one % self.rank for one in dimensions}]
        return self.permuted(kept)

    def repeated(self, index: int, factors: Dimension, each: bool = True) -> Value:
        """Each element of a dimension so many times over, or else all of it."""
        index %= self.rank
        own = self.dimensions[index]
        at = len(sum(self.dimensions[: index + each], ()))
        places = [*range(at), *[None] * len(factors), *range(at, len(self.factors))]
        return self.picked(self.with_dimension(index, own + factors if each else factors + own), places)

    def broadcast(self, dimensions: Sequence[Dimension]) -> Value:
        value = self.with_rank(len(dimensions))
        for index, factors in enumerate(dimensions):
            value = value.repeated(index, factors) if factors and not value.dimensions[index] else value
        return value

    def sliced(self, index: int, start: int, count: int, step: int = 1) -> Value:
        """Of a dimension that is at most one factor."""
        if not self.dimensions[index]:
            return self
        [at] = self.places(index)

        def move(read: Read) -> Read:
            stride = read.strides[at]
            strides = (*read.strides[:at], *[stride * step] * (count > 1), *read.strides[at + 1 :])
            return Read(read.source, read.offset + start * stride, strides)

        return self.moved(self.with_dimension(index, own_dimension(count)), move)

    def tensor(self) -> Tensor:
        """Of a fixed value whose sizes are numbers."""
        sizes = [factor.size for factor in self.factors]
        elements = {read: elements_of(read, sizes) for read in self.term.reads}
        whole = elements[self.term] if isinstance(self.term, Read) else self.term.evaluate(elements)
        return whole.expand(sizes).reshape(self.shape)


def elements_of(read: Read, sizes: Sequence[int]) -> Tensor:
    """Of a weight."""
    assert read.source.tensor is not None
    flat = read.source.tensor.reshape(-1)
    backwards = [at for at, stride in enumerate(read.strides) if stride < 0]
    first = flat.storage_offset() + read.offset + sum(read.strides[at] * (sizes[at] - 1) for at in backwards)
    forwards = flat.as_strided(sizes, [abs(stride) for stride in read.strides], first)
    return torch.flip(forwards, backwards) if backwards else forwards
