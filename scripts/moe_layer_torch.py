#!/usr/bin/env python3
"""Times the moe-layer preset in PyTorch, on grouped matrix products: the baseline for `megaloom bench moe-layer`.

Each size runs eagerly and through torch.compile, both replayed as a CUDA graph. Random inputs route uniformly.
"""
import argparse
import json
from functools import partial

import torch
from benchmarks.torch_parts import expert_weights, median_us, moe_layer

HIDDEN, EXPERTS, WIDTH, TOP_K = 2048, 128, 768, 8


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, nargs="+", default=[1, 128, 1024, 4096])
    sizes = parser.parse_args().tokens
    torch.manual_seed(0)
    weights = expert_weights(EXPERTS, HIDDEN, WIDTH)
    layers = {"eager_us": moe_layer, "compiled_us": torch.compile(moe_layer, dynamic=False)}
    for tokens in sizes:
        inputs = torch.randn(tokens, HIDDEN, device="cuda", dtype=torch.bfloat16)
        times = {name: round(median_us(partial(layer, inputs, weights, TOP_K)), 1) for name, layer in layers.items()}
        print(json.dumps({"source": "measured", "device": torch.cuda.get_device_name(), "tokens": tokens} | times))


if __name__ == "__main__":
    main()
