"""Runs the GPU tests and parity checks side by side, then times one thing at a time. Prints what fell short."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks import targets
from benchmarks.targets import PLAIN, Row

ROOT = Path(__file__).resolve().parent.parent
PARTS = ("tests", "parity", "families", "traffic", "steps", "formats", "shapes", "cards", "drafts", "bundle")
LONG_TESTS = "*Soak*:Gpu.AMillion*:Gpu.TenThousand*:NcclOnGpu.*"
TESTS_THAT_TIME = "Gpu.APlantedDelay*:Gpu.AProfile*:Gpu.Bench*"
PARITY_CHECKS = {
    "parity": ("hf_parity.py", "--device=cuda", "--short"),
    "quantized parity": ("hf_parity.py", "--device=cuda", "--short", "--suite=quantized"),
    "parity of shapes": ("hf_parity.py", "--device=cuda", "--short", "--suite=shapes"),
    "bundle parity": ("bundle_parity.py",),
}
ONE_CASE = ("hf_parity.py", "--device=cuda", "--case")
FAMILY_CASES = ("gpt-oss-mxfp4", "gemma4-moe", "qwen3.5-moe", "glm4-moe-lite")
OTHER_CARDS = ("a100", "rtx4090", "b200")
CARD_CASES = ("llama3", "qwen3-moe", "fp8-cache-mixed", "qwen3.5-text")
MIXED_PROMPTS = ("--prompt-lengths", "13", "1", "70")
FIVE_PROMPTS = (*MIXED_PROMPTS, "5", "60")
CARD_SOAK = "*Soak*/0"
MEMCHECKED = ("run", "qwen3-30b-a3b", "--layers=1", "--new-tokens=3", "--prompt-ids=7", f"--prompt-ids={'7,' * 69}7")
DRAFTERS = ("ngram", "eagle3", "{checkpoint} --draft-quantize int4")
# Random weights repeat themselves when greedy, which a lookup finds. A draft model shares the noise of sampling.
WRONG_DRAFTERS = {"ngram": "--temperature=1", "eagle3": "--temperature=1", "qwen3-0.6b": "--temperature=0"}
LAUNCHES = ("megakernel", "graph", "barriers")
NOISY_MODELS = ("qwen3-0.6b",)  # whose check also takes the unfused kernel
ROWS = {"steps": targets.ROWS, "formats": targets.FORMAT_ROWS, "shapes": targets.SHAPE_ROWS,
        "families": targets.FAMILY_ROWS, "cards": targets.CARD_ROWS}
BUNDLE_ROWS = [row for row in targets.ROWS if (row.model, row.batch) == ("qwen3-8b", 1)]
CHECK_OF_DRAFTS = (*BUNDLE_ROWS[0].workload(), "--draft=ngram", "--draft-tokens=4")
EAGLE_ROUND = (*targets.EAGLE_ROUND.workload(), "--draft=eagle3", "--draft-tokens=3")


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
        self.reports: dict[tuple[str, ...], Any] = {}
        self.shortfalls: list[str] = []
        self.start = time.monotonic()
        requests = scratch / "request.jsonl"
        requests.write_text(json.dumps({"prompt_tokens": 8, "output_tokens": 400}))
        self.one_request = ("qwen3-8b", PLAIN, "--batch=1", "--chunk=8", f"--requests={requests}")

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
        return run("compute-sanitizer", "--error-exitcode=1", self.megaloom, *MEMCHECKED, f"--like={card}",
                   MEGALOOM_WAIT_LIMIT="60").splitlines()[-1]

    def check_of_drafts(self) -> str:
        report = self.report(*CHECK_OF_DRAFTS)
        result, limit = report["results"][0], targets.CHECK_OF_5_TOKENS
        if report["read_tb_per_s"] > targets.FASTEST_H100_TB_PER_S:
            limit += limit - 1
        check = result["round"]["check_us"]
        return f"{within(check / result['median_us'], limit, 'plain steps')} ({check:.0f} us)"

    def eagle_round(self) -> str:
        row = targets.EAGLE_ROUND
        report = self.report(*EAGLE_ROUND)
        times = report["results"][0]["round"]
        limit = row.scaled(row.best_us, report["read_tb_per_s"])
        return f"{within(times['round_us'], limit, 'us')} ({times['drafting_us']:.0f} to draft)"

    def wrong_drafter(self, drafter: str) -> str:
        request = (*self.one_request, WRONG_DRAFTERS[drafter])
        plain, drafted = self.report(*request), self.report(*request, f"--draft={drafter}")
        accepted = f"{drafted['accepted_tokens']} of {drafted['drafted_tokens']} drafts accepted"
        return f"{within(drafted['seconds'] / plain['seconds'], targets.WRONG_DRAFTER, 'of the time')} ({accepted})"

    def traffic(self) -> str:
        bundle = self.scratch / "traffic"
        run(self.megaloom, "export", "smollm2-135m", "--batch=16", "--chunk=128", "--set=kv_page=16", "-o", bundle)
        return run(self.programs / "megaloom-traffic", bundle, "10000")

    def export_default_bundle(self) -> str:
        run(self.megaloom, "export", "qwen3-8b", "-o", self.scratch / "default")
        return "qwen3-8b"

    def rehearse(self, *arguments: str) -> None:
        """Only fills the cache. The check that needs those kernels reports any error."""
        subprocess.run([self.megaloom, *arguments], capture_output=True, check=False)

    def report(self, *arguments: str) -> Any:
        if arguments not in self.reports:
            self.reports[arguments] = json.loads(run(self.megaloom, "bench", *arguments, "--device=cuda", "--json"))
        return self.reports[arguments]

    def bench(self, row: Row) -> Any:
        return self.report(*row.workload())

    def step(self, row: Row, slack: float) -> str:
        """The limit goes with the read rate, since the floor that `bench` reports grows with any byte that we add."""
        report = self.bench(row)
        result, rate = report["results"][0], report["read_tb_per_s"]
        times = {"floor": result["floor_us"], **result["baselines"]}
        others = ", ".join(f"{name} {time:.0f}" for name, time in times.items())
        target = row.scaled(row.best_us * slack, rate)
        limit = row.scaled(row.reached_us * targets.STEP_SLACK, rate) if row.reached_us else target
        missed = f"; its target of {target:.0f} is NOT MET" if row.reached_us and result["median_us"] > target else ""
        return f"{within(result['median_us'], limit, 'us')} ({others}, at {rate:.2f} TB/s){missed}"

    def time_default_bundle(self) -> str:
        contexts = [str(row.context) for row in BUNDLE_ROWS]
        output = run(self.programs / "megaloom-latency", self.scratch / "default", "128", *contexts)
        times = json.loads(output)
        for row in BUNDLE_ROWS:
            limit = row.scaled(row.best_us * targets.BUNDLE_SLACK, self.bench(row)["read_tb_per_s"])
            check = partial(within, times["per_token_us"][str(row.context)], limit, "us")
            self.record(f"default bundle at context {row.context}", check)
        self.record("second turn", partial(within, times["second_turn_us"], targets.SECOND_TURN_US, "us"))
        check = partial(within, times["second_turn_logprob_error"], targets.LOGPROB_ROUNDING, "from uncached")
        self.record("second turn's log-probabilities", check)
        return output


def rows_of(parts: list[str]) -> list[Row]:
    return [row for part in parts for row in ROWS.get(part, ())]


def side_by_side(checks: Checks, parts: list[str]) -> Iterator[tuple[str, Callable[[], str]]]:
    if "traffic" in parts:
        yield "traffic", checks.traffic
    if "bundle" in parts:
        yield "export", checks.export_default_bundle
    for card in OTHER_CARDS if "cards" in parts else ():
        yield f"100,000 steps like {card}", partial(checks.soak_like, card)
    for name, command in PARITY_CHECKS.items() if "parity" in parts else ():
        yield name, partial(checks.parity, *command)
    for case in FAMILY_CASES if "families" in parts else ():
        yield case, partial(checks.parity, *ONE_CASE, case)
    for card, case in product(OTHER_CARDS, CARD_CASES) if "cards" in parts else ():
        yield f"{case} like {card}", partial(checks.parity, *ONE_CASE, case, *MIXED_PROMPTS, f"--extra=--like {card}")
    for drafter, prompts in product(DRAFTERS, ((), FIVE_PROMPTS)) if "drafts" in parts else ():
        name = f"parity with {drafter} at batch {5 if prompts else 1}"
        yield name, partial(checks.parity, *ONE_CASE, "llama3", *prompts, f"--extra=--draft {drafter}")
    for name in checks.short_tests() if "tests" in parts else ():
        yield name, partial(checks.test, name)


def rehearsals(checks: Checks, parts: list[str]) -> Iterator[Sequence[str]]:
    for row in rows_of([part for part in parts if part != "cards"]):
        for knob in [f"launch={one}" for one in LAUNCHES] + ["fusion=off"] * (row.model in NOISY_MODELS):
            yield "compile", *row.workload(), f"--set={knob}", "-o", tempfile.mkdtemp(dir=checks.scratch)
    few_layers = ("bench", "--layers=8")  # for kernels that `compile` does not make
    if "cards" in parts:
        yield from ((*few_layers, *row.workload()) for row in targets.CARD_ROWS)
        yield from ((*MEMCHECKED, f"--like={card}") for card in OTHER_CARDS)
    if "drafts" in parts:
        yield *few_layers, *CHECK_OF_DRAFTS
        yield *few_layers, *EAGLE_ROUND
        yield from ((*few_layers, *checks.one_request, f"--draft={drafter}") for drafter in WRONG_DRAFTERS)


def one_at_a_time(checks: Checks, parts: list[str]) -> Iterator[tuple[str, Callable[[], str]]]:
    if "tests" in parts:
        yield "tests that time", partial(checks.test, TESTS_THAT_TIME)
    for row in rows_of(parts):
        yield row.name(), partial(checks.step, row, targets.STEP_SLACK if row in targets.ROWS else 1)
    for card in OTHER_CARDS if "cards" in parts else ():
        yield f"memcheck like {card}", partial(checks.memcheck_like, card)
    if "drafts" in parts:
        yield "a check of 5 tokens", checks.check_of_drafts
        yield "a round of EAGLE-3 in FP8", checks.eagle_round
        for drafter in WRONG_DRAFTERS:
            yield f"{drafter}, always wrong", partial(checks.wrong_drafter, drafter)
    if "bundle" in parts:
        yield "default bundle", checks.time_default_bundle


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    parser.add_argument("--bin", type=Path, default=ROOT / "build/bin", help="the folder of the built programs")
    parser.add_argument("--only", action="append", choices=PARTS)
    options = parser.parse_args()
    parts = options.only or list(PARTS)

    with tempfile.TemporaryDirectory() as scratch:
        checks = Checks(options.bin.resolve(), Path(scratch))
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for name in TESTS_THAT_TIME.split(":") if "tests" in parts else ():
                pool.submit(checks.test, name)  # only to fill the cache: among other work, its verdict means nothing
            jobs = [pool.submit(checks.record, *check) for check in side_by_side(checks, parts)]
            jobs += [pool.submit(checks.rehearse, *arguments) for arguments in rehearsals(checks, parts)]
            for job in jobs:
                job.result()
        for check in one_at_a_time(checks, parts):
            checks.record(*check)

    print(f"Fell short: {', '.join(checks.shortfalls)}" if checks.shortfalls else "Nothing fell short.")
    return 1 if checks.shortfalls else 0


if __name__ == "__main__":
    sys.exit(main())
