"""Runs the GPU tests and parity checks side by side, then times one thing at a time. Prints what fell short."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
LONG_TESTS = "*Soak*:Gpu.AMillion*:Gpu.TenThousand*:NcclOnGpu.*"
TESTS_THAT_TIME = "Gpu.APlantedDelay*:Gpu.AProfile*:Gpu.Bench*"
PARITY_CHECKS = {
    "parity": ("hf_parity.py", "--device=cuda", "--short"),
    "quantized parity": ("hf_parity.py", "--device=cuda", "--short", "--suite=quantized"),
    "parity of shapes": ("hf_parity.py", "--device=cuda", "--short", "--suite=shapes"),
    "bundle parity": ("bundle_parity.py",),
}
FAMILY_CHECK = ("hf_parity.py", "--device=cuda", "--short", "--suite=families")
OTHER_CARDS = ("a100", "rtx4090", "b200")
CARD_CASES = ("--case", "llama3", "qwen3-moe", "fp8-cache-mixed", "qwen3.5-batch-9",
              "--prompt-lengths", "13", "1", "70")
CARD_SOAK = "*Soak*/0"
DRAFTERS = ("ngram", "eagle3")
LAUNCHES = ("megakernel", "graph", "barriers")
NOISY_MODELS = ("qwen3-0.6b",)  # whose check also takes the unfused kernel
TABLE_TB_PER_S = 3.23
STEP_SLACK = 1.015
BUNDLE_SLACK = 1.03
SECOND_TURN_US = 15_000
LOGPROB_ROUNDING = 0.25
# Plain packing also keeps the head of a quantized model in bfloat16, as published checkpoints have it.
PLAIN = "--set=packing=plain"
FORMAT_FLAGS = {
    "": [PLAIN],
    "lossless": ["--set=packing=lossless"],
    "fp8": [PLAIN, "--quantize=fp8"],
    "int4": [PLAIN, "--quantize=int4"],
    "fp8 with an fp8 cache": [PLAIN, "--quantize=fp8", "--kv-cache=fp8"],
    "like rtx4090": [PLAIN, "--like=rtx4090"],
}


@dataclass(frozen=True)
class Row:
    """A step's floor, and the time that it must keep or reach, on an H100 that reads at TABLE_TB_PER_S."""

    model: str
    batch: int  # 0 for a prompt of `context` tokens
    context: int
    floor_us: float
    best_us: float
    format: str = ""
    reached_us: float = 0  # if it has never met `best_us`: the time that it must not slip from

    def name(self) -> str:
        return f"{self.model} {self.batch or 'prompt'}:{self.context} {self.format}".rstrip()

    def workload(self) -> list[str]:
        shape = [f"--batch={self.batch}", f"--context={self.context}"] if self.batch else [f"--prompt={self.context}"]
        return [self.model, *shape, *FORMAT_FLAGS[self.format]]


