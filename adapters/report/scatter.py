"""A score against its cost: a named point for each method."""

from typing import Any, NamedTuple

import textalloc
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from adapters.report.choices import Size
from adapters.report.drawing import TALLEST, render

_MOST_OFF_AXIS = 5
# Lengths are shares of the axes. In a crowd a name may have to go far, so many places are tried.
_PLACING: dict[str, Any] = {"margin": 0.006, "min_distance": 0.015, "max_distance": 0.6, "nbr_candidates": 1500}
_NAMING: dict[str, Any] = {"textsize": 6, "linecolor": "#999999", "linewidth": 0.4}


class Scatter(NamedTuple):
    points: dict[str, tuple[float, float]]  # cost and score, by name
    sign: int  # that makes a higher score better
    x_label: str
    y_label: str

    @property
    def off_axis(self) -> list[str]:
        """The few so far behind that the rest would have less than half of the axis."""
        ranked = sorted(self.points, key=lambda name: self.sign * self.points[name][1])
        scores = [self.sign * self.points[name][1] for name in ranked]
        for count in range(min(_MOST_OFF_AXIS, len(ranked) // 3), 0, -1):
            if scores[count] - scores[count - 1] > scores[-1] - scores[count] > 0:
                return ranked[:count]
        return []

    @property
    def front(self) -> list[tuple[float, float]]:
        """The points that no cheaper one equals."""
        front: list[tuple[float, float]] = []
        for cost, score in sorted(self.points.values(), key=lambda point: (point[0], -self.sign * point[1])):
            if not front or self.sign * score > self.sign * front[-1][1]:
                front.append((cost, score))
        return front


def draw_scatter(scatter: Scatter, size: Size) -> tuple[bytes, bytes]:
    def fill(figure: Figure) -> None:
        axes = figure.add_subplot(xscale="log", xlabel=scatter.x_label, ylabel=scatter.y_label)
        axes.step(*zip(*scatter.front, strict=True), where="post", color="#bbbbbb", lw=0.8, zorder=1)
        off_axis = scatter.off_axis
        scores = [score for name, (_, score) in scatter.points.items() if name not in off_axis]
        margin = 0.08 * (max(scores) - min(scores)) or 1
        edge, arrow = (min(scores) - 1.5 * margin, "v") if scatter.sign > 0 else (max(scores) + 1.5 * margin, "^")
        dots = []
        for name, (cost, score) in scatter.points.items():
            text, y, marker = (f"{name} ({score:.3g})", edge, arrow) if name in off_axis else (name, score, "o")
            axes.plot(cost, y, marker, color="#0072b2", zorder=3)
            dots.append((text, cost, y))
        texts, xs, ys = map(list, zip(*dots, strict=True))
        axes.set_ylim(min(ys) - margin, max(ys) + margin)
        axes.margins(x=0.2)
        cheapest, dearest = axes.set_xlim(axes.get_xlim())  # fixed, or the lines to the names would move it
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if dearest < 300 * cheapest else (1,)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
        figure.draw_without_rendering()
        figure.set_layout_engine("none")  # the names are placed in this layout
        textalloc.allocate(axes, xs, ys, texts, x_scatter=xs, y_scatter=ys, **_PLACING, **_NAMING)

    width, height = size
    return render(width, height or min(TALLEST, max(2.4, 1 + 0.3 * len(scatter.points) / width)), fill)
