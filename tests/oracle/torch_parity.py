#!/usr/bin/env python3
"""Converts PyTorch modules to graph files, and holds each against PyTorch at several token counts from one compile.

torch_parity.py build/bin/megaloom                        on the emulator, with random weights
torch_parity.py build/bin/megaloom --gpt2 FOLDER          with the first block of openai-community/gpt2 as well
torch_parity.py build/bin/megaloom --device cuda --time   and timed beside torch.compile in a CUDA graph
"""

import argparse
import copy
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import jsonschema
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional
from transformers import GPT2Config, GPT2Model

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "python"))
from megaloom.torch import UnsupportedError, convert  # noqa: E402

SCHEMA = json.loads((ROOT / "docs/graph.schema.json").read_text())
TOKENS = torch.export.Dim("tokens", max=1024)


class Gpt2Block(nn.Module):
    def __init__(self, folder):
        super().__init__()
        model = GPT2Model.from_pretrained(folder) if folder else GPT2Model(GPT2Config(n_layer=1))
        self.block = model.h[0]
        self.embed = [model.wte.weight.detach(), model.wpe.weight.detach()] if folder else None

    def forward(self, x):
        result = self.block(x)
        return result[0] if isinstance(result, tuple) else result

    def inputs(self, tokens):
        if not self.embed:
            return (torch.randn(1, tokens, 768),)
        return ((self.embed[0][torch.randint(50257, (tokens,))] + self.embed[1][:tokens])[None],)


