"""The speeds that `gpu-check` holds."""

from dataclasses import dataclass

TABLE_TB_PER_S = 3.23
FASTEST_H100_TB_PER_S = 3.5
STEP_SLACK = 1.015
BUNDLE_SLACK = 1.03
SECOND_TURN_US = 15_000
LOGPROB_ROUNDING = 0.25
# Plain packing also keeps the head of a quantized model in bfloat16, as published checkpoints have it.
PLAIN = "--set=packing=plain"
FORMAT_FLAGS = {
    "": [PLAIN],
    "lossless": ["--set=packing=lossless"],
    "fp8": [PLAIN, "--quantize=fp8"],
    "int4": [PLAIN, "--quantize=int4"],
    "fp8 with an fp8 cache": [PLAIN, "--quantize=fp8", "--kv-cache=fp8"],
    "like rtx4090": [PLAIN, "--like=rtx4090"],
}


@dataclass(frozen=True)
class Row:
    """A step's floor, and the time that it must keep or reach, on an H100 that reads at TABLE_TB_PER_S."""

    model: str
    batch: int  # 0 for a prompt of `context` tokens
    context: int
    floor_us: float
    best_us: float
    format: str = ""
    reached_us: float = 0  # if it has never met `best_us`: the time that it must not slip from

    def name(self) -> str:
        return f"{self.model} {self.batch or 'prompt'}:{self.context} {self.format}".rstrip()

    def workload(self) -> list[str]:
        shape = [f"--batch={self.batch}", f"--context={self.context}"] if self.batch else [f"--prompt={self.context}"]
        return [self.model, *shape, *FORMAT_FLAGS[self.format]]

    def scaled(self, time_us: float, read_tb_per_s: float) -> float:
        """For a card that reads at another rate. An H200's faster memory shortens neither hops nor arithmetic, so there
        a step may lie twice as far from its floor, and a prompt takes as long."""
        scale = TABLE_TB_PER_S / read_tb_per_s
        if read_tb_per_s < FASTEST_H100_TB_PER_S:
            return time_us * scale
        return self.floor_us * scale + 2 * (time_us - self.floor_us) if self.batch else time_us


ROWS = (
    Row("llama-3.2-1b", 1, 128, 767, 787),
    Row("llama-3.2-1b", 1, 4096, 807, 851),
    Row("llama-3.2-1b", 8, 1024, 849, 945),
    Row("qwen3-0.6b", 1, 128, 374, 432),
    Row("qwen3-8b", 1, 1024, 4735, 4885),
    Row("qwen3-8b", 1, 16384, 5442, 5655),
    Row("qwen3-8b", 8, 1024, 5060, 5389),
    Row("qwen3-8b", 64, 1024, 7682, 8642),
    Row("qwen3-8b", 128, 1024, 10677, 12357),
    Row("qwen3-30b-a3b", 1, 1024, 1915, 2475),
)
FORMAT_ROWS = (
    Row("llama-3.2-1b", 1, 128, 575, 660, "lossless"),
    Row("llama-3.2-1b", 1, 128, 466, 560, "fp8"),
    Row("llama-3.2-1b", 1, 128, 324, 480, "int4"),
    Row("qwen3-8b", 1, 1024, 3560, 3750, "lossless"),
    Row("qwen3-8b", 1, 1024, 2590, 2850, "fp8"),
    Row("qwen3-8b", 1, 1024, 1575, 1900, "int4"),
    Row("qwen3-8b", 8, 1024, 1900, 2500, "int4"),
    Row("qwen3-8b", 64, 1024, 4040, 5400, "fp8 with an fp8 cache", reached_us=5897),
    Row("qwen3-30b-a3b", 1, 1024, 1070, 1750, "fp8"),
)
SHAPE_ROWS = (
    Row("llama-3.2-1b", 9, 1024, 859, 990),
    Row("llama-3.2-1b", 32, 1024, 1098, 1280, reached_us=1378),
    Row("llama-3.2-1b", 0, 512, 770, 2200, reached_us=2378),
    Row("qwen3-8b", 16, 1024, 5439, 5850, reached_us=5903),
    Row("qwen3-8b", 0, 512, 4710, 12600, reached_us=13290),
    Row("qwen3-8b", 0, 512, 2576, 12600, "fp8", reached_us=13290),
    Row("qwen3-30b-a3b", 1, 1024, 1915, 2250),
    Row("qwen3-30b-a3b", 8, 1024, 8294, 9100, reached_us=9172),
    Row("qwen3-30b-a3b", 0, 512, 18740, 21000, reached_us=25330),
)
CARD_ROWS = (
    Row("llama-3.2-1b", 1, 128, 767, 950, "like rtx4090"),
    Row("qwen3-8b", 1, 1024, 4735, 5300, "like rtx4090"),
)
FAMILY_ROWS = (
    Row("gpt-oss-20b", 1, 1024, 1156, 1700),
    Row("qwen3.5-27b", 1, 1024, 15982, 15982 / 0.92),
    Row("gemma-3-27b", 1, 1024, 16884, 16884 / 0.92),
    Row("phi-4", 1, 1024, 8823, 8823 / 0.92),
    Row("gemma-4-26b-a4b", 1, 1024, 2438, 2438 / 0.75),
    Row("deepseek-v2-lite", 1, 1024, 1528, 1528 / 0.75),
    Row("qwen3.6-35b-a3b", 1, 1024, 1128, 1128 / 0.6, "fp8"),
)
CHECK_OF_5_TOKENS = 1.06  # plain steps
EAGLE_ROUND = Row("qwen3-8b", 1, 1024, 2590 + 3 * 214, 3900, "fp8")  # the model, and three times its head
WRONG_DRAFTER = 1.03  # of the time without one
