"""ArviZ's PSIS leave-one-out cross-validation, computed in chunks of observations."""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ppl_models.inference.diagnostics.pareto_smoothing import compute_row_psis_weights
from ppl_models.utils.arrays import Matrix, Vector, iter_chunk_slices
from ppl_models.utils.errors import ParetoKWarning
from ppl_models.utils.progress import report_progress
from ppl_models.utils.threads import map_in_parallel

type TermFunction = Callable[[Any], Matrix]
"""Maps a slice or an array of row indices to the log-likelihood (draws, rows)."""

_MAX_CHUNK_ELEMENTS, _MAX_CPU_CACHE_ELEMENTS = 2**20, 2**17
_MAX_SCREENED_SD = 0.1  # of a row's log-likelihood, which gives an importance ESS fraction of 0.99
# Above this importance ESS fraction, a row has negligible influence on the posterior, whatever its Pareto k.
_ESS_FRACTION_THRESHOLD = 0.95
_UNEVEN_ESS_FRACTION = 0.5


def compute_psis_loo(
    get_terms: TermFunction,
    row_count: int,
    draw_count: int,
    efficiency: float,
    exact_terms: Vector | None = None,
    log_ratios: Vector | None = None,
    unit_indices: np.ndarray | None = None,
    get_stable_terms: Callable[[np.ndarray], Iterable[Vector]] = lambda rows: (),
    screening: tuple[TermFunction, int] | None = None,
) -> Any:
    """Compute PSIS-LOO. `get_terms(rows)` returns the log-likelihood (draws, rows) for a slice of the rows.

    `efficiency` is the ESS divided by `draw_count`. `exact_terms` holds the LOO terms if they have a closed form, and
    their Pareto k is then 0. For draws from an approximation q, `log_ratios` is log p - log q, which corrects them as
    ArviZ's `loo_approximate_posterior` does. If the rows merge equal observations, `unit_indices` has each one's row.
    `get_stable_terms` may yield replacement terms for the rows whose weights are unstable, highest Pareto k first.

    `screening` is `get_terms` for a subset of the draws, with their count. It settles each row whose weights are nearly
    uniform, as most are among many rows. Those rows need no smoothing, and their Pareto k is 0.
    """
    correction = 0.0 if log_ratios is None else log_ratios
    lppd_terms, loo_terms, pareto_k, ess_fraction = np.zeros((4, row_count))

    def estimate_terms(rows: slice | np.ndarray, values: Matrix, max_terms: Vector, scaled_likelihood: Matrix) -> None:
        weights, k, ess_fraction[rows] = compute_row_psis_weights(correction - values, efficiency)
        loo_terms[rows] = max_terms + np.log(np.einsum("ij,ij->i", weights, scaled_likelihood))
        # A term that is constant over the draws is exact.
        pareto_k[rows] = np.where(np.isnan(k) | (values.min(axis=1) == max_terms), 0, k)

    def estimate_chunk(get_chunk_terms: TermFunction, rows: np.ndarray, *, is_screening: bool = False) -> None:
        report_progress("Computing leave-one-out terms", rows[0] / row_count)
        is_contiguous = rows[-1] - rows[0] == len(rows) - 1
        chunk_terms = get_chunk_terms(slice(rows[0], rows[-1] + 1) if is_contiguous else rows).T
        for subchunk in iter_chunk_slices(len(chunk_terms), chunk_terms.shape[1], _MAX_CPU_CACHE_ELEMENTS):
            values, indices = np.ascontiguousarray(chunk_terms[subchunk]), rows[subchunk]
            max_terms = values.max(axis=1)
            scaled_likelihood = np.exp(values - max_terms[:, None])
            lppd_terms[indices] = max_terms + np.log(scaled_likelihood.mean(axis=1))
            if is_screening:
                with np.errstate(all="ignore"):
                    is_pending[indices] = ~(values.std(axis=1) < _MAX_SCREENED_SD)
                    loo_terms[indices] = max_terms - np.log((1 / scaled_likelihood).mean(axis=1))
            elif exact_terms is None:
                estimate_terms(indices, values, max_terms, scaled_likelihood)

    is_pending = np.ones(row_count, bool)
    for get_chunk_terms, count in [*([screening] if screening else []), (get_terms, draw_count)]:
        pending_rows = np.flatnonzero(is_pending)
        chunks = [pending_rows[chunk] for chunk in iter_chunk_slices(len(pending_rows), count, _MAX_CHUNK_ELEMENTS)]
        map_in_parallel(partial(estimate_chunk, get_chunk_terms, is_screening=count < draw_count), chunks)
    good_k = _compute_pareto_k_limit(draw_count)
    # The estimate of k is noisy, so a row with very uneven weights is unstable whatever its k.
    ess_limits = np.where(pareto_k > min(good_k, 0.5), _ESS_FRACTION_THRESHOLD, _UNEVEN_ESS_FRACTION)
    if exact_terms is None and len(unstable_rows := np.flatnonzero(is_pending & (ess_fraction < ess_limits))):
        unstable_rows = unstable_rows[np.argsort(-pareto_k[unstable_rows], kind="stable")]
        for index, (row, terms) in enumerate(zip(unstable_rows, get_stable_terms(unstable_rows), strict=False)):
            report_progress("Integrating group effects", index / len(unstable_rows))
            estimate_terms(slice(row, row + 1), terms[None], terms.max()[None], np.exp(terms - terms.max())[None])
    if exact_terms is not None:
        loo_terms = exact_terms
    if unit_indices is not None:
        lppd_terms, loo_terms, pareto_k, ess_fraction = (
            values[unit_indices] for values in (lppd_terms, loo_terms, pareto_k, ess_fraction)
        )
        row_count = len(unit_indices)

    if unreliable_count := int(((pareto_k > good_k) & (ess_fraction < _ESS_FRACTION_THRESHOLD)).sum()):
        remedy = "ppl.cross_validate refits the model, and needs no importance weights."
        if row_count == 1:
            remedy = "The likelihood is a single term, as in a marginal GP. ppl.gp_regression has one for each row."
        elif log_ratios is not None:
            remedy = 'The approximation may be too far from the posterior to correct: fit by "auto" or "nuts".'
        warnings.warn(
            f"Pareto k exceeds {good_k:.2f} for {unreliable_count} of {row_count} observations; "
            f"their LOO estimates are unreliable. {remedy}",
            ParetoKWarning,
            stacklevel=6,  # the caller of `Fit.loo`, skipping the `hold_graph_lock` decorator
        )
    parameter_count = float((lppd_terms - loo_terms).sum())
    return build_loo_result(
        loo_terms, pareto_k, parameter_count, draw_count, bool(unreliable_count), log_ratios is not None
    )


def _compute_pareto_k_limit(draw_count: int) -> float:
    return float(np.clip(1 - 1 / np.log10(max(draw_count, 2)), 0, 0.7))


def build_loo_result(
    loo_terms: Vector,
    pareto_k: Vector,
    effective_parameter_count: float,
    draw_count: int,
    has_warning: bool,
    is_approximate: bool,
) -> Any:
    # Imported here because it doubles the import time of the library.
    from arviz_stats.utils import ELPDDataLOO

    row_count, coords = len(loo_terms), {"obs": np.arange(len(loo_terms))}
    return ELPDDataLOO(
        elpd=float(loo_terms.sum()),
        se=float(np.sqrt(row_count) * loo_terms.std(ddof=min(1, row_count - 1))),
        p=effective_parameter_count,
        n_samples=draw_count,
        n_data_points=row_count,
        scale="log",
        warning=has_warning,
        good_k=_compute_pareto_k_limit(draw_count),
        elpd_i=xr.DataArray(loo_terms.copy(), coords, name="elpd_i"),
        pareto_k=xr.DataArray(pareto_k.copy(), coords, name="pareto_k"),
        approx_posterior=is_approximate,
    )
