"""Tables with a row for each scalar parameter."""

import numpy as np
import pandas as pd
import xarray as xr

from ppl_models.core.flattening import build_parameter_labels, flatten_variables
from ppl_models.inference.diagnostics.convergence import compute_convergence_statistics
from ppl_models.utils.arrays import Vector, iter_chunk_slices


def summarise_posterior(
    posterior: xr.Dataset, names: list[str], interval_levels: Vector, *, is_markov_chain: bool, is_point_estimate: bool
) -> pd.DataFrame:
    """Summarise the variables `names`, with the interval between the two quantiles `interval_levels`.

    R-hat and ESS are reported only for Markov chains: independent draws from an inaccurate Gaussian would pass them.
    """
    draws = flatten_variables(posterior, names)
    pooled_draws = draws.reshape(-1, draws.shape[2])
    index = pd.Index(build_parameter_labels(posterior, names), name="parameter")
    if is_point_estimate:
        return pd.DataFrame({"estimate": pooled_draws[0]}, index)
    levels = [interval_levels[0], 0.5, interval_levels[1]]
    columns = np.empty((5, len(index)))
    for chunk in iter_chunk_slices(len(index), len(pooled_draws)):
        sorted_draws = np.sort(np.ascontiguousarray(pooled_draws[:, chunk].T))
        sd = sorted_draws.std(axis=1, ddof=1) if len(pooled_draws) > 1 else np.full(len(sorted_draws), np.nan)
        columns[:, chunk] = sorted_draws.mean(axis=1), sd, *np.quantile(sorted_draws, levels, axis=1)
    table = pd.DataFrame(columns.T, index, ["mean", "sd", *(f"{100 * level:g}%" for level in levels)])
    if is_markov_chain:
        convergence = compute_convergence_statistics(draws)
        table = table.assign(ess_bulk=convergence.ess_bulk, ess_tail=convergence.ess_tail, r_hat=convergence.r_hat)
    return table
