#!/usr/bin/env python3
"""Exports a model, and compares the bundle's Python wrapper with transformers.

bundle_parity.py build/bin/megaloom                              every check, on a tiny random Qwen3
bundle_parity.py build/bin/megaloom --emulated                   no GPU: on the tests' emulated driver
bundle_parity.py build/bin/megaloom --build                      on the bundle's own library, after its self-test
bundle_parity.py build/bin/megaloom --case mixtral --check steps another checkpoint of hf_parity.py, and fewer checks
bundle_parity.py build/bin/megaloom --checkpoint DIR             real weights
bundle_parity.py build/bin/megaloom --config DIR --time          a real config.json, timed beside the workbench
bundle_parity.py build/bin/megaloom --devices 0,0                with ranks
bundle_parity.py build/bin/megaloom --graph FILE                 a graph file, against its example
bundle_parity.py build/bin/megaloom --product all-gather-gemm    a program with ranks, against a matmul
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import transformers
from safetensors.torch import load_file

from bundle_requests import SEQUENCES, check_lifecycle, check_settings
from bundle_steps import (
    PROMPT,
    Reference,
    allocate_model,
    check_cache_layout,
    check_other_config,
    check_prefill,
    check_refused_tensors,
)
from bundles import Exporter, Finding, error_of, runtime_near
from hf_parity import ALL_CASES, write_case, write_config
from quantized import Checkpoint

CHECKS = ["steps", "layouts", "requests", "config"]
PRODUCTS = {"gemm-reduce-scatter": (4096, 12288), "all-gather-gemm": (12288, 4096)}


def workbench(megaloom: Path, *words: object) -> Any:
    return json.loads(subprocess.check_output([megaloom, *map(str, words), "--device", "cuda", "--json"]))


def lone_stepper(model: Any) -> Callable[[int, int], torch.Tensor]:
    def step(token: int, position: int) -> torch.Tensor:
        model.buffers.token_ids[0], model.buffers.positions[0], model.buffers.sequence_ids[0] = token, position, 0
        return model.step(1)[0].clone()

    return step


def check_bits(wrapper: ModuleType, exporter: Exporter, checkpoint: Checkpoint) -> Finding:
    words = ["--prompt-ids", 7, "--new-tokens", PROMPT, "--ignore-eos", "--logits", exporter.folder / "logits"]
    [tokens] = workbench(exporter.megaloom, "run", checkpoint.folder, *checkpoint.flags(), *words)["tokens"]
    step = lone_stepper(allocate_model(wrapper, checkpoint.folder, 1, PROMPT))
    own = torch.stack([step(token, position) for position, token in enumerate([7, *tokens[:-1]])])
    error = error_of(own.cpu(), load_file(exporter.folder / "logits")["logits.0"])
    return Finding.of_error(f"{PROMPT} steps against the workbench's logits", error, 0)


def check_time(wrapper: ModuleType, exporter: Exporter, checkpoint: Checkpoint) -> Finding:
    """Both are CUPTI's records of the kernel."""
    report = workbench(exporter.megaloom, "bench", checkpoint.folder, *checkpoint.flags(), "--context", 128)
    theirs = report["results"][0]["median_us"]
    model = allocate_model(wrapper, checkpoint.folder, 1, 128)
    step = lone_stepper(model)
    for position in range(128):
        step(position, position)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(200):
            model.step(1)
        torch.cuda.synchronize()
    own = statistics.median(event.device_time for event in profile.events() if event.name == "megaloom_step")
    return Finding(abs(own / theirs - 1) <= 0.01, f"a step takes {own:.1f} us, and {theirs:.1f} in the workbench")


def check_program(wrapper: ModuleType, graph: Path, device: str) -> Finding:
    file = json.loads(graph.read_text())
    example = load_file(graph.parent / file["example"]["inputs"], device)
    program = wrapper.Program(device)
    program.load_state_dict(load_file(graph.parent / file["weights_from"], device))
    for name, rows in program.inputs.items():
        given = example[name].reshape(-1, rows.shape[1])
        rows[: len(given)] = given
    outputs = torch.compile(lambda: program.run(len(given)), fullgraph=True)()
    program.check()
    error = max(error_of(rows, example[name].reshape(rows.shape)) for name, rows in outputs.items())
    return Finding.of_error(graph.name, error, 0.03)


