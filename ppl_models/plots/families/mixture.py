"""A mixture's clusters: posterior ellipses or, for one column, densities."""

from collections.abc import Iterator, Mapping

import pandas as pd

from ppl_models.plots.clusters import (
    MixturePlotData,
    compute_projection,
    plot_ellipses,
    plot_mixture_densities,
    sample_row_indices,
)
from ppl_models.plots.fit_protocol import FitProtocol
from ppl_models.plots.style import ReportPanel


def iter_panels(fits: Mapping[str, FitProtocol]) -> Iterator[ReportPanel]:
    family = next(iter(fits.values())).family
    if family is None or (table := family.get_training_inputs()) is None:
        return
    plotted_rows = table.iloc[sample_row_indices(len(table))]
    plot_data = {name: _build_plot_data(fit, plotted_rows) for name, fit in fits.items()}
    if table.shape[1] == 1:
        caption = "The data's histogram, the predictive density with its 95% interval, and the weighted components."
        yield ReportPanel(
            "The fitted density", caption, plot_mixture_densities(table.columns[0], table.to_numpy()[:, 0], plot_data)
        )
        return
    caption = (
        "Each ellipse holds 95% of one component under one posterior draw, so their scatter is the uncertainty. "
        "A point's colour blends those of the components that it may belong to."
    )
    if table.shape[1] > 2:
        caption += " The columns are standardised and projected onto two axes."
    yield ReportPanel(
        "The clusters",
        caption,
        plot_ellipses(compute_projection(table, standardise=True), plotted_rows.to_numpy(), plot_data),
    )


def _build_plot_data(fit: FitProtocol, rows: pd.DataFrame) -> MixturePlotData:
    arrays = (fit.idata["posterior"][name].to_numpy() for name in ("weights", "means", "covariances"))
    weights, means, covariances = (array.reshape(-1, *array.shape[2:]) for array in arrays)
    return MixturePlotData(weights, means, covariances, fit.predict(rows).proba)
