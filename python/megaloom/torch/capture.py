"""Turns the graph that Dynamo has captured into an exported program, which holds its weights."""

import operator
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.fx import Graph, GraphModule, Node

from megaloom.torch.nodes import UnsupportedError, plain_path


def example_of(node: Node) -> Any:
    return node.meta.get("example_value")


def source_of(node: Node) -> str:
    """As "L['self']._modules['proj']._parameters['weight']". Dynamo keeps it only while it calls the backend."""
    name = node.meta["grapharg"].source.name if "grapharg" in node.meta else node.name
    return str(name() if callable(name) else name)


def is_float_argument(node: Node) -> bool:
    """Dynamo passes a dynamic float as a tensor."""
    return bool(getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False))


def is_weight(node: Node) -> bool:
    example = example_of(node)
    is_static = isinstance(example, Tensor) and all(isinstance(size, int) for size in example.shape)
    belongs = re.search(r"\._(parameters|buffers|modules)\[|^L\['self'\]\.", source_of(node))
    return is_static and not is_float_argument(node) and (isinstance(example, nn.Parameter) or belongs is not None)


def needs_gradients(module: GraphModule) -> bool:
    """A graph that leaves the mode of gradients changed counts too."""
    modes = [node.args[0] for node in module.graph.nodes if node.target is torch._C._set_grad_enabled]
    results = map(example_of, module.graph.output_node().all_input_nodes)
    return modes[-1:] not in ([], [torch.is_grad_enabled()]) or any(
        getattr(result, "grad_fn", None) is not None for result in results
    )


class Capture:
    """Dynamo passes weights, inputs, their sizes and other numbers alike. This tells them apart, by their places."""

    def __init__(self, module: GraphModule) -> None:
        self.module = module
        self._placeholders: list[Node] = module.graph.find_nodes(op="placeholder")
        self.weights = {at: source_of(node) for at, node in enumerate(self._placeholders) if is_weight(node)}
        self.tensors = [
            at
            for at, node in enumerate(self._placeholders)
            if isinstance(example_of(node), Tensor) and at not in self.weights and not is_float_argument(node)
        ]
        sizes = {
            size.node.expr: (at, index)
            for at in self.tensors
            for index, size in enumerate(example_of(self._placeholders[at]).shape)
            if isinstance(size, torch.SymInt)
        }
        self._sizes = {
            at: sizes[example_of(node).node.expr]
            for at, node in enumerate(self._placeholders)
            if isinstance(example_of(node), torch.SymInt) and example_of(node).node.expr in sizes
        }
        known = {*self.weights, *self.tensors, *self._sizes}
        self._others = [at for at, node in enumerate(self._placeholders) if at not in known and node.users]
        self._dynamic = [
            {index: Dim.AUTO for index, size in enumerate(example_of(node).shape) if isinstance(size, torch.SymInt)}
            for node in (self._placeholders[at] for at in self.tensors)
        ]

    def numbers(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        """A program holds these too."""
        return tuple(
            arguments[at].item() if isinstance(arguments[at], Tensor) else arguments[at] for at in self._others
        )

    def export(self, arguments: Sequence[Any]) -> ExportedProgram:
        graph = Graph()
        members: dict[str, Any] = {}
        copies: dict[Node, Any] = {self._placeholders[at]: graph.placeholder(self._name(at)) for at in self.tensors}
        for at, source in self.weights.items():
            name = re.sub(r"[^\w.]+", "_", plain_path(source)).strip(".") or "weight"
            first = name.partition(".")[0]
            name = f"_{name}" if hasattr(GraphModule, first) or first in ("meta", "training") else name
            name += f"_{at}" if any(f"{other}.".startswith(f"{name}.") for other in members) else ""
            members[name], copies[self._placeholders[at]] = arguments[at].detach(), graph.get_attr(name)
        for at, (tensor, index) in self._sizes.items():
            copies[self._placeholders[at]] = graph.call_method("size", (copies[self._placeholders[tensor]], index))
        copies |= zip((self._placeholders[at] for at in self._others), self.numbers(arguments), strict=True)
        for node in self.module.graph.nodes:
            if node.op in ("get_attr", "call_module"):
                members[node.target] = operator.attrgetter(node.target)(self.module)
            if node.target == "item" and not isinstance(copies[node.args[0]], Node):
                copies[node] = copies[node.args[0]]
            elif node.op != "placeholder":
                copies[node] = graph.node_copy(node, copies.__getitem__)
                kept = ("stack_trace", "nn_module_stack")
                copies[node].meta = {key: value for key, value in node.meta.items() if key in kept}
        tensors = tuple(arguments[at].detach() for at in self.tensors)
        try:
            return torch.export.export(GraphModule(members, graph), tensors, dynamic_shapes=self._dynamic, strict=False)
        except Exception as error:  # its type depends on the operator
            raise UnsupportedError(
                f"torch.export cannot trace the graph: {str(error).strip().splitlines()[0]}"
            ) from error

    def _name(self, at: int) -> str:
        name = self._placeholders[at].name
        return re.sub(r"^l_|_+$", "", name) + "_" if name.startswith("l_") else name
