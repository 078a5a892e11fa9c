"""Questions about the nodes of an exported program, and the refusals that name their source lines."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import sympy
import torch
from torch import Tensor
from torch.fx import Node

from megaloom.torch.tables import BFLOAT16, INTEGERS


class UnsupportedError(ValueError):
    pass


def op_of(node: Node) -> str:
    schema = getattr(node.target, "_schema", None)
    return schema.name.removeprefix("aten::") if schema else ""


def function_of(node: Node) -> Callable[..., Any]:
    return cast(Callable[..., Any], node.target)


def arguments_of(node: Node) -> dict[str, Any]:
    """In the order of the operator's schema, with its defaults."""
    schema = getattr(node.target, "_schema", None)
    return {
        argument.name: node.args[index]
        if index < len(node.args)
        else node.kwargs.get(argument.name, argument.default_value)
        for index, argument in enumerate(schema.arguments if schema else [])
    }


def draws_random_numbers(node: Node) -> bool:
    given = arguments_of(node)
    rate = given.get("p") if "dropout" in op_of(node) else given.get("dropout_p")
    is_idle = rate == 0 or given.get("train") is False or given.get("training") is False
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) and not is_idle


def dtype_of(node: Node) -> torch.dtype:
    dtype: torch.dtype = node.meta["val"].dtype
    return dtype


def shape_of(node: Node) -> list[Any]:
    return [
        size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size) for size in node.meta["val"].shape
    ]


def is_data(node: Node) -> bool:
    return isinstance(node.meta.get("val"), Tensor | list | tuple)


def source_line(node: Node) -> str:
    frames = re.findall(r'File "(.*)", line (\d+).*\n?(.*)', node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(str(Path(torch.__file__).parent) + "/")] or frames
    return "{}:{}: {}".format(*(part.strip() for part in own[-1])) if own else "no source line was recorded"


def refusal(node: Node, why: object) -> UnsupportedError:
    return UnsupportedError(f"{node.target} {why}; at {source_line(node)}")


def literal(number: float) -> str:
    if math.isnan(number):
        return "(0 / 0)"
    if number < 0:
        return f"(-{literal(-number)})"
    if math.isinf(number):
        return "(-log(0))"
    if 0 < number < BFLOAT16.tiny:  # an expression holds no subnormal number
        return f"({literal(number * 2**32)} / {2**32})" if number > 2**-150 else "0.0"
    return repr(min(float(number), BFLOAT16.max))


def within_bfloat16(tensor: Tensor) -> Tensor:
    """As float32. Finite values stay finite: the lowest float32, which masks often hold, would round to -inf."""
    wide = tensor if tensor.dtype == torch.float64 else tensor.float()
    return wide.clamp(BFLOAT16.min, BFLOAT16.max).where(wide.isfinite(), wide).float()


def check_tensor(node: Node) -> None:
    dtype = dtype_of(node)
    if dtype.is_complex or (dtype.is_floating_point and dtype.itemsize < 2):
        raise UnsupportedError(f"works in {dtype}, and graph files have only bfloat16")
    if 0 in shape_of(node):
        raise UnsupportedError("works on an empty tensor")


def check_cast(source: Node, result: Node) -> None:
    """A graph file has no casts, so one must change no value but by rounding."""
    before, after = dtype_of(source), dtype_of(result)
    keeps_values = (
        after.is_floating_point or before == torch.bool or (after in INTEGERS and not before.is_floating_point)
    )
    if before != after and (op_of(result) == "view" or not keeps_values):
        raise UnsupportedError(f"turns {before} into {after}")
