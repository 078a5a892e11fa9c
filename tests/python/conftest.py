"""The package and the program are those of the build that MEGALOOM_PROGRAM lies in."""

import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("MEGALOOM_PROGRAM", ROOT / "build/bin/megaloom"))
PACKAGE = PROGRAM.parents[1] / "share/megaloom/python"
sys.path[:0] = [str(PACKAGE), str(ROOT / "scripts")]
os.environ["MEGALOOM_PYTHON"] = sys.executable
os.environ.pop("MEGALOOM_API_KEY", None)


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    import scripted_model

    made = tmp_path_factory.mktemp("scripted")
    scripted_model.write(made)
    return made


@pytest.fixture(scope="session")
def llm(folder):
    import megaloom

    with megaloom.LLM(folder, device="emulator") as loaded:
        yield loaded


@pytest.fixture(scope="session")
def reference(folder):
    import torch
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)


@pytest.fixture(scope="session")
def start_server(folder):
    from benchmarks.http_clients import Server

    return lambda *flags: Server(PROGRAM, folder, "--device", "emulator", "--name", "scripted", *flags)


@pytest.fixture(scope="session")
def server(start_server):
    with start_server("--max-body", "100000") as started:
        yield started
    assert started.process.returncode == 0
    # No request has made it write anything, a prompt least of all.
    assert all(line.startswith(("megaloom: serving", "megaloom: stopping")) for line in started.log[-2:]), started.log
    assert "serving" in started.log[-2], started.log
