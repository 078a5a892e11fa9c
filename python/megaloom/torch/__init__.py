"""PyTorch programs as megakernels: through `torch.compile(module, backend="megaloom")`, or as a graph file.

`convert` turns a torch.export program into a graph file, with its weights and an example beside it. A program whose
result bfloat16 would spoil is refused, like one with an unsupported operator. The backend leaves such parts to PyTorch,
and `reports` says what went where.
"""

from megaloom.torch.compiler import backend
from megaloom.torch.nodes import UnsupportedError
from megaloom.torch.report import Report, reports
from megaloom.torch.writer import convert

__all__ = ["Report", "UnsupportedError", "backend", "convert", "reports"]
