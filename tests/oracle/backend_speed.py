#!/usr/bin/env python3
"""Checks a sentence encoder through torch.compile's backend, and times it beside PyTorch's own compiler.

It has the shapes of all-MiniLM-L6-v2, with padding, mean pooling and random weights. Both compilers get it in bfloat16,
and run in a CUDA graph. Exits with 3 if a result is wrong, and with 4 if a speed-up is below --target.

backend_speed.py build/bin/megaloom                     on the GPU
backend_speed.py build/bin/megaloom --save graphs       also writes the graph files, to tune and pass as --db
backend_speed.py build/bin/megaloom --device emulator --model sentence-transformers/all-MiniLM-L6-v2 --shapes 2x12
"""

import argparse
import copy
import statistics
import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional
from transformers import AutoModel, BertConfig, BertModel

MINI_LM = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
CALLS = 20  # of one CUDA graph


class SentenceEncoder(nn.Module):
    def __init__(self, bert):
        super().__init__()
        self.bert = bert

    def forward(self, input_ids, attention_mask):
        states = self.bert(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = attention_mask.unsqueeze(-1).to(states.dtype)
        return functional.normalize((states * mask).sum(1) / mask.sum(1).clamp(min=1e-9), dim=1)


def padded_batch(batch, length, place):
    mask = torch.arange(length) < torch.randint(length // 2, length, (batch, 1))
    return (torch.randint(1000, 30000, (batch, length)) * mask).to(place), mask.long().to(place)


def error_of(actual, expected):
    """Of the worst sentence."""
    return float(((actual.float() - expected).norm(dim=-1) / expected.norm(dim=-1)).max())


def captured(function, inputs):
    """The graph, and the tensor that its last call writes."""
    for _ in range(3):
        function(*inputs)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(CALLS):
            result = function(*inputs)
    return graph, result


def microseconds(graph):
    times = []
    for _ in range(50):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record(), graph.replay(), end.record(), end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / CALLS)
    return statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("megaloom", type=Path)
    parser.add_argument("--device", default="cuda", choices=["cuda", "emulator"], help="the emulator only checks")
    parser.add_argument("--model", help="a Hugging Face folder or model id, in place of the random weights")
    parser.add_argument("--shapes", nargs="+", default=["1x32", "8x32"], metavar="BATCHxLENGTH")
    parser.add_argument("--target", type=float, default=1.5)
    parser.add_argument("--db", default="")
    parser.add_argument("--save", default="")
    parser.add_argument("--set", action="append", default=[], metavar="KNOB=VALUE")
    arguments = parser.parse_args()
    sys.path.insert(0, str(arguments.megaloom.resolve().parents[1] / "share/megaloom/python"))
    from megaloom.torch import reports

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    place = "cuda" if arguments.device == "cuda" else "cpu"
    bert = AutoModel.from_pretrained(arguments.model) if arguments.model else BertModel(BertConfig(**MINI_LM))
    exact = SentenceEncoder(bert).eval().to(place)
    halved = copy.deepcopy(exact).bfloat16()
    options = {"device": arguments.device, "db": arguments.db, "save": arguments.save, "explain": True}
    options["knobs"] = dict(knob.split("=", 1) for knob in arguments.set)
    ours = torch.compile(halved, backend="megaloom", dynamic=False, options=options)
    theirs = torch.compile(halved, dynamic=False)

    status = 0
    for shape in arguments.shapes:
        batch, length = map(int, shape.split("x"))
        inputs = padded_batch(batch, length, place)
        expected = exact(*inputs)
        error, own = error_of(ours(*inputs), expected), error_of(halved(*inputs), expected)
        report, allowed = reports()[-1], max(3 * own, 0.01)
        is_one = len(report.kernels) == 1 and bool(report.kernels[0].stages) and not report.left
        is_right = is_one and error <= allowed
        print(f"{'ok' if is_right else 'WRONG'}: {shape} as one kernel: {error:.4f}; PyTorch in bfloat16 {own:.4f}")
        if not is_right:
            return 3
        if place == "cpu":
            continue

        graph, result = captured(ours, inputs)
        for tensor, other in zip(inputs, padded_batch(batch, length, place), strict=True):
            tensor.copy_(other)
        graph.replay()
        if not (error := error_of(result, exact(*inputs))) <= allowed:
            print(f"WRONG: {shape} replayed on other inputs: {error:.4f}")
            return 3
        time, rival = microseconds(graph), microseconds(captured(theirs, inputs)[0])
        verdict = "ok" if rival / time >= arguments.target else "SLOW"
        where = f"{shape} on {torch.cuda.get_device_name()}"
        print(f"{verdict}: {where}: {time:.1f} us, and torch.compile {rival:.1f}: {rival / time:.2f} times as fast")
        status = status if verdict == "ok" else 4
    return status


if __name__ == "__main__":
    sys.exit(main())
