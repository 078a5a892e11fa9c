#!/usr/bin/env python3
"""Writes tests/fixtures/models: tiny checkpoints with transformers' own logits, so that the tests need no PyTorch."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM

from hf_parity import CASES, TINY, write_random_checkpoint

SMALLER = dict(hidden_size=16, intermediate_size=24, num_attention_heads=2, num_key_value_heads=1, head_dim=16,
               vocab_size=32)
NAMES = ["llama2", "llama3", "llama-biases", "mistral-window", "qwen2-yarn-window", "qwen3"]
TOKENS = [7 * position % 32 for position in range(20)]


@torch.no_grad()
def main() -> None:
    for name in NAMES:
        torch.manual_seed(0)
        folder = Path(__file__).parent.parent / "fixtures" / "models" / name
        settings = TINY | {key: value for key, value in CASES[name].items() if not key.startswith("_")} | SMALLER
        write_random_checkpoint(AutoConfig.for_model(**settings), folder, CASES[name], "cpu")
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        save_file({"logits": model(torch.tensor([TOKENS])).logits[0].contiguous()}, folder / "expected.safetensors")


if __name__ == "__main__":
    main()
