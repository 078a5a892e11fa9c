#!/usr/bin/env python3
"""Counts the tokens that a step gives with each drafter, on real weights and greedy decoding.

draft_acceptance.py build/bin/megaloom [--device emulator] [--model ID] [--new-tokens N]
"""

import argparse
import json
import subprocess
from pathlib import Path

from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer

CODE = '''def total_price(items, tax):
    total = 0
    for item in items:
        total += item.price * item.count
    return total * (1 + tax)
'''
PROMPTS = {
    "copy and edit": f"Rename the variable tax to rate in this function, and repeat it whole.\n```python\n{CODE}```",
    "open chat": "Why is the sky blue?",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("megaloom", type=Path)
    parser.add_argument("--device", default="emulator")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--new-tokens", type=int, default=48)
    options = parser.parse_args()
    for name in ("config.json", "generation_config.json", "model.safetensors"):
        folder = Path(hf_hub_download(options.model, name)).parent
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    drafters = {"ngram": ["--draft=ngram"], "int4": [f"--draft={folder}", "--draft-quantize=int4"]}

    for kind, text in PROMPTS.items():
        messages = [{"role": "user", "content": text}]
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        command = [options.megaloom, "run", folder, "--json", f"--prompt-ids={','.join(map(str, ids))}",
                   f"--new-tokens={options.new_tokens}", f"--device={options.device}"]
        plain = None
        for name, flags in ({"none": []} | drafters).items():
            report = json.loads(subprocess.run(command + flags, check=True, stdout=subprocess.PIPE).stdout)
            [tokens] = report.pop("tokens")
            plain = plain or tokens
            same = next((at for at, pair in enumerate(zip(tokens, plain, strict=False)) if pair[0] != pair[1]), "all")
            print(f"{kind}, {name}: {len(tokens)} tokens, {same} as without a drafter; {report}", flush=True)


if __name__ == "__main__":
    main()
