"""Which dimensions of a program's inputs count its tokens."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sympy
import torch
from torch.fx import Node

from megaloom.torch.limits import MOST_TOKENS
from megaloom.torch.nodes import UnsupportedError, dtype_of, shape_of
from megaloom.torch.values import SEQUENCE, Dimension, Factor, own_dimension

# Of a sequence whose mask comes as an input: each token's row then has room for so many keys.
MOST_KEYS = 1024


@dataclass(frozen=True)
class Layout:
    axes: tuple[Factor, ...]  # the last runs along a sequence
    most: Mapping[str, int]
    inputs: Mapping[Node, tuple[str, ...]]  # the token axis of each dimension, or ""
    aliases: Mapping[Any, Any]  # for symbols that PyTorch has not found to be equal

    @property
    def longest(self) -> int:
        return self.most[SEQUENCE]

    def shortened(self, length: int) -> "Layout":
        return replace(self, most={**self.most, SEQUENCE: length})

    def shape(self, node: Node) -> list[Any]:
        return [size if isinstance(size, int) else size.xreplace(self.aliases) for size in shape_of(node)]

    def dimension(self, size: Any) -> Dimension | None:
        """For a size that no tensor has factored."""
        if isinstance(size, int):
            return own_dimension(size)
        return next(((axis,) for axis in self.axes if axis.size == size), None)

    def sizes(self, batch: int, length: int) -> dict[Any, int]:
        """A value for every symbol."""
        sizes = {size: length if name == SEQUENCE else batch for size, name in self.axes if not isinstance(size, int)}
        return sizes | {alias: sizes[symbol] for alias, symbol in self.aliases.items()}

    def extents(self) -> list[dict[str, Any]]:
        return [{"name": name, "size" if isinstance(size, int) else "max": self.most[name]} for size, name in self.axes]


def example_shape(node: Node) -> list[int]:
    return [(size.node.hint or 2) if isinstance(size, torch.SymInt) else size for size in node.meta["val"].shape]


def aliases_of(leader: Node, inputs: Sequence[Node]) -> dict[Any, Any]:
    """Takes a dynamic size of another input for the leader's that was equal in the example. The file enforces that."""
    sizes = list(enumerate(zip(shape_of(leader), example_shape(leader), strict=True)))
    aliases = {}
    for node in inputs:
        for index, (size, example) in enumerate(zip(shape_of(node), example_shape(node), strict=True)):
            if isinstance(size, int) or (size.is_Symbol and size in shape_of(leader)):
                continue
            twins = [
                (at != index, at, own) for at, (own, same) in sizes if same == example and not isinstance(own, int)
            ]
            if not size.is_Symbol or not twins:
                raise UnsupportedError(
                    f"takes '{node.name}', whose dimension {index} is dynamic and is none of those of '{leader.name}'. "
                    "Give both the same torch.export.Dim, or leave it static",
                    next(iter(node.users), None),
                )
            aliases[size] = min(twins)[2]
    return aliases


def token_dimensions(leader: Node) -> Iterator[tuple[int, ...]]:
    """The likeliest first. The last of each is the sequence."""
    shape = shape_of(leader)
    dynamic = {shape.index(size) for size in shape if not isinstance(size, int)}
    longer = [index for index, size in enumerate(shape) if size != 1 and (isinstance(size, int) or index in dynamic)]
    outer = [index for index in longer if index < len(shape) - 1 or not dtype_of(leader).is_floating_point]
    choices = [outer[:count] for count in range(min(len(outer), 3), -1, -1)]
    if len(shape) > 2:  # channels before tokens, as convolutions have them
        choices.insert(max(len(choices) - 2, 1), [index for index in longer if index in (0, len(shape) - 1)])
    for choice in choices:
        chosen = sorted(dynamic.union(choice))
        for sequence in reversed(chosen):
            yield *(index for index in chosen if index != sequence), sequence
    if not dynamic:
        yield ()


def axes_in(shape: list[Any], is_float: bool, axes: Mapping[int, Factor], care: int) -> tuple[str, ...]:
    """A guess, by their sizes, at where an input has the fixed token axes. With more care it finds fewer."""
    names = [
        next((name for own, name in axes.values() if own == size and not isinstance(own, int)), "") for size in shape
    ]
    for index, (size, name) in axes.items():
        if not isinstance(size, int) or care > (1 if name != SEQUENCE else 0) + 1:
            continue
        elsewhere = range(len(shape) - is_float) if care == 0 else ()
        for at in (index, *elsewhere):
            if at < len(shape) and shape[at] == size and not names[at]:
                names[at] = name
                break
    return tuple(names)


def layouts_of(inputs: Sequence[Node], ranges: Mapping[Any, Any]) -> Iterator[Layout]:
    """All that might do, the likeliest first. Any with which the program converts gives the right values."""
    leader = max(inputs, key=lambda node: (len(sympy.Tuple(*shape_of(node)).free_symbols), weight_of(node)))
    aliases = aliases_of(leader, inputs)
    tried = []
    for chosen, care in itertools.product(token_dimensions(leader), range(4)):
        names = [*(f"batch{index or ''}" for index in range(len(chosen) - 1)), SEQUENCE]
        axes = {index: Factor(shape_of(leader)[index], name) for index, name in zip(chosen, names, strict=False)}
        factors = tuple(axes.values()) or (Factor(1, SEQUENCE),)
        if math.prod(size for size, _ in factors if isinstance(size, int)) > MOST_TOKENS:
            continue
        most = {
            name: size
            if isinstance(size, int)
            else int(min(getattr(ranges.get(size), "upper", MOST_TOKENS), MOST_TOKENS))
            for size, name in factors
        }
        layout = Layout(factors, most, {}, aliases)
        found = {
            node: axes_in(layout.shape(node), dtype_of(node).is_floating_point, axes, 0 if node is leader else care)
            for node in inputs
        }
        layout = replace(layout, inputs=found)
        if any(own.count(SEQUENCE) > 1 for own in found.values()):
            layout = layout.shortened(min(layout.longest, MOST_KEYS))
        if layout not in tried:
            tried.append(layout)
            yield layout


def weight_of(node: Node) -> tuple[bool, int]:
    """How likely it is to be the main input: masks have dimensions of 1 inside, or two of one size at their end."""
    shape = example_shape(node)
    looks_like_mask = 1 in shape[1:] or (len(shape) > 1 and shape[-1] == shape[-2])
    return not looks_like_mask, math.prod(shape[:-1] if dtype_of(node).is_floating_point else shape)
