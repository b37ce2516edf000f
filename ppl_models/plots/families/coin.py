"""The posterior of the coin model under each method."""

from collections.abc import Iterator, Mapping

import numpy as np

from ppl_models.plots.coin import plot_coin
from ppl_models.plots.fit_protocol import FitProtocol
from ppl_models.plots.style import ReportPanel


def iter_panels(fits: Mapping[str, FitProtocol]) -> Iterator[ReportPanel]:
    draws = {name: np.ravel(fit.idata["posterior"]["p"]) for name, fit in fits.items()}
    yield ReportPanel("The probability of success", "The posterior of p, over its whole range.", plot_coin(draws))
