"""Writes a converted program, its weights and its example."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils import _pytree as pytree

from megaloom.torch.converter import Converter
from megaloom.torch.nodes import dtype_of, is_data, shape_of
from megaloom.torch.rehearsal import Rehearsal, probe_large_inputs
from megaloom.torch.tables import MOST_INDICES, MOST_TOKENS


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
