"""What the checks of a bundle share: exporting one, importing its Python, and saying what was found."""

import ctypes
import importlib
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

CALIBRATION = Path(__file__).resolve().parents[1] / "fixtures/formats/v1.calibration.json"


@dataclass(frozen=True)
class Finding:
    passes: bool
    text: str

    @staticmethod
    def of_error(subject: str, error: float, allowed: float) -> "Finding":
        return Finding(error <= allowed, f"{subject}: the error is {error:.2g}, and {allowed:.2g} is allowed")


def error_of(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """Of the worst row, relative to its size."""
    return float(((actual.float() - expected).norm(dim=-1) / expected.norm(dim=-1)).max())


def runtime_near(megaloom: Path) -> Path:
    for folder in (".", "../api", "../lib"):
        if found := sorted((megaloom.parent / folder).glob("libmegaloom-runtime.so*")):
            return found[0].resolve()
    sys.exit(f"there is no libmegaloom-runtime.so near {megaloom}; build the target runtime_api, or pass --runtime")


class Exporter:
    """Exports bundles into `folder`, side by side. They run on `runtime`, or without one on a build of their own."""

    def __init__(self, megaloom: Path, runtime: Path | None, folder: Path, devices: str | None, emulated: bool) -> None:
        self.megaloom, self.folder = megaloom, folder
        self._runtime, self._emulated = runtime, emulated
        self._gpus = len(set((devices or "0").split(",")))
        self._flags = [*(self._emulate() if emulated else ["--device", "cuda"])]
        self._flags += ["--devices", devices] if devices else []
        self._workers = ThreadPoolExecutor()
        self._exports: dict[str, Future[None]] = {}

    def start(self, prefix: str, workload: Path | str, *flags: str) -> None:
        self._exports[prefix] = self._workers.submit(self._export, prefix, workload, flags)

    def wrapper(self, prefix: str) -> ModuleType:
        self._exports[prefix].result()
        if self._runtime:
            os.environ[f"{prefix.upper()}_LIBRARY"] = str(self._runtime)
        sys.path.insert(0, str(self.folder / prefix / "python"))
        wrapper = importlib.import_module(f"{prefix}_torch")
        if self._emulated:
            os.environ["MOCK_BUNDLES"] = str(self.folder / prefix)
            self._accept_cpu_tensors(wrapper)
        return wrapper

    def _export(self, prefix: str, workload: Path | str, flags: Sequence[str]) -> None:
        bundle = self.folder / prefix
        commands: list[list[Any]] = [
            [self.megaloom, "export", workload, "-o", bundle, "--prefix", prefix, *self._flags, *flags]
        ]
        if not self._runtime:
            commands += [
                ["cmake", "-S", bundle, "-B", bundle / "build"],
                ["cmake", "--build", bundle / "build", "-j", str(os.cpu_count())],
                [bundle / f"build/{prefix}_self_test"],
            ]
        for command in commands:
            done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"MOCK_BUNDLES": bundle})
            if done.returncode != 0:
                sys.exit(f"{' '.join(map(str, command))} exits with {done.returncode}:\n{done.stdout}{done.stderr}")

    def _emulate(self) -> list[str]:
        """Loads the tests' driver, and returns the flags that export for its card."""
        card = self.folder / "card.json"
        card.write_text(json.dumps(json.loads(CALIBRATION.read_text()) | {"workers": 4}))
        drivers = self.megaloom.parent / "emulated"
        os.environ.update(MOCK_UNIFIED="1", LD_LIBRARY_PATH=str(drivers))
        if self._gpus > 1:
            os.environ.update(MOCK_GPUS=str(self._gpus), MOCK_LINKED="1")
        ctypes.CDLL(str(drivers / "libcuda.so.1"))
        return ["--target", str(card)]

    def _accept_cpu_tensors(self, wrapper: Any) -> None:
        wrapper._stream_of = lambda _: None
        wrapper.devices = lambda: [torch.device("cpu")] * wrapper.info().ranks
        # Tensors on the CPU do not say which emulated GPU they stand for.
        wrapper._ordinals_of = lambda places: [rank % self._gpus for rank in range(len(places))]
