"""Panels of lines, in one style: a colour for each method, solid with LA and dashed without."""

import io
import math
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator
from numpy.typing import ArrayLike

from adapters.report.labels import Label

WIDTH = 7.0  # inches: both columns of a paper
MOST_BANDS = 8  # more would hide the lines

_COLOURS = {
    "source": "#999999",
    "norm": "#000000",
    "LAME": "#8c6d31",
    "TENT": "#0072b2",
    "ETA": "#56b4e9",
    "EATA": "#009e73",
    "SAR": "#e69f00",
    "DeYO": "#d62728",
    "CoTTA": "#7b3294",
    "RDumb": "#a6b81e",
    "ROID": "#e377c2",
    "RoTTA": "#5c2e14",
    "steady": "#00a6b8",
}
_SPARE_COLOURS = ("#1b1f8a", "#ff6f43", "#2f5d1f", "#b3005e", "#b39ddb")
_UNTRAINED = ("source", "norm", "LAME")
_MARKERS = "os^vDPX<>*ph"
_STYLE = {
    "text.parse_math": False,  # labels hold users' text
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "font.size": 7.5,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#ececec",
    "legend.frameon": False,
    "legend.handlelength": 2.8,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.2,
    "savefig.dpi": 200,
}


class Line(NamedTuple):
    x: ArrayLike
    replicates: list[Any]  # for each x, its values over seeds


class Panel(NamedTuple):
    title: str
    lines: dict[Label, Line]


class Plot(NamedTuple):
    panels: list[Panel]
    columns: int
    x_label: str
    y_label: str = ""
    ticks: dict[float, str] | None = None  # where x takes a few named values
    log_x: bool = False
    share_y: bool = False


def palette(methods: set[str]) -> dict[str, str]:
    """Chosen once for a report, so that a user's method also keeps its colour from figure to figure."""
    return _COLOURS | dict(zip(sorted(methods - set(_COLOURS)), cycle(_SPARE_COLOURS)))


def draw(plot: Plot, colours: dict[str, str]) -> tuple[bytes, bytes]:
    """As PDF and as PNG."""
    styles = _styles(list(dict.fromkeys(label for panel in plot.panels for label in panel.lines)), colours)
    names = [str(label) for label in styles]
    legend_columns = max(1, min(6, len(names), 125 // (max(map(len, names)) + 10)))
    columns, rows = min(plot.columns, len(plot.panels)), math.ceil(len(plot.panels) / plot.columns)
    panel_height = 2.3 if rows == 1 else 1.6 if columns < 5 else 1.35
    height = rows * panel_height + 0.16 * math.ceil(len(names) / legend_columns) + 0.3 + 0.6 * _long_ticks(plot)
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure(figsize=(WIDTH, height), layout="constrained")
        for at, panel in enumerate(plot.panels):
            axes = figure.add_subplot(rows, columns, at + 1, sharey=figure.axes[0] if at and plot.share_y else None)
            _draw_panel(axes, panel, plot, styles)
            axes.set_xlabel(plot.x_label if at + columns >= len(plot.panels) else "")
            axes.set_ylabel("" if at % columns else plot.y_label)
        handles = [Line2D([], [], **style) for style in styles.values()]
        figure.legend(handles, names, loc="outside lower center", ncols=legend_columns)
        pdf, png = io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png")
        figure.set_layout_engine("none")  # laying out is most of the work, and once is enough
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return pdf.getvalue(), png.getvalue()


def _styles(labels: list[Label], colours: dict[str, str]) -> dict[Label, dict[str, Any]]:
    """Markers tell the variants of one method apart."""
    styles = {}
    for label in labels:
        details = list(dict.fromkeys(other.detail for other in labels if other.method == label.method and other.detail))
        styles[label] = {
            "color": colours[label.method],
            "linestyle": "-" if label.la else ":" if label.method in _UNTRAINED else "--",
            "marker": _MARKERS[details.index(label.detail) % len(_MARKERS)] if label.detail else "",
            "markerfacecolor": "white",
            "markeredgewidth": 0.7,
        }
    return styles


def _draw_panel(axes: Axes, panel: Panel, plot: Plot, styles: dict[Label, dict[str, Any]]) -> None:
    for at, (label, line) in enumerate(panel.lines.items()):
        mean = np.array([np.mean(values) for values in line.replicates])
        spread = np.array([np.std(values, ddof=1) if len(values) > 1 else 0 for values in line.replicates])
        every = max(1, len(mean) // 5)
        axes.plot(line.x, mean, markevery=(at % every, every), **styles[label])  # staggered, so that markers show
        if spread.any() and len(panel.lines) <= MOST_BANDS:
            axes.fill_between(line.x, mean - spread, mean + spread, color=styles[label]["color"], alpha=0.12, lw=0)
    axes.set_title(panel.title)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    if plot.log_x:
        axes.set_xscale("log")
        axes.minorticks_off()
    if plot.ticks:
        axes.set_xticks(list(plot.ticks), list(plot.ticks.values()), rotation=90 * _long_ticks(plot))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(3 if plot.columns > 3 else 5, steps=[1, 2, 5, 10], integer=True))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _long_ticks(plot: Plot) -> bool:
    return sum(len(name) + 1 for name in (plot.ticks or {}).values()) > 40
