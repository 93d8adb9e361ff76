#!/usr/bin/env python3
"""Draws docs/decisions.svg from the table of engines in docs/performance.md."""

from math import log10
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
LEFT, DECADE, ROW = 190, 150, 20
# Where the bars begin, in microseconds.
LEAST = 0.3


def main() -> None:
    table = next(part for part in (DOCS / "performance.md").read_text().split("\n\n") if part.startswith("| µs"))
    head, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    shapes: list[str] = []
    y = 0
    for column in (1, 2, 3, 4):
        y += ROW + 10
        shapes.append(f'<text x="{LEFT}" y="{y}" font-weight="bold">{head[column].capitalize()}</text>')
        for row in rows:
            y += ROW
            width = round(DECADE * log10(float(row[column]) / LEAST))
            colour = "#2563eb" if row[0] == "hallpass" else "#a8b1bd"
            shapes += [
                f'<text x="{LEFT - 8}" y="{y}" text-anchor="end">{row[0]}</text>',
                f'<rect x="{LEFT}" y="{y - 12}" width="{width}" height="15" fill="{colour}"/>',
                f'<text x="{LEFT + width + 6}" y="{y}">{row[column]} µs</text>',
            ]
    y += ROW + 10
    shapes.append(f'<text x="{LEFT}" y="{y}" fill="#57606a">Shorter is faster. The scale is logarithmic.</text>')
    (DOCS / "decisions.svg").write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{y + 16}"'
        ' font-family="sans-serif" font-size="13">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )


main()