def check_product(wrapper: ModuleType, name: str, device: str) -> Finding:
    outputs, inputs = PRODUCTS[name]
    weight = (torch.randn(outputs, inputs, device=device) / inputs**0.5).bfloat16()
    given = torch.randn(5, inputs, device=device).bfloat16()
    program = wrapper.Program()
    program.load_state_dict({"weight": weight})
    for rows, share in zip(program.rank_inputs, given.chunk(program.info.ranks, 1), strict=True):
        rows["input"][: len(given)] = share
    program.run(len(given))
    program.check()
    whole = torch.cat([rows["output"][: len(given)].to(device) for rows in program.rank_outputs], 1)
    return Finding.of_error(name, error_of(whole, given.float() @ weight.float().T), 0.01)


def checkpoint_of(arguments: argparse.Namespace, folder: Path, device: str) -> Checkpoint:
    if arguments.checkpoint:
        return Checkpoint(arguments.checkpoint, arguments.checkpoint)
    if arguments.config:
        return write_config(arguments.config, None, folder, device)
    return write_case(ALL_CASES[arguments.case], folder, "cpu")  # the same with any GPU or none


def check_model(arguments: argparse.Namespace, exporter: Exporter, device: str) -> Iterator[Finding]:
    checkpoint = checkpoint_of(arguments, exporter.folder, device)
    exporter.start("tested", checkpoint.folder, *checkpoint.flags(), "--chunk", "32", "--batch", str(SEQUENCES))
    if "layouts" in arguments.check:
        exporter.start("unpaged", checkpoint.folder, *checkpoint.flags(), "--chunk", "1", "--set", "kv_page=1")
    reference = Reference(checkpoint, device)
    wrapper = exporter.wrapper("tested")
    has_usual_cache = wrapper.info().layers > 0
    if not has_usual_cache:
        print("skipped: caches that transformers fills, since not all layers keep keys and values alike")
    if "steps" in arguments.check:
        yield from check_prefill(wrapper, reference)
    if "steps" in arguments.check and has_usual_cache:
        yield from check_cache_layout(wrapper, reference, "Megaloom")
        yield from check_refused_tensors(wrapper, reference)
    if "requests" in arguments.check:
        yield from check_lifecycle(wrapper, reference)
        if reference.has_experts or reference.is_recurrent:
            print("skipped: penalties and log-probabilities, since rounding in experts or a state hides their errors")
        else:
            yield from check_settings(wrapper, reference)
    if "config" in arguments.check:
        yield from check_other_config(wrapper, reference, exporter.folder / "other")
    if "layouts" in arguments.check and has_usual_cache:
        yield from check_cache_layout(wrapper, reference, "vLLM")
        yield from check_cache_layout(wrapper, reference, "FlashInfer")
        yield from check_cache_layout(exporter.wrapper("unpaged"), reference, "SGLang")
    if "steps" in arguments.check and device == "cuda" and not arguments.devices:
        yield check_bits(wrapper, exporter, checkpoint)
    if arguments.time:
        yield check_time(wrapper, exporter, checkpoint)


def findings(arguments: argparse.Namespace, exporter: Exporter) -> Iterator[Finding]:
    device = "cpu" if arguments.emulated else "cuda"
    if arguments.graph:
        exporter.start("tested", arguments.graph)
        yield check_program(exporter.wrapper("tested"), arguments.graph, device)
    elif arguments.product:
        exporter.start("tested", arguments.product)
        yield check_product(exporter.wrapper("tested"), arguments.product, device)
    else:
        yield from check_model(arguments, exporter, device)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("megaloom", type=Path)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--case", choices=ALL_CASES, default="qwen3")
    source.add_argument("--checkpoint", type=Path)
    source.add_argument("--config", type=Path)
    source.add_argument("--graph", type=Path)
    source.add_argument("--product", choices=PRODUCTS)
    library = parser.add_mutually_exclusive_group()
    library.add_argument("--runtime", type=Path, help="libmegaloom-runtime.so; by default, the one near megaloom")
    library.add_argument("--build", action="store_true")
    parser.add_argument("--check", nargs="+", choices=CHECKS, default=CHECKS)
    parser.add_argument("--devices", help="the GPU of each rank")
    parser.add_argument("--time", action="store_true")
    parser.add_argument("--emulated", action="store_true")
    return parser.parse_args()


@torch.no_grad()
def main() -> int:
    arguments = parse_arguments()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    megaloom = arguments.megaloom.resolve()
    runtime = None if arguments.build else (arguments.runtime or runtime_near(megaloom))
    passed = failed = 0
    with tempfile.TemporaryDirectory() as folder:
        exporter = Exporter(megaloom, runtime, Path(folder), arguments.devices, arguments.emulated)
        for finding in findings(arguments, exporter):
            print("ok   " if finding.passes else "WRONG", finding.text, flush=True)
            passed, failed = passed + finding.passes, failed + (not finding.passes)
    print(f"{passed} passed, {failed} failed")
    return 3 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
