"""Collects a graph file's nodes and weights. Values become nodes here, when an operator needs them stored."""

import json
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from megaloom.torch.layouts import Layout
from megaloom.torch.limits import MOST_AXES, MOST_INDICES, MOST_ITEMS, NAME, WIDEST_ROW, WIDEST_ROWS
from megaloom.torch.nodes import UnsupportedError, within_bfloat16
from megaloom.torch.terms import Read, Source, Term
from megaloom.torch.values import (
    ROW,
    Dimension,
    Factor,
    Value,
    coalesced,
    common_factors,
    dealt,
    own_dimension,
    restrided,
)

# They compute nothing.
VIEWS = {"reshape", "view", "at_position"}
MIXES_TOKENS = "mixes tokens, which only attention and pooling along a sequence may"


class Builder:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.label = ""  # for the operator in hand
        self.token_axes = [axis for _, axis in layout.axes]
        self._nodes: dict[Source, tuple[dict[str, Any], Sequence[Source]]] = {}
        self._known: dict[object, Source] = {}
        self._names: set[str] = set()
        self._width = 0

    def fresh_name(self, wish: str) -> str:
        stem = (
            wish if NAME.fullmatch(wish) and len(wish) < 190 else re.sub(r"[^\w.]", "_", wish, flags=re.A)[-180:] + "_"
        )
        numbered = (f"{stem}-{number}" if number else stem for number in range(len(self._names) + 1))
        name = next(name for name in numbered if name not in self._names)
        self._names.add(name)
        return name

    def check_shape(self, shape: Sequence[int]) -> None:
        if len(self.token_axes) + len(shape) > MOST_AXES or math.prod(shape) > WIDEST_ROW:
            raise UnsupportedError(
                f"needs the shape {[*self.token_axes, *shape]}, and a tensor may have at most {MOST_AXES} "
                f"dimensions and {WIDEST_ROW} values for each token"
            )

    def weight(self, name: str, tensor: Tensor, key: object = None, is_wide: bool = False) -> Source:
        """Those with the same key are one."""
        if key is None or key not in self._known:
            if tensor.dim() > MOST_AXES or max(tensor.shape, default=1) > WIDEST_ROW:
                raise UnsupportedError(
                    f"has a weight with over {MOST_AXES} dimensions, or one longer than {WIDEST_ROW}"
                )
            if not tensor.is_floating_point() and tensor.double().abs().max() > MOST_INDICES:
                raise UnsupportedError(f"has an integer beyond {MOST_INDICES}, which float32 would round")
            self._known[key] = Source(self.fresh_name(name), list(tensor.shape), "", False, tensor.contiguous())
        self._known[key].is_wide |= is_wide or not tensor.is_floating_point()
        return self._known[key]

    def as_weight(self, value: Value) -> Source:
        """A parameter keeps its name and its shape, so that the module's own checkpoint loads."""
        read = value.term
        if isinstance(read, Read) and read.source.shape == value.shape:
            if value.term == Value.of(read.source, value.dimensions).term:
                return read.source
        name = read.reads[0].source.name if read.reads else self.label
        return self.weight(name, value.tensor(), (value.dimensions, read))

    def positions(self, factors: Dimension) -> Value:
        """0, 1, 2 and so on."""
        if any(axis for _, axis in factors) and factors != self.layout.axes[-1:]:
            raise UnsupportedError(MIXES_TOKENS)
        count = math.prod(self.layout.longest if axis else size for size, axis in factors)
        source = self.weight("positions", torch.arange(count, device="cpu"), ("positions", count))
        return Value.of(source, [factors], [1])

    def emit(self, op: str, inputs: Sequence[Source], result: Sequence[int], label: str = "", **keys: Any) -> Source:
        """Equal nodes are one."""
        identity = (op, *inputs, json.dumps(keys))
        if identity not in self._known:
            per_token = op in ("at_position", "pool") or any(source.per_token for source in inputs)
            if per_token or op not in VIEWS:
                self.check_shape(result)
            # A bias or a gain makes a result of its own.
            self._width += 0 if op in VIEWS else math.prod(result) * (len(inputs) if op != "elementwise" else 1)
            if self._width > WIDEST_ROWS or len(self._nodes) >= MOST_ITEMS:
                raise UnsupportedError(
                    f"is past what a graph file holds: {MOST_ITEMS} nodes, and {WIDEST_ROWS} values for each token"
                )
            name = self.fresh_name(label or self.label)
            source = self._known[identity] = Source(name, list(result), op, per_token, is_wide="type" in keys)
            self._nodes[source] = {"name": name, "op": op, "inputs": [one.name for one in inputs], **keys}, inputs
        return self._known[identity]

    def view(
        self, source: Source, shape: list[int], strides: Sequence[int], offset: int, by_position: int = 0
    ) -> Source:
        label = source.name + ":view"
        if by_position:
            table = self.view(source, [self.layout.longest, *shape], [by_position, *strides], offset)
            return self.emit("at_position", [table], shape, label)
        whole = [*(self.token_axes if source.per_token else []), *shape]
        in_order = all(size == 1 or strides[at] == math.prod(shape[at + 1 :]) for at, size in enumerate(shape))
        if in_order and offset == 0 and math.prod(shape) == math.prod(source.shape):
            return source if shape == source.shape else self.emit("reshape", [source], shape, label, shape=whole)
        return self.emit("view", [source], shape, label, shape=whole, strides=list(strides), offset=offset)

    def _view_of(self, value: Value, read: Read, groups: Sequence[Sequence[int]]) -> Source | None:
        """With an axis for each group of factors, if each is evenly spaced."""
        strides = [stride_along(value, read, group) for group in groups]
        if None in strides:
            return None
        by_position = sum(read.strides[at] % ROW and read.strides[at] for at in value.token_places())
        shape = [value.count(group) for group in groups]
        return self.view(read.source, shape, [stride or 0 for stride in strides], read.offset, by_position)

    def per_token(self, value: Value) -> Value:
        """It must vary along each token axis only once. A table's axis of a fixed size can be a part of a row."""
        places = value.token_places()
        if any(read.source.op == "scores" for read in value.term.reads):
            raise UnsupportedError(
                "uses the scores of an attention, which may only be changed one by one, go through a softmax and be "
                "multiplied by the values"
            )
        if len({value.factors[at].axis for at in places}) == len(places):
            return value
        for index in reversed(range(value.rank)):
            if value.dimensions[index] == self.layout.axes[-1:] and isinstance(value.shape[index], int):
                if own := value.recast(value.with_dimension(index, own_dimension(value.shape[index]))):
                    return self.per_token(own)
        raise UnsupportedError(MIXES_TOKENS)

    def _compute(self, value: Value, order: Sequence[int]) -> Value:
        reads = value.term.reads or [Read(self.weight("zero", torch.zeros(()), "zero"), 0, (0,) * len(value.factors))]
        groups: list[list[int]] = []
        for at in order:
            joins = groups and all(stride_along(value, read, [*groups[-1], at]) is not None for read in reads)
            groups.append([*groups.pop(), at] if joins else [at])
        operands = [view for read in reads if (view := self._view_of(value, read, groups))]
        keys = {"expression": value.term.text(reads), **type_of(value)}
        shape = [value.count(group) for group in groups]
        return value.holding(self.emit("elementwise", operands, shape, value.label, **keys), order)

    def stored(self, value: Value) -> Value:
        """As one read, of a row that is in order."""
        value = self.per_token(value)
        if isinstance(value.term, Read) and value.holding(value.term.source, value.own_places()).term == value.term:
            return value
        return self._compute(value, value.own_places())

    def array(self, value: Value, *groups: Sequence[int]) -> Source:
        """For a node to take, with an axis for each group of factors. The value must have come from `per_token`."""
        if isinstance(value.term, Read) and (view := self._view_of(value, value.term, groups)):
            return view
        return self.array(self._compute(value, [at for group in groups for at in group]), *groups)

    def recast(self, value: Value, dimensions: Sequence[Dimension]) -> Value:
        if same := value.recast(dimensions):
            return same
        value = self.per_token(value)
        every = [at for at, factor in enumerate(value.factors) if not factor.axis]
        if copy := self.stored(value).recast(dimensions) or self._compute(value, every).recast(dimensions):
            return copy
        raise UnsupportedError(MIXES_TOKENS)

    def owned(self, value: Value, index: int) -> Value:
        """With this dimension as one factor of a token's row."""
        if not isinstance(value.shape[index], int):
            raise UnsupportedError("works along a dynamic dimension, which only attention and pooling may")
        return self.recast(value, value.with_dimension(index, own_dimension(value.shape[index])))

    def reshaped(self, value: Value, shape: Sequence[Any]) -> Value:
        fixed = [Factor(size) if isinstance(size, int) else Factor(size, axis) for size, axis in value.factors]
        for factors in (value.factors, coalesced(value.factors), coalesced(fixed)):
            if (dimensions := dealt(factors, shape)) is not None:
                return self.recast(value, dimensions)
        raise UnsupportedError("cuts a dynamic dimension apart")

    def aligned(self, values: Sequence[Value], but: Sequence[int] = ()) -> list[Value]:
        """Broadcast to the same factors, in all but some dimensions, which count from the end."""
        rank = max(value.rank for value in values)
        values = [value.with_rank(rank) for value in values]
        for index in set(range(-rank, 0)).difference(but):
            factors = shared_factors([value.dimensions[index] for value in values])
            values = [
                self.recast(value, value.with_dimension(index, factors))
                if value.dimensions[index]
                else value.repeated(index, factors)
                for value in values
            ]
        return values

    def apply(self, function: Callable[..., Term], *operands: Value) -> Value:
        """Elementwise. Operands are stored only if the whole would be too much for one node."""
        pending = list(operands)
        while True:
            values = self.aligned(pending)
            term = function(*(value.term for value in values))
            if term.fits_a_node():
                return Value(values[0].dimensions, term, self.label)
            largest = max(range(len(pending)), key=lambda at: pending[at].term.depth)
            if pending[largest].term.depth == 0:
                raise UnsupportedError("is too much for one node's expression")
            pending[largest] = self.stored(pending[largest])

    def finish(self, outputs: Sequence[Source]) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """The file's weights and nodes, as far as the outputs need them, and the weights' tensors."""
        needed = dict.fromkeys(outputs)
        for source, (_, inputs) in reversed(self._nodes.items()):
            needed |= dict.fromkeys(inputs if source in needed else ())
        entries, tensors = [], {}
        for source in reversed(needed):
            if source.tensor is None:
                continue
            keeps_type = source.tensor.dtype in (torch.bfloat16, torch.float16)
            tensor = tensors[source.name] = source.tensor if keeps_type else within_bfloat16(source.tensor)
            is_wide = source.is_wide and not tensor.bfloat16().to(tensor).equal(tensor)
            entries.append({"name": source.name, "shape": source.shape, **({"type": "float32"} if is_wide else {})})
        if len(entries) > MOST_ITEMS:
            raise UnsupportedError(f"the program has more than {MOST_ITEMS} weights")
        nodes = [node for source, (node, _) in self._nodes.items() if source in needed]
        return {"weights": entries, "nodes": nodes}, tensors


def type_of(value: Value) -> dict[str, str]:
    return {"type": "float32"} if value.is_wide else {}


def stride_along(value: Value, read: Read, group: Sequence[int]) -> int | None:
    """Of some factors as one axis, if their elements are evenly spaced."""
    if not group:
        return 0
    factors = [value.factors[at] for at in group]
    strides = restrided([read.strides[at] for at in group], factors, [Factor(value.count(group))])
    return strides[0] if strides else None


def shared_factors(dimensions: Sequence[Dimension]) -> Dimension:
    for choices in (dimensions, [coalesced(factors) for factors in dimensions]):
        shared: Dimension | None = ()
        for factors in choices:
            shared = None if shared is None else common_factors(shared, factors)
        if shared is not None:
            return shared
    raise UnsupportedError(MIXES_TOKENS)
