"""Brings a program down to the operators that we lower: with PyTorch's decompositions, and a few that it lacks."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

from megaloom.torch.functions import COMPARISONS
from megaloom.torch.nodes import dtype_of, op_of
from megaloom.torch.operators import is_lowered

# PyTorch runs these better whole, and their parts would not convert either.
KEPT_WHOLE = re.compile(
    r"(lstm|gru|rnn_)(?!.*cell)|upsample|grid_sampler|pool[23]d|im2col|col2im|_pad[123]d|embedding_bag|fft"
)
# Of the operators that we lower, those that take their arguments in several ways, which PyTorch brings down to one.
DECOMPOSED = re.compile(r"(log_)?softmax|var|any|max|min|squeeze|full|full_like|repeat|gather|index_select|copy|detach")
PADDING_MASK = 1  # the mask_type of one with a value for each sequence and key

aten = torch.ops.aten


def decomposed(program: ExportedProgram) -> ExportedProgram:
    table = torch.export.default_decompositions()
    for overload in list(table.keys()):
        op = overload.name().partition("::")[2].partition(".")[0]
        is_final = overload.name() in ("aten::var.correction", "aten::full_like", "aten::any.dims")
        if KEPT_WHOLE.search(op) or is_final or (is_lowered(op) and not DECOMPOSED.fullmatch(op)):
            table.pop(overload)
    table.update(OWN)
    result: ExportedProgram = program.run_decompositions(table)
    result.example_inputs = program.example_inputs
    for node in result.graph.nodes:
        if op_of(node) in COMPARISONS and isinstance(node.args[1], int | float):
            # PyTorch rounds the number to the tensor's type, which decides ties.
            if (dtype := dtype_of(node.all_input_nodes[0])).is_floating_point:
                node.update_arg(1, torch.tensor(node.args[1], dtype=torch.float64, device="cpu").to(dtype).item())
    return result


# A decomposition takes the arguments of its operator's schema. With NotImplemented, the operator stays.


def encoder_layer(
    states: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    weight: Tensor,
    bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    epsilon: float,
    first_gain: Tensor,
    first_shift: Tensor,
    second_gain: Tensor,
    second_shift: Tensor,
    up: Tensor,
    up_bias: Tensor,
    down: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    """Without gradients, nn.TransformerEncoderLayer is this one operator."""

    def attend(x: Tensor) -> Tensor:
        parts = functional.linear(x, qkv_weight, qkv_bias).chunk(3, -1)
        query, key, value = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
        # Any value but zero hides a key.
        seen = None if mask is None else (mask[:, None, None] if mask_type == PADDING_MASK else mask) == 0
        attended = functional.scaled_dot_product_attention(query, key, value, seen)
        return functional.linear(attended.transpose(1, 2).flatten(2), weight, bias)

    def feed_forward(x: Tensor) -> Tensor:
        hidden = functional.linear(x, up, up_bias)
        return functional.linear(functional.gelu(hidden) if use_gelu else hidden.relu(), down, down_bias)

    for block, gain, shift in ((attend, first_gain, first_shift), (feed_forward, second_gain, second_shift)):
        if norm_first:
            states = states + block(functional.layer_norm(states, (width,), gain, shift, epsilon))
        else:
            states = functional.layer_norm(states + block(states), (width,), gain, shift, epsilon)
    return states


def adaptive_average(x: Tensor, size: Sequence[int]) -> Any:
    return x.mean(-1, keepdim=True) if list(size) == [1] else NotImplemented


def adaptive_maximum(x: Tensor, size: Sequence[int]) -> Any:
    return tuple(x.max(-1, keepdim=True)) if list(size) == [1] else NotImplemented


def is_one_window(x: Tensor, window: Sequence[int], *steps: Any) -> bool:
    """`steps` begins with the stride and the padding."""
    return statically_known_true(window[0] == x.shape[-1]) and not any(steps[1] if steps[1:] else ())


def average_pool(x: Tensor, *window: Any) -> Any:
    return x.mean(-1, keepdim=True) if is_one_window(x, *window) else NotImplemented


def maximum_pool(x: Tensor, *window: Any) -> Any:
    return x.amax(-1, keepdim=True) if is_one_window(x, *window) else NotImplemented


def variance_and_mean(x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    return x.var(dim, correction=correction, keepdim=keepdim), x.mean(dim, keepdim=keepdim)


def instance_norm(x: Tensor, gain: Tensor | None, bias: Tensor | None, *given: Any) -> Any:
    mean, variance, uses_own_statistics, momentum, epsilon, _ = given
    if not uses_own_statistics:
        return functional.batch_norm(x, mean, variance, gain, bias, False, momentum, epsilon)
    if mean is not None:
        return NotImplemented  # it updates them
    spread, centre = variance_and_mean(x, list(range(2, x.dim())), correction=0, keepdim=True)
    result = ((x - centre) * (spread + epsilon).rsqrt()).transpose(1, -1)
    result = result if gain is None else result * gain
    return (result if bias is None else result + bias).transpose(1, -1)


def bilinear(left: Tensor, right: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    halfway = functional.linear(right, weight.flatten(0, 1)).unflatten(-1, weight.shape[:2])
    result: Tensor = (halfway * left[..., None, :]).sum(-1)
    return result if bias is None else result + bias


OWN: dict[Any, Callable[..., Any]] = {
    aten._transformer_encoder_layer_fwd.default: encoder_layer,
    aten.adaptive_avg_pool1d.default: adaptive_average,
    aten.adaptive_max_pool1d.default: adaptive_maximum,
    aten.avg_pool1d.default: average_pool,
    aten.max_pool1d.default: maximum_pool,
    aten.var_mean.correction: variance_and_mean,
    aten.instance_norm.default: instance_norm,
    aten.bilinear.default: bilinear,
}
