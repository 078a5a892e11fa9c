"""Divides a program between megakernels and PyTorch."""

import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.operator_support import create_op_support
from torch.fx.passes.tools_common import legalize_graph

from megaloom.torch.constants import Constants
from megaloom.torch.converter import Conversion, Part, convert_part
from megaloom.torch.nodes import (
    NORMS,
    REDUCTIONS,
    UnsupportedError,
    draws_random_numbers,
    dtype_of,
    function_of,
    is_data,
    is_piece,
    is_tensor,
    multiplies_matrices,
    op_of,
    operands_of,
    shape_of,
    source_line,
)
from megaloom.torch.operators import is_lowered

# They cost PyTorch nothing, and their results may be aliases.
ALIASES = {
    "view",
    "squeeze",
    "unsqueeze",
    "alias",
    "detach",
    "permute",
    "expand",
    "slice",
    "select",
    "split_with_sizes",
}


def is_alias(node: Node) -> bool:
    return op_of(node.all_input_nodes[0] if is_piece(node) else node) in ALIASES


def flattens_an_image(node: Node) -> bool:
    """Its rows and columns can count tokens only once they are one dimension."""
    return op_of(node) == "view" and len(shape_of(node.all_input_nodes[0])) > len(shape_of(node)) == 3


def float32_inputs(part: Part) -> set[Node]:
    """Those that no matmul or norm takes. They may be masks, whose lowest float32 would become minus infinity."""

    def is_multiplied(node: Node) -> bool:
        return any(
            is_multiplied(user)
            if is_alias(user) or op_of(user) == "clone"
            else (multiplies_matrices(user) or op_of(user) in (*NORMS, "pow")) and node in user.args[:3]
            for user in node.users
        )

    return {node for node in part.inputs if dtype_of(node) == torch.float32 and not is_multiplied(node)}


class Partitioner:
    def __init__(self, program: ExportedProgram) -> None:
        self.program = program
        for node in [node for node in program.graph.nodes if op_of(node) == "_assert_tensor_metadata"]:
            program.graph.erase_node(node)
        program.graph.eliminate_dead_code()
        self.constants = Constants(program)
        self.nodes = [node for node in program.graph.nodes if node.op == "call_function" and node not in self.constants]
        self.left: dict[Node, str] = {}  # to PyTorch, with the reason, if it is worth telling
        for node in self.nodes:
            if draws_random_numbers(node):
                self._leave([node], "draws random numbers")
            elif not is_piece(node) and not is_lowered(op_of(node)) and op_of(node) != "view_as_complex":
                self._leave([node], "is not supported")
            elif flattens_an_image(node) and node.args[0] in self.left:
                self._leave([node], "")

    def _leave(self, nodes: Iterable[Node], reason: str) -> None:
        for node in nodes:
            is_told = reason and is_data(node) and not is_piece(node)
            self.left[node] = str(UnsupportedError(reason, node)) if is_told else ""
            self.left |= dict.fromkeys(filter(is_piece, node.users), "")

    def _groups(self) -> list[Collection[Node]]:
        ours = {node for node in self.nodes if node not in self.left}
        if not self.left or not ours:
            return [ours] if ours else []
        support = create_op_support(lambda _, node: node in ours)
        partitioner = CapabilityBasedPartitioner(self.program.graph_module, support, allows_single_node_partition=True)
        return [ours.intersection(partition.nodes) for partition in partitioner.propose_partitions()]

    def _part_of(self, group: Collection[Node]) -> Part:
        """Views of its results stay with PyTorch."""
        wanted = {node for node in group if any(user not in group for user in node.users)}
        for node in reversed(self.nodes):
            if node in wanted and node in group and is_alias(node):
                wanted.remove(node)
                wanted.add(node.all_input_nodes[0])
        outputs = [node for node in self.nodes if node in wanted and node in group]
        outside = [node for node in self.program.graph.nodes if node not in group and node not in self.constants]
        read = {one for node in Part(self.program, self.constants, outside, outputs).nodes for one in operands_of(node)}
        return Part(self.program, self.constants, [node for node in outside if node in read], outputs)

    def conversions(self) -> list[Conversion]:
        """Whether an operator converts depends on its neighbours, so each refusal divides the program anew."""
        known: dict[frozenset[Node], Conversion | None] = {}
        while True:
            groups, left = [frozenset(group) for group in self._groups()], len(self.left)
            for group in groups:
                if group not in known and (conversion := self._convert(group)) is not False:
                    known[group] = conversion
            if len(self.left) == left:
                break
        converted = [conversion for group in groups if (conversion := known[group])]
        for group in groups:
            reason = "has nothing beside it that would make a kernel worth its launch"
            self._leave(
                [node for node in self.nodes if node in group and not known[group] and not is_alias(node)], reason
            )
        return sorted(converted, key=lambda conversion: conversion.part.outputs[0])

    def _convert(self, group: Collection[Node]) -> Any:
        """None if PyTorch does as well, and False after a refusal."""
        part = self._part_of(group)
        is_heavy = any(multiplies_matrices(node) or op_of(node) in NORMS | REDUCTIONS for node in part.nodes)
        if not part.inputs or not (is_heavy or not self.left):
            return None
        try:
            if not all(map(is_tensor, [*part.inputs, *part.outputs])):
                raise UnsupportedError("takes or gives something that is no tensor", self._first_stray(part))
            return convert_part(part, part.angles() | float32_inputs(part), for_backend=True)
        except UnsupportedError as error:
            node = error.node
            self._leave(self._twins(node) if node is not None and node in group else group, error.reason)
            return False

    @staticmethod
    def _first_stray(part: Part) -> Node | None:
        strays = {node for node in [*part.inputs, *part.outputs] if not is_tensor(node)}
        return next((node for node in part.nodes if strays.intersection([node, *node.all_input_nodes])), None)

    def _twins(self, node: Node) -> list[Node]:
        """The same operator in other layers would be refused in its turn."""

        def mark(one: Node) -> object:
            return one.target, source_line(one), one.meta.get("stack_trace"), str(one.meta.get("val"))

        own = node.all_input_nodes[0] if is_piece(node) else node
        return [one for one in self.nodes if one.target == own.target and mark(one) == mark(own)]


def with_kernels(program: ExportedProgram, kernels: Sequence[tuple[Part, Callable[..., Any]]]) -> GraphModule:
    """A copy of its graph, in which these functions stand for those parts."""
    graph, copies = torch.fx.Graph(), dict[Node, Node]()
    graph.output(graph.graph_copy(program.graph, copies))
    for node in graph.nodes:
        node.target = function_of(node)
    for part, kernel in kernels:
        with graph.inserting_before(graph.output_node()):
            results = graph.call_function(kernel, tuple(copies[node] for node in part.inputs))
            for index, node in enumerate(part.outputs):
                result = graph.call_function(operator.getitem, (results, index))
                copies[node].replace_all_uses_with(result)
                copies[node] = result
    module = legalize_graph(GraphModule(program.graph_module, graph))
    module.graph.eliminate_dead_code()
    module.recompile()
    return module
