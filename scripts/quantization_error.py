#!/usr/bin/env python3
"""Measures what each `--quantize` format and the FP8 KV cache cost a bfloat16 model, on a text.

  scripts/with-python scripts/quantization_error.py HuggingFaceTB/SmolLM2-135M-Instruct /usr/share/common-licenses/GPL-3

Tokens are taken evenly from the whole text, and `megaloom run` predicts each from those just before it. Each figure
comes with its standard error over the tokens. The reference computes every context anew, a token at a time, so on a
CPU both numbers must be small. It also prints how many weights lossless packing has to patch.
"""
import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

Floats = NDArray[np.float64]

SETTINGS = ["--quantize fp8", "--quantize int4", "--quantize mxfp4", "--quantize nvfp4", "--kv-cache fp8"]
MODEL_FILES = ["config.json", "generation_config.json", "tokenizer.json", "model*.safetensors*"]
# Lossless packing gives each cell a window of exponents, and room for a few weights outside it.
CELL_ROWS, CELL_COLUMNS, CELL_PATCHES = 8, 128, 4
WINDOW, WINDOW_ABOVE_MEAN = 16, 6


@dataclass(frozen=True)
class Samples:
    contexts: list[list[int]]
    targets: list[int]


def take_samples(tokens: list[int], count: int, context: int) -> Samples:
    stride = (len(tokens) - 1 - context) // (count - 1)
    if stride < 1:
        sys.exit(f"the text has {len(tokens)} tokens, too few for {count} after a context of {context}")
    ends = range(context, len(tokens), stride)[:count]
    return Samples([tokens[end - context : end] for end in ends], [tokens[end] for end in ends])


def log_probabilities(options: argparse.Namespace, folder: Path, samples: Samples, setting: str) -> Floats:
    prompts = "".join(",".join(map(str, context)) + "\n" for context in samples.contexts)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "logits.safetensors")
        command = [options.megaloom, "run", folder, "--device", options.device, "--prompts", "-", "--new-tokens", "1"]
        command += ["--logits", path, *setting.split()]
        done = subprocess.run(command, input=prompts, capture_output=True, text=True)
        if done.returncode != 0:
            sys.exit(f"{setting or 'bfloat16'}: exit {done.returncode}: {done.stderr.strip()}")
        saved = safetensors.numpy.load_file(path)
    logits: Floats = np.concatenate([saved[f"logits.{index}"] for index in range(len(saved))], dtype=np.float64)
    logits -= logits.max(axis=1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return logits


def mean_and_error(values: Floats) -> tuple[float, float]:
    return float(values.mean()), float(values.std(ddof=1) / len(values) ** 0.5)


def table_row(name: str, exact: Floats, rounded: Floats, targets: list[int]) -> str:
    exact_losses, losses = (-rows[np.arange(len(targets)), targets] for rows in (exact, rounded))
    rise, rise_error = mean_and_error(losses - exact_losses)  # paired, so that the text's own spread cancels
    divergence, divergence_error = mean_and_error((np.exp(exact) * (exact - rounded)).sum(axis=1))
    agreement = np.mean(exact.argmax(axis=1) == rounded.argmax(axis=1))
    change = f"{np.expm1(rise):+.1%} ± {np.exp(rise) * rise_error:.1%}"
    cells = [f"{np.exp(losses.mean()):.2f}", change, f"{divergence:.4f} ± {divergence_error:.4f}", f"{agreement:.0%}"]
    return f"| {name} | {' | '.join(cells)} |"


def bfloat16_matrices(folder: Path) -> Iterator[NDArray[np.uint16]]:
    for path in sorted(folder.glob("model*.safetensors")):
        for _, tensor in safetensors.deserialize(path.read_bytes()):  # type: ignore[no-untyped-call]
            if tensor["dtype"] == "BF16" and len(tensor["shape"]) == 2:
                yield np.frombuffer(tensor["data"], np.uint16).reshape(tensor["shape"])


def patches_by_cell(bits: NDArray[np.uint16]) -> NDArray[np.int64]:
    """The last cells of a row or a column may be cut short."""
    absent = -1
    padding = (0, -bits.shape[0] % CELL_ROWS), (0, -bits.shape[1] % CELL_COLUMNS)
    exponents = np.pad((bits >> 7 & 0xFF).astype(np.int16), padding, constant_values=absent)
    grid = exponents.reshape(len(exponents) // CELL_ROWS, CELL_ROWS, -1, CELL_COLUMNS).swapaxes(1, 2)
    cells = grid.reshape(-1, CELL_ROWS * CELL_COLUMNS)
    mean = cells.sum(axis=1, where=cells > 0) // np.maximum((cells > 0).sum(axis=1), 1)
    top = np.minimum(cells.max(axis=1), mean + WINDOW_ABOVE_MEAN)
    base = np.clip(top - (WINDOW - 1), 0, 256 - WINDOW)[:, None]
    patches: NDArray[np.int64] = ((cells != absent) & ((cells < base) | (cells >= base + WINDOW))).sum(axis=1)
    return patches


def describe_packing(folder: Path) -> str:
    matrices = [(bits.size, patches_by_cell(bits)) for bits in bfloat16_matrices(folder)]
    if not matrices:
        return "No matrix is stored in bfloat16."
    weights, patches = sum(size for size, _ in matrices), np.concatenate([cells for _, cells in matrices])
    patched, overflowing = int(patches.sum()), int((patches > CELL_PATCHES).sum())
    affected = sum(cells.max() > CELL_PATCHES for _, cells in matrices)
    return (
        f"Lossless packing patches {patched:,} of {weights:,} weights ({patched / weights:.4%}).\n"
        f"{overflowing:,} of {len(patches):,} cells ({overflowing / len(patches):.4%}) have over {CELL_PATCHES} "
        f"patches, in {affected} of {len(matrices)} matrices. The most in a cell is {patches.max()}."
    )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("model", help="a Hugging Face folder with tokenizer.json, or a model id, which is downloaded if need be")
    add("text", type=Path, help="UTF-8; each run of white space counts as one space")
    add("--tokens", type=int, default=128, help="how many to score; by default 128, one batch of the reference")
    add("--context", type=int, default=16, help="the tokens that each is predicted from; 16 by default")
    add("--device", default="reference", choices=["reference", "emulator", "cuda"])
    add("--megaloom", type=Path, default=Path(__file__).resolve().parent.parent / "build/bin/megaloom", metavar="PATH")
    options = parser.parse_args()
    if options.tokens < 2 or options.context < 1:
        parser.error("--tokens must be at least 2, and --context at least 1")
    return options


def main() -> None:
    options = parse_options()
    folder = Path(options.model)
    if not folder.is_dir():
        folder = Path(snapshot_download(options.model, allow_patterns=MODEL_FILES))
    tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8"))
    text = " ".join(options.text.read_text(encoding="utf-8").split())
    samples = take_samples(tokenizer.encode(text, add_special_tokens=False).ids, options.tokens, options.context)

    print(describe_packing(folder), end="\n\n")
    print(f"{options.tokens} tokens of {options.text.name}, each after {options.context}, on the {options.device}.\n")
    print("| setting | perplexity | change | KL divergence from bfloat16, nats | same best token |")
    print("|---" * 5 + "|")
    exact = log_probabilities(options, folder, samples, "")
    print(table_row("bfloat16", exact, exact, samples.targets), flush=True)
    for setting in SETTINGS:
        rounded = log_probabilities(options, folder, samples, setting)
        print(table_row(f"`{setting}`", exact, rounded, samples.targets), flush=True)


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"quantization_error.py: {error}")
