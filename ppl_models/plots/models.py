"""Figures of a comparison of models."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ppl_models.plots.style import (
    ALARMING,
    FIGURE_WIDTH,
    PALETTE,
    REFERENCE_COLOUR,
    apply_plot_style,
    create_figure,
    shorten_label,
)

_EVIDENCE_KIND_STYLES = {
    "exact": ("o", "Exact"),
    "laplace": ("s", "Laplace's estimate"),
    "elbo": (">", "ELBO: a lower bound"),
}
# In nats. A symlog scale keeps one very poor model from hiding the differences between the others.
_SYMLOG_LINEAR_RANGE, _SYMLOG_THRESHOLD = 5.0, 100.0
_MAX_MODELS, _MAX_ROWS = 6, 2000
_MAX_PLOTTED_PARETO_K = 2.0


@apply_plot_style
def plot_model_comparison(table: pd.DataFrame) -> Figure:
    """Plot each model's elpd relative to the best, its log evidence if any model has one, and its stacking weight."""
    has_evidence = bool(table["log_evidence"].notna().any())
    figure = create_figure(FIGURE_WIDTH if has_evidence else 7.5, 1.6 + 0.36 * len(table))
    grid = figure.subplots(1, 2 + has_evidence, sharey=True, width_ratios=[3, *[2.4] * has_evidence, 1.4])
    positions = np.arange(len(table))
    is_reliable = (table["ok"] & (table["unreliable_rows"] == 0)).to_numpy()

    elpd_axes = grid[0]
    elpd_axes.axvline(0, color="0.6", linewidth=0.8)
    for mask, colour, label in (
        (is_reliable, PALETTE[0], None),
        (~is_reliable, ALARMING, "Verdict not ok, or high Pareto k"),
    ):
        if mask.any():
            differences, standard_errors = table.loc[mask, ["elpd_diff", "dse"]].to_numpy().T
            elpd_axes.errorbar(
                differences, positions[mask], xerr=2 * standard_errors, fmt="o", color=colour, capsize=3, label=label
            )
    elpd_axes.set(
        title="Leave-one-out", xlabel="elpd minus the best, ± 2 standard errors", ylim=(len(table) - 0.5, -0.5)
    )
    elpd_axes.set_yticks(positions, [shorten_label(str(name)) for name in table.index])
    _apply_symlog_if_needed(elpd_axes, "x", table["elpd_diff"].min())

    if has_evidence:
        differences = table["log_evidence"] - table["log_evidence"].max()
        for kind, (marker, label) in _EVIDENCE_KIND_STYLES.items():
            if (mask := (table["log_evidence_kind"] == kind).to_numpy()).any():
                face_colour = REFERENCE_COLOUR if kind == "exact" else "white"
                grid[1].plot(
                    differences[mask],
                    positions[mask],
                    marker,
                    color=REFERENCE_COLOUR,
                    markerfacecolor=face_colour,
                    label=label,
                )
        for position in positions[differences.isna()]:
            grid[1].text(
                0.5, position, "none", color="0.5", ha="center", va="center", transform=grid[1].get_yaxis_transform()
            )
        has_mixed_kinds = table["log_evidence_kind"].nunique() > 1
        grid[1].set(
            title="Evidence (kinds are not comparable)" if has_mixed_kinds else "Evidence",
            xlabel="Log evidence minus the highest",
        )
        _apply_symlog_if_needed(grid[1], "x", differences.min())

    bars = grid[-1].barh(positions, table["weight"], 0.55, color=PALETTE[5])
    grid[-1].bar_label(bars, fmt="%.2f", padding=3)
    grid[-1].set(title="Stacking", xlabel="Weight", xlim=(0, 1.25), xticks=[0, 0.5, 1])
    for axes in grid[:-1]:
        axes.grid(axis="y", color="0.93")
        axes.set_axisbelow(True)
    if has_evidence or not is_reliable.all():
        figure.legend(loc="outside lower center", ncols=4)
    return figure


@apply_plot_style
def plot_pointwise_elpd(pointwise_elpd: pd.DataFrame, pareto_k: pd.DataFrame, pareto_k_threshold: float) -> Figure:
    """Plot pointwise elpd differences and Pareto k for the first `_MAX_MODELS` columns, which are the best models.

    Above `_MAX_ROWS` rows, plot those with the largest differences or Pareto k, and an evenly spaced subset.
    """
    figure = create_figure(FIGURE_WIDTH, 3.8)
    elpd_axes, pareto_k_axes = figure.subplots(1, 2, sharex=True)
    differences = pointwise_elpd.to_numpy() - pointwise_elpd.to_numpy()[:, :1]
    handles = []
    for column in range(min(pointwise_elpd.shape[1], _MAX_MODELS)):
        style = {"color": PALETTE[column], "marker": "os^vDP"[column], "linestyle": "", "markersize": 4, "alpha": 0.7}
        for axes, values in (
            (elpd_axes, differences[:, column]),
            (pareto_k_axes, pareto_k.to_numpy()[:, column].clip(max=_MAX_PLOTTED_PARETO_K)),
        ):
            rows = np.union1d(
                np.argsort(-np.abs(values))[:_MAX_ROWS],
                np.arange(0, len(differences), 1 + len(differences) // _MAX_ROWS),
            )
            (handle,) = axes.plot(rows, values[rows], **style)
        handles.append(handle)
    pareto_k_axes.axhline(pareto_k_threshold, color=ALARMING, linewidth=0.8)
    elpd_axes.set(xlabel="Row", ylabel="Log density minus the best model's")
    pareto_k_axes.set(xlabel="Row", ylabel=f"Pareto k, up to {_MAX_PLOTTED_PARETO_K:g}")
    elpd_axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _apply_symlog_if_needed(elpd_axes, "y", differences[:, :_MAX_MODELS].min())
    figure.legend(
        handles,
        [shorten_label(str(name), 20) for name in pointwise_elpd.columns[: len(handles)]],
        loc="outside upper center",
        ncols=6,
    )
    return figure


def _apply_symlog_if_needed(axes: Axes, axis: str, min_value: float) -> None:
    if min_value < -_SYMLOG_THRESHOLD:
        getattr(axes, f"set_{axis}scale")("symlog", linthresh=2 * _SYMLOG_LINEAR_RANGE)
        axis_artist = getattr(axes, f"{axis}axis")
        axis_artist.set_major_formatter(lambda value, _: f"{value:,g}".replace("-", "−"))
        axis_artist.get_major_locator().set_params(numticks=7)
        axes.autoscale(axis=axis)  # type: ignore[arg-type]
