#!/usr/bin/env python3
"""Exports a model, builds the bundle, and holds its Python wrapper against transformers.

bundle_parity.py build/bin/megaloom --case qwen3                 a tiny random checkpoint of hf_parity.py
bundle_parity.py build/bin/megaloom --checkpoint DIR             real weights
bundle_parity.py build/bin/megaloom --config DIR --time          a real config.json, timed beside the workbench
bundle_parity.py build/bin/megaloom --graph FILE                 a graph file, against its example
bundle_parity.py build/bin/megaloom --case mixtral --emulated    no GPU: on the tests' emulated driver
bundle_parity.py build/bin/megaloom --case qwen3 --devices 0,0   with ranks
bundle_parity.py build/bin/megaloom --product all-gather-gemm    a program with ranks, against a matrix product
"""

import argparse
import ctypes
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from hf_parity import CASES, TINY, write_random_checkpoint
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM

PROMPT, NEW = 70, 4  # the prompt crosses a page
PRODUCTS = {"gemm-reduce-scatter": (4096, 12288), "all-gather-gemm": (12288, 4096)}
FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"


def build_wrapper(arguments, checkpoint, folder):
    bundle = folder / "bundle"
    card = ["--device", "cuda"]
    if arguments.emulated:
        calibration = json.loads((FIXTURES / "formats/v1.calibration.json").read_text())
        (folder / "card.json").write_text(json.dumps(calibration | {"workers": 4}))
        card = ["--target", folder / "card.json"]
        os.environ.update(MOCK_BUNDLES=str(bundle), MOCK_UNIFIED="1")
        if (gpus := len(set((arguments.devices or "0").split(",")))) > 1:
            os.environ.update(MOCK_GPUS=str(gpus), MOCK_LINKED="1")
        os.environ["LD_LIBRARY_PATH"] = str(arguments.megaloom.resolve().parent / "emulated")
        ctypes.CDLL(os.environ["LD_LIBRARY_PATH"] + "/libcuda.so.1")
    if arguments.devices:
        card += ["--devices", arguments.devices]
    for command in (
        [arguments.megaloom, "export", checkpoint, "-o", bundle, "--prefix", "tested", "--chunk", "32", *card],
        ["cmake", "-S", bundle, "-B", bundle / "build", "--log-level=ERROR"],
        ["cmake", "--build", bundle / "build", "-j", str(os.cpu_count()), "--", "-s"],
        [bundle / "build/tested_self_test"],
    ):
        subprocess.run(command, check=True)
    sys.path.insert(0, str(bundle / "python"))
    wrapper = importlib.import_module("tested_torch")
    if arguments.emulated:
        wrapper._stream_of = lambda _: None
        wrapper.devices = lambda: [torch.device("cpu")] * wrapper.info().ranks
        call = wrapper._call

        def call_with_ordinals(function, *given):
            """Tensors on the CPU do not say which emulated GPU they stand for."""
            for rank, buffers in enumerate(given[0] if function == "create" else []):
                buffers.device = rank % gpus
            call(function, *given)

        wrapper._call = call_with_ordinals
    return wrapper


def error_of(actual, expected):
    return ((actual.float() - expected).norm(dim=-1) / expected.norm(dim=-1)).max().item()


