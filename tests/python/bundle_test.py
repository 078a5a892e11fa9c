"""A bundle behind the server, on the tests' driver, whose GPU can be made to fail."""

import json
import signal
import subprocess
import sys

import httpx
import pytest
from benchmarks.http_clients import Server

import megaloom
from conftest import PACKAGE, PROGRAM, ROOT
from scripted_model import GREETING

# `megaloom`, with less patience. SIGUSR1 starts the GPU's trouble, and SIGUSR2 ends it.
TROUBLED = f"""#!{sys.executable}
import os, signal, sys
sys.path.insert(0, {str(PACKAGE)!r})
from megaloom import cli, engine
trouble = os.environ["TROUBLE"]
engine.PATIENCE_SECONDS = 10 if trouble == "MOCK_STUCK" else 600
signal.signal(signal.SIGUSR1, lambda *_: os.putenv(trouble, "1"))
signal.signal(signal.SIGUSR2, lambda *_: os.unsetenv(trouble))
cli.main()
"""


def export(folder, made, *flags):
    card = json.loads((ROOT / "tests/fixtures/formats/v1.calibration.json").read_text()) | {"workers": 4}
    (made / "card.json").write_text(json.dumps(card))
    flags += ("--target", made / "card.json", "--chunk", "1", "-o", made / "bundle")
    subprocess.run([PROGRAM, "export", folder, *flags], check=True, capture_output=True)
    return made / "bundle"


@pytest.fixture(scope="module")
def bundle(folder, tmp_path_factory):
    return export(folder, tmp_path_factory.mktemp("export"))


@pytest.fixture
def troubled(bundle, folder, tmp_path, monkeypatch):
    def start(trouble):
        program = tmp_path / "megaloom"
        program.write_text(TROUBLED)
        program.chmod(0o700)
        monkeypatch.setenv("LD_LIBRARY_PATH", str(PROGRAM.parent / "emulated"))
        monkeypatch.setenv("MOCK_BUNDLES", str(bundle))
        monkeypatch.setenv("TROUBLE", trouble)
        return Server(program, bundle, "--weights", folder)

    return start


def complete(server, **settings):
    return httpx.post(server.url + "/v1/completions", json={"prompt": "<greet>", **settings}, timeout=300)


def health(server):
    return httpx.get(server.url + "/health").status_code


def test_a_hang_fails_its_requests_and_the_health_until_the_kernel_works_again(troubled):
    with troubled("MOCK_LOST_SM") as server:
        assert complete(server).json()["choices"][0]["text"] == GREETING
        server.process.send_signal(signal.SIGUSR1)
        failed = complete(server)
        assert (failed.status_code, health(server)) == (500, 503)
        assert "the kernel hung" in failed.json()["error"]["message"]
        server.process.send_signal(signal.SIGUSR2)
        assert (complete(server).json()["choices"][0]["text"], health(server)) == (GREETING, 200)


@pytest.mark.parametrize(("trouble", "cause"), [("MOCK_FAULT", "finish the GPU's work"), ("MOCK_STUCK", "no step")])
def test_a_lost_gpu_hangs_no_client_and_not_the_exit(troubled, trouble, cause):
    with troubled(trouble) as server:
        server.process.send_signal(signal.SIGUSR1)
        *_, error, done = complete(server, stream=True).text.strip().split("\n\n")
        assert (cause in error, done) == (True, "data: [DONE]")
        assert (complete(server).status_code, health(server)) == (500, 503)
    assert server.process.returncode == 0


def test_a_bundle_needs_weights_and_takes_no_compiler_settings(bundle, folder):
    for settings, cause in (({}, "--weights"), ({"weights": folder, "quantize": "fp8"}, "quantize")):
        with pytest.raises(megaloom.InputError, match=cause):
            megaloom.LLM(bundle, **settings)
    with pytest.raises(megaloom.InputError, match="hidden_size"):
        megaloom.LLM(bundle, weights=ROOT / "tests/fixtures/models/qwen3")


def test_a_bundle_speculates_with_the_drafter_that_it_was_exported_with(folder, tmp_path, monkeypatch):
    bundle = export(folder, tmp_path, "--draft", folder, "--draft-tokens", "1")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(PROGRAM.parent / "emulated"))
    monkeypatch.setenv("MOCK_BUNDLES", str(bundle))
    with pytest.raises(megaloom.InputError, match="give its weights with --draft"):
        megaloom.LLM(bundle, weights=folder)
    with Server(PROGRAM, bundle, "--weights", folder, "--draft", folder) as server:
        assert complete(server).json()["choices"][0]["text"] == GREETING
        metrics = server.metrics()
        assert metrics["accepted_tokens_total"] == metrics["drafted_tokens_total"] >= 3
