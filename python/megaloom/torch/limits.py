"""What a graph file can hold, as docs/graph-files.md states it."""

import re

import torch

VERSION = 2
MOST_TOKENS = 8192
MOST_ITEMS = 4096
MOST_AXES = 8
MOST_PARTS = 64
MOST_OPERANDS = 8
MOST_INDICES = 2**24
WIDEST_ROW = 2**20
WIDEST_ROWS = 2**26
LARGEST_MATMUL = 2**30
LARGEST_HEAD = 256
LONGEST_EXPRESSION = 1000
DEEPEST_EXPRESSION = 24  # a number may add some levels
NAME = re.compile(r"[\w./:-]{0,199}[\w/:-]", re.ASCII)

BFLOAT16 = torch.finfo(torch.bfloat16)
