#!/usr/bin/env python3
"""Measures the tables of docs/benchmarks.md, and writes benchmarks.json, benchmarks.md and benchmarks.svg as it goes.

Everything is compiled first, on all cores; then one thing is timed at a time. Exits 1 if any time is missing.

  table     each row's floor, megakernel, two baselines, cuBLAS and PyTorch
  ablation  the megakernel without in-data signals, without fine-grained events and without prefetch
  both      those two, timing the rows that they share once
  pytorch   only PyTorch's column, with PyTorch's own FP8 and INT4 matmuls in the rows that are quantized
  compile   only fills Megaloom's kernel cache, which needs no GPU
  draw      only writes the Markdown and the chart again, from the JSON
"""
import argparse
import importlib.util
import os
import re
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks import chart, tables
from benchmarks.megaloom_runs import KERNEL_CHAINS, Megaloom
from benchmarks.results import TITLES, WEIGHTS, Failure, Results, Row
from benchmarks.torch_process import TorchProcess

GROUPS = {
    "main": "llama-3.2-1b:1:128 llama-3.2-1b:1:4096 qwen3-0.6b:1:128 qwen3-8b:1:1024 qwen3-8b:1:16384 "
    "qwen3-8b:8:1024 qwen3-8b:64:1024 qwen3-8b:128:1024 qwen3-30b-a3b:1:1024",
    "extra": "qwen3-32b:1:1024 qwen3-32b:64:512",
    "shapes": "llama-3.2-1b:9:1024 llama-3.2-1b:32:1024 qwen3-8b:16:1024 qwen3-30b-a3b:8:1024 llama-3.2-1b:prompt:512 "
    "qwen3-8b:prompt:512 qwen3-8b:prompt:512:fp8 qwen3-30b-a3b:prompt:512",
    # Both sides of each batch at which the tiles change.
    "curve": " ".join(
        f"{model}:{batch}:1024"
        for model in ("llama-3.2-1b", "qwen3-8b")
        for batch in (1, 8, 9, 16, 17, 32, 33, 64, 65, 128)
    ),
    "ablated": "llama-3.2-1b:1:128 qwen3-0.6b:1:128 qwen3-8b:1:1024 qwen3-30b-a3b:1:1024",
    "lossless": "llama-3.2-1b:1:128:lossless qwen3-8b:1:1024:lossless",
    "quantized": "llama-3.2-1b:1:128:fp8 llama-3.2-1b:1:128:int4 qwen3-8b:1:1024:fp8 qwen3-8b:1:1024:int4 "
    "qwen3-8b:8:1024:int4 qwen3-8b:64:1024:fp8:fp8 qwen3-30b-a3b:1:1024:fp8",
}
ROW_PATTERN = rf"(.+):([1-9]\d*|prompt):([1-9]\d*)(?::({'|'.join(WEIGHTS)})(?::(bf16|fp8))?)?"
ROW_SYNTAX = f"MODEL:BATCH:CONTEXT or MODEL:prompt:TOKENS, then optionally :{'|'.join(WEIGHTS)} and :fp8 for the cache"
# Three pages are what is in flight anyway, so that ring keeps the bandwidth. One page loses that as well.
ABLATIONS = ["signal=counter", "ring_pages=3", "ring_pages=1"]
BUILD = Path(__file__).resolve().parent.parent / "build"
START = time.monotonic()


def say(message: str) -> None:
    print(f"[{time.monotonic() - START:5.1f} s] {message}", file=sys.stderr, flush=True)


def parse_rows(text: str) -> list[Row]:
    rows = []
    for name in GROUPS.get(text, text).split():
        if not (match := re.fullmatch(ROW_PATTERN, name)):
            raise argparse.ArgumentTypeError(f"{name} is not {ROW_SYNTAX}; nor is it a group")
        model, batch, context, weights, kv_cache = match.groups("bf16")
        rows.append(Row(model, 0 if batch == "prompt" else int(batch), int(context), weights, kv_cache))
    return rows


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("mode", nargs="?", default="table", choices=["table", "ablation", "both", "pytorch", "compile", "draw"])
    add("-o", "--output", type=Path, default=BUILD / "benchmarks", metavar="DIR", help="by default, build/benchmarks")
    add("--rows", nargs="+", type=parse_rows, help=f"{ROW_SYNTAX}; or a group: {', '.join(GROUPS)}")
    add("--target", metavar="CARD", help="predict for h100 or h200, with no GPU, cuBLAS or PyTorch")
    add("--no-pytorch", action="store_true", help="leave out its column")
    add("--megaloom", type=Path, default=BUILD / "bin/megaloom", metavar="PATH", help="the program to run")
    add("--timeout", type=float, default=180, metavar="SECONDS", help="for each compilation and timing; 180 by default")
    options = parser.parse_args()
    options.pytorch = options.mode in ("table", "both", "pytorch") and not options.target and not options.no_pytorch
    if options.mode == "pytorch" and not options.pytorch:
        parser.error("the mode pytorch takes neither --target nor --no-pytorch")
    if options.mode != "draw" and not os.access(options.megaloom, os.X_OK):
        parser.error(f"there is no program {options.megaloom}; build it with scripts/run, or give --megaloom")
    if options.pytorch and not importlib.util.find_spec("torch"):
        parser.error("PyTorch is not installed; install it, or give --no-pytorch")
    return options


