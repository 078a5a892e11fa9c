"""Finds RMSNorm and layer norm in elementwise arithmetic, by the values that it gives and not by how it is written."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from megaloom.torch import arrays
from megaloom.torch.builder import Builder
from megaloom.torch.limits import BFLOAT16
from megaloom.torch.terms import Call, Read, Source, Term
from megaloom.torch.values import Value, has_tokens, own_dimension

MEANS = (0, 3e-10, 1e-6, 0.02, 0.5, 3, 400, 1e6, 1e12)  # of squares, at which a norm is probed
# Near so small an epsilon it does not matter whether it is added or is a lower bound, as in F.normalize.
NEGLIGIBLE = 1e-20


@dataclass(frozen=True)
class Moment:
    """A reduction over the last dimension of `rows`."""

    rows: Value
    result: Value
    scale: float  # of the result over the mean


@dataclass(frozen=True)
class RmsNorm:
    rows: Value
    result: Value
    gain: Value
    epsilon: float


def is_proportional(term: Term, read: Read) -> bool:
    """Which no number of probes could show."""
    match term:
        case Call("mul", (one, other)) if read not in one.reads:
            return is_proportional(other, read)
        case Call("mul" | "div", (one, other)) if read not in other.reads:
            return is_proportional(one, read)
    return term == read


class Norms:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self._means: dict[Source, Moment] = {}
        self._squares: dict[Source, Moment] = {}
        self._centred: dict[Source, tuple[Value, Value]] = {}  # with the rows before their mean was taken off
        self._norms: dict[Source, RmsNorm] = {}

    def note(self, value: Value, result: Value, kind: str) -> None:
        """Of each reduction over the last dimension."""
        if kind not in ("sum", "mean") or has_tokens(value.dimensions[-1]) or not isinstance(result.term, Read):
            return
        scale = value.shape[-1] if kind == "sum" else 1
        match value.term:
            case Read() if kind == "mean":
                self._means[result.term.source] = Moment(value, result, scale)
            case Call("mul", (Read() as one, other)) if one == other:
                self._squares[result.term.source] = Moment(replace(value, term=one), result, scale)

    def recognised(self, value: Value) -> Value:
        """As a norm's result, if it is one."""
        for read in value.term.reads if isinstance(value.term, Call) else ():
            if (mean := self._means.get(read.source)) and (pair := self._reads_of(value, mean.rows, mean.result)):
                if value.term == pair[0] - pair[1]:
                    centred = self.builder.stored(value)
                    self._centred[centred.term.reads[0].source] = centred, mean.rows
                    return centred
            if (squares := self._squares.get(read.source)) and (norm := self._as_norm(value, squares)):
                return norm
            if read.source in self._norms and (norm := self._with_gain(value, self._norms[read.source])):
                return norm
        return value

    def rms_norm(self, rows: Value, gain: Value | None, epsilon: float) -> Value:
        size = rows.shape[-1]
        ones = self.builder.weight("ones", torch.ones(size, device="cpu"), ("ones", size))
        weight = gain or Value.of(ones, [own_dimension(size)])
        result = arrays.normalized(self.builder, "rms_norm", rows, [-1], weight, epsilon=epsilon)
        self._norms[result.term.reads[0].source] = RmsNorm(rows, result, weight, epsilon)
        return result

    @staticmethod
    def _reads_of(value: Value, *parts: Value) -> list[Read] | None:
        """How the parts would be read in `value`, if it has the first one's shape."""
        if parts[0].shape != value.shape:
            return None
        found = [part.broadcast(parts[0].dimensions).recast(value.dimensions) for part in parts]
        reads = [one.term for one in found if one is not None and isinstance(one.term, Read)]
        return reads if len(reads) == len(parts) and set(reads) <= set(value.term.reads) else None

    @staticmethod
    def _vectors(value: Value, but: list[Read]) -> dict[Read, Value] | None:
        """The other reads, if they are weights along the last dimension."""
        others = {read: replace(value, term=read) for read in value.term.reads if read not in but}
        if not all(one.is_fixed and not one.own_places(but=value.places(-1)) for one in others.values()):
            return None
        return {read: one.without(*range(value.rank - 1)) for read, one in others.items()}

    def _gain(self, gain: Tensor, vectors: dict[Read, Value], size: int) -> Value | None:
        gain = gain.expand(size)
        if not vectors and gain.allclose(torch.ones_like(gain), 1e-6, 0):
            return None
        same = (one for one in vectors.values() if one.tensor().double().allclose(gain, 1e-6, 0))
        name = self.builder.label + ".gain"
        return next(same, None) or Value.of(self.builder.weight(name, gain.float()), [own_dimension(size)])

    def _as_norm(self, value: Value, squares: Moment) -> Value | None:
        reads = self._reads_of(value, squares.rows, squares.result)
        if not reads or not is_proportional(value.term, reads[0]) or (vectors := self._vectors(value, reads)) is None:
            return None
        weights = {read: one.tensor() for read, one in vectors.items()}

        def at(element: float, mean: float) -> Tensor:
            return value.term.evaluate(weights | {reads[0]: element, reads[1]: mean * squares.scale})

        ratio = float(at(1, 0).norm() / at(1, 1).norm())
        epsilon = 1 / (ratio * ratio - 1) if ratio > 1 else 0
        gain = at(1, 1) * math.sqrt(1 + epsilon)
        if not BFLOAT16.tiny < epsilon < 1:
            return None
        means = (*MEANS, epsilon) if epsilon > NEGLIGIBLE else MEANS
        if not all(at(1, mean).allclose(gain / math.sqrt(mean + epsilon), 1e-4, 0) for mean in means):
            return None
        epsilon, weight = float(f"{epsilon:.6g}"), self._gain(gain, vectors, value.shape[-1])
        centred, rows = self._centred.get(reads[0].source, (None, None))
        if centred is None or rows is None or not self._reads_of(value, centred):
            return self.rms_norm(squares.rows, weight, epsilon)
        return arrays.normalized(self.builder, "layer_norm", rows, [-1], *([weight] if weight else []), epsilon=epsilon)

    def _with_gain(self, value: Value, norm: RmsNorm) -> Value | None:
        reads = self._reads_of(value, norm.result)
        if not reads or not is_proportional(value.term, reads[0]) or (vectors := self._vectors(value, reads)) is None:
            return None
        weights = {read: one.tensor() for read, one in vectors.items()}
        gain = value.term.evaluate(weights | {reads[0]: 1})
        return self.rms_norm(norm.rows, self._gain(gain * norm.gain.tensor(), vectors, value.shape[-1]), norm.epsilon)
