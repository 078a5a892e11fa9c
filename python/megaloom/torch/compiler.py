"""The backend of torch.compile."""

import collections
import sys
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from megaloom.errors import InputError
from megaloom.torch.capture import Capture, needs_gradients
from megaloom.torch.decompositions import decomposed
from megaloom.torch.kernel import LOG, Kernel, Options, place_of
from megaloom.torch.nodes import UnsupportedError, shape_of
from megaloom.torch.partition import Partitioner, with_kernels
from megaloom.torch.report import RECENT, Report

# After so many, a graph is converted again only for weights and numbers that come a second time.
EAGER_CONVERSIONS = 4
MOST_VARIANTS = 256


def publish(report: Report, options: Options) -> None:
    RECENT.append(report)
    if options.explain:
        print(report, file=sys.stderr)
    elif report.left and not report.kernels:
        LOG.warning("no megakernel was made for a graph\n%s", report)


def version_of(weight: Tensor) -> int:
    return 0 if weight.is_inference() else weight._version


class Variant:
    """A graph with one set of weights, divided between megakernels and PyTorch."""

    def __init__(self, capture: Capture, arguments: Sequence[Any], options: Options) -> None:
        place = place_of(options.device, [one for one in arguments if isinstance(one, Tensor)])
        if place is None:
            raise UnsupportedError("its tensors are not on a GPU; options={'device': 'emulator'} runs without one")
        program = decomposed(capture.export(arguments))
        if len(program.graph_signature.output_specs) != len(program.graph_signature.user_outputs):
            raise UnsupportedError("the graph changes a buffer or an input in place")
        partitioner = Partitioner(program)
        kernels = [Kernel(conversion, options, place) for conversion in partitioner.conversions()]
        reasons = collections.Counter(filter(None, partitioner.left.values()))
        self.report = Report([kernel.report for kernel in kernels], reasons)
        self._module = with_kernels(program, [(kernel.part, kernel) for kernel in kernels])
        self._stored = list(partitioner.constants.stored.values())
        self._shapes = [shape_of(node) for node in program.graph.find_nodes(op="placeholder")[len(self._stored) :]]

    def takes(self, tensors: Sequence[Tensor]) -> bool:
        """torch.export may have fixed or equated sizes that Dynamo has not."""
        sizes: dict[Any, int] = {}
        return bool(self.report.kernels) and all(
            given == (size if isinstance(size, int) else sizes.setdefault(size, given))
            for shape, tensor in zip(self._shapes, tensors, strict=True)
            for size, given in zip(shape, tensor.shape, strict=True)
        )

    def __call__(self, tensors: Sequence[Tensor]) -> Any:
        return self._module.forward(*self._stored, *tensors)


class Compiled:
    """Dynamo calls one graph for all modules of a kind, and with weights that have since changed."""

    def __init__(self, module: GraphModule, options: Options) -> None:
        self._capture, self._options = Capture(module), options
        self._variants: dict[object, tuple[object, Variant]] = {}
        self._seen: collections.deque[object] = collections.deque(maxlen=4 * MOST_VARIANTS)
        self._conversions = 0
        self._is_refused = False
        self._lock = threading.RLock()

    def __call__(self, *arguments: Any) -> Any:
        capture = self._capture
        weights, tensors = [arguments[at] for at in capture.weights], [arguments[at] for at in capture.tensors]
        key = *map(id, weights), capture.numbers(arguments)
        state = [(weight.data_ptr(), version_of(weight)) for weight in weights]
        with torch.no_grad(), self._lock:
            known, variant = self._variants.get(key, (None, None))
            is_new = known != state
            if is_new:
                variant = self._convert(key, state, arguments)
            if variant is not None:
                try:
                    if variant.takes(tensors):
                        return variant(tensors)
                finally:
                    if is_new:
                        publish(variant.report, self._options)
        return capture.module.forward(*arguments)

    @staticmethod
    def _forget(reference: "weakref.ref[Compiled]", key: object) -> None:
        if compiled := reference():
            compiled._variants.pop(key, None)

    def _convert(self, key: object, state: object, arguments: Sequence[Any]) -> Variant | None:
        self._variants.pop(key, None)
        if self._is_refused or len(self._variants) >= MOST_VARIANTS:
            return None
        if self._conversions >= EAGER_CONVERSIONS and (key, state) not in self._seen:
            self._seen.append((key, state))
            return None
        self._conversions += 1
        try:
            variant = Variant(self._capture, arguments, self._options)
        except UnsupportedError as error:
            self._is_refused = True
            publish(Report(left=collections.Counter([str(error)])), self._options)
            return None
        self._variants[key] = state, variant
        for at in self._capture.weights:
            weakref.finalize(arguments[at], Compiled._forget, weakref.ref(self), key).atexit = False  # type: ignore[misc]
        return variant


def backend(
    module: GraphModule, _: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """What `torch.compile(module, backend="megaloom")` calls. Kernels are made when the graph is first called."""
    if mode is not None:
        raise InputError(f"the backend has no mode {mode!r}; it takes options")
    chosen = Options.of(options or {})
    if needs_gradients(module):
        why = "the graph needs gradients; call it under torch.no_grad() or torch.inference_mode()"
        publish(Report(left=collections.Counter([why])), chosen)
        return module.forward
    return Compiled(module, chosen)


if "megaloom" not in torch.compiler.list_backends(()):  # as in a checkout, which has no entry points
    torch._dynamo.register_backend(backend, "megaloom")
