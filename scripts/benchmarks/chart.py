"""Results as an SVG chart of each time over its floor."""
import math
from html import escape

from .results import TITLES, Results, Row

# Mid tones on no background, to be legible on light and dark pages. cuBLAS is left out: it runs only part of a step.
COLORS = {"megakernel": "#2f81f7", "barriers": "#3aa699", "graph": "#c98a1b", "pytorch": "#b868c9"}
INK = "#79818c"
WIDTH, LEFT, RIGHT, TOP, BAR, GAP = 760, 170, 50, 74, 12, 14


def svg(results: Results) -> str:
    rows = [(row, ratios(row)) for row in results.rows if row.floor_us]
    keys = [key for key in COLORS if any(key in shares for _, shares in rows)]
    most = math.ceil(max((share for _, shares in rows for share in shares.values()), default=1))
    scale = (WIDTH - LEFT - RIGHT) / most
    pitch = max(len(keys), 3) * BAR + GAP
    bottom = TOP + len(rows) * pitch

    title = f"Time of a step over its memory floor; shorter is better ({results.source}, {results.device})"
    marks = [text(0, 15, title, 'font-size="14" font-weight="bold"')]
    for index, key in enumerate(keys):
        marks += [bar(LEFT + 140 * index, 30, BAR, key), text(LEFT + 140 * index + 17, 39, TITLES[key])]
    for tick in range(1, most + 1, math.ceil(most / 10)):
        x = LEFT + tick * scale
        marks += [text(x, TOP - 12, "floor" if tick == 1 else f"{tick}×", 'text-anchor="middle"')]
        marks += [f'<path d="M{x:.1f} {TOP - 7}V{bottom - 7}" stroke="{INK}" opacity="{1 if tick == 1 else 0.2}"/>']
    for index, (row, shares) in enumerate(rows):
        y = TOP + index * pitch
        step = f"batch {row.batch}, context {row.context}" if row.batch else f"a prompt of {row.context}"
        marks += [text(0, y + 14, row.model, 'font-weight="bold"'), text(0, y + 29, step)]
        marks += [text(0, y + 43, row.formats)] if row.formats else []
        for key, share in shares.items():
            top = y + keys.index(key) * BAR
            marks += [bar(LEFT, top, share * scale, key)]
            marks += [text(LEFT + share * scale + 4, top + 9, f"{share:.2f}", 'font-size="10"')]
    size = f'width="{WIDTH}" height="{bottom}" viewBox="0 0 {WIDTH} {bottom}"'
    style = f'font-family="Helvetica, Arial, sans-serif" font-size="12" fill="{INK}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>'
    return "\n".join([opening, f"<title>{escape(title)}</title>", *marks, "</svg>\n"])


def ratios(row: Row) -> dict[str, float]:
    return {key: row.times_us[key] / row.floor_us for key in COLORS if key in row.times_us and row.floor_us}


def bar(x: float, y: float, width: float, key: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{BAR - 2}" fill="{COLORS[key]}"/>'


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {attributes}>{escape(words)}</text>'
