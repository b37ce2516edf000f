"""Figures of clusters: k-means iterations, and a mixture's posterior ellipses and densities."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ppl_models.plots.method_style import get_method_label
from ppl_models.plots.style import (
    PALETTE,
    REFERENCE_COLOUR,
    add_legend,
    apply_plot_style,
    create_axes_grid,
    shorten_label,
)
from ppl_models.utils.arrays import Array, Matrix, Vector

_MAX_POINTS = 3000
_MAX_PLOTTED_STEPS = 5
_ELLIPSE_COUNT = 40
_ELLIPSE_RADIUS = np.sqrt(-2 * np.log(0.05))  # radius of the circle with 95% of a bivariate standard normal's mass


@dataclass(frozen=True, eq=False)
class PlaneProjection:
    """A projection of rows onto two dimensions: `(x - origin) @ axes`."""

    origin: Vector
    axes: Matrix
    axis_labels: tuple[str, str]

    def __call__(self, values: Array) -> Array:
        return (values - self.origin) @ self.axes


@dataclass(frozen=True, eq=False)
class MixturePlotData:
    """Posterior draws of a mixture's components, with the membership probabilities of the plotted rows."""

    weights: Matrix
    means: Array
    covariances: Array
    memberships: Matrix


def compute_projection(table: pd.DataFrame, *, standardise: bool) -> PlaneProjection:
    """Return the identity projection for two columns, or the first two principal components for more."""
    values, names = table.to_numpy(), [shorten_label(name) for name in table.columns]
    if len(names) == 2:
        return PlaneProjection(np.zeros(2), np.eye(2), (names[0], names[1]))
    scale = values.std(axis=0) if standardise else np.ones(len(names))
    sample = (values[sample_row_indices(len(values))] - values.mean(axis=0)) / scale
    axes = np.linalg.svd(sample, full_matrices=len(sample) < 2)[2][:2].T / scale[:, None]
    return PlaneProjection(values.mean(axis=0), axes, ("First principal component", "Second principal component"))


def sample_row_indices(row_count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(row_count)[:_MAX_POINTS])


@apply_plot_style
def plot_kmeans_steps(
    table: pd.DataFrame, labels: np.ndarray, objectives: Vector, compute_centres: Callable[[np.ndarray], Matrix] | None
) -> Figure:
    """Plot the first steps and the last step of k-means, with the cluster centres if `compute_centres` is given."""
    steps = sorted({*range(min(len(labels), _MAX_PLOTTED_STEPS - 1)), len(labels) - 1})
    figure, (*subplots, objective_axes) = create_axes_grid(len(steps) + 1, 3, 2.9)
    rows = sample_row_indices(len(table))
    colours = _select_cluster_colours(int(labels.max()) + 1)
    projection = compute_projection(table, standardise=False) if table.shape[1] > 1 else None
    for axes, step in zip(subplots, steps, strict=True):

        def project_points(values: Matrix, clusters: np.ndarray) -> Matrix:
            return projection(values) if projection else np.column_stack([values[:, 0], clusters])

        step_labels = labels[step, rows]
        x, y = project_points(table.to_numpy()[rows], step_labels).T
        axes.scatter(x, y, c=colours[step_labels], s=_compute_marker_size(len(rows)), linewidths=0)
        if compute_centres:
            x, y = project_points(compute_centres(labels[step]), np.arange(len(colours))).T
            axes.scatter(x, y, c=colours, marker="X", s=110, edgecolors="black", linewidths=1.1)
        axis_labels = projection.axis_labels if projection else (shorten_label(table.columns[0]), "Cluster")
        title = f"Step {step}: {(labels[step] != labels[step - 1]).sum():,} moved" if step else "Start"
        axes.set(title=title + (" (last)" if step == steps[-1] else ""), xlabel=axis_labels[0], ylabel=axis_labels[1])
        if not projection:
            axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    for k, colour in enumerate(colours if len(colours) <= len(PALETTE) else ()):
        subplots[0].plot([], [], "o", color=colour, label=f"Cluster {k}")
    if compute_centres:
        subplots[0].plot([], [], "X", color="white", markeredgecolor="black", markersize=9, label="Centre")
    objective_axes.plot(objectives, "o-", color=REFERENCE_COLOUR, markersize=4)
    objective_axes.set(title="Objective", xlabel="Step", ylabel="Sum of squared distances")
    objective_axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _add_legend_if_labelled(figure)
    return figure


