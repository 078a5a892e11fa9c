"""Runs scripts/benchmark_table.py on predicted times. Its argument is the megaloom program."""
import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/benchmark_table.py"
MEGALOOM = sys.argv.pop(1)


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


class BenchmarkTable(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def script(self, *arguments):
        return run(sys.executable, SCRIPT, *arguments, "--megaloom", MEGALOOM, "--target", "h200", "-o", self.folder)

    def rows(self):
        return json.loads((self.folder / "benchmarks.json").read_text())["rows"]

    def bench(self, *flags, packing="plain"):
        done = run(MEGALOOM, "bench", "smollm2-135m", "--target=h200", "--json", f"--set=packing={packing}", *flags)
        return json.loads(done.stdout)["results"][0]

    def test_a_failed_row_loses_no_other(self):
        done = self.script("--rows", "no-such-model:1:8", "smollm2-135m:2:64", "smollm2-135m:prompt:16")
        self.assertEqual(done.returncode, 1, done.stderr)
        failed, decode, prompt = self.rows()
        self.assertIn("no-such-model", failed["errors"]["megakernel"])
        expected = self.bench("--batch", "2", "--context", "64")
        self.assertEqual(decode["times_us"], {"megakernel": expected["median_us"]} | expected["baselines"])
        self.assertEqual(prompt["times_us"]["megakernel"], self.bench("--prompt", "16")["median_us"])
        self.assertIn("predicted: H200", done.stdout)
        self.assertIn("| no-such-model | 1 | 8 |  | failed |", done.stdout)
        floor, time = expected["floor_us"], expected["median_us"]
        self.assertIn(f"| smollm2-135m | 2 | 64 | {floor:.0f} | **{time:.0f}** |", done.stdout)

        for suffix in "md", "svg":
            (self.folder / f"benchmarks.{suffix}").unlink()
        self.script("draw")
        self.assertEqual((self.folder / "benchmarks.md").read_text(), done.stdout)
        chart = ElementTree.parse(self.folder / "benchmarks.svg").getroot()
        self.assertIn(f"{time / floor:.2f}", list(chart.itertext()))

    def test_an_ablation_sets_each_knob(self):
        done = self.script("ablation", "--rows", "smollm2-135m:1:128")
        self.assertEqual(done.returncode, 0, done.stderr)
        times = self.rows()[0]["times_us"]
        for knob in "signal=counter", "ring_pages=3", "ring_pages=1":
            self.assertEqual(times[knob], self.bench("--set", knob)["median_us"])
            self.assertIn(f"{times[knob]:.0f} ({times[knob] / times['megakernel'] - 1:+.1%})", done.stdout)

    def test_a_row_names_its_formats(self):
        done = self.script("--rows", *(f"smollm2-135m:1:128{formats}" for formats in ("", ":lossless", ":fp8:fp8")))
        self.assertEqual(done.returncode, 0, done.stderr)
        plain, lossless, fp8 = (row["floor_us"] for row in self.rows())
        self.assertEqual(lossless, self.bench(packing="lossless")["floor_us"])
        self.assertEqual(fp8, self.bench("--quantize=fp8", "--kv-cache=fp8")["floor_us"])
        self.assertLess(fp8, plain)
        self.assertIn(f"| smollm2-135m (fp8, fp8 cache) | 1 | 128 | {fp8:.0f} |", done.stdout)

    def test_a_malformed_row_is_refused(self):
        done = self.script("--rows", "qwen3-8b:0:128")
        self.assertEqual(done.returncode, 2)
        self.assertIn("qwen3-8b:0:128 is not MODEL:BATCH:CONTEXT", done.stderr)


if __name__ == "__main__":
    unittest.main()
