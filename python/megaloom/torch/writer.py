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

from megaloom.torch.constants import Constants
from megaloom.torch.converter import Conversion, Part, convert_part
from megaloom.torch.decompositions import decomposed
from megaloom.torch.layouts import example_shape
from megaloom.torch.limits import MOST_INDICES, MOST_TOKENS
from megaloom.torch.nodes import UnsupportedError, dtype_of, is_tensor
from megaloom.torch.rehearsal import Rehearsal, probe_large_inputs


def whole_of(program: ExportedProgram) -> Part:
    constants = Constants(program)
    inputs = [node for node in program.graph.find_nodes(op="placeholder") if node not in constants and is_tensor(node)]
    results = program.graph.output_node().args[0]
    if len(results) != len(program.graph_signature.user_outputs):
        raise UnsupportedError("changes a buffer or an input; call eval() before exporting the program", results[0])
    results = [result for result in results if result is not None]
    if not inputs or not results or not all(isinstance(result, Node) and is_tensor(result) for result in results):
        raise UnsupportedError("the program must take tensors, and return nothing but tensors")
    return Part(program, constants, inputs, results)


def example_of(part: Part) -> dict[Node, Any]:
    """The value of every placeholder. A program without example inputs gets small random ones."""
    given = iter(pytree.tree_leaves(part.program.example_inputs or []))
    example = dict(part.constants.stored)
    for node in part.program.graph.find_nodes(op="placeholder"):
        if node in example:
            continue
        if part.program.example_inputs is not None:
            example[node] = next(given)
        elif is_tensor(node):
            noise = torch.rand(example_shape(node), generator=torch.Generator())
            example[node] = noise.to(node.meta["val"].device, dtype_of(node))
        else:
            example[node] = node.meta["val"]
    return example


def token_sizes(conversion: Conversion, inputs: Sequence[Tensor]) -> dict[str, int] | None:
    """Of each token axis, if the file takes inputs of these shapes."""
    sizes = {axis: size for size, axis in conversion.layout.axes if isinstance(size, int)}
    for port, tensor in zip(conversion.file["inputs"], inputs, strict=True):
        for axis, size in zip(port["shape"], tensor.shape, strict=True):
            if size != (sizes.setdefault(axis, size) if isinstance(axis, str) else axis):
                return None
    fits = all(1 <= size <= conversion.layout.most[axis] for axis, size in sizes.items())
    return sizes if fits and math.prod(sizes.values()) <= MOST_TOKENS else None


def can_be_checked(conversion: Conversion, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
    """Whether Megaloom would take this example."""
    return (
        token_sizes(conversion, inputs) is not None
        and all(one.is_floating_point() or one.double().abs().max() < MOST_INDICES for one in inputs)
        and all(one.isfinite().any() for one in outputs)
    )


def write(conversion: Conversion, path: Path, example: Sequence[Tensor] = ()) -> None:
    """The example is a tensor for each input, and then one for each output."""
    file, tensors = dict(conversion.file), {}
    if conversion.weights:
        file["weights_from"] = path.stem + ".weights.safetensors"
        tensors[file["weights_from"]] = conversion.weights
    inputs, outputs = example[: len(file["inputs"])], example[len(file["inputs"]) :]
    outputs = [output if output.is_floating_point() else output.float() for output in outputs]
    if example and can_be_checked(conversion, inputs, outputs):
        name = path.stem + ".example.safetensors"
        file["example"] = {"inputs": name, "outputs": name}
        ports = zip(file["inputs"] + file["outputs"], [*inputs, *outputs], strict=True)
        tensors[name] = {port["name"]: value for port, value in ports}
    for name, contents in tensors.items():
        save_file({key: one.detach().cpu().contiguous().clone() for key, one in contents.items()}, path.with_name(name))

    def member(key: str, value: Any) -> str:
        if not isinstance(value, list) or len(value) < 2 or not isinstance(value[0], dict):
            return f'  "{key}": {json.dumps(value)}'
        return f'  "{key}": [\n    ' + ",\n    ".join(map(json.dumps, value)) + "\n  ]"

    path.write_text("{\n" + ",\n".join(member(*item) for item in file.items()) + "\n}\n", encoding="utf-8")


def rehearsed(conversion: Conversion, example: dict[Node, Any]) -> Rehearsal:
    rehearsal = Rehearsal(conversion, example)
    rehearsal.require_accuracy("on the example")
    probe_large_inputs(conversion, example)
    return rehearsal


def convert(program: ExportedProgram, path: str | Path) -> None:
    """Writes nothing if it raises UnsupportedError."""
    part = whole_of(decomposed(program))
    example = example_of(part)
    conversion = convert_part(part, part.angles())
    try:
        rehearsal = rehearsed(conversion, example)
    except UnsupportedError:
        rehearsal = rehearsed(convert_part(part, part.upstream_of(part.nodes)), example)
    tensors = [*(example[node] for node in part.inputs), *(one for one in rehearsal.outputs if one is not None)]
    write(rehearsal.conversion, Path(path), tensors if program.example_inputs is not None else ())
