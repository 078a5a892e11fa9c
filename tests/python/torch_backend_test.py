"""torch.compile with backend="megaloom". tests/cases has the operators; most cases here share one small kernel."""

import json
import os
import subprocess
import sys
from importlib.metadata import EntryPoint

import pytest
import tomllib
import torch
from torch import nn

import megaloom
from conftest import PACKAGE, PROGRAM, ROOT
from megaloom.torch import backend, reports

# The CUDA path, on a driver that takes the CPU's memory. It prints the driver's calls for one step.
ON_THE_MOCK = f"""
import ctypes, sys, types, torch
sys.path.insert(0, {str(PACKAGE)!r})
from megaloom.torch import compiler, native
compiler.place_of = lambda *_: torch.device("cpu")
native.stream_of = lambda _: types.SimpleNamespace(cuda_stream=7)
take_calls, calls = ctypes.c_void_p(), ctypes.create_string_buffer(1000)
ctypes.CDLL("libcuda.so.1").cuGetProcAddress_v2(b"mockTakeCalls", ctypes.byref(take_calls), 0, 0, None)
take_calls = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t)(take_calls.value)
torch.set_grad_enabled(False)
module, x = torch.nn.Sequential(torch.nn.Linear(32, 16), torch.nn.ReLU()), torch.randn(4, 32)
fast = torch.compile(module, backend="megaloom", options={{"check": False}})
fast(x)
take_calls(calls, len(calls))
torch.testing.assert_close(fast(-x), module(-x), atol=0.02, rtol=0.02)
take_calls(calls, len(calls))
print(calls.value.decode())
"""


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


def compiled(module, **options):
    return torch.compile(module, backend="megaloom", options={"device": "emulator", **options})


def small():
    return nn.Sequential(nn.Linear(32, 16), nn.ReLU())


def expect_same(fast, module, *inputs):
    actual, expected = fast(*inputs), module(*inputs)
    assert (actual.dtype, actual.stride()) == (expected.dtype, expected.stride())
    assert (actual - expected).norm() <= 0.02 * expected.norm()


def megaloom_command(*words):
    return subprocess.run([PROGRAM, *map(str, words)], check=True, capture_output=True, text=True).stdout


def test_the_entry_point_names_the_backend():
    group = "torch_dynamo_backends"
    points = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"][group]
    assert EntryPoint("megaloom", points["megaloom"], group).load() is backend


def test_a_convolution_stays_with_pytorch_between_two_kernels():
    class Convolves(nn.Module):
        def __init__(self):
            super().__init__()
            self.before, self.conv, self.after = small(), nn.Conv1d(16, 32, 3, padding=1), small()

        def forward(self, x):
            return self.after(self.conv(self.before(x).mT).mT).mT

    module = Convolves()
    expect_same(compiled(module), module, torch.randn(2, 2, 32))
    report = reports()[-1]
    assert [(kernel.modules[0], kernel.launches) for kernel in report.kernels] == [("before.0", 1), ("after.0", 1)]
    [reason] = report.left
    assert "aten.convolution" in reason and "self.conv(self.before(x).mT)" in reason


def test_an_encoder_layer_is_one_kernel_though_it_takes_pytorchs_fast_path():
    module = nn.TransformerEncoderLayer(32, 2, 16, activation="gelu", batch_first=True, norm_first=True).eval()
    expect_same(compiled(module), module, torch.randn(2, 4, 32), None, torch.arange(4) >= torch.tensor([[4], [2]]))
    assert ([kernel.launches for kernel in reports()[-1].kernels], reports()[-1].left) == ([1], {})


def test_a_view_survives_strides_that_differ_from_the_traced_ones():
    qkv, proj = nn.Linear(32, 96), nn.Linear(32, 32)

    def rotate(x):
        result = torch.zeros_like(x)
        result[..., ::2] = x[..., ::2] - x[..., 1::2]
        result[..., 1::2] = x[..., ::2] + x[..., 1::2]
        return result

    def attend(x):
        query, key, value = qkv(x).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4).unbind(0)
        mixed = nn.functional.scaled_dot_product_attention(rotate(query), rotate(key), value)
        return proj(mixed.transpose(1, 2).flatten(2))

    expect_same(compiled(attend), attend, torch.randn(2, 8, 32))


