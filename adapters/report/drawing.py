"""Panels of lines, in one style: a colour for each method, solid with LA and dashed without."""

import io
import math
from collections.abc import Callable, Iterable
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib.style
import pandas as pd
from boltons.iterutils import unique
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from adapters.report.choices import Size
from adapters.report.labels import Label

PAGE, COLUMN = 7.0, 3.25  # inches: both columns of a paper, and one
TALLEST = 8.2
MOST_BANDS = 8  # more would hide the lines
WITH_LA, WITHOUT_LA = "with LA", "without LA"  # the "methods" of panels that each hold one method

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
    "pan": "#c2185b",
    WITH_LA: "#d55e00",
    WITHOUT_LA: "#0072b2",
}
_SPARE_COLOURS = ("#1b1f8a", "#ff6f43", "#2f5d1f", "#b3005e", "#b39ddb", "#4d6a7a", "#6bd68a", "#c9a98a")
_MARKERS = "os^vDPX<>*ph"
_NARROWEST_PANEL = 1.05  # inches
_STYLE = {
    "text.parse_math": False,  # labels hold users' text
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "font.size": 7,
    "axes.titlesize": 7.5,
    "axes.titlepad": 3,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#ececec",
    "legend.frameon": False,
    "legend.handlelength": 2.6,
    "legend.columnspacing": 1.2,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.2,
    "savefig.dpi": 200,
}


class Panel(NamedTuple):
    title: str
    lines: dict[Label, pd.DataFrame]  # each indexed by x, with a column for each seed
    sign: int = 0  # that makes a higher line better, if any is

    @property
    def off_axis(self) -> list[Label]:
        """Methods that train nothing, and lie so far behind that the others would have less than half of the axis."""
        if not any(label.trains for label in self.lines):
            return []
        merits = {label: self.sign * line.mean(axis=1) for label, line in self.lines.items()}
        kept = pd.concat([merit for label, merit in merits.items() if label.trains or label.method == "norm"])
        far_behind = kept.min() - max(kept.max() - kept.min(), 1)
        return [label for label, merit in merits.items() if merit.max() < far_behind]

    @property
    def drawn(self) -> dict[Label, pd.DataFrame]:
        off_axis = self.off_axis
        return {label: line for label, line in self.lines.items() if label not in off_axis}

    @property
    def has_bands(self) -> bool:
        return len(self.drawn) <= MOST_BANDS and any(line.std(axis=1).any() for line in self.drawn.values())


class Plot(NamedTuple):
    kind: str  # begins its file's name
    caption: str
    panels: list[Panel]
    columns: int
    x_label: str
    y_label: str = ""
    ticks: dict[float, str] | None = None  # where x takes a few named values
    log_x: bool = False
    share_y: bool = False


def palette(methods: Iterable[str]) -> dict[str, str]:
    return _COLOURS | dict(zip(sorted(set(methods) - set(_COLOURS)), cycle(_SPARE_COLOURS)))


def render(width: float, height: float, fill: Callable[[Figure], None]) -> tuple[bytes, bytes]:
    """As PDF and as PNG."""
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure(figsize=(width, height), layout="constrained")
        fill(figure)
        pdf, png = io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png")
        figure.set_layout_engine("none")  # laying out is most of the work, and once is enough
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return pdf.getvalue(), png.getvalue()


def draw(plot: Plot, colours: dict[str, str], size: Size) -> tuple[bytes, bytes]:
    labels = unique(label for panel in plot.panels for label in panel.drawn)
    if len({colours.get(label.method) for label in labels}) < len({label.method for label in labels}):
        colours = palette(label.method for label in labels)  # the report has more methods than colours
    styles, names = _styles(labels, colours), [str(label) for label in labels]
    width, height = size
    legend_columns = max(1, min(6, len(names), int(19 * width) // (max(map(len, names)) + 9)))
    columns = min(plot.columns, len(plot.panels), int(width / _NARROWEST_PANEL))
    if (columns, plot.columns) == (3, 4):
        columns = 2  # a domain's four panels stay a block
    rows = math.ceil(len(plot.panels) / columns)
    below = 0.15 * math.ceil(len(names) / legend_columns) + (1.05 if _long_ticks(plot) else 0.45)
    height = height or min(TALLEST, rows * min(2.2, 0.85 * width / columns) + below)

    def fill(figure: Figure) -> None:
        for at, panel in enumerate(plot.panels):
            axes = figure.add_subplot(rows, columns, at + 1, sharey=figure.axes[0] if at and plot.share_y else None)
            _draw_panel(axes, panel, plot, styles, ticks=3 if width / columns < 1.8 else 5)
            lowest = at + columns >= len(plot.panels)
            axes.set_xlabel(plot.x_label if lowest else "")
            axes.tick_params(labelbottom=lowest or len(plot.panels) <= 16)
        if plot.y_label:
            figure.supylabel(plot.y_label, fontsize="medium")
        handles = [Line2D([], [], **style) for style in styles.values()]
        figure.legend(handles, names, loc="outside lower center", ncols=legend_columns)

    return render(width, height, fill)


def _styles(labels: list[Label], colours: dict[str, str]) -> dict[Label, dict[str, Any]]:
    """Markers tell the variants of one method apart."""
    styles = {}
    for label in labels:
        own = label.parts.others, label.detail
        variants = unique((other.parts.others, other.detail) for other in labels if other.method == label.method)
        marked = list(filter(any, variants))
        styles[label] = {
            "color": colours[label.method],
            "linestyle": "-" if label.parts.la else "--" if label.trains else ":",
            "marker": _MARKERS[marked.index(own) % len(_MARKERS)] if any(own) else "",
            "markerfacecolor": "white",
            "markeredgewidth": 0.7,
        }
    return styles


def _draw_panel(axes: Axes, panel: Panel, plot: Plot, styles: dict[Label, dict[str, Any]], ticks: int) -> None:
    bands = panel.has_bands
    for at, (label, line) in enumerate(panel.drawn.items()):
        mean, spread, every = line.mean(axis=1), line.std(axis=1).fillna(0), max(1, len(line) // 5)
        style = dict(styles[label])
        if len(line) == 1 and not style["marker"]:
            style["marker"] = "."
        axes.plot(line.index, mean, markevery=(at % every, every), **style)  # staggered, so that markers show
        if bands:
            axes.fill_between(line.index, mean - spread, mean + spread, color=style["color"], alpha=0.12, lw=0)
    if off_axis := panel.off_axis:
        low, high = axes.get_ylim()
        axes.set_ylim(low - 0.12 * len(off_axis) * (high - low), high)
        means = {label: panel.lines[label].mean(axis=1).mean() for label in off_axis}
        text = "\n".join(f"{'↓' if mean < low else '↑'} {label} {mean:.1f}" for label, mean in means.items())
        axes.text(0.03, 0.02, text, transform=axes.transAxes, fontsize="small", color="#555555", va="bottom")
    axes.set_title(panel.title)
    axes.yaxis.set_major_locator(MaxNLocator(ticks + 1, steps=[1, 2, 5, 10]))
    if plot.log_x:
        axes.set_xscale("log")
        axes.minorticks_off()
    if plot.ticks:
        axes.set_xticks(list(plot.ticks), list(plot.ticks.values()), rotation=90 if _long_ticks(plot) else 0)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10], integer=True))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _long_ticks(plot: Plot) -> bool:
    return sum(len(name) + 1 for name in (plot.ticks or {}).values()) > 40
