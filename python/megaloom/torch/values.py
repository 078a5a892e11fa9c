"""How a PyTorch tensor's dimensions map to the token axes and the own axes of a graph file's value."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

from torch.fx import Node

from megaloom.torch.nodes import UnsupportedError


class Token(NamedTuple):
    """One of the axes that count tokens."""

    axis: int


# A dimension of PyTorch's is a product of these. The numbers, in order, are a token's own axes in the graph.
Factor = Token | int
# For each dimension, the token axes that it is made of; none for a fixed one.
Layout = list[tuple[Token, ...]]


@dataclass(frozen=True)
class Value:
    name: str
    factors: list[Factor]

    @property
    def own_shape(self) -> list[int]:
        return [factor for factor in self.factors if isinstance(factor, int)]


class Values(dict[Node, Value]):
    def __missing__(self, node: Node) -> Value:
        raise UnsupportedError("needs a tensor that depends on the inputs where it has a weight")


def shares_heads_in_order(queries: list[list[Factor]], keys: list[list[Factor]]) -> bool:
    """Given the dimensions that count sequences and heads, whether each key head serves adjacent query heads."""
    padding: list[list[Factor]] = [[1]] * (len(queries) - len(keys))
    pairs = list(itertools.dropwhile(lambda pair: pair[0] == pair[1], zip(queries, padding + keys, strict=False)))
    if not pairs:
        return len(keys) <= len(queries)
    # Keys may have fewer heads in one dimension, after any sequences that are folded into it, and none in later ones.
    ((*outer, heads), theirs), *later = pairs
    key_heads = math.prod(Value("", theirs[len(outer) :]).own_shape)
    divides = isinstance(heads, int) and theirs[: len(outer)] == outer and heads % key_heads == 0
    return divides and all(math.prod(Value("", inner).own_shape) == 1 for _, inner in later)