def adopt_prefill(ranks, cache, page_tokens):
    """Writes transformers' cache into the pages of sequence 0, and each rank's heads into its own."""
    for rank, buffers in enumerate(ranks):
        positions = torch.arange(PROMPT, device=buffers.page_table.device)
        pages = buffers.page_table[0, positions // page_tokens].long()
        for layer, keys, values in zip(cache.layers, buffers.keys, buffers.values, strict=True):
            for pool, tensor in ((keys, layer.keys), (values, layer.values)):
                pool[pages, :, positions % page_tokens] = tensor[0].chunk(len(ranks))[rank].transpose(0, 1).to(pool)


def decode(ranks, step, tokens):
    rows = []
    for position in range(PROMPT, PROMPT + NEW):
        for buffers in ranks:
            buffers.token_ids[0], buffers.positions[0], buffers.sequence_ids[0] = tokens[0, position], position, 0
        rows.append(step()[0].clone())
    return torch.stack(rows)


def captured(model):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = model.step(1)
    return lambda: (graph.replay(), logits)[1]


def draw_tokens(model):
    """A near-tie in a router flips an expert in any 16-bit run, so a mixture gets the draw farthest from one."""
    draws = torch.randint(model.config.vocab_size, (128, 1, PROMPT + NEW), generator=torch.manual_seed(0))
    if not (top_k := getattr(model.config, "num_experts_per_tok", None)):
        return draws[0]

    def least_margin(tokens):
        scores = torch.stack(model(tokens.to(model.device), output_router_logits=True).router_logits)
        return -scores[:, PROMPT - 1 :].sort(descending=True).values[..., top_k - 1 : top_k + 1].diff().max().item()

    return max(draws, key=least_margin)


def compare(wrapper, checkpoint, device):
    exact = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32).to(device)
    rounded = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.bfloat16).to(device)
    tokens = draw_tokens(exact).to(device)
    expected = exact(tokens).logits[0, PROMPT - 1 :]
    allowed = 2 * error_of(rounded(tokens).logits[0, PROMPT - 1 :], expected)

    ranks = [wrapper.Buffers.allocate(1, PROMPT + NEW, place) for place in wrapper.devices()]
    for buffers in ranks:
        buffers.page_table.copy_(buffers.page_table.flip(1))
    model = wrapper.Model(ranks)
    model.load_state_dict(rounded.state_dict())
    adopt_prefill(ranks, rounded(tokens[:, :PROMPT], use_cache=True).past_key_values, model.info.page_tokens)
    continued = decode(ranks, lambda: model.step(1), tokens)
    others = {"torch.compile": torch.compile(lambda: model.step(1), fullgraph=True)}
    if device == "cuda" and model.info.gpus == 1:
        others["a CUDA graph"] = captured(model)
    for name, step in others.items():
        assert torch.equal(decode(ranks, step, tokens), continued), f"{name} gives other logits"

    model.load_safetensors(checkpoint)
    row = model.prefill(tokens[0, :PROMPT].tolist())
    prefilled = model.buffers.logits[row, : model.info.vocabulary].clone()
    own = torch.cat([prefilled[None], decode(ranks, lambda: model.step(1), tokens)])
    model.check()
    streamed = []
    [generated] = model.generate([tokens[0, :PROMPT].tolist()], 3, None, True, lambda _, token: streamed.append(token))
    assert generated == streamed and len(generated) == 3 and generated[0] == prefilled.argmax()

    errors = {
        "after transformers' prefill": error_of(continued, expected[1:]),
        "after its own": error_of(own, expected),
    }
    for name, error in errors.items():
        print(f"{'ok' if error <= allowed else 'WRONG'}: {name}, the error is {error:.2g} and {allowed:.2g} is allowed")
    return max(errors.values()) <= allowed


def workbench(megaloom, *words):
    return json.loads(subprocess.check_output([megaloom, *map(str, words), "--device", "cuda", "--json"]))


def lone_sequence(wrapper, checkpoint, context):
    """Returns a function that steps it."""
    buffers = wrapper.Buffers.allocate(1, context, wrapper.devices()[0])
    model = wrapper.Model([buffers])
    model.load_safetensors(checkpoint)

    def step(token, position):
        buffers.token_ids[0], buffers.positions[0], buffers.sequence_ids[0] = token, position, 0
        return model.step(1)[0].clone()

    return model, step


def compare_bits(wrapper, megaloom, checkpoint, folder):
    words = ["--prompt-ids", 7, "--new-tokens", PROMPT, "--ignore-eos", "--logits", folder / "logits"]
    [tokens] = workbench(megaloom, "run", checkpoint, *words)["tokens"]
    _, step = lone_sequence(wrapper, checkpoint, PROMPT)
    own = torch.stack([step(token, position) for position, token in enumerate([7, *tokens[:-1]])])
    same = torch.equal(own.cpu(), load_file(folder / "logits")["logits.0"])
    print(f"{'ok' if same else 'WRONG'}: {PROMPT} steps against the workbench's logits, bit for bit")
    return same


