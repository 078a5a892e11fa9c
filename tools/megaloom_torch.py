#!/usr/bin/env python3
"""Turns a torch.export program into a Megaloom graph file, with its weights and an example beside it.

    megaloom_torch.py block.pt2 -o block.json       or, from Python:       convert(program, "block.json")

Every input's leading dimensions, up to its last dynamic one, count tokens. A program whose result bfloat16 would spoil
is refused, like one with an unsupported operator.
"""

import argparse
import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils import _pytree as pytree
from torch_conversion.converter import Converter
from torch_conversion.nodes import UnsupportedError, dtype_of, is_data, shape_of
from torch_conversion.rehearsal import Rehearsal, probe_large_inputs
from torch_conversion.tables import MOST_INDICES, MOST_TOKENS

__all__ = ["UnsupportedError", "convert"]


def example_of(program: ExportedProgram) -> dict[Node, Any]:
    """The value of every placeholder. A program without example inputs gets small random ones."""
    stored = {**program.state_dict, **program.constants}
    given = iter(pytree.tree_leaves(program.example_inputs or []))
    example = {}
    for node, spec in zip(program.graph.nodes, program.graph_signature.input_specs, strict=False):
        if spec.target is not None:
            example[node] = stored[spec.target]
        elif program.example_inputs is not None:
            example[node] = next(given)
        elif is_data(node):
            least = {size: max(bounds.lower, 2) for size, bounds in program.range_constraints.items() if size.is_symbol}
            noise = torch.rand([int(size.subs(least)) for size in shape_of(node)], generator=torch.Generator())
            example[node] = noise.to(node.meta["val"].device, dtype_of(node))
        else:
            example[node] = node.meta["val"]
    return example


def can_be_checked(converter: Converter, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
    """Whether Megaloom would take this example."""
    return (
        math.prod(inputs[0].shape[: len(converter.token_axes)]) <= MOST_TOKENS
        and all(one.is_floating_point() or 0 <= one.min() <= one.max() < MOST_INDICES for one in inputs)
        and all(one.isfinite().any() for one in outputs)
    )


def convert(program: ExportedProgram, path: str | Path) -> None:
    """Writes nothing if it raises UnsupportedError."""
    path = Path(path)
    decomposed = program.run_decompositions({})
    decomposed.example_inputs = program.example_inputs
    converter = Converter(decomposed)
    converter.run()
    example = example_of(decomposed)
    rehearsal = Rehearsal(converter, example)
    rehearsal.require_accuracy("on the example")
    probe_large_inputs(converter, example)

    file: dict[str, Any] = {"megaloom_graph": 1, **converter.file}
    tensors = {}
    if converter.weights:
        file["weights_from"] = path.stem + ".weights.safetensors"
        tensors[file["weights_from"]] = converter.weights
    inputs = [value for node, value in example.items() if node in converter.values]
    outputs = [output if output.is_floating_point() else output.float() for output in rehearsal.outputs]
    if program.example_inputs is not None and can_be_checked(converter, inputs, outputs):
        name = path.stem + ".example.safetensors"
        file["example"] = {"inputs": name, "outputs": name}
        ports = zip(file["inputs"] + file["outputs"], inputs + outputs, strict=True)
        tensors[name] = {port["name"]: value.detach().cpu().contiguous().clone() for port, value in ports}
    for name, contents in tensors.items():
        save_file(contents, path.with_name(name))

    def member(key: str, value: Any) -> str:
        if not isinstance(value, list) or len(value) < 2:
            return f'  "{key}": {json.dumps(value)}'
        return f'  "{key}": [\n    ' + ",\n    ".join(map(json.dumps, value)) + "\n  ]"

    path.write_text("{\n" + ",\n".join(member(*item) for item in file.items()) + "\n}\n", encoding="utf-8")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", type=Path, help="from torch.export.save; loading one can run code")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the graph file to write")
    arguments = parser.parse_args()
    if not arguments.program.is_file() or arguments.program.resolve() == arguments.output.resolve():
        parser.error(f"{arguments.program} must be a file, and another than the output")
    if not arguments.output.parent.is_dir():
        parser.error(f"the folder {arguments.output.parent} does not exist")
    try:
        program = torch.export.load(arguments.program)
    except Exception as error:  # its type depends on the damage
        parser.error(f"{arguments.program} is not from torch.export.save: {error}")
    try:
        convert(program, arguments.output)
    except (UnsupportedError, OSError) as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
