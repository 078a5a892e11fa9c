"""What a graph file can hold, and how PyTorch's operators are written in it."""

import re

import torch

# The limits of a graph file, as docs/graph-files.md states them.
MOST_TOKENS = 8192
MOST_ITEMS = 4096
MOST_AXES = 8
MOST_PARTS = 64
MOST_INDICES = 2**24
WIDEST_ROW = 2**20
WIDEST_ROWS = 2**26
LARGEST_MATMUL = 2**30
LARGEST_HEAD = 256
NAME = re.compile(r"[\w./:-]{0,199}[\w/:-]", re.ASCII)

BFLOAT16 = torch.finfo(torch.bfloat16)
INTEGERS = (torch.int32, torch.int64)

# Of the operator's arguments, in their order. Those that are numbers are written in.
EXPRESSIONS = {
    **{name: name + "({0})" for name in "neg abs exp log sqrt rsqrt sin cos tanh erf relu sigmoid silu".split()},
    **{name: name + "({0}, {1})" for name in ("pow", "maximum", "minimum")},
    "add": "{0} + {2} * {1}",
    "sub": "{0} - {2} * {1}",
    "rsub": "{1} - {2} * {0}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "reciprocal": "1 / {0}",
    "square": "{0} * {0}",
    "log1p": "where(less(abs({0}), 0.001), {0}, log(1 + {0}))",
    "lt": "less({0}, {1})",
    "gt": "less({1}, {0})",
    "le": "less_equal({0}, {1})",
    "ge": "less_equal({1}, {0})",
    "where": "where({0}, {1}, {2})",
    "masked_fill": "where({1}, {2}, {0})",
    "clamp": "minimum(maximum({0}, {1}), {2})",
    "clamp_min": "maximum({0}, {1})",
    "clamp_max": "minimum({0}, {1})",
    "hardtanh": "minimum(maximum({0}, {1}), {2})",
    "relu6": "minimum(relu({0}), 6)",
    "leaky_relu": "where(less({0}, 0), {1} * {0}, {0})",
    "elu": "{2} * where(less({0}, 0), {1} * where(less(abs({3} * {0}), 0.001), {3} * {0}, exp({3} * {0}) - 1), {0})",
    "softplus": "where(less({2}, {1} * {0}), {0}, softplus({1} * {0}) / {1})",
    "log_sigmoid": "-softplus(-{0})",
    "mish": "{0} * tanh(softplus({0}))",
    "hardsigmoid": "minimum(relu({0} + 3), 6) / 6",
    "hardswish": "{0} * minimum(relu({0} + 3), 6) / 6",
}
REDUCTIONS = {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min"}
COMPARISONS = {"lt", "gt", "le", "ge"}
MATMULS = {"linear", "addmm", "matmul", "mm", "bmm", "scaled_dot_product_attention"}
CASTS = {"to", "_to_copy", "type_as"}
# Their elements stay in order.
RESHAPES = CASTS | set(
    "view _unsafe_view reshape flatten unflatten squeeze unsqueeze view_as reshape_as "
    "contiguous clone alias detach".split()
)
# Of a graph file. They compute nothing.
VIEWS = {"reshape", "transpose", "slice", "broadcast"}
