#!/usr/bin/env python3
"""Times the moe-layer preset in PyTorch, on grouped matrix products: the baseline for `megaloom bench moe-layer`.

Each size runs eagerly and through torch.compile, both replayed as a CUDA graph. Random inputs route uniformly.
"""
import argparse
import json
import statistics
from collections.abc import Callable
from functools import partial

import torch

HIDDEN, EXPERTS, WIDTH, TOP_K = 2048, 128, 768, 8


def moe_layer(inputs: torch.Tensor, router: torch.Tensor, gate_up: torch.Tensor, down: torch.Tensor) -> torch.Tensor:
    scores, experts = (inputs @ router.T).float().topk(TOP_K)
    sorted_experts, order = experts.flatten().sort()
    ends = torch.searchsorted(sorted_experts, torch.arange(EXPERTS, device=inputs.device), right=True, out_int32=True)
    gate, up = torch._grouped_mm(inputs[order // TOP_K], gate_up.mT, ends).chunk(2, dim=-1)
    results = torch._grouped_mm(torch.nn.functional.silu(gate) * up, down.mT, ends)
    places = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=inputs.device))
    weights = scores.softmax(dim=-1).to(inputs.dtype)
    return (results[places].view(-1, TOP_K, HIDDEN) * weights[..., None]).sum(dim=1)


def median_us(step: Callable[[], torch.Tensor], bursts: int = 10, burst: int = 10) -> float:
    for _ in range(3):
        step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    samples = []
    for _ in range(bursts):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        graph.replay()
        start.record()
        for _ in range(burst):
            graph.replay()
        end.record()
        end.synchronize()
        samples.append(float(start.elapsed_time(end)) * 1e3 / burst)
    return statistics.median(samples)


def unit_gain(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16) * shape[-1] ** -0.5


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, nargs="+", default=[1, 128, 1024, 4096])
    sizes = parser.parse_args().tokens
    torch.manual_seed(0)
    weights = unit_gain(EXPERTS, HIDDEN), unit_gain(EXPERTS, 2 * WIDTH, HIDDEN), unit_gain(EXPERTS, HIDDEN, WIDTH)
    layers = {"eager_us": moe_layer, "compiled_us": torch.compile(moe_layer, dynamic=False)}
    for tokens in sizes:
        inputs = torch.randn(tokens, HIDDEN, device="cuda", dtype=torch.bfloat16)
        times = {name: round(median_us(partial(layer, inputs, *weights)), 1) for name, layer in layers.items()}
        print(json.dumps({"source": "measured", "device": torch.cuda.get_device_name(), "tokens": tokens} | times))


if __name__ == "__main__":
    main()
