"""Checks the benchmarks' PyTorch baselines without a GPU. Its argument is the megaloom program."""
import json
import subprocess
import sys
import unittest
from pathlib import Path
from unittest import mock

import torch
from torch._subclasses import FakeTensorMode

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "scripts"))

from benchmarks import torch_decode, torch_matmuls, torch_parts  # noqa: E402

MEGALOOM = sys.argv.pop(1)


def layer_on_fake_gpu(name, batch, quantize):
    """Fake tensors go through PyTorch's checks of each operator's shapes, types and strides."""
    model = json.loads(subprocess.run([MEGALOOM, "inspect", name, "--json"], capture_output=True, check=True).stdout)
    torch.compiler.reset()
    layer = torch.compile(torch_decode.layer.__wrapped__, fullgraph=True, backend="eager")
    with FakeTensorMode(), torch.no_grad():
        weights = torch_decode.layer_weights(model, batch, quantize)
        cache = [torch_matmuls.unit_gain(batch, model["kv_heads"], 64, model["head_dim"]) for _ in "kv"]
        inputs = torch_matmuls.unit_gain(batch, model["hidden_size"])
        positions, angles = torch.arange(63, 64, device="cuda"), torch_matmuls.unit_gain(1, model["head_dim"])
        return weights, inputs, layer(inputs, weights, cache, positions, angles, angles, model["experts_per_token"])


class TorchBaselines(unittest.TestCase):
    def test_a_quantized_layer_is_one_graph(self):
        for name, batch, quantize, dtype in [
            ("qwen3-8b", 1, "fp8", torch.float8_e4m3fn),
            ("qwen2.5-0.5b", 8, "int4", torch.int32),
            ("qwen3-30b-a3b", 1, "fp8", torch.float8_e4m3fn),
        ]:
            with self.subTest(name):
                weights, inputs, outputs = layer_on_fake_gpu(name, batch, quantize)
                self.assertEqual({weights[matrix].dtype for matrix in ("qkv", "o", "gate_up", "down")}, {dtype})
                self.assertEqual((outputs.shape, outputs.dtype), (inputs.shape, torch.bfloat16))

    def test_tokens_that_are_alike_still_reach_every_expert(self):
        torch.manual_seed(0)
        model = {"architecture": "", "hidden_size": 32, "heads": 1, "kv_heads": 1, "head_dim": 32}
        model |= {"intermediate_size": 32, "experts": 128, "expert_size": 16}
        with mock.patch("torch.empty", lambda shape, device, dtype: torch.zeros(shape, dtype=dtype)):
            weights = torch_decode.layer_weights(model, 512, "")
        with mock.patch.object(torch_parts, "project_by_expert", return_value=torch.ones(512 * 8, 32)) as project:
            torch_parts.moe_layer(torch.ones(512, 32).bfloat16(), weights, 8)
        counts = project.call_args.args[3].diff(prepend=torch.zeros(1))
        self.assertGreater(counts.min(), 10)
        self.assertLess(counts.max(), 64)

    def test_fp8_scales_both_sides(self):
        torch.manual_seed(0)
        inputs, matrix = 30 * torch.randn(3, 128).bfloat16(), torch.randn(64, 128).bfloat16() / 100
        codes, scales = torch_matmuls.round_to_fp8(matrix, by_row=False)
        actual = torch_matmuls.project(inputs, {"o": codes, "o_scales": scales}, "o")
        expected = inputs.float() @ matrix.float().T
        self.assertLess((actual - expected).norm() / expected.norm(), 0.06)

    def test_a_format_without_a_matmul_is_refused(self):
        with self.assertRaisesRegex(NotImplementedError, "no grouped int4 matmul"):
            torch_matmuls.random_matrix("down", "int4", 4, 128, 128)


if __name__ == "__main__":
    unittest.main()
