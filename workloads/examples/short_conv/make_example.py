"""Writes the weights and the example that the custom tile is checked against."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.nn import functional

torch.manual_seed(0)
shapes = {"in.weight": (128, 32), "taps": (128, 4), "out.weight": (32, 128)}
stored = {name: (torch.randn(shape) / shape[1] ** 0.5).bfloat16() for name, shape in shapes.items()}
weights = {name: tensor.float() for name, tensor in stored.items()}

x = torch.randn(7, 32).bfloat16().float()
channels = functional.pad(functional.linear(x, weights["in.weight"]).T, (3, 0))
mixed = functional.conv1d(channels, weights["taps"].unsqueeze(1), groups=128).T
y = functional.linear(functional.silu(mixed), weights["out.weight"])

save_file(stored, Path(__file__).with_name("weights.safetensors"))
save_file({"x": x, "y": y}, Path(__file__).with_name("example.safetensors"))
