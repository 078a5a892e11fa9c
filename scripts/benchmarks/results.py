"""What a run has measured so far, and its JSON."""
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

# A row's times. Baselines have the keys that `megaloom bench` gives them, and an ablation's key is its knob.
TITLES = {
    "megakernel": "megakernel",
    "barriers": "grid barriers",
    "graph": "graph with PDL",
    "cublas": "cuBLAS alone",
    "pytorch": "PyTorch",
    "signal=counter": "counters",
    "ring_pages=3": "ring of 3 stages",
    "ring_pages=1": "ring of 1 stage",
}
QUANTIZED = ["fp8", "int4", "mxfp4", "nvfp4"]
WEIGHTS = ["bf16", "lossless", *QUANTIZED]


class Failure(Exception):
    """One time could not be had. The others still can."""


@dataclass
class Row:
    model: str
    batch: int  # 0 for one prompt, as long as the context
    context: int
    weights: str = "bf16"  # one of WEIGHTS
    kv_cache: str = "bf16"
    floor_us: float | None = None
    read_tb_per_s: float | None = None
    times_us: dict[str, float] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    noisy: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        name = f"{self.model}:{self.batch or 'prompt'}:{self.context}:{self.weights}:{self.kv_cache}"
        return name.removesuffix(":bf16").removesuffix(":bf16")

    @property
    def quantize(self) -> str:
        return self.weights if self.weights in QUANTIZED else ""

    @property
    def formats(self) -> str:
        """Empty if both the weights and the cache are plain bfloat16."""
        if self.kv_cache != "bf16":
            return f"{self.weights}, {self.kv_cache} cache"
        return "" if self.weights == "bf16" else self.weights


@dataclass
class Results:
    rows: list[Row]
    source: str = ""
    device: str = ""
    toolchain: str = ""
    pytorch: str = ""

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1) + "\n"

    @staticmethod
    def read(path: Path) -> "Results":
        try:
            fields = json.loads(path.read_text(encoding="utf-8"))
            return Results(**fields | {"rows": [Row(**row) for row in fields["rows"]]})
        except (ValueError, KeyError, TypeError) as error:
            raise Failure(f"{path} does not hold a run's results: {error!r}") from None
