"""Turns a torch.export program into a Megaloom graph file, with its weights and an example beside it.

Every input's leading dimensions, up to its last dynamic one, count tokens. A program whose result bfloat16 would spoil
is refused, like one with an unsupported operator.
"""

from megaloom.torch.nodes import UnsupportedError
from megaloom.torch.writer import convert

__all__ = ["UnsupportedError", "convert"]