ROWS = (
    Row("llama-3.2-1b", 1, 128, 767, 787),
    Row("llama-3.2-1b", 1, 4096, 807, 851),
    Row("llama-3.2-1b", 8, 1024, 849, 945),
    Row("qwen3-0.6b", 1, 128, 374, 432),
    Row("qwen3-8b", 1, 1024, 4735, 4885),
    Row("qwen3-8b", 1, 16384, 5442, 5655),
    Row("qwen3-8b", 8, 1024, 5060, 5389),
    Row("qwen3-8b", 64, 1024, 7682, 8642),
    Row("qwen3-8b", 128, 1024, 10677, 12357),
    Row("qwen3-30b-a3b", 1, 1024, 1915, 2475),
)
FORMAT_ROWS = (
    Row("llama-3.2-1b", 1, 128, 575, 660, "lossless"),
    Row("llama-3.2-1b", 1, 128, 466, 560, "fp8"),
    Row("llama-3.2-1b", 1, 128, 324, 480, "int4"),
    Row("qwen3-8b", 1, 1024, 3560, 3750, "lossless"),
    Row("qwen3-8b", 1, 1024, 2590, 2850, "fp8"),
    Row("qwen3-8b", 1, 1024, 1575, 1900, "int4"),
    Row("qwen3-8b", 8, 1024, 1900, 2500, "int4"),
    Row("qwen3-8b", 64, 1024, 4040, 5400, "fp8 with an fp8 cache", reached_us=5897),
    Row("qwen3-30b-a3b", 1, 1024, 1070, 1750, "fp8"),
)
SHAPE_ROWS = (
    Row("llama-3.2-1b", 9, 1024, 859, 990),
    Row("llama-3.2-1b", 32, 1024, 1098, 1280, reached_us=1378),
    Row("llama-3.2-1b", 0, 512, 770, 2200, reached_us=2378),
    Row("qwen3-8b", 16, 1024, 5439, 5850, reached_us=5903),
    Row("qwen3-8b", 0, 512, 4710, 12600, reached_us=13290),
    Row("qwen3-30b-a3b", 1, 1024, 1915, 2250),
    Row("qwen3-30b-a3b", 8, 1024, 8294, 9100, reached_us=9172),
)
CARD_ROWS = (
    Row("llama-3.2-1b", 1, 128, 767, 950, "like rtx4090"),
    Row("qwen3-8b", 1, 1024, 4735, 5300, "like rtx4090"),
)
CHECK_OF_5_TOKENS = 1.06  # plain steps
EAGLE_ROUND_US = 3900
BUNDLE_ROWS = [row for row in ROWS if (row.model, row.batch) == ("qwen3-8b", 1)]


class Shortfall(Exception):
    pass


def run(*command: str | Path, **environment: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=os.environ | environment)
    if done.returncode != 0:
        raise Shortfall(f"exit {done.returncode}\n{done.stdout[-2500:]}{done.stderr[-1500:]}")
    return done.stdout.strip()


def within(figure: float, limit: float, unit: str) -> str:
    text = f"{figure:.4g} {unit}, at most {limit:.4g}" if limit < 100 else f"{figure:.0f} {unit}, at most {limit:.0f}"
    if figure > limit:
        raise Shortfall(text)
    return text


