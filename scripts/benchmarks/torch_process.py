"""Holds torch_decode.py in a child process between compiling and timing, so that it imports and compiles only once."""
import json
import os
import select
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from .results import Failure, Row


class TorchProcess:
    def __init__(self, inspected: Any, row: Row, timeout: float) -> None:
        """Starts compiling. `inspected` is what `megaloom inspect` says of the model."""
        self.timeout = timeout
        self.log = tempfile.TemporaryFile("w+")
        arguments = [json.dumps(inspected), str(row.batch), str(row.context), row.quantize]
        self.process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.torch_decode", *arguments],
            cwd=Path(__file__).resolve().parent.parent,
            # The rows already fill the cores, and a pool of compilers would import PyTorch again for each.
            env=os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            bufsize=0,
        )

    def wait_until_compiled(self) -> str:
        """Returns PyTorch's version. From now on the child leaves the GPU idle."""
        return self.answer()

    def time_us(self) -> float:
        assert self.process.stdin
        self.process.stdin.close()
        time = float(self.answer())
        self.end()
        return time

    def end(self) -> None:
        self.process.kill()
        self.process.wait(self.timeout)

    def answer(self) -> str:
        assert self.process.stdout
        in_time = select.select([self.process.stdout], [], [], self.timeout)[0]
        if in_time and (line := self.process.stdout.readline()):
            return line.decode().strip()
        self.end()
        if not in_time:
            raise Failure(f"PyTorch took more than {self.timeout:g} s")
        self.log.seek(0)
        lines = self.log.read().splitlines()
        errors = [line for line in lines if "Error" in line and not line.startswith(" ")] or lines
        raise Failure(errors[-1][:500] if errors else f"PyTorch ended with status {self.process.returncode}")
