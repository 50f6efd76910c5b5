"""A bar chart of ratios, as SVG."""

from html import escape
from pathlib import Path

LEFT, WIDTH, ROW, TOP = 340, 380, 26, 44


def draw(path, title, bars):
    unit, bottom = WIDTH / max(2, *(value for _, value in bars)), TOP + ROW * len(bars)
    parts = [f'<text x="12" y="24" font-weight="bold">{escape(title)}</text>']
    for number, (label, value) in enumerate(bars):
        y, colour = TOP + ROW * number, "#2a7f62" if value >= 1 else "#b5482f"
        parts.append(f'<text x="{LEFT - 8}" y="{y + 14}" text-anchor="end">{escape(label)}</text>')
        parts.append(f'<rect x="{LEFT}" y="{y}" width="{value * unit:.0f}" height="18" fill="{colour}"/>')
        parts.append(f'<text x="{LEFT + max(value, 1) * unit + 6:.0f}" y="{y + 14}">{value:.1f}×</text>')
    parts.append(f'<path d="M{LEFT + unit:.0f} {TOP - 6}V{bottom}" stroke="#222" stroke-dasharray="3"/>')
    parts.append(f'<text x="{LEFT + unit:.0f}" y="{bottom + 16}" text-anchor="middle">the rival</text>')
    size = f'width="{LEFT + WIDTH + 60}" height="{bottom + 28}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#222">'
    Path(path).write_text("\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"]), encoding="utf-8")
