"""The README's figure: each method's draws, plotted over the exact posterior of the README's example."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import gaussian_kde

import ppl_models as ppl
from ppl_models.style import COLOURS, NAMES
from reports.cases import SEED, build_linear_model
from reports.formatting import save_figure

PLOTTED_FEATURES = ["s1", "s2"]  # two measures of cholesterol, which are correlated


def compute_results() -> ppl.Comparison:
    return ppl.compare_methods(build_linear_model(), seed=SEED)


def get_weight_draws(fit: ppl.Fit) -> np.ndarray:
    w = fit.idata["posterior"]["w"]
    return w.sel({w.dims[-1]: PLOTTED_FEATURES}).to_numpy().reshape(-1, 2).T


def write_report(comparison: ppl.Comparison, output_directory: Path) -> Path:
    figure = Figure(figsize=(9, 2.9))
    reference_draws = get_weight_draws(comparison.truth)
    panels = figure.subplots(1, len(comparison.fits), sharex=True, sharey=True)
    half_width = 3.6 * reference_draws.std(axis=1)
    mesh = np.array(
        np.meshgrid(
            *np.linspace(reference_draws.mean(axis=1) - half_width, reference_draws.mean(axis=1) + half_width, 80).T
        )
    )
    density = gaussian_kde(reference_draws, 0.35)
    mesh_density = density(mesh.reshape(2, -1)).reshape(80, 80)
    levels = np.quantile(density(reference_draws), [0.05, 0.5])
    for axes, (method, fit) in zip(panels, comparison.fits.items(), strict=True):
        row = comparison.table.loc[method]
        axes.scatter(*get_weight_draws(fit)[:, ::8], s=5, color=COLOURS[method], linewidths=0)
        axes.contour(*mesh, mesh_density, levels, colors=COLOURS["exact"], linewidths=1)
        title = f"{NAMES[method]}\nverdict: {'ok' if row['ok'] else 'not ok'}; sd ratio {row['sd_ratio']:.2f}"
        axes.set_title(title, color="black" if row["ok"] else ppl.style.ALARMING)
        axes.set_xlabel(f"Weight of {PLOTTED_FEATURES[0]}")
    panels[0].set_ylabel(f"Weight of {PLOTTED_FEATURES[1]}")
    figure.suptitle("Each method's draws (dots) and the exact posterior's 50% and 95% regions (lines)")
    save_figure(figure, path := output_directory / "docs/figure.png")
    return path
