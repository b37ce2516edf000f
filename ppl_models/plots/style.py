"""The matplotlib style shared by all figures, with Okabe and Ito's colour-blind-safe palette."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import wraps
from io import BytesIO
from itertools import accumulate
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, num2date
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FixedLocator

from ppl_models.utils.display import escape_control_characters

PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#F0E442", "#000000")
REFERENCE_COLOUR, ALARMING = "#444444", "#B2182B"
FIGURE_WIDTH = 10.0  # width of a full-page figure, in inches
_RC_PARAMS: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.hspace": 0.06,
    "figure.constrained_layout.wspace": 0.05,
    "font.size": 9.5,
    "legend.frameon": False,
    "text.parse_math": False,  # dollar signs in column names are literal text
    "text.usetex": False,
}


@dataclass(frozen=True, eq=False)
class ReportPanel:
    """A figure with its title and caption in a report."""

    title: str
    caption: str
    figure: Figure


def use() -> None:
    """Apply the library's style to your own matplotlib figures."""
    matplotlib.rcParams.update(_RC_PARAMS | {"text.parse_math": True})


def apply_plot_style[**P, R](plot_function: Callable[P, R]) -> Callable[P, R]:
    """Wrap `plot_function` to run with the library's rcParams, leaving the user's settings unchanged."""

    @wraps(plot_function)
    def call_with_style(*args: P.args, **kwargs: P.kwargs) -> R:
        with matplotlib.rc_context(_RC_PARAMS):
            return plot_function(*args, **kwargs)

    return call_with_style


class StyledFigure(Figure):
    """A figure that applies the style at draw time, when ticks are created. It displays in notebooks without pyplot."""

    draw = apply_plot_style(Figure.draw)
    get_tightbbox = apply_plot_style(Figure.get_tightbbox)

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := BytesIO(), format="png", dpi=100)
        return buffer.getvalue()


def create_figure(width: float, height: float) -> Figure:
    """Create a figure that pyplot does not track. Call this from a function decorated with `apply_plot_style`."""
    return StyledFigure(figsize=(width, height))


def create_axes_grid(
    axes_count: int, max_columns: int, row_height: float, **subplot_kwargs: Any
) -> tuple[Figure, list[Axes]]:
    """Create a figure of `axes_count` axes in evenly filled rows of at most `max_columns`, each `row_height` inches."""
    row_count = -(-axes_count // max_columns)
    column_count = -(-axes_count // row_count)
    figure = create_figure(min(FIGURE_WIDTH, 2 + 4 * column_count), row_count * row_height + 0.5)
    axes = list(figure.subplots(row_count, column_count, squeeze=False, **subplot_kwargs).flat)
    for unused_axes in axes[axes_count:]:
        unused_axes.remove()
    return figure, axes[:axes_count]


def prepare_axes(ax: Axes | None, width: float, height: float) -> Axes:
    """Return the user's `ax`, or the axes of a new figure."""
    if ax is not None and not isinstance(ax, Axes):
        raise ValueError(f"`ax` is a {type(ax).__name__}. Pass one matplotlib Axes, or leave it out.")
    return create_figure(width, height).add_subplot() if ax is None else ax


def finish_axes(axes: Axes, *, is_own_figure: bool, note: str = "") -> Figure:
    """Add the legend, and `note` below a figure that the library created, and return the figure."""
    figure: Any = axes.get_figure(root=True)
    if not is_own_figure:
        if axes.get_legend_handles_labels()[1]:
            axes.legend(fontsize="small")
        return figure
    add_legend(figure)
    if note:
        figure.supxlabel(escape_control_characters(note), fontsize="small", color="0.35")
    return figure


def get_series_colours(count: int) -> list[Any]:
    return list(PALETTE[:count] if count <= 6 else matplotlib.colormaps["turbo"](np.linspace(0.05, 0.95, count)))


def add_legend(figure: Figure, columns: int = 6) -> None:
    """Add one legend above `figure`, with each distinct label of its axes, in at most `columns` columns."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= {label: entries.get(label, handle) for label, handle in zip(labels, handles, strict=True)}
    # Each entry takes about 0.07 inches per character, and 0.55 for its handle and spacing.
    entry_widths = sorted((0.55 + 0.07 * len(label) for label in entries), reverse=True)
    columns = min(columns, max(1, sum(total <= figure.get_figwidth() for total in accumulate(entry_widths))))
    figure.legend(entries.values(), entries.keys(), loc="outside upper center", ncols=columns, columnspacing=1.4)


def format_date_axes(figure: Figure, columns: Iterable[str]) -> None:
    """Use date ticks on each axis that is labelled with one of `columns`, whose values are days since 1970."""
    labels = {shorten_label(name) for name in columns}
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if axis.get_label_text() in labels and not isinstance(axis.get_major_locator(), FixedLocator):
            format_date_axis(axis)


def format_date_axis(axis: Axis) -> None:
    axis.set_major_locator(locator := AutoDateLocator("UTC", minticks=3, maxticks=8))
    axis.set_major_formatter(ConciseDateFormatter(locator, "UTC"))


def format_date(days: float) -> str:
    """Format `days` since 1970 as a date, for a title or a note."""
    return f"{num2date(days, 'UTC'):%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def wrap_label(text: str, width: int = 28) -> str:
    """Wrap `text` onto at most two lines, breaking at the word boundary nearest to its middle."""
    text = _to_single_line(text)
    if len(text) <= width:
        return text
    break_index = min(_find_word_boundaries(text), key=lambda index: abs(2 * index - len(text)), default=0)
    return "\n".join(
        shorten_label(line.strip(), width) for line in (text[:break_index], text[break_index:]) if line.strip()
    )


def shorten_label(text: str, max_length: int = 32) -> str:
    """Shorten `text` to `max_length` characters by replacing its middle with an ellipsis.

    Whole words are removed, unless too little text would remain.
    """
    text = _to_single_line(text)
    if len(text) <= max_length:
        return text
    boundaries = _find_word_boundaries(text)
    text_length = max_length - 1
    head_end = max(
        (index for index in boundaries if text_length // 4 <= index <= 2 * text_length // 3), default=max_length // 2
    )
    min_tail_start = len(text) - (text_length - head_end)
    tail_start = min(
        (index for index in boundaries if min_tail_start <= index <= len(text) - 3), default=min_tail_start
    )
    return f"{text[:head_end].rstrip()}…{text[tail_start:]}"


def _to_single_line(text: str) -> str:
    return escape_control_characters(re.sub(r"[\t\r\n]+", " ", text))


def _find_word_boundaries(text: str) -> list[int]:
    """Return the indices at which words start: after a space or a separator, or at a capital in camelCase."""
    return [
        match.start() for match in re.finditer(r"(?<=[ _:,/-])(?=[^ ])|(?<=\w\w)(?=[\[(])|(?<=[a-z])(?=[A-Z])", text)
    ]