@apply_plot_style
def plot_ellipses(projection: PlaneProjection, values: Matrix, fits: Mapping[str, MixturePlotData]) -> Figure:
    """Plot the rows, coloured by membership probability, and each component's 95% ellipse for a subset of draws."""
    figure, subplots = create_axes_grid(len(fits), 3, 4.2 if len(fits) == 1 else 3.1, sharex=True, sharey=True)
    angles = np.linspace(0, 2 * np.pi, 80)
    circle = _ELLIPSE_RADIUS * np.array([np.cos(angles), np.sin(angles)])
    x, y = projection(values).T
    for axes, (name, fit) in zip(subplots, fits.items(), strict=True):
        colours = _select_cluster_colours(fit.weights.shape[1])
        axes.scatter(
            x, y, c=(fit.memberships @ colours).clip(0, 1), s=_compute_marker_size(len(x)), linewidths=0, zorder=3
        )
        draw_indices = np.unique(np.linspace(0, len(fit.weights) - 1, _ELLIPSE_COUNT).astype(int))
        for k, colour in enumerate(colours):
            variances, eigenvectors = np.linalg.eigh(
                projection.axes.T @ fit.covariances[draw_indices, k] @ projection.axes
            )
            covariance_factors = eigenvectors * np.sqrt(variances.clip(0))[:, None]
            ellipses = projection(fit.means[draw_indices, k])[:, None] + (covariance_factors @ circle).mT
            style = {"linewidths": 0.8, "alpha": 0.25} if len(draw_indices) > 1 else {"linewidths": 1.6}
            axes.add_collection(LineCollection(list(ellipses), colors=[colour], **style), autolim=False)
            _add_component_legend_entry(axes, k, colour, len(colours))
        axes.margins(0.14)
        axes.set(title=get_method_label(name), xlabel=projection.axis_labels[0], ylabel=projection.axis_labels[1])
        axes.label_outer()
    _add_legend_if_labelled(figure)
    return figure


@apply_plot_style
def plot_mixture_densities(name: str, values: Vector, fits: Mapping[str, MixturePlotData]) -> Figure:
    """Plot a histogram of `values`, the predictive density with its 95% band, and the weighted component densities."""
    figure, subplots = create_axes_grid(len(fits), 3, 3.6 if len(fits) == 1 else 2.8, sharex=True, sharey=True)
    margin = 0.12 * np.ptp(values)
    grid = np.linspace(values.min() - margin, values.max() + margin, 400)
    for axes, (method, fit) in zip(subplots, fits.items(), strict=True):
        bin_count = int(np.clip(3 * np.sqrt(len(values)), 10, 80))
        axes.hist(values, bin_count, density=True, color="#D9D9D9", label="Data")
        thinning = slice(None, None, max(1, len(fit.weights) // 500))
        colours = _select_cluster_colours(fit.weights.shape[1])
        mixture_density = np.zeros((len(fit.weights[thinning]), len(grid)))
        for k, colour in enumerate(colours):
            variance = fit.covariances[thinning, k, 0]
            component_density = np.exp(-np.square(grid - fit.means[thinning, k]) / (2 * variance)) / np.sqrt(
                2 * np.pi * variance
            )
            component_density = fit.weights[thinning, k, None] * component_density
            mixture_density += component_density
            axes.plot(grid, component_density.mean(axis=0), color=colour, linewidth=2.2)
            _add_component_legend_entry(axes, k, colour, len(colours))
        axes.plot(grid, mixture_density.mean(axis=0), color="black", linewidth=0.9, label="Predictive density")
        if len(mixture_density) > 1:
            band = np.quantile(mixture_density, [0.025, 0.975], axis=0)
            axes.fill_between(grid, *band, color=PALETTE[5], alpha=0.35, linewidth=0, label="95% interval")
        axes.set(title=get_method_label(method), xlabel=shorten_label(name), ylabel="Density")
        axes.label_outer()
    _add_legend_if_labelled(figure)
    return figure


@apply_plot_style
def plot_component_selection(table: pd.DataFrame, best_count: int) -> Figure:
    """Plot each component count's leave-one-out elpd relative to the highest, with two standard errors."""
    figure, (axes,) = create_axes_grid(1, 1, 3.2)
    axes.axhline(0, color=REFERENCE_COLOUR, linewidth=0.6)
    axes.errorbar(table.index, table["difference"], 2 * table["difference_se"], fmt="o-", label="± 2 standard errors")
    axes.plot(
        best_count,
        table["difference"][best_count],
        "o",
        markersize=14,
        fillstyle="none",
        color=PALETTE[1],
        label="Chosen",
    )
    axes.set(xlabel="Components", ylabel="Leave-one-out elpd minus the highest", xticks=table.index)
    add_legend(figure)
    return figure


def _add_component_legend_entry(axes: Axes, k: int, colour: Vector, component_count: int) -> None:
    if component_count <= len(PALETTE):
        axes.plot([], [], color=colour, linewidth=2.2, label=f"Component {k}")


def _add_legend_if_labelled(figure: Figure) -> None:
    if figure.axes[0].get_legend_handles_labels()[1]:
        add_legend(figure, columns=3 if len(figure.axes) == 1 else 6)


def _select_cluster_colours(cluster_count: int) -> Matrix:
    return (
        to_rgba_array(PALETTE[:cluster_count])
        if cluster_count <= len(PALETTE)
        else colormaps["turbo"](np.linspace(0, 1, cluster_count))
    )


def _compute_marker_size(point_count: int) -> float:
    return float(np.clip(4000 / point_count, 4, 22))
