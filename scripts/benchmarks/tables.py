"""Results as Markdown."""
from .results import TITLES, Results, Row

COMPARED = ["megakernel", "barriers", "graph", "cublas", "pytorch"]
# Grid barriers use counters, so it is beside those that they show what fine-grained events gain.
ABLATED = ["signal=counter", "barriers", "ring_pages=3", "ring_pages=1"]


def markdown(results: Results) -> str:
    parts = [caption(results), table([TITLES[key] for key in COMPARED], [comparison(row) for row in results.rows])]
    knobs = set(ABLATED) - set(COMPARED)
    if ablated := [ablation(row) for row in results.rows if knobs & (row.times_us.keys() | row.errors.keys())]:
        parts += [table(["megakernel", *(TITLES[key] for key in ABLATED)], ablated)]
    notes = [f"- {row.name}, {TITLES[key]}: {error}" for row in results.rows for key, error in row.errors.items()]
    notes += [f"- {row.name}, {TITLES[key]}: noisy; was the GPU in use?" for row in results.rows for key in row.noisy]
    notes += [
        f"- {row.name}, PyTorch: its KV cache is bfloat16, because its attention reads no FP8"
        for row in results.rows
        if row.kv_cache != "bf16" and "pytorch" in row.times_us
    ]
    return "\n\n".join(parts + ["\n".join(notes)]).rstrip() + "\n"


def caption(results: Results) -> str:
    rates = sorted({f"{row.read_tb_per_s:.2f}" for row in results.rows if row.read_tb_per_s})
    if not rates:
        return "Median microseconds per step."
    rate = rates[0] if len(rates) == 1 else f"{rates[0]} to {rates[-1]}"
    tools = results.toolchain + (f", PyTorch {results.pytorch}" if results.pytorch else "")
    return f"Median microseconds per step, {results.source}: {results.device}, reading at {rate} TB/s; {tools}."


def table(titles: list[str], lines: list[list[str]]) -> str:
    header = ["model", "batch", "context", "floor", *titles]
    first, *rest = ("| " + " | ".join(cells) + " |" for cells in [header, *lines])
    return "\n".join([first, "|---" * len(header) + "|", *rest])


def comparison(row: Row) -> list[str]:
    return shape(row) + [cell(row, key) for key in COMPARED]


def ablation(row: Row) -> list[str]:
    return shape(row) + [cell(row, "megakernel")] + [cell(row, key) + loss(row, key) for key in ABLATED]


def shape(row: Row) -> list[str]:
    model = f"{row.model} ({row.formats})" if row.formats else row.model
    return [model, str(row.batch or "a prompt"), str(row.context), f"{row.floor_us:.0f}" if row.floor_us else ""]


def cell(row: Row, key: str) -> str:
    if key not in row.times_us:
        return "failed" if key in row.errors else ""
    return f"**{row.times_us[key]:.0f}**" if key == "megakernel" else f"{row.times_us[key]:.0f}"


def loss(row: Row, key: str) -> str:
    times = row.times_us
    return f" ({times[key] / times['megakernel'] - 1:+.1%})" if {key, "megakernel"} <= times.keys() else ""