class Checks:
    def __init__(self, programs: Path, scratch: Path) -> None:
        self.programs = programs
        self.megaloom = programs / "megaloom"
        self.scratch = scratch
        self.floors: dict[Row, float] = {}
        self.reports: dict[str, Any] = {}
        self.shortfalls: list[str] = []
        self.start = time.monotonic()

    def record(self, name: str, check: Callable[[], str]) -> None:
        try:
            verdict = f"ok     {name}: {check()}"
        except (Shortfall, subprocess.TimeoutExpired) as shortfall:
            verdict = f"SHORT  {name}: {shortfall}"
            self.shortfalls.append(name)
        print(f"{time.monotonic() - self.start:4.0f} s  {verdict}")

    def tests(self, names: str, flag: str = "--gtest_brief=1") -> str:
        return run(self.programs / "megaloom-tests", f"--gtest_filter={names}", flag, MEGALOOM_REQUIRE_GPU="1")

    def short_tests(self) -> list[str]:
        """Each runs in a process of its own, since some spend a minute compiling."""
        names, suite = [], ""
        for line in self.tests(f"*Gpu.*:*OnGpu*-{LONG_TESTS}:{TESTS_THAT_TIME}", "--gtest_list_tests").splitlines():
            if line.startswith(" "):
                names.append(suite + line.split()[0])
            else:
                suite = line
        return names

    def test(self, names: str) -> str:
        return self.tests(names).splitlines()[-1]

    def parity(self, script: str, *arguments: str) -> str:
        return "\n" + run(sys.executable, ROOT / "tests/oracle" / script, self.megaloom, *arguments)

    def soak_like(self, card: str) -> str:
        program, names = self.programs / "megaloom-tests", f"--gtest_filter={CARD_SOAK}"
        return run(program, names, MEGALOOM_REQUIRE_GPU="1", MEGALOOM_TEST_LIKE=card).splitlines()[-1]

    def memcheck_like(self, card: str) -> str:
        prompts = [f"--prompt-ids={','.join(['7'] * length)}" for length in (1, 70)]
        command = (self.megaloom, "run", "qwen3-30b-a3b", "--layers=1", f"--like={card}", "--new-tokens=3")
        return run("compute-sanitizer", "--error-exitcode=1", *command, *prompts,
                   MEGALOOM_WAIT_LIMIT="60").splitlines()[-1]

    def round_of(self, *flags: str) -> tuple[Any, float]:
        """With the factor for this card's read rate."""
        command = (self.megaloom, "bench", "qwen3-8b", "--context=1024", PLAIN, "--device=cuda", "--json")
        report = json.loads(run(*command, *flags))
        return report["results"][0], TABLE_TB_PER_S / report["read_tb_per_s"]

    def check_of_drafts(self) -> str:
        result, _ = self.round_of("--draft=ngram", "--draft-tokens=4")
        return within(result["round"]["check_us"] / result["median_us"], CHECK_OF_5_TOKENS, "plain steps")

    def eagle_round(self) -> str:
        result, scale = self.round_of("--draft=eagle3", "--draft-tokens=3", "--quantize=fp8")
        return within(result["round"]["round_us"], EAGLE_ROUND_US * scale, "us")

    def traffic(self) -> str:
        bundle = self.scratch / "traffic"
        run(self.megaloom, "export", "smollm2-135m", "--batch=16", "--chunk=128", "--set=kv_page=16", "-o", bundle)
        return run(self.programs / "megaloom-traffic", bundle, "10000")

    def export_default_bundle(self) -> str:
        run(self.megaloom, "export", "qwen3-8b", "-o", self.scratch / "default")
        return "qwen3-8b"

    def precompile(self, row: Row, knob: str) -> None:
        """Only fills the cache. `bench` reports any error."""
        folder = tempfile.mkdtemp(dir=self.scratch)
        command = [str(self.megaloom), "compile", *row.workload(), f"--set={knob}", "-o", folder]
        subprocess.run(command, capture_output=True, check=False)

    def limit(self, row: Row, slack: float) -> float:
        """Cards of one kind differ, so a limit goes with the floor that was measured here."""
        return row.best_us * slack * self.floors.get(row, row.floor_us) / row.floor_us

    def bench(self, row: Row) -> Any:
        if row.name() not in self.reports:
            output = run(self.megaloom, "bench", *row.workload(), "--device=cuda", "--json")
            self.reports[row.name()] = json.loads(output)
        return self.reports[row.name()]

    def step(self, row: Row) -> str:
        result = self.bench(row)["results"][0]
        self.floors[row] = result["floor_us"]
        times = {"floor": result["floor_us"], **result["baselines"]}
        others = ", ".join(f"{name} {time:.0f}" for name, time in times.items())
        return f"{within(result['median_us'], self.limit(row, STEP_SLACK), 'us')} ({others})"

    def step_to_target(self, row: Row) -> str:
        """The limit goes with the read rate, since the floor that `bench` reports grows with any byte that we add."""
        report = self.bench(row)
        result, scale = report["results"][0], TABLE_TB_PER_S / report["read_tb_per_s"]
        floors = f"floor {result['floor_us']:.0f} as stored, {row.floor_us * scale:.0f} in the format alone"
        limit = row.reached_us * STEP_SLACK or row.best_us
        missed = (
            f"; its target of {row.best_us * scale:.0f} is NOT MET" if result["median_us"] > row.best_us * scale else ""
        )
        return f"{within(result['median_us'], limit * scale, 'us')} ({floors}){missed}"

    def time_default_bundle(self) -> str:
        contexts = [str(row.context) for row in BUNDLE_ROWS]
        output = run(self.programs / "megaloom-latency", self.scratch / "default", "128", *contexts)
        times = json.loads(output)
        for row in BUNDLE_ROWS:
            check = partial(within, times["per_token_us"][str(row.context)], self.limit(row, BUNDLE_SLACK), "us")
            self.record(f"default bundle at context {row.context}", check)
        self.record("second turn", partial(within, times["second_turn_us"], SECOND_TURN_US, "us"))
        error = times["second_turn_logprob_error"]
        self.record("second turn's log-probabilities", partial(within, error, LOGPROB_ROUNDING, "from uncached"))
        return output


