#!/usr/bin/env python3
"""Compares the simulator and its advice with a GPU, on workloads that `calibrate` does not use. Exits 1 if short."""

import argparse
import itertools
import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks.megaloom_runs import Megaloom
from benchmarks.results import Failure

ROOT = Path(__file__).resolve().parent.parent
WORKLOADS = {
    "dense": ["qwen3-0.6b"],
    "experts": ["qwen3-30b-a3b", "--context=1024"],
    "quantized": ["qwen3-8b", "--context=1024", "--quantize=int4"],
    "batch 16": ["llama-3.2-1b", "--batch=16", "--context=1024"],
    "a prompt": ["llama-3.2-1b", "--prompt=512"],
    "a program": [str(ROOT / "workloads/examples/gated_mlp.json"), "--batch=8"],
}
MISTAKES = [
    (["qwen3-0.6b"], {"signal": "counter"}),
    (["qwen3-0.6b", "--context=4096"], {"attention.splits": "2"}),
    (["smollm2-135m", "--context=512"], {"placement": "balanced", "attention.splits": "1"}),
    (["llama-3.2-1b"], {"ring_pages": "2"}),
    (["llama-3.2-1b", "--batch=16", "--context=1024"], {"tiles": "wgmma"}),
]
STEP_ERROR, OPERATOR_ERROR, LEAST_SHARE = 0.05, 0.15, 0.05
LEAST_EFFECT, LEAST_CHANGES, RIGHT_SIGNS = 0.01, 50, 0.85


def pins(knobs: dict[str, str]) -> list[str]:
    return [f"--set={name}={value}" for name, value in knobs.items()]


def path_times(profile: Any) -> dict[str, float]:
    return {role["name"]: role["critical_path_us"] for role in profile["roles"]}


def check_workload(megaloom: Megaloom, name: str) -> bool:
    command = ["profile", *WORKLOADS[name], "--no-advice"]
    measured = megaloom.call(*command, "--device=cuda", "--steps=5")
    predicted = path_times(megaloom.call(*command, f"--target={megaloom.target}"))
    step_us = megaloom.call("bench", *WORKLOADS[name], f"--target={megaloom.target}")["results"][0]["median_us"]
    step = step_us / measured["untraced_us"] - 1
    errors = {
        role: predicted.get(role, 0) / time - 1
        for role, time in path_times(measured).items()
        if time > LEAST_SHARE * measured["span_us"]
    }
    listed = ", ".join(f"{role} {error:+.0%}" for role, error in errors.items())
    print(f"{name}: {measured['untraced_us']:.1f} us measured, {step_us:.1f} predicted ({step:+.1%}); {listed}")
    return abs(step) <= STEP_ERROR and max(map(abs, errors.values())) <= OPERATOR_ERROR


def check_signs(databases: list[Path]) -> bool:
    """Of every two trials that differ in one knob. Many repeat a change, so the first of each is also counted apart."""
    rights: dict[object, list[bool]] = {}
    for path in databases:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            rows = database.execute(
                "SELECT study, changes, scaled_us, predicted_us FROM trials JOIN studies ON study = studies.id "
                "WHERE source = 'measured' AND verdict = 'ok' AND predicted_us > 0"
            ).fetchall()
        trials = [(study, frozenset(json.loads(changes).items()), *times) for study, changes, *times in rows]
        trials.sort(key=lambda trial: len(trial[1]))
        for before, after in itertools.combinations(trials, 2):
            if before[0] == after[0] and before[1] < after[1] and len(change := after[1] - before[1]) == 1:
                effect = after[2] / before[2] - 1
                if abs(effect) > LEAST_EFFECT:
                    rights.setdefault((path, before[0], change), []).append(effect * (after[3] - before[3]) > 0)
    every = list(itertools.chain(*rights.values()))
    firsts = [alike[0] for alike in rights.values()]
    print(f"signs: {sum(every)} of {len(every)} changes are right, and {sum(firsts)} of {len(firsts)} distinct ones")
    return len(every) >= LEAST_CHANGES and sum(every) >= RIGHT_SIGNS * len(every)


def check_advice(megaloom: Megaloom, workload: list[str], mistake: dict[str, str]) -> bool:
    def time_us(knobs: dict[str, str]) -> float:
        return float(megaloom.call("bench", *workload, *pins(knobs), "--device=cuda")["results"][0]["median_us"])

    profile = megaloom.call("profile", *workload, *pins(mistake), "--device=cuda")
    advice = (profile["advice"] or [{"set": {}, "changes": mistake, "gain_us": 0}])[0]
    default_us, mistuned_us, advised_us = time_us({}), profile["untraced_us"], time_us(advice["changes"])
    print(
        f"{' '.join(workload + pins(mistake))}: {mistuned_us:.0f} us, against {default_us:.0f} by default; "
        f"{advised_us:.0f} with {' '.join(pins(advice['set']))}, for a predicted gain of {advice['gain_us']:.0f}"
    )
    return bool(mistuned_us - advised_us >= (mistuned_us - default_us) / 2)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", help="h100, h200, or a file from calibrate")
    parser.add_argument("databases", nargs="+", type=Path, help="of measured tunes, for the signs of knob changes")
    parser.add_argument("--megaloom", type=Path, default=ROOT / "build/bin/megaloom", help="the program to run")
    options = parser.parse_args()
    megaloom = Megaloom(options.megaloom.absolute(), options.target, timeout=180)
    verdicts = {name: check_workload(megaloom, name) for name in WORKLOADS}
    verdicts["signs"] = check_signs(options.databases)
    verdicts["advice"] = sum(check_advice(megaloom, *mistake) for mistake in MISTAKES) >= len(MISTAKES) - 1
    short = [name for name, passed in verdicts.items() if not passed]
    print(f"Fell short: {', '.join(short)}" if short else "Nothing fell short.")
    return 1 if short else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (Failure, OSError, sqlite3.Error) as error:
        sys.exit(f"check_predictions.py: {error}")
