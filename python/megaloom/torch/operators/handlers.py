"""What the handlers of all operators share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Node

from megaloom.torch import arrays
from megaloom.torch.builder import Builder
from megaloom.torch.constants import Constants
from megaloom.torch.functions import truncated, truth
from megaloom.torch.matmuls import Matmuls
from megaloom.torch.nodes import UnsupportedError, dtype_of, op_of
from megaloom.torch.norms import Norms
from megaloom.torch.values import Value


class Handlers:
    """`op_NAME` takes its node, and then the operator's arguments in the order of its schema."""

    def __init__(
        self, builder: Builder, constants: Constants, value_of: Callable[[Any], Value], is_quick: bool
    ) -> None:
        self.builder, self.constants, self.value = builder, constants, value_of
        self.layout = builder.layout
        self.matmuls, self.norms = Matmuls(builder, is_quick), Norms(builder)
        self.is_wide = False  # of the node in hand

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

    def length(self) -> Value:
        """Of a sequence."""
        counts = self.builder.apply(lambda position: position + 1, self.builder.positions(self.layout.axes[-1:]))
        return arrays.sliced(self.builder, replace(counts, is_wide=True), 0, -1, 1).without(0)
