"""Runs the `megaloom` program on a row."""
import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .results import Failure, Row

# The kernels that `bench` needs. Those of a chain mostly share their source, so each waits for the one before.
KERNEL_CHAINS = [["", "--set launch=barriers", "--layers 2"], ["--set launch=graph"]]


@dataclass
class Megaloom:
    program: Path
    target: str | None  # the card to predict for; without one, times are measured
    timeout: float

    def call(self, *arguments: str) -> Any:
        try:
            done = subprocess.run(
                [self.program, *arguments, "--json"], capture_output=True, text=True, timeout=self.timeout
            )
        except subprocess.TimeoutExpired:
            raise Failure(f"megaloom {arguments[0]} took more than {self.timeout:g} s") from None
        if done.returncode != 0:
            raise Failure(done.stderr.strip().rpartition("\n")[2] or f"megaloom ended with status {done.returncode}")
        return json.loads(done.stdout)

    def inspect(self, row: Row) -> Any:
        """The model's shapes, which no format changes."""
        return self.call("inspect", *shape_of(row))

    def compile(self, row: Row, chain: list[str]) -> None:
        """Only for what it leaves in the kernel cache."""
        with tempfile.TemporaryDirectory() as folder:
            for flags in chain:
                self.call("compile", *workload_of(row), *flags.split(), "-o", folder)

    def bench(self, row: Row, *flags: str) -> Any:
        backend = ["--target", self.target] if self.target else ["--device", "cuda"]
        return self.call("bench", *workload_of(row), *backend, *flags)


def workload_of(row: Row) -> list[str]:
    # Plain packing also keeps the head of a quantized model in bfloat16, as published checkpoints have it.
    flags = ["--set", "packing=lossless" if row.weights == "lossless" else "packing=plain"]
    flags += ["--quantize", row.quantize] if row.quantize else []
    return [*shape_of(row), *flags, "--kv-cache", row.kv_cache]


def shape_of(row: Row) -> list[str]:
    if row.batch == 0:
        return [row.model, "--prompt", str(row.context)]
    return [row.model, "--batch", str(row.batch), "--context", str(row.context)]
