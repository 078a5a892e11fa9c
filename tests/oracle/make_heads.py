#!/usr/bin/env python3
"""Writes tests/fixtures/heads: tiny random EAGLE-3 heads for the model llama3, and what speculators makes of them.

It needs `pip install speculators==0.9.0`. The heads are so wrong that no draft is accepted, so each round is one
token further on.
"""

import itertools
import json
import os
from pathlib import Path
from typing import Any

os.environ["TORCHDYNAMO_DISABLE"] = "1"

import torch
from safetensors.torch import save_file
from speculators.models.eagle3 import Eagle3DraftModel, Eagle3SpeculatorConfig
from transformers import AutoConfig, AutoModelForCausalLM

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
DRAFT_VOCABULARY = 20
ROUNDS = DEPTH = 3
MARGIN = 0.1  # of every choice, so that rounding cannot change it
HEADS: dict[str, dict[str, Any]] = {
    "authors": dict(),
    "speculators": dict(norm_before_residual=True, fc_norm=True, norm_output=True,
                        eagle_aux_hidden_state_layer_ids=[0, 1]),
}


class NearTie(Exception):
    pass


def best_of(logits: torch.Tensor) -> int:
    values, ids = logits.topk(2)
    if values[0] - values[1] < MARGIN:
        raise NearTie
    return int(ids[0])


def make_head(model: Any, settings: dict[str, Any]) -> Any:
    layer = AutoConfig.for_model("qwen3" if settings else "llama", hidden_size=model.config.hidden_size,
                                 vocab_size=model.config.vocab_size, intermediate_size=32, num_hidden_layers=1,
                                 num_attention_heads=2, num_key_value_heads=1, head_dim=16)
    layer._attn_implementation = "eager"
    head = Eagle3DraftModel(Eagle3SpeculatorConfig(transformer_layer_config=layer, draft_vocab_size=DRAFT_VOCABULARY,
                                                   **settings)).float().eval()
    for weight in head.parameters():
        weight.normal_(*((0, weight.shape[-1] ** -0.5) if weight.dim() > 1 else (1, 0.3)))
        weight.copy_(weight.bfloat16())
    ids = torch.randperm(model.config.vocab_size)[:DRAFT_VOCABULARY].sort().values
    head.d2t = ids - torch.arange(DRAFT_VOCABULARY)
    head.t2d = torch.isin(torch.arange(model.config.vocab_size), ids)
    if not settings:
        head.embed_tokens.weight.copy_(model.get_input_embeddings().weight)
    return head


def draft(head: Any, features: torch.Tensor, known: list[int]) -> tuple[list[int], list[torch.Tensor]]:
    """Its training pass goes on from each position with the given tokens, so each draft is given to the next pass."""
    drafts, logits, seen = [], [], []
    hook = head.lm_head.register_forward_hook(lambda module, inputs, output: seen.append(output[0, len(known) - 2]))
    for depth in range(1, DEPTH + 1):
        ids = torch.tensor([known[1:] + drafts + [0] * (DEPTH - len(drafts))])
        padded = torch.nn.functional.pad(features, (0, 0, 0, DEPTH))
        head(padded, ids, torch.zeros_like(ids), ttt_steps=depth)
        logits.append(seen[-1].clone())
        best = best_of(logits[-1]) if depth < DEPTH else int(logits[-1].argmax())
        drafts.append(best + int(head.d2t[best]))
    hook.remove()
    return drafts, logits


def expect(model: Any, head: Any) -> dict[str, torch.Tensor]:
    prompt = torch.randint(model.config.vocab_size, (11,)).tolist()
    inputs: list[torch.Tensor] = []
    modules = [*model.model.layers, model.model.norm]
    hooks = [one.register_forward_pre_hook(lambda module, given: inputs.append(given[0])) for one in modules]
    count = len(model.model.layers)
    layers = head.config.eagle_aux_hidden_state_layer_ids or [min(2, count), count // 2, max(count - 3, 0)]
    known, expected, drafts = list(prompt), {}, [-1]
    try:
        for number in range(ROUNDS + 1):
            inputs.clear()
            known.append(best_of(model(torch.tensor([known])).logits[0, -1]))
            if known[-1] == drafts[0]:
                raise NearTie
            if number < ROUNDS:
                drafts, logits = draft(head, torch.cat([inputs[layer] for layer in layers], -1), known)
                expected |= {f"logits.{number}.{depth}": row for depth, row in enumerate(logits, 1)}
    finally:
        for hook in hooks:
            hook.remove()
    return expected | {"prompt": torch.tensor(prompt).int(), "tokens": torch.tensor(known[len(prompt):]).int()}


def save(head: Any, folder: Path, is_nested: bool) -> None:
    tensors = {name: value.bfloat16() if value.is_floating_point() else value
               for name, value in head.state_dict().items() if not name.startswith("verifier_")}
    config = json.loads(head.config.to_json_string())
    if not is_nested:
        del tensors["embed_tokens.weight"]
        tensors = {name.replace("layers.0.", "midlayer."): value for name, value in tensors.items()}
        config = config["transformer_layer_config"] | dict(architectures=["LlamaForCausalLMEagle3"],
                                                           draft_vocab_size=DRAFT_VOCABULARY)
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


@torch.no_grad()
def main() -> None:
    model = AutoModelForCausalLM.from_pretrained(FIXTURES / "models/llama3", dtype=torch.float32)
    for name, settings in HEADS.items():
        for seed in itertools.count():
            torch.manual_seed(seed)
            head = make_head(model, settings)
            try:
                save_file(expect(model, head), FIXTURES / f"heads/{name}.expected.safetensors")
            except NearTie:
                continue
            save(head, FIXTURES / "heads" / name, is_nested=bool(settings))
            break


if __name__ == "__main__":
    main()
