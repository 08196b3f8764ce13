"""Builds and renders a board's plots: recall against k, and quality against time."""

import io
import math
import textwrap
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from cbench.evaluation.metrics import split_metric_name
from cbench.reporting.board import Board
from cbench.reporting.columns import normalise_whitespace
from cbench.reporting.result_tables import Row
from cbench.runtime.digests import hash_json

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FINGERPRINT_PREFIX = "cbench-plot-"
# The maximum number of rows that have a colour and a legend entry.
MAX_LEGEND_ROWS = 10
# Points in `grey_series` are annotated with row numbers only if their count is at most this.
MAX_ANNOTATED_ROWS = 20
MAX_TICK_COUNT = 8
MARKER_STYLES = "osD^v<>PXh"
# A logarithmic axis cannot show 0.
MIN_SECONDS = 0.01
PLOT_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "cbench",
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "0.92",
}


class Series(NamedTuple):
    """The points of one row.

    Attributes:
        row_number: The row's number, or 0 for chance level.
        label: The legend label.
        x: The x coordinates.
        y: The y coordinates.
        margin: The half-height of the error bar, or 0 for none.
    """

    row_number: int
    label: str
    x: list[float]
    y: list[float]
    margin: float = 0


@dataclass(frozen=True)
class Plot:
    """The content of one plot.

    Attributes:
        kind: Whether the plot shows recall curves or quality against time.
        task_hash: The short hash of the board's task.
        dataset_label: The text above the axes.
        x_label: The label of the x axis.
        y_label: The label of the y axis.
        coloured_series: A series or None for each of the first rows. The index determines the
            colour, so that a row has the same colour in both plots.
        grey_series: The chance level in a recall plot, or the remaining rows in a time plot.
    """

    kind: Literal["recall", "time"]
    task_hash: str
    dataset_label: str
    x_label: str
    y_label: str
    coloured_series: list[Series | None]
    grey_series: list[Series]

    @property
    def title(self) -> str:
        """The description of the axes, for alternative text."""
        return f"{self.y_label} against {self.x_label}"

    @property
    def fingerprint(self) -> str:
        """A hash of the content, which is independent of the matplotlib version."""
        # Published plots contain this hash. Changing a key makes `--check` report them as stale.
        content = {
            "kind": self.kind,
            "task": self.task_hash,
            "subject": self.dataset_label,
            "x": self.x_label,
            "y": self.y_label,
            "named": self.coloured_series,
            "others": self.grey_series,
        }
        return f"{FINGERPRINT_PREFIX}{hash_json(content)[:16]}"

    def render_svg(self) -> bytes:
        """Render the plot as SVG, with `fingerprint` in its metadata."""
        from matplotlib import style
        from matplotlib.figure import Figure

        buffer = io.BytesIO()
        with style.context(["default", PLOT_STYLE]), warnings.catch_warnings():
            # The SVG contains text elements, not paths, so the viewer's fonts supply the glyphs.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = Figure(figsize=(8, 3.8))
            axes = figure.add_axes((0.08, 0.13, 0.55, 0.78), xscale="log")
            axes.set(xlabel=self.x_label, ylabel=self.y_label)
            axes.set_title(_truncate_label(self.dataset_label), loc="left")
            axes.xaxis.set_major_formatter("{x:,g}")
            axes.minorticks_off()
            if self.kind == "recall":
                self._draw_recall_curves(axes)
            else:
                self._draw_time_points(axes)
            axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1.03), frameon=False, fontsize=8)
            metadata = {"Date": None, "Creator": None, "Description": self.fingerprint}
            figure.savefig(buffer, format="svg", metadata=metadata)
        return buffer.getvalue()

    def _draw_coloured_series(self, axes: Axes, line_style: str) -> None:
        for index, series in enumerate(self.coloured_series):
            if series is None:
                continue
            label = textwrap.fill(f"{series.row_number}  {_truncate_label(series.label)}", 40)
            plot_format = f"C{index}{MARKER_STYLES[index]}{line_style}"
            axes.plot(series.x, series.y, plot_format, label=label, ms=5, zorder=20 - index)
            if series.margin:
                axes.errorbar(series.x, series.y, series.margin, color=f"C{index}", lw=1)

    def _draw_recall_curves(self, axes: Axes) -> None:
        self._draw_coloured_series(axes, "-")
        for series in self.grey_series:
            axes.plot(series.x, series.y, "--", color="0.5", label=series.label)
        cutoffs = sorted({k for series in self.coloured_series if series for k in series.x})
        tick_stride = math.ceil(len(cutoffs) / MAX_TICK_COUNT)
        axes.set_xticks(cutoffs[::tick_stride])

    def _draw_time_points(self, axes: Axes) -> None:
        durations = [series.x[0] for series in (*self.coloured_series, *self.grey_series) if series]
        axes.set_xlim(min(durations) / 4, max(durations) * 4)
        self._draw_coloured_series(axes, "")
        if self.grey_series:
            x = [series.x[0] for series in self.grey_series]
            y = [series.y[0] for series in self.grey_series]
            axes.plot(x, y, ".", color="0.5", label="other rows")
        if len(self.grey_series) <= MAX_ANNOTATED_ROWS:
            for series in self.grey_series:
                position = (series.x[0], series.y[0])
                text = str(series.row_number)
                axes.annotate(text, position, (3, 2), textcoords="offset points", size=7)