def compare_times(wrapper, megaloom, checkpoint):
    """Both are CUPTI's records of the kernel."""
    [theirs] = workbench(megaloom, "bench", checkpoint, "--context", 128)["results"]
    model, step = lone_sequence(wrapper, checkpoint, 128)
    for position in range(128):
        step(position, position)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(200):
            model.step(1)
        torch.cuda.synchronize()
    own = statistics.median(event.device_time for event in profile.events() if event.name == "megaloom_step")
    close = abs(own / theirs["median_us"] - 1) <= 0.01
    print(f"{'ok' if close else 'WRONG'}: a step takes {own:.1f} us, and {theirs['median_us']:.1f} in the workbench")
    return close


def compare_program(wrapper, graph, device):
    file = json.loads(graph.read_text())
    example = load_file(graph.parent / file["example"]["inputs"], device)
    program = wrapper.Program(device)
    program.load_state_dict(load_file(graph.parent / file["weights_from"], device))
    for name, rows in program.inputs.items():
        given = example[name].reshape(-1, rows.shape[1])
        rows[: len(given)] = given
    outputs = torch.compile(lambda: program.run(len(given)), fullgraph=True)()
    program.check()
    error = max(error_of(rows, example[name].reshape(rows.shape)) for name, rows in outputs.items())
    print(f"{'ok' if error <= 0.03 else 'WRONG'}: the error is {error:.2g}")
    return error <= 0.03


def compare_product(wrapper, shape, device):
    weight = (torch.randn(shape, device=device) / shape[1] ** 0.5).bfloat16()
    given = torch.randn(5, shape[1], device=device).bfloat16()
    program = wrapper.Program()
    program.load_state_dict({"weight": weight})
    for inputs, share in zip(program.rank_inputs, given.chunk(program.info.ranks, 1), strict=True):
        inputs["input"][: len(given)] = share
    program.run(len(given))
    program.check()
    whole = torch.cat([outputs["output"][: len(given)].to(device) for outputs in program.rank_outputs], 1)
    error = error_of(whole, given.float() @ weight.float().T)
    print(f"{'ok' if error <= 0.01 else 'WRONG'}: the error is {error:.2g}")
    return error <= 0.01


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("megaloom", type=Path)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--case", choices=CASES)
    source.add_argument("--checkpoint", type=Path)
    source.add_argument("--config", type=Path)
    source.add_argument("--graph", type=Path)
    source.add_argument("--product", choices=PRODUCTS)
    parser.add_argument("--devices", help="the GPU of each rank")
    parser.add_argument("--time", action="store_true")
    parser.add_argument("--emulated", action="store_true")
    arguments = parser.parse_args()
    device = "cpu" if arguments.emulated else "cuda"
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name:
        if arguments.graph:
            wrapper = build_wrapper(arguments, arguments.graph, Path(name))
            return 0 if compare_program(wrapper, arguments.graph, device) else 3
        if arguments.product:
            wrapper = build_wrapper(arguments, arguments.product, Path(name))
            return 0 if compare_product(wrapper, PRODUCTS[arguments.product], device) else 3
        checkpoint = arguments.checkpoint or Path(name) / "model"
        if arguments.case:
            case = CASES[arguments.case]
            settings = TINY | {key: value for key, value in case.items() if not key.startswith("_")}
            write_random_checkpoint(AutoConfig.for_model(**settings), checkpoint, case, device)
        if arguments.config:
            write_random_checkpoint(AutoConfig.from_pretrained(arguments.config), checkpoint, {}, device)
        wrapper = build_wrapper(arguments, checkpoint, Path(name))
        passes = compare(wrapper, checkpoint, device)
        if device == "cuda" and not arguments.devices:
            passes &= compare_bits(wrapper, arguments.megaloom, checkpoint, Path(name))
        if arguments.time:
            passes &= compare_times(wrapper, arguments.megaloom, checkpoint)
        return 0 if passes else 3


if __name__ == "__main__":
    sys.exit(main())
