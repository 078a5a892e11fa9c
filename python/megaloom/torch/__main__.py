"""Turns a saved torch.export program into a Megaloom graph file, with its weights and an example beside it."""

import argparse
import sys
from pathlib import Path

import torch

from megaloom.torch import UnsupportedError, convert


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m megaloom.torch", description=__doc__)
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
