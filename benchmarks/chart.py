"""A bar chart as SVG text."""

from html import escape

ROW, LABELS, BARS = 20, 120, 420


def bar_chart(groups):
    """From {title: {engine: milliseconds}}. Each group has its own scale; its first bar is ours."""
    parts, y = [], 0
    for title, times in groups.items():
        y += ROW * 1.5
        parts.append(f'<text x="10" y="{y}" font-weight="bold">{escape(title)}</text>')
        for index, (engine, time) in enumerate(times.items()):
            y, length = y + ROW, round(BARS * time / max(times.values()))
            colour = "#9aa5b1" if index else "#1769aa"
            parts += [
                f'<text x="{LABELS - 8}" y="{y}" text-anchor="end">{escape(engine)}</text>',
                f'<rect x="{LABELS}" y="{y - 12}" width="{length}" height="15" fill="{colour}"/>',
                f'<text x="{LABELS + length + 6}" y="{y}">{time:.3g} ms</text>',
            ]
    size = f'width="{LABELS + BARS + 80}" height="{y + ROW}"'
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
