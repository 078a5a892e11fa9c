"""PyTorch's elementwise operators, as terms of their arguments."""

import math
from collections.abc import Callable
from functools import partial

from megaloom.torch.terms import Number, Term, call

where, less, less_equal, equal = (partial(call, name) for name in ("where", "less", "less_equal", "equal"))
maximum, minimum, magnitude, floor = (partial(call, name) for name in ("maximum", "minimum", "abs", "floor"))
exp, log, relu, softplus, tanh = (partial(call, name) for name in ("exp", "log", "relu", "softplus", "tanh"))
ONE = Number(1)


def negation(x: Term) -> Term:
    return where(x, 0, 1)


def truth(x: Term) -> Term:
    return where(x, 1, 0)


def clamp(x: Term, least: Term | None, most: Term | None) -> Term:
    x = x if least is None else maximum(x, least)
    return x if most is None else minimum(x, most)


def expm1(x: Term) -> Term:
    return where(less(magnitude(x), 0.001), x, exp(x) - 1)


def truncated(x: Term) -> Term:
    return where(less(x, 0), -floor(-x), floor(x))


def rounded(x: Term, decimals: Term | float = 0) -> Term:
    """A half goes to the even neighbour."""
    scaled = x * call("pow", 10, decimals)
    below = floor(scaled)
    step = where(equal(scaled - below, 0.5), below - floor(below * 0.5) * 2, less(0.5, scaled - below))
    return (below + step) * call("pow", 10, -decimals)


def quotient(x: Term, y: Term, mode: str | None) -> Term:
    if mode is None:
        return x / y
    if mode == "trunc":
        return where(less(x / y, 0), -quotient(-x, y, "floor"), quotient(x, y, "floor"))
    # The device's division may fall just short of a whole number.
    return floor(x / y) + equal((floor(x / y) + 1) * y, x)


def nan_to_num(x: Term, nan: Term | None, highest: Term | None, lowest: Term | None) -> Term:
    finite = where(equal(x, math.inf), highest or 3.4e38, where(equal(x, -math.inf), lowest or -3.4e38, x))
    return where(equal(x, x), finite, nan or 0)


# Each takes the operator's arguments in the order of its schema.
ELEMENTWISE: dict[str, Callable[..., Term]] = {
    **{name: partial(call, name) for name in "neg abs exp log sqrt rsqrt sin cos tanh erf relu sigmoid silu".split()},
    **{name: partial(call, name) for name in ("mul", "pow", "maximum", "minimum", "where", "floor")},
    "add": lambda x, y, alpha: x + alpha * y,
    "sub": lambda x, y, alpha: x - alpha * y,
    "rsub": lambda x, y, alpha: y - alpha * x,
    "div": lambda x, y, mode=None: quotient(x, y, mode),
    "floor_divide": lambda x, y: quotient(x, y, "floor"),
    "remainder": lambda x, y: x - quotient(x, y, "floor") * y,
    "fmod": lambda x, y: x - quotient(x, y, "trunc") * y,
    "reciprocal": lambda x: ONE / x,
    "ceil": lambda x: -floor(-x),
    "trunc": truncated,
    "round": rounded,
    "sign": lambda x: less(0, x) - less(x, 0),
    "expm1": expm1,
    "exp2": lambda x: exp(x * math.log(2)),
    "log1p": lambda x: where(less(magnitude(x), 0.001), x, log(x + 1)),
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "tan": lambda x: call("sin", x) / call("cos", x),
    "sinh": lambda x: (expm1(x) - expm1(-x)) * 0.5,
    "cosh": lambda x: (exp(x) + exp(-x)) * 0.5,
    "lt": less,
    "gt": lambda x, y: less(y, x),
    "le": less_equal,
    "ge": lambda x, y: less_equal(y, x),
    "eq": equal,
    "ne": lambda x, y: negation(equal(x, y)),
    "isnan": lambda x: negation(equal(x, x)),
    "isinf": lambda x: equal(magnitude(x), math.inf),
    "nan_to_num": nan_to_num,
    "logical_not": negation,
    "logical_and": lambda x, y: where(x, truth(y), 0),
    "logical_or": lambda x, y: where(x, 1, truth(y)),
    "logical_xor": lambda x, y: where(x, negation(y), truth(y)),
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "clamp": clamp,
    "clamp_min": maximum,
    "clamp_max": minimum,
    "hardtanh": clamp,
    "gelu": lambda x, approximation: call("gelu_tanh" if approximation == "tanh" else "gelu", x),
    "leaky_relu": lambda x, slope: where(less(x, 0), slope * x, x),
    "elu": lambda x, alpha, scale, input_scale: scale * where(less(x, 0), alpha * expm1(input_scale * x), x),
    "softplus": lambda x, beta, threshold: where(less(threshold, beta * x), x, softplus(beta * x) / beta),
    "log_sigmoid": lambda x: -softplus(-x),
    "mish": lambda x: x * tanh(softplus(x)),
    "hardsigmoid": lambda x: minimum(relu(x + 3), 6) / 6,
    "hardswish": lambda x: x * minimum(relu(x + 3), 6) / 6,
}
# What operators mean where their result is boolean.
LOGICAL: dict[str, Callable[..., Term]] = {
    "add": lambda x, y, alpha: ELEMENTWISE["logical_or"](x, alpha * y),
    **{f"bitwise_{name}": ELEMENTWISE[f"logical_{name}"] for name in ("not", "and", "or", "xor")},
    "mul": ELEMENTWISE["logical_and"],
}
COMPARISONS = {"lt", "gt", "le", "ge", "eq", "ne"}
