"""The results as one SVG picture: a bar for each ratio, then the admission controller's slices."""

from html import escape

from .results import Comparison, Trace

WIDTH, LEFT, RIGHT, STEP = 860, 390, 800, 22
PLOT_HEIGHT = 70
MET, MISSED, INK, SHADE = "#2a6f97", "#d9822b", "#222", "#e8e8e8"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words.replace("`", ""))}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return (f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" '
            f'fill="{colour}"/>')


class Chart:
    def __init__(self) -> None:
        self.parts: list[str] = []
        self.y = 0

    def heading(self, words: str) -> None:
        self.y += 2 * STEP
        self.parts.append(text(12, self.y - 10, words, 'font-weight="bold"'))

    def bars(self, rows: list[tuple[str, Comparison]]) -> None:
        unit = (RIGHT - LEFT) / max(max(row.ratio, row.target or 1) for _, row in rows)
        self.parts.append(box(LEFT, self.y, unit, STEP * len(rows), SHADE))
        for title, row in rows:
            end = LEFT + unit * max(row.ratio, row.target or 0)
            self.parts += [
                text(LEFT - 8, self.y + 15, title, 'text-anchor="end"'),
                box(LEFT, self.y + 4, unit * row.ratio, 14, MISSED if row.met is False else MET),
                text(end + 8, self.y + 15, f"{row.ratio:.2f}x")]
            if row.target:
                self.parts.append(box(LEFT + unit * row.target - 1, self.y + 1, 2, 20, INK))
            self.y += STEP

    def traces(self, traces: list[Trace]) -> None:
        longest_s = max(trace.slices[-1][0] for trace in traces)
        unit = (RIGHT - LEFT) / longest_s
        for trace in traces:
            most = max(1, max(slices for _, slices in trace.slices))
            floor = self.y + PLOT_HEIGHT
            points = " ".join(f"{LEFT + unit * at_s:.1f},{floor - PLOT_HEIGHT * slices / most:.1f}"
                              for at_s, slices in trace.slices)
            start_s, end_s = trace.repair_s
            self.parts += [
                box(LEFT + unit * start_s, self.y, unit * (end_s - start_s), PLOT_HEIGHT, SHADE),
                box(LEFT, floor, RIGHT - LEFT, 1, INK),
                f'<polyline points="{points}" fill="none" stroke="{MET}" stroke-width="2"/>',
                text(LEFT - 60, self.y + 40, trace.name, 'text-anchor="end"'),
                text(LEFT - 8, self.y + 8, f"{most:,.0f}", 'text-anchor="end"'),
                text(LEFT - 8, floor, "0", 'text-anchor="end"'),
                text(RIGHT + 8, floor + 4, f"{longest_s:.0f} s")]
            self.y = floor + STEP

    def render(self) -> str:
        height = self.y + STEP
        return "\n".join([
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
            f'width="{WIDTH}" font-family="sans-serif" font-size="13" fill="{INK}">',
            box(0, 0, WIDTH, height, "white"), *self.parts, "</svg>\n"])
