"""Questions about the nodes of an exported program, and the refusals that name their source lines."""

import operator
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor
from torch.fx import Node

from megaloom.torch.limits import BFLOAT16

MATMULS = {"linear", "addmm", "matmul", "mm", "bmm", "scaled_dot_product_attention"}
NORMS = {"layer_norm", "rms_norm", "_softmax", "_log_softmax"}
REDUCTIONS = {"sum", "mean", "amax", "amin", "var", "cumsum", "linalg_vector_norm"}
# Their elements stay in order.
RESHAPES = {"view", "_unsafe_view", "squeeze", "unsqueeze", "clone", "alias", "detach", "lift_fresh_copy", "_to_copy"}
# They only look at a tensor's shape.
SHAPE_READERS = {"sym_size", "sym_numel", "full_like", "empty_like"}


class UnsupportedError(ValueError):
    """`node` is the operator that was refused, if it was one, and `reason` is the message without it."""

    def __init__(self, reason: str, node: Node | None = None) -> None:
        super().__init__(reason if node is None else f"{node.target} {reason}; at {source_line(node)}")
        self.reason, self.node = reason, node


def op_of(node: Node) -> str:
    schema = getattr(node.target, "_schema", None)
    return schema.name.removeprefix("aten::") if schema else ""


def runnable(target: Any) -> Callable[..., Any]:
    """Real strides may differ from those that were traced, so a view must be free to copy."""
    is_view = target in (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default)
    return cast(Callable[..., Any], torch.ops.aten.reshape.default if is_view else target)


def function_of(node: Node) -> Callable[..., Any]:
    return runnable(node.target)


def arguments_of(node: Node) -> dict[str, Any]:
    """In the order of the operator's schema, with its defaults."""
    schema = getattr(node.target, "_schema", None)
    return {
        argument.name: node.args[index]
        if index < len(node.args)
        else node.kwargs.get(argument.name, argument.default_value)
        for index, argument in enumerate(schema.arguments if schema else [])
    }


def operands_of(node: Node) -> list[Node]:
    """The nodes whose values it needs."""
    return [one for one in node.all_input_nodes if op_of(node) not in SHAPE_READERS or one is not node.args[0]]


def draws_random_numbers(node: Node) -> bool:
    given = arguments_of(node)
    rate = given.get("p") if "dropout" in op_of(node) else given.get("dropout_p")
    is_idle = rate == 0 or given.get("train") is False or given.get("training") is False
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) and not is_idle


def dtype_of(node: Node) -> torch.dtype:
    dtype: torch.dtype = node.meta["val"].dtype
    return dtype


def shape_of(node: Node) -> list[Any]:
    """Of ints and sympy expressions."""
    sizes = [size.node.expr if isinstance(size, torch.SymInt) else size for size in node.meta["val"].shape]
    return [size if getattr(size, "free_symbols", None) else int(size) for size in sizes]


def is_tensor(node: Node) -> bool:
    return isinstance(node.meta.get("val"), Tensor)


def is_piece(node: Node) -> bool:
    """Whether it takes one of an operator's several results."""
    return node.target is operator.getitem


def is_complex(node: Node) -> bool:
    return is_tensor(node) and dtype_of(node).is_complex


def is_data(node: Node) -> bool:
    return isinstance(node.meta.get("val"), Tensor | list | tuple)


def multiplies_matrices(node: Node) -> bool:
    """An outer product is elementwise."""
    return op_of(node) in MATMULS and (op_of(node) not in ("matmul", "mm", "bmm") or inner_size(node) != 1)


def inner_size(node: Node) -> Any:
    return shape_of(cast(Node, node.args[0]))[-1]


def source_line(node: Node) -> str:
    frames = re.findall(r'File "(.*)", line (\d+).*\n?(.*)', node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(str(Path(torch.__file__).parent) + "/")] or frames
    return "{}:{}: {}".format(*(part.strip() for part in own[-1])) if own else "no source line was recorded"


def plain_path(path: str) -> str:
    """As in layers.0.mlp, from any of PyTorch's ways to write that."""
    path = re.sub(r"\._(modules|parameters|buffers)\b", "", path)
    path = re.sub(r"\['?([^]']*)'?\]", r".\1", path)
    return re.sub(r"^[LG]\.(self\b|args\.0\b)?\.?", "", path)


def module_path(node: Node) -> str:
    stack = list((node.meta.get("nn_module_stack") or {}).values())
    return plain_path(stack[-1][0]) if stack else ""


def within_bfloat16(tensor: Tensor) -> Tensor:
    """As float32. Finite values stay finite: the lowest float32, which masks often hold, would round to -inf."""
    wide = tensor if tensor.dtype == torch.float64 else tensor.float()
    return wide.clamp(BFLOAT16.min, BFLOAT16.max).where(wide.isfinite(), wide).float()


def check_tensor(node: Node) -> None:
    dtype = dtype_of(node)
    if dtype.is_complex or (dtype.is_floating_point and dtype.itemsize < 2):
        raise UnsupportedError(f"works in {dtype}, which graph files do not have")
    if node.meta["val"].layout != torch.strided:
        raise UnsupportedError("works on a sparse tensor")
    if 0 in shape_of(node):
        raise UnsupportedError("works on an empty tensor")
