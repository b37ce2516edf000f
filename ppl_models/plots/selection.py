"""Figures for hyperparameter selection: validation curves and the ridge path."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from ppl_models.plots.style import (
    PALETTE,
    REFERENCE_COLOUR,
    add_legend,
    apply_plot_style,
    create_axes_grid,
    shorten_label,
)

_MAX_MARKERS, _MAX_LINES = 30, 200
_LOG_SCALE_THRESHOLD = 30  # an axis is logarithmic if the ratio of its maximum to its minimum exceeds this


@apply_plot_style
def plot_validation_curve(table: pd.DataFrame, loss_name: str | None) -> Figure:
    """Plot the log predictive density, and the loss if `loss_name` is given, against a hyperparameter."""
    figure, subplots = create_axes_grid(2 if loss_name else 1, 2, 3.3)
    if loss_name:
        _draw_score_curves(subplots[0], table, "loss", f"Mean {loss_name}", "Held out")
    _draw_score_curves(subplots[-1], table, "log_predictive_density", "Mean log predictive density", "Held out")
    add_legend(figure)
    return figure


@apply_plot_style
def plot_ridge_path(table: pd.DataFrame, weights: pd.DataFrame) -> Figure:
    """Plot the errors and the weights against the penalty. Weights are selected by magnitude at the best penalty."""
    figure, (error_axes, path_axes) = create_axes_grid(2, 2, 3.3)
    _draw_score_curves(error_axes, table, "loss", "Mean squared error", "Leave-one-out")
    add_legend(figure)
    best_index = int(table["best"].argmax())
    magnitudes = weights.iloc[best_index].abs().to_numpy()
    has_legend = len(magnitudes) <= len(PALETTE)
    plotted_weights = weights.iloc[:, np.sort(np.argsort(-magnitudes)[:_MAX_LINES])]
    lines = path_axes.plot(
        _configure_x_axis(path_axes, table.index),
        plotted_weights,
        linewidth=1.2,
        color=None if has_legend else PALETTE[0],
    )
    path_axes.axvline(table.index[best_index], color=REFERENCE_COLOUR, linestyle=":", linewidth=1)
    path_axes.set_ylabel("Weights" if len(magnitudes) <= _MAX_LINES else f"The {_MAX_LINES} largest weights")
    if has_legend and lines:
        path_axes.legend(
            lines, [shorten_label(name, 20) for name in plotted_weights], fontsize=8, ncols=1 + (len(lines) > 4)
        )
    degrees_of_freedom = table["degrees_of_freedom"].to_numpy()
    # Also use the midpoint of the path for the scale, because the weights at the best penalty may be almost zero.
    midpoint_index = np.abs(degrees_of_freedom - (degrees_of_freedom[0] + degrees_of_freedom[-1]) / 2).argmin()
    typical_magnitude = np.abs(weights.to_numpy()[[best_index, midpoint_index]]).max(initial=0)
    if np.abs(weights.to_numpy()).max(initial=0) > _LOG_SCALE_THRESHOLD * typical_magnitude > 0:
        path_axes.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(typical_magnitude)))
        path_axes.yaxis.set_major_formatter("{x:g}")
    return figure


def _draw_score_curves(axes: Axes, table: pd.DataFrame, score: str, label: str, held_out_label: str) -> None:
    is_numeric = table.index.dtype.kind in "iuf" and np.isfinite(table.index).all()
    table = table.sort_index() if is_numeric else table
    x = _configure_x_axis(axes, table.index)
    train, test, standard_error = (table[name].to_numpy() for name in (f"train_{score}", score, f"{score}_se"))
    style: dict[str, Any] = {
        "marker": "o" if len(x) <= _MAX_MARKERS else "",
        "markersize": 4,
        "linestyle": "-" if is_numeric else "",
    }
    axes.plot(x, train, color=PALETTE[0], label="Training", **style)
    axes.plot(x, test, color=PALETTE[1], label=f"{held_out_label}, ± 1 standard error", **style)
    best_index = int(table["best"].argmax())
    axes.axvline(x[best_index], color=REFERENCE_COLOUR, linestyle=":", linewidth=1, label="Best")

    all_scores = np.concatenate([train, test])
    all_scores = all_scores[np.isfinite(all_scores)]
    if score == "loss" and all_scores.min() >= 0 and all_scores.max() > _LOG_SCALE_THRESHOLD * test.min() > 0:
        axes.set_yscale("log")
        axes.set_ylim(max(all_scores.min(), test.min() / 1e3) / 1.5, all_scores.max() * 2)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(NullFormatter())
    elif score != "loss" and np.ptp(all_scores) > _LOG_SCALE_THRESHOLD:
        axes.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(max(abs(test[best_index]), 1))))
        axes.yaxis.set_major_formatter("{x:g}")
    if is_numeric:
        axes.fill_between(x, test - standard_error, test + standard_error, color=PALETTE[1], alpha=0.18, linewidth=0)
    else:
        axes.errorbar(x, test, standard_error, color=PALETTE[1], linestyle="")
    axes.set_ylabel(label)


def _configure_x_axis(axes: Axes, values: pd.Index) -> np.ndarray:
    """Configure the x axis for the hyperparameter `values`, and return their x coordinates."""
    axes.set_xlabel(shorten_label(str(values.name).replace("_", " "), 60))
    if values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        axes.set_xticks(
            range(len(values)), [shorten_label(str(value), 36) for value in values], rotation=20, ha="right"
        )
        axes.set_xlim(-0.5, len(values) - 0.5)
        return np.arange(len(values))
    steps = np.diff(np.sort(values))
    min_nonzero = values[values != 0].min()
    if values.max() > _LOG_SCALE_THRESHOLD * min_nonzero > 0 and not np.allclose(steps, steps[0], rtol=1e-6, atol=0):
        if 0 in values:
            axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(min_nonzero)))
        else:
            axes.set_xscale("log")
        axes.locator_params("x", numticks=6)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    elif values.dtype.kind != "f":
        axes.xaxis.set_major_locator(MaxNLocator(12, integer=True))
    return values.to_numpy()
