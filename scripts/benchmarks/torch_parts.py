"""What the PyTorch baselines share: a layer of experts and a timer."""
import statistics
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from .torch_matmuls import Weights, project_by_expert, random_matrix, unit_gain


def expert_weights(experts: int, hidden: int, width: int, quantize: str = "") -> Weights:
    return {
        "router": unit_gain(experts, hidden),
        **random_matrix("gate_up", quantize, experts, 2 * width, hidden),
        **random_matrix("down", quantize, experts, hidden, width),
    }


def moe_layer(inputs: Tensor, weights: Weights, top_k: int) -> Tensor:
    scores, experts = F.linear(inputs, weights["router"], weights.get("router_bias")).float().topk(top_k)
    sorted_experts, order = experts.flatten().sort()
    all_experts = torch.arange(len(weights["router"]), device=inputs.device)
    ends = torch.searchsorted(sorted_experts, all_experts, right=True, out_int32=True)
    gate, up = project_by_expert(inputs[order // top_k], weights, "gate_up", ends).chunk(2, dim=-1)
    results = project_by_expert(F.silu(gate) * up, weights, "down", ends)
    places = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=inputs.device))
    shares = scores.softmax(dim=-1).to(inputs.dtype)
    return (results[places].view(len(inputs), top_k, -1) * shares[..., None]).sum(dim=1)


def median_us(step: Callable[[], Tensor], bursts: int = 10, burst: int = 10) -> float:
    """Of `step` replayed as a CUDA graph."""
    for _ in range(3):
        step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    samples = []
    for _ in range(bursts):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        graph.replay()  # keeps the GPU busy, so that the host's cost of launching stays out of the burst
        start.record()
        for _ in range(burst):
            graph.replay()
        end.record()
        end.synchronize()
        samples.append(float(start.elapsed_time(end)) * 1e3 / burst)
    return statistics.median(samples)
