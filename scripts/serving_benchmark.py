#!/usr/bin/env python3
"""Measures `megaloom serve` on random weights: the time until it is ready, a token through HTTP against the bare step,
and what a storm of clients leaves behind. Exits 4 if a target is missed.

With --device emulator and a small model it only rehearses: there is no step to compare with, and no time is judged.
"""

import argparse
import asyncio
import itertools
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.http_clients import Server, storm, token_times
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

MOST_READY_SECONDS = 3.0
MOST_OVERHEAD = {1: 0.02, 64: 0.05}  # by clients
MOST_GROWTH_MEGABYTES = 10  # the prefix cache's index fills meanwhile
TEMPLATE = "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}assistant:"


def write_tokenizer(folder: Path, size: int) -> None:
    """A byte-level BPE as large as the model's own, so that it takes as long to load and to decode with."""
    pieces = sorted(pre_tokenizers.ByteLevel.alphabet())
    letters = "Ġabcdefghijklmnopqrstuvwxyz"
    words = ("".join(word) for length in itertools.count(2) for word in itertools.product(letters, repeat=length))
    pieces += itertools.islice(words, size - len(pieces))
    merges = [(word[:-1], word[-1]) for word in pieces[256:]]
    tokenizer = Tokenizer(models.BPE({piece: token for token, piece in enumerate(pieces)}, merges))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)


def token_us(server: Server, clients: int, context: int, vocabulary: int) -> float:
    """The mean over the steps around that context, which come after every prompt and before any stream ends."""
    prompts = [[random.randrange(vocabulary) for _ in range(context * 3 // 4)] for _ in range(clients)]
    new_tokens, first, last = context * 7 // 16, context * 3 // 16, context * 5 // 16
    times = asyncio.run(token_times(server.port, prompts, new_tokens))
    if len(times) != clients * new_tokens:
        sys.exit(f"{len(times)} tokens came, of {clients * new_tokens}:\n" + "".join(server.log))
    return 1e6 * (times[last * clients] - times[first * clients]) / (last - first)


def step_us(megaloom: Path, model: str, context: int) -> dict[int, float]:
    shapes = ["--batch", ",".join(map(str, MOST_OVERHEAD)), "--context", str(context)]
    report = subprocess.check_output([megaloom, "bench", model, *shapes, "--device", "cuda", "--json"], timeout=600)
    return {row["batch"]: row["median_us"] for row in json.loads(report)["results"]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("megaloom", type=Path, help="the program")
    parser.add_argument("--model", default="qwen3-8b", help="a preset, or a config.json")
    parser.add_argument("--vocabulary", type=int, default=151936, help="the model's")
    parser.add_argument("--device", choices=["cuda", "emulator"], default="cuda")
    parser.add_argument("--context", type=int, default=1024, help="at which tokens are timed")
    parser.add_argument("--clients", type=int, default=200, help="of the storm")
    parser.add_argument("--seconds", type=float, default=60, help="of the storm")
    given = parser.parse_args()
    is_measured = given.device == "cuda"
    verdicts = []

    def judge(holds: bool, text: str, is_time: bool = False) -> None:
        verdicts.append("rehearsed" if is_time and not is_measured else "met" if holds else "MISSED")
        print(f"{verdicts[-1]:10}{text}", flush=True)

    steps = step_us(given.megaloom, given.model, given.context) if is_measured else {}
    with tempfile.TemporaryDirectory() as folder:
        write_tokenizer(Path(folder), given.vocabulary)
        flags = [given.model, "--random-weights", "--tokenizer", folder, "--device", given.device]
        with Server(given.megaloom, *flags) as server:
            print(
                f"{'':10}the start that fills the kernel cache took {server.ready_seconds:.1f} s", flush=True
            )
        with Server(given.megaloom, *flags) as server:
            seconds = server.ready_seconds
            judge(seconds < MOST_READY_SECONDS, f"ready in {seconds:.2f} s, with its weights made", is_time=True)
            for clients, most in MOST_OVERHEAD.items():
                time = token_us(server, clients, given.context, given.vocabulary)
                step = steps.get(clients, float("nan"))
                text = (
                    f"{clients} clients: {time:.0f} us a token, {time / step - 1:+.1%} on the step of {step:.0f}"
                )
                judge(time <= step * (1 + most), text, is_time=True)

            # The first quarter lets pools of threads and of memory reach their size.
            limits = (given.vocabulary, json.loads(server.get("/v1/models"))["data"][0]["max_model_len"])
            tally = asyncio.run(storm(server.port, given.clients, given.seconds / 4, *limits))
            before = server.at_rest()
            tally += asyncio.run(storm(server.port, given.clients, given.seconds * 3 / 4, *limits))
            after = server.at_rest()
            judge(tally["wrong"] == 0, f"{tally.total()} connections of {given.clients} clients: {dict(tally)}")
            most_after = before | {"sequences": 0, "pages": 0, "megabytes": before["megabytes"] + MOST_GROWTH_MEGABYTES}
            for name, count in after.items():
                judge(count <= most_after[name], f"{name} at rest: {before[name]:g} after a quarter, then {count:g}")
        errors = [line for line in server.log if "error" in line.lower() or "failed" in line]
        judge(server.process.returncode == 0 and not errors, f"exit {server.process.returncode}, errors {errors[:3]}")
    return 4 if "MISSED" in verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
