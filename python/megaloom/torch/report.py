"""What the backend has made of each graph that torch.compile gave it."""

import collections
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class KernelReport:
    operators: int  # of PyTorch's
    modules: list[str]  # the paths of those that it runs
    stages: dict[int, int] = field(default_factory=dict)  # of each kernel that was compiled, by its most tokens
    file: Path | None = None  # with the option "save"
    launches: int = 0
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        modules = " to ".join(dict.fromkeys(self.modules[:1] + self.modules[-1:]))
        stages = ", ".join(f"{count} stages for up to {tokens} tokens" for tokens, count in self.stages.items())
        facts = [f"{self.operators} operators", modules, stages, str(self.file or ""), *self.notes]
        return "megakernel: " + "; ".join(filter(None, facts))


@dataclass
class Report:
    kernels: list[KernelReport] = field(default_factory=list)
    left: collections.Counter[str] = field(default_factory=collections.Counter)  # to PyTorch: operators, by reason

    def __str__(self) -> str:
        left = [f"PyTorch: {why}" + (f" ({count} times)" if count > 1 else "") for why, count in self.left.items()]
        return "\n".join([*map(str, self.kernels), *left])


RECENT: collections.deque[Report] = collections.deque(maxlen=1000)


def reports() -> list[Report]:
    """One for each graph that has been called, oldest first. A graph break or a recompilation makes another graph."""
    return list(RECENT)
