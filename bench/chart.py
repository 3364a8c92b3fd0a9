"""`python -m bench.chart`: draws the first table of docs/performance.md as docs/performance.svg."""

import math
import re
from html import escape

from bench import ROOT

LABELS, PLOT, ROW, TOP = 330, 480, 24, 46
LEAST, MOST = 0.1, 1000
OURS, TARGET, RIVAL = "#1769aa", "#222", "#d1603d"


def x_of(ratio):
    return LABELS + PLOT * math.log(ratio / LEAST) / math.log(MOST / LEAST)


def ratio_in(cell):
    """The lowest, if the cell has a range."""
    found = re.search(r"[\d.]+", cell)
    return found and float(found[0])


def first_table(text):
    lines = re.search(r"(^\|.*\n)+", text, re.MULTILINE)[0].splitlines()
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return [dict(zip(header, row, strict=True)) for row in rows]


def marks(x, y):
    return {
        "pglake": f'<circle cx="{x:.0f}" cy="{y}" r="5" fill="{OURS}"/>',
        "Target": f'<path d="M{x:.0f} {y - 8}v16" stroke="{TARGET}" stroke-width="2"/>',
        "pg_lake": f'<rect x="{x - 4:.0f}" y="{y - 4}" width="8" height="8" fill="{RIVAL}"/>',
    }


def label(x, y, text, anchor):
    return f'<text x="{x:.0f}" y="{y + 4}" text-anchor="{anchor}">{escape(text)}</text>'


def draw(rows):
    bottom = TOP + ROW * len(rows)
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for ratio in (0.1, 1, 10, 100, 1000):
        parts.append(f'<path d="M{x_of(ratio):.0f} {TOP - 14}V{bottom - 10}" stroke="#ccc"/>')
        parts.append(label(x_of(ratio), bottom, f"{ratio}x", "middle"))
    parts.append(
        label(x_of(10), bottom + 20, "time over the baseline's (less is better)", "middle")
    )
    for number, name in enumerate(marks(0, 0)):
        x = LABELS + 100 * number
        parts += [marks(x, 14)[name], label(x + 10, 14, name, "start")]
    for number, row in enumerate(rows):
        y = TOP + ROW * number
        parts.append(label(LABELS - 12, y, row["Work"].replace("`", ""), "end"))
        parts += [marks(x_of(r), y)[name] for name in marks(0, 0) if (r := ratio_in(row[name]))]
    size = f'width="{LABELS + PLOT + 30}" height="{bottom + 34}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, *parts, "</svg>\n"])


if __name__ == "__main__":
    page = ROOT / "docs/performance.md"
    page.with_suffix(".svg").write_text(draw(first_table(page.read_text())))
