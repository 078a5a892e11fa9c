"""Without gradients, nn.TransformerEncoderLayer calls one operator, which PyTorch cannot decompose."""

from torch import Tensor
from torch.nn import functional

PADDING_MASK = 1  # the mask_type of one with a value for each sequence and key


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