class SwiGlu(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.RMSNorm(1024, eps=1e-6)
        self.w1, self.w3 = (nn.Linear(1024, 2816, bias=False) for _ in range(2))
        self.w2 = nn.Linear(2816, 1024, bias=False)

    def forward(self, x):
        normal = self.norm(x)
        return x + self.w2(functional.silu(self.w1(normal)) * self.w3(normal))

    def inputs(self, tokens):
        return (torch.randn(tokens, 1024),)


class Encoder(nn.Module):
    """PyTorch's own layer, whose attention sees every token and folds the batch into its heads."""

    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(512, 8, 2048, activation="gelu", batch_first=True)

    def forward(self, x):
        return self.layer(x)

    def inputs(self, tokens):
        return (torch.randn(2 if tokens % 2 == 0 else 1, tokens // 2 if tokens % 2 == 0 else tokens, 512),)


class Medley(nn.Module):
    """Odd sizes, two inputs, two outputs, and the operators that the others lack."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(50, 30)
        self.mix = nn.Parameter(torch.randn(3, 5, 7))
        self.scale = nn.Parameter(torch.randn(3, 1, 1))
        self.head = nn.Parameter(torch.randn(11, 42) / 6)

    def forward(self, ids, x):
        grid = (self.table(ids) + x).view(-1, 3, 2, 5)
        scores = torch.softmax(grid @ grid.transpose(-1, -2) / 5**0.5, dim=-2)
        mixed = (scores @ grid) @ self.mix * (1 + self.scale)
        first, second = mixed.unbind(2)
        joined = torch.cat([functional.leaky_relu(first), -second.clamp(max=1)], dim=-1).permute(0, 2, 1)
        centred = joined - joined.mean(1, keepdim=True)
        paired = torch.stack([x[:, ::2], functional.elu(x[:, 1::2])], dim=-1)
        return functional.log_softmax(centred.flatten(1) @ self.head.T, -1), paired.amax(-1) + x.pow(2).sum(-1)[:, None]

    def inputs(self, tokens):
        return torch.randint(50, (tokens,)), torch.randn(tokens, 30)


def relative_error(actual, expected):
    return float((actual.float() - expected).norm() / expected.norm())


def megaloom(arguments, *words):
    done = subprocess.run([arguments.megaloom, *map(str, words), "--json"], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def compare(arguments, module, graph, counts):
    names = [port["name"] for port in json.loads(graph.read_text())["inputs"]]
    steps = [module.inputs(count) for count in counts]
    words = []
    for count, inputs in zip(counts, steps, strict=True):
        save_file(dict(zip(names, inputs, strict=True)), graph.with_name(f"in{count}"))
        words += ["--inputs", graph.with_name(f"in{count}"), "--outputs", graph.with_name(f"out{count}")]
    megaloom(arguments, "run", graph, "--device", arguments.device, *words)
    halved = copy.deepcopy(module).bfloat16()
    passes = True
    for count, inputs in zip(counts, steps, strict=True):
        actual = load_file(graph.with_name(f"out{count}"))
        rounded = as_tuple(halved(*(one.bfloat16() if one.is_floating_point() else one for one in inputs)))
        for index, expected in enumerate(as_tuple(module(*inputs))):
            error = relative_error(actual[f"output{index or ''}"], expected)
            own = relative_error(rounded[index], expected)
            passes &= (ok := error <= max(3 * own, 0.01))
            print(
                f"{'ok' if ok else 'WRONG'}: {graph.stem}, {count} tokens: {error:.4f}; PyTorch in bfloat16 {own:.4f}"
            )
    return passes


def torch_microseconds(module, inputs):
    compiled = torch.compile(copy.deepcopy(module).cuda().bfloat16(), dynamic=False)
    inputs = [one.cuda().bfloat16() if one.is_floating_point() else one.cuda() for one in inputs]
    for _ in range(3):
        compiled(*inputs)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(20):
            compiled(*inputs)
    times = []
    for _ in range(20):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record(), graph.replay(), end.record(), end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / 20)
    return statistics.median(times)


def expect_refusal(folder):
    class Sorts(nn.Module):
        def forward(self, x):
            return x.cumsum(-1)

    program = torch.export.export(Sorts(), (torch.randn(3, 4),), dynamic_shapes=[{0: TOKENS}])
    try:
        convert(program, folder / "refused.json")
    except UnsupportedError as error:
        print("ok:", error)
        return "aten.cumsum" in str(error) and "torch_parity.py" in str(error) and "x.cumsum(-1)" in str(error)
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("megaloom", type=Path)
    parser.add_argument("--device", default="emulator", choices=["emulator", "reference", "cuda"])
    parser.add_argument("--gpt2", help="a Hugging Face folder or model id")
    parser.add_argument("--case", nargs="+", choices=["gpt2_block", "swiglu", "encoder", "medley"])
    parser.add_argument("--time", action="store_true")
    parser.add_argument("--keep", type=Path, help="a folder for the graph files")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.mha.set_fastpath_enabled(False)
    for example in (ROOT / "workloads/examples").rglob("*.json"):
        jsonschema.validate(json.loads(example.read_text()), SCHEMA)

    cases = {
        "gpt2_block": (Gpt2Block(arguments.gpt2), [{1: TOKENS}]),
        "swiglu": (SwiGlu(), [{0: TOKENS}]),
        "encoder": (Encoder(), [{0: torch.export.Dim("batch", max=4), 1: TOKENS}]),
        "medley": (Medley(), [{0: TOKENS}, {0: TOKENS}]),
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        passes = expect_refusal(folder)
        for name in arguments.case or cases:
            module, dynamic = cases[name]
            graph = folder / f"{name}.json"
            convert(torch.export.export(module.eval(), module.inputs(6), dynamic_shapes=dynamic), graph)
            jsonschema.validate(json.loads(graph.read_text()), SCHEMA)
            for counts in ([1, 3, 8], [2, 17, 150]):
                passes &= compare(arguments, module, graph, counts)
            if arguments.time:
                report = megaloom(arguments, "bench", graph, "--batch", "1,8", "--device", "cuda")
                for result in report["results"]:
                    theirs = torch_microseconds(module, module.inputs(result["batch"]))
                    where = f"{name}, {result['batch']} tokens on {report['device']}"
                    print(f"{where}: {result['median_us']:.1f} us, and torch.compile {theirs:.1f}")
    return 0 if passes else 3


if __name__ == "__main__":
    sys.exit(main())
