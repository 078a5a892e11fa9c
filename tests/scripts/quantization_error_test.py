"""Checks the arithmetic of scripts/quantization_error.py, and runs it. Its argument is the megaloom program."""
import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"
sys.dont_write_bytecode = True
sys.path.insert(0, str(SCRIPTS))

from quantization_error import SETTINGS, patches_by_cell, table_row, take_samples  # noqa: E402

MEGALOOM = sys.argv.pop(1)


class QuantizationError(unittest.TestCase):
    def test_a_target_follows_its_context(self):
        samples = take_samples(list(range(11)), count=3, context=2)
        self.assertEqual((samples.contexts, samples.targets), ([[0, 1], [4, 5], [8, 9]], [2, 6, 10]))

    def test_divergence_is_from_the_exact_model(self):
        exact, rounded = np.log([[0.6, 0.4]] * 2), np.log([[0.1, 0.9]] * 2)
        row = table_row("x", exact, rounded, [0, 0])
        self.assertEqual(row, "| x | 10.00 | +500.0% ± 0.0% | 0.7507 ± 0.0000 | 0% |")

    def test_a_weight_outside_its_window_is_patched(self):
        exponents = np.full((16, 192), 120, np.uint16)
        exponents[0, :3] = 105, 104, 0  # the window ends at the largest exponent
        exponents[8, :4] = 200, 126, 111, 110  # or at 6 above the mean
        exponents[8:, 128:] = 0
        self.assertEqual(patches_by_cell(exponents << 7 | 0x8055).tolist(), [2, 0, 2, 0])

    def test_fewer_bits_diverge_more(self):
        sizes = dict(hidden_size=128, intermediate_size=128, num_hidden_layers=1, num_attention_heads=2, vocab_size=50)
        tokenizer = Tokenizer(models.WordLevel({f"w{index}": index for index in range(50)}, "w0"))
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "config.json").write_text(json.dumps(dict(model_type="llama") | sizes))
            tokenizer.save(f"{folder}/tokenizer.json")
            Path(folder, "text").write_text(" ".join(f"w{7 * index % 50}" for index in range(60)))
            command = [sys.executable, SCRIPTS / "quantization_error.py", folder, f"{folder}/text", "--tokens=20"]
            done = subprocess.run([*command, "--megaloom", MEGALOOM], capture_output=True, text=True, timeout=300)
        self.assertEqual(done.returncode, 0, done.stderr)
        rows = [line.split(" | ") for line in done.stdout.splitlines() if line.startswith("| `")]
        divergences = {cells[0].strip("|` "): float(cells[3].split()[0]) for cells in rows}
        self.assertEqual(list(divergences), SETTINGS)
        self.assertGreater(divergences["--quantize int4"], 4 * divergences["--quantize fp8"])


if __name__ == "__main__":
    unittest.main()