def build_plots(board: Board) -> list[Plot]:
    """Build the plots for which a board has data.

    Args:
        board: The board to plot.

    Returns:
        Up to two plots. Their values are rounded, so that fingerprints agree across machines.
    """
    return [plot for plot in (_build_recall_plot(board), _build_time_plot(board)) if plot]


def _build_recall_plot(board: Board) -> Plot | None:
    _, _, sort_suffix = split_metric_name(board.table.sort_metric)
    metric_by_cutoff = {}
    for metric in {metric for row in board.rows for metric in row.means}:
        name, cutoff, suffix = split_metric_name(metric)
        if name == "recall" and suffix == sort_suffix and cutoff:
            metric_by_cutoff[cutoff] = metric

    def build_curve(row_number: int, label: str, means: dict[str, float]) -> Series | None:
        cutoffs = [k for k in sorted(metric_by_cutoff) if metric_by_cutoff[k] in means]
        recalls = [round(means[metric_by_cutoff[k]], 4) for k in cutoffs]
        return Series(row_number, label, list(cutoffs), recalls) if cutoffs else None

    curves = [build_curve(row.number, row.label, row.means) for row in board.rows[:MAX_LEGEND_ROWS]]
    if len(metric_by_cutoff) < 2 or not any(curves):
        return None
    chance_curve = build_curve(0, "chance", board.table.chance)
    return Plot(
        kind="recall",
        task_hash=board.table.short_task_hash,
        dataset_label=board.title,
        x_label="k",
        y_label=f"recall@k{sort_suffix}",
        coloured_series=curves,
        grey_series=[chance_curve] if chance_curve else [],
    )


def _build_time_plot(board: Board) -> Plot | None:
    metric = board.table.sort_metric

    def build_point(row: Row) -> Series | None:
        mean = row.get_mean(metric)
        if row.seconds is None or mean is None:
            return None
        significance = board.get_significance(row, metric)
        margin = round(significance.margin, 4) if significance else 0
        seconds = max(round(row.seconds, 3), MIN_SECONDS)
        return Series(row.number, row.label, [seconds], [round(mean, 4)], margin)

    points = [build_point(row) for row in board.rows]
    if not any(points):
        return None
    return Plot(
        kind="time",
        task_hash=board.table.short_task_hash,
        dataset_label=board.title,
        x_label="seconds to fit and score",
        y_label=board.table.format_metric_name(metric),
        coloured_series=points[:MAX_LEGEND_ROWS],
        grey_series=[point for point in points[MAX_LEGEND_ROWS:] if point],
    )


def _truncate_label(label: str) -> str:
    """Shorten `label` to at most 70 characters by eliding its middle."""
    label = normalise_whitespace(label)
    return label if len(label) <= 70 else f"{label[:34]}…{label[-35:]}"