def write(results: Results, folder: Path) -> None:
    for suffix, contents in ("json", results.to_json()), ("md", tables.markdown(results)), ("svg", chart.svg(results)):
        (folder / f"benchmarks.{suffix}").write_text(contents, encoding="utf-8")


@contextmanager
def attempt(row: Row, key: str) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        row.errors[key] = str(failure)
        say(f"{row.name}, {TITLES[key]} failed: {failure}")


def compile_kernels(megaloom: Megaloom, rows: list[Row]) -> bool:
    slowest_first = sorted(rows, key=lambda row: -(row.batch or row.context))
    jobs = [(row, chain) for row in slowest_first for chain in KERNEL_CHAINS]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outcomes = [(row, pool.submit(megaloom.compile, row, chain)) for row, chain in jobs]
    failures = {f"{row.name} does not compile: {done.exception()}" for row, done in outcomes if done.exception()}
    for message in [*sorted(failures), "Megaloom has compiled"]:
        say(message)
    return not failures


def prepare_kernels(megaloom: Megaloom, rows: list[Row]) -> None:
    # This also compiles the kernel that measures the floor.
    for check in megaloom.call("doctor")["checks"]:
        if check["name"] in ("driver", "gpu") and not check["ok"]:
            raise Failure(f"{check['detail']}; --target predicts without a GPU")
    compile_kernels(megaloom, rows)


def prepare(
    megaloom: Megaloom, results: Results, options: argparse.Namespace, cleanup: ExitStack
) -> dict[str, TorchProcess]:
    """Compiles everything. Returns the PyTorch processes that are ready, by the names of their rows."""
    started = []
    for row in results.rows if options.pytorch else []:
        with attempt(row, "pytorch"):
            process = TorchProcess(megaloom.inspect(row), row, megaloom.timeout)
            cleanup.callback(process.end)
            started.append((row, process))
    if options.mode != "pytorch":
        prepare_kernels(megaloom, results.rows)
    ready = {}
    for row, process in started:
        with attempt(row, "pytorch"):
            results.pytorch = process.wait_until_compiled()
            ready[row.name] = process
            say(f"{row.name}: PyTorch has compiled")
    return ready


def bench(megaloom: Megaloom, results: Results, row: Row, key: str) -> None:
    is_default = key == "megakernel"
    report = megaloom.bench(row) if is_default else megaloom.bench(row, "--set", key)
    result = report["results"][0]
    results.source, results.device, results.toolchain = report["source"], report["device"], report["toolchain"]
    row.times_us[key] = result["median_us"]
    if result["noisy"]:
        row.noisy.append(key)
    if is_default:
        row.times_us |= result["baselines"]
        row.floor_us, row.read_tb_per_s = result["floor_us"], report["read_tb_per_s"]


def measure(megaloom: Megaloom, results: Results, options: argparse.Namespace) -> None:
    ablated = {"ablation": results.rows, "both": parse_rows("ablated")}.get(options.mode, [])
    options.output.mkdir(parents=True, exist_ok=True)
    with ExitStack() as cleanup:
        processes = {} if options.target else prepare(megaloom, results, options, cleanup)
        # Row by row, so that the waiting processes have given their memory back before the largest models load.
        keys = ["pytorch"] if options.mode == "pytorch" else ["megakernel", "pytorch"]
        jobs = [(row, key) for row in results.rows for key in keys]
        jobs = [(row, key) for row, key in jobs if key != "pytorch" or row.name in processes]
        jobs += [(row, key) for row in results.rows if row.name in {one.name for one in ablated} for key in ABLATIONS]
        write(results, options.output)
        say("timing")
        for row, key in jobs:
            with attempt(row, key):
                if key == "pytorch":
                    row.times_us[key] = processes[row.name].time_us()
                else:
                    bench(megaloom, results, row, key)
                say(f"{row.name}, {TITLES[key]}: {row.times_us[key]:.1f} us")
            write(results, options.output)


def main() -> int:
    options = parse_options()
    megaloom = Megaloom(options.megaloom.absolute(), options.target, options.timeout)
    groups = options.rows or [parse_rows("ablated" if options.mode == "ablation" else "main")]
    results = Results(list({row.name: row for group in groups for row in group}.values()))
    if options.mode == "compile":
        return 0 if compile_kernels(megaloom, results.rows) else 1
    if options.mode == "draw":
        results = Results.read(options.output / "benchmarks.json")
        write(results, options.output)
    else:
        measure(megaloom, results, options)
    print(tables.markdown(results), end="")
    return 1 if any(row.errors for row in results.rows) else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (Failure, OSError) as error:
        sys.exit(f"benchmark_table.py: {error}")
