"""PyTorch's step, from token id to token id: layers through torch.compile, replayed as one CUDA graph.

Its arguments are the JSON of `megaloom inspect`, the batch (0 for a prompt), the context and the format of the layers'
matrices (fp8, int4, or empty for bfloat16). The head and the KV cache are always bfloat16. It compiles, prints
PyTorch's version, waits for its input to close, and then prints the median microseconds.
"""
import json
import os
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .torch_matmuls import Weights, project, random_matrix, unit_gain
from .torch_parts import expert_weights, median_us, moe_layer


def norm(x: Tensor, gain: Tensor) -> Tensor:
    return F.rms_norm(x, gain.shape, gain, 1e-6)


def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat((-high, low), -1) * sin


@torch.compile(fullgraph=True, dynamic=False)
def layer(
    x: Tensor, w: Weights, cache: list[Tensor], positions: Tensor, cos: Tensor, sin: Tensor, top_k: int
) -> Tensor:
    keys, values = cache
    sequences, kv_heads, _, head_dim = keys.shape
    heads = project(norm(x, w["attention_norm"]), w, "qkv")
    heads = heads.view(sequences, len(positions), -1, head_dim).transpose(1, 2)
    q, k, v = heads.split((heads.shape[1] - 2 * kv_heads, kv_heads, kv_heads), 1)
    if "q_norm" in w:
        q, k = norm(q, w["q_norm"]), norm(k, w["k_norm"])
    keys[:, :, positions], values[:, :, positions] = rope(k, cos, sin), v
    is_prompt = len(positions) > 1
    attended = F.scaled_dot_product_attention(rope(q, cos, sin), keys, values, is_causal=is_prompt, enable_gqa=True)
    x = x + project(attended.transpose(1, 2).reshape(len(x), -1), w, "o")
    if top_k:
        return x + moe_layer(norm(x, w["mlp_norm"]), w, top_k)
    gate, up = project(norm(x, w["mlp_norm"]), w, "gate_up").chunk(2, -1)
    return x + project(F.silu(gate) * up, w, "down")


def layer_weights(model: dict[str, Any], tokens: int, quantize: str) -> Weights:
    hidden, head_dim, width = model["hidden_size"], model["head_dim"], model["intermediate_size"]
    qkv_width = (model["heads"] + 2 * model["kv_heads"]) * head_dim
    weights = {
        "attention_norm": unit_gain(hidden) + 1,
        **random_matrix("qkv", quantize, qkv_width, hidden),
        **random_matrix("o", quantize, hidden, model["heads"] * head_dim),
        "mlp_norm": unit_gain(hidden) + 1,
    }
    if model["architecture"].startswith("Qwen2"):
        weights["qkv_bias"] = unit_gain(qkv_width)
    if model["architecture"].startswith("Qwen3"):
        weights |= {"q_norm": unit_gain(head_dim) + 1, "k_norm": unit_gain(head_dim) + 1}
    if model["experts"]:
        # Random layers make a prompt's tokens alike. A large bias for each token routes them evenly, as `bench` does.
        weights["router_bias"] = unit_gain(tokens, model["experts"]) * 256
        return weights | expert_weights(model["experts"], hidden, model["expert_size"], quantize)
    weights |= random_matrix("gate_up", quantize, 2 * width, hidden)
    return weights | random_matrix("down", quantize, hidden, width)


def make_step(model: dict[str, Any], layers: int, batch: int, context: int, quantize: str) -> Callable[[], Tensor]:
    sequences, tokens_each = (batch, 1) if batch else (1, context)
    cache_shape = (sequences, model["kv_heads"], context, model["head_dim"])
    head, final_norm = unit_gain(model["vocab_size"], model["hidden_size"]), unit_gain(model["hidden_size"]) + 1
    tokens = torch.randint(len(head), (sequences * tokens_each,), device=head.device)
    states = [
        (layer_weights(model, len(tokens), quantize), [unit_gain(*cache_shape) for _ in "kv"]) for _ in range(layers)
    ]
    positions = torch.arange(context - tokens_each, context, device=head.device)
    angles = unit_gain(tokens_each, model["head_dim"])
    cos, sin = angles.cos(), angles.sin()

    def step() -> Tensor:
        x = head[tokens]
        for weights, cache in states:
            x = layer(x, weights, cache, positions, cos, sin, model["experts_per_token"])
        return F.linear(norm(x[-sequences:], final_norm), head).argmax(-1)

    return step


@torch.no_grad()
def main() -> None:
    model, batch, context, quantize = json.loads(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
    if 0 < model["sliding_window"] < context:
        sys.exit("this baseline has no sliding window, and the context is longer than the model's")
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a compiler prints is no answer
    torch.manual_seed(0)
    # One layer compiles them all, and leaves memory for the other rows that are compiling.
    make_step(model, 1, batch, context, quantize)()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    print(torch.__version__, file=answers)
    sys.stdin.read()
    print(median_us(make_step(model, model["layers"], batch, context, quantize), burst=5), file=answers)


if __name__ == "__main__":
    main()
