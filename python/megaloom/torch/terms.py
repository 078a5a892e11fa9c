"""Arithmetic on single elements, which becomes the expression of a graph file's node."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from megaloom.torch.limits import BFLOAT16, DEEPEST_EXPRESSION, LONGEST_EXPRESSION, MOST_OPERANDS

SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in (*SYMBOLS, "pow", "maximum", "minimum", "less", "less_equal", "floor")},
    **{name: getattr(torch, name) for name in "neg abs exp log sqrt rsqrt sin cos tanh erf relu sigmoid".split()},
    **{name: getattr(functional, name) for name in ("silu", "softplus", "gelu")},
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "equal": torch.eq,
    "where": lambda condition, one, other: torch.where(condition != 0, one, other),
}


@dataclass(eq=False)
class Source:
    """A named array of the graph file, with its elements in order."""

    name: str
    shape: list[int]  # without the token axes
    op: str = ""  # of the node that makes it
    per_token: bool = True
    tensor: Tensor | None = None  # of a weight
    is_wide: bool = False  # bfloat16 is too coarse for it


class Term:
    def __add__(self, other: Term | float) -> Term:
        return call("add", self, other)

    def __sub__(self, other: Term | float) -> Term:
        return call("sub", self, other)

    def __mul__(self, other: Term | float) -> Term:
        return call("mul", self, other)

    def __truediv__(self, other: Term | float) -> Term:
        return call("div", self, other)

    def __neg__(self) -> Term:
        return call("neg", self)

    @cached_property
    def reads(self) -> list[Read]:
        if isinstance(self, Call):
            return list(dict.fromkeys(read for argument in self.arguments for read in argument.reads))
        return [self] if isinstance(self, Read) else []

    @cached_property
    def depth(self) -> int:
        return 1 + max(argument.depth for argument in self.arguments) if isinstance(self, Call) else 0

    def uses(self, *functions: str) -> bool:
        return isinstance(self, Call) and (
            self.function in functions or any(argument.uses(*functions) for argument in self.arguments)
        )

    def replaced(self, terms: Mapping[Read, Term]) -> Term:
        if isinstance(self, Call):
            return call(self.function, *(argument.replaced(terms) for argument in self.arguments))
        return terms.get(self, self) if isinstance(self, Read) else self

    def text(self, reads: list[Read], is_inner: bool = False) -> str:
        """The reads become a, b, c and so on."""
        if isinstance(self, Number):
            return literal(self.value)
        if isinstance(self, Read):
            return chr(ord("a") + reads.index(self))
        assert isinstance(self, Call)
        if self.function not in SYMBOLS:
            return f"{self.function}({', '.join(argument.text(reads) for argument in self.arguments)})"
        text = f" {SYMBOLS[self.function]} ".join(argument.text(reads, True) for argument in self.arguments)
        return f"({text})" if is_inner else text

    def fits_a_node(self) -> bool:
        return (
            len(self.reads) <= MOST_OPERANDS
            and self.depth <= DEEPEST_EXPRESSION
            and len(self.text(self.reads)) <= LONGEST_EXPRESSION
        )

    def evaluate(self, values: Mapping[Read, Any]) -> Tensor:
        if isinstance(self, Call):
            return FUNCTIONS[self.function](*(argument.evaluate(values) for argument in self.arguments)).double()
        value = values[self] if isinstance(self, Read) else self.value if isinstance(self, Number) else None
        return torch.as_tensor(value, dtype=torch.float64, device="cpu")


@dataclass(frozen=True)
class Number(Term):
    value: float


@dataclass(frozen=True)
class Read(Term):
    """An element of a source. It has a stride for each factor of the value that it belongs to."""

    source: Source
    offset: int
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Call(Term):
    function: str
    arguments: tuple[Term, ...]


def call(function: str, *given: Term | float) -> Term:
    """Simplified, as far as that changes no value."""
    arguments = tuple(one if isinstance(one, Term) else Number(float(one)) for one in given)
    match function, arguments:
        case _ if all(isinstance(one, Number) for one in arguments):
            return Number(float(Call(function, arguments).evaluate({})))
        case ("add" | "sub", (term, Number(0))) | ("mul" | "div" | "pow", (term, Number(1))):
            return term
        case ("add", (Number(0), term)) | ("mul", (Number(1), term)):
            return term
        case "pow", (term, Number(2)):
            return term * term
        case "pow", (term, Number(0.5)):
            return call("sqrt", term)
        case "pow", (term, Number(-0.5)):
            return call("rsqrt", term)
        case "where", (Number(condition), one, other):
            return one if condition != 0 else other
        case "where", (_, one, other) if one == other:
            return one
    return Call(function, arguments)


def literal(number: float) -> str:
    if math.isnan(number):
        return "(0 / 0)"
    if number < 0:
        return f"(-{literal(-number)})"
    if math.isinf(number):
        return "(-log(0))"
    if 0 < number < BFLOAT16.tiny:  # an expression holds no subnormal number
        return f"({literal(number * 2**32)} / {2**32})" if number > 2**-150 else "0"
    return f"{min(abs(number), BFLOAT16.max):.9g}"
