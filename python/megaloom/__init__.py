"""Language models as one persistent GPU kernel. `LLM` generates text, and `megaloom.torch` converts PyTorch modules."""

import importlib
from typing import TYPE_CHECKING, Any

from megaloom.errors import Error, InputError, KernelError, MachineError
from megaloom.output import Logprob, Output, ToolCall

if TYPE_CHECKING:
    from megaloom.llm import LLM

__all__ = ["LLM", "Error", "InputError", "KernelError", "Logprob", "MachineError", "Output", "ToolCall"]


def __getattr__(name: str) -> Any:
    """The converter and the compiler's commands need none of the libraries that `LLM` imports."""
    if name == "LLM":
        return importlib.import_module("megaloom.llm").LLM
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