def test_what_needs_gradients_or_changes_its_buffers_is_left_to_pytorch():
    module, x = small(), torch.randn(4, 32)
    with torch.enable_grad():
        compiled(module)(x).sum().backward()
        assert module[0].weight.grad.allclose(torch.autograd.grad(module(x).sum(), module[0].weight)[0])
    assert "needs gradients" in str(reports()[-1])
    norm = nn.BatchNorm1d(32)
    compiled(norm)(x)
    assert int(norm.num_batches_tracked) == 1 and "changes a buffer" in str(reports()[-1])


def test_results_follow_the_weights_and_outlive_the_next_call():
    module, other, x = small(), small(), torch.randn(4, 32)
    fast = compiled(module)
    first = fast(x)
    kept = first.clone()
    expect_same(fast, module, -x)
    assert first.equal(kept) and reports()[-1].kernels[0].launches == 2
    expect_same(compiled(other), other, x)
    module.load_state_dict(small().state_dict())
    expect_same(fast, module, x)
    assert reports()[-1].kernels[0].launches == 1


def test_other_sizes_share_a_kernel_and_the_largest_go_to_pytorch():
    module = small()
    fast = torch.compile(module, backend="megaloom", dynamic=True, options={"device": "emulator"})
    for tokens in (4, 3, 9000):
        expect_same(fast, module, torch.randn(tokens, 32))
    [kernel] = reports()[-1].kernels
    assert (kernel.stages, kernel.launches) == ({4: 1}, 2) and "past the limits" in kernel.notes[0]


def test_what_bfloat16_would_spoil_keeps_float32():
    layer, x = nn.Linear(32, 16), 5000 + torch.randn(4, 32)

    def centred(x):
        return layer(x - x[:, :1])

    expect_same(compiled(centred), centred, x)
    assert reports()[-1].kernels[0].stages


def test_an_id_outside_its_table_is_an_error():
    fast = compiled(nn.Embedding(10, 16))
    fast(torch.tensor([0, 9]))
    with pytest.raises(megaloom.InputError, match="index 10"):
        fast(torch.tensor([0, 10]))


def test_bad_options_are_named():
    for options, cause in (({"devise": 1}, "no option 'devise'"), ({"db": "absent.db"}, "absent.db does not exist")):
        with pytest.raises(Exception, match=cause):
            compiled(small(), **options)(torch.randn(4, 32))
    with pytest.raises(megaloom.InputError, match="absent"):
        compiled(small(), knobs={"absent": 1})(torch.randn(4, 32))


def test_a_saved_graph_can_be_tuned_for_the_backend(tmp_path):
    module, x = nn.Sequential(nn.RMSNorm(32), small()), torch.randn(4, 32)
    compiled(module, save=tmp_path)(x)
    [usual] = reports()[-1].kernels
    database = tmp_path / "tuned.db"
    megaloom_command(
        "tune", usual.file, "--batch", 4, "--target", "h100", "--trials", 1, "--set", "fusion=off", "--db", database
    )
    expect_same(compiled(module, db=database), module, x)
    assert (usual.stages, reports()[-1].kernels[0].stages) == ({4: 1}, {4: 2})
    compiled(small(), db=database)(x)
    assert "default knobs" in str(reports()[-1])


def test_on_a_gpu_a_step_is_one_launch_on_the_callers_stream(tmp_path):
    compiled(small(), save=tmp_path)(torch.randn(4, 32))
    card = json.loads((ROOT / "tests/fixtures/formats/v1.calibration.json").read_text()) | {"workers": 4}
    (tmp_path / "card").write_text(json.dumps(card))
    bundle = tmp_path / "bundle"  # where the mock driver finds the kernel's source
    megaloom_command("export", reports()[-1].kernels[0].file, "--batch", 4, "--target", tmp_path / "card", "-o", bundle)
    driver = {"LD_LIBRARY_PATH": str(PROGRAM.parent / "emulated"), "MOCK_BUNDLES": str(bundle), "MOCK_UNIFIED": "1"}
    done = subprocess.run([sys.executable, "-c", ON_THE_MOCK], env=os.environ | driver, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [call.partition("@")[2] for call in done.stdout.split()] == ["7"]