def main() -> int:
    all_parts = ["tests", "parity", "families", "traffic", "steps", "formats", "shapes", "cards", "drafts", "bundle"]
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    parser.add_argument("--bin", type=Path, default=ROOT / "build/bin", help="the folder of the built programs")
    parser.add_argument("--only", action="append", choices=all_parts)
    options = parser.parse_args()
    parts = options.only or all_parts
    rows = ROWS if "steps" in parts else ()
    target_rows = (FORMAT_ROWS if "formats" in parts else ()) + (SHAPE_ROWS if "shapes" in parts else ())
    cards = OTHER_CARDS if "cards" in parts else ()

    with tempfile.TemporaryDirectory() as scratch:
        checks = Checks(options.bin.resolve(), Path(scratch))
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            jobs = []
            for name in TESTS_THAT_TIME.split(":") if "tests" in parts else ():
                pool.submit(checks.test, name)  # only to fill the cache: among other work, its verdict means nothing
            if "traffic" in parts:
                jobs.append(pool.submit(checks.record, "traffic", checks.traffic))
            if "bundle" in parts:
                jobs.append(pool.submit(checks.record, "export", checks.export_default_bundle))
            for name, command in PARITY_CHECKS.items() if "parity" in parts else ():
                jobs.append(pool.submit(checks.record, name, partial(checks.parity, *command)))
            if "families" in parts:
                jobs.append(pool.submit(checks.record, "parity of families", partial(checks.parity, *FAMILY_CHECK)))
            for card in cards:
                parity = partial(checks.parity, "hf_parity.py", "--device=cuda", *CARD_CASES, f"--extra=--like {card}")
                jobs.append(pool.submit(checks.record, f"parity like {card}", parity))
            for drafter in DRAFTERS if "drafts" in parts else ():
                parity = partial(checks.parity, *PARITY_CHECKS["parity"], f"--extra=--draft {drafter}")
                jobs.append(pool.submit(checks.record, f"parity with {drafter}", parity))
            for name in checks.short_tests() if "tests" in parts else ():
                jobs.append(pool.submit(checks.record, name, partial(checks.test, name)))
            for row in (*rows, *target_rows):
                jobs += [pool.submit(checks.precompile, row, f"launch={one}") for one in LAUNCHES]
                if row.model in NOISY_MODELS:
                    jobs.append(pool.submit(checks.precompile, row, "fusion=off"))
            for job in jobs:
                job.result()
        if "tests" in parts:
            checks.record("tests that time", partial(checks.test, TESTS_THAT_TIME))
        for row in rows:
            checks.record(row.name(), partial(checks.step, row))
        for row in target_rows + (CARD_ROWS if cards else ()):
            checks.record(row.name(), partial(checks.step_to_target, row))
        for card in cards:
            checks.record(f"100,000 steps like {card}", partial(checks.soak_like, card))
            checks.record(f"memcheck like {card}", partial(checks.memcheck_like, card))
        if "drafts" in parts:
            checks.record("a check of 5 tokens", checks.check_of_drafts)
            checks.record("a round of EAGLE-3 in FP8", checks.eagle_round)
        if "bundle" in parts:
            checks.record("default bundle", checks.time_default_bundle)

    print(f"Fell short: {', '.join(checks.shortfalls)}" if checks.shortfalls else "Nothing fell short.")
    return 1 if checks.shortfalls else 0


if __name__ == "__main__":
    sys.exit(main())
