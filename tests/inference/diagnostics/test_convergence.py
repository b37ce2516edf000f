import numpy as np
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from ppl_models.inference.diagnostics.convergence import compute_convergence_statistics
from ppl_models.inference.diagnostics.pareto_smoothing import compute_psis_weights


@given(st.integers(2, 4), st.integers(10, 300), st.floats(-0.8, 0.99), st.integers(0, 1000), st.sampled_from([1, 9]))
def test_r_hat_and_ess_match_arviz(chain_count, draw_count, autocorrelation, seed, decimals):
    rng = np.random.default_rng(seed)
    draws = lfilter([1], [1, -autocorrelation], rng.normal(size=(3, chain_count, draw_count)))
    draws[0, 0] += 1
    draws = draws.round(decimals)
    actual = compute_convergence_statistics(draws.transpose(1, 2, 0))
    np.testing.assert_allclose(actual.r_hat, array_stats.rhat(draws))
    np.testing.assert_allclose(actual.ess_bulk, array_stats.ess(draws, method="bulk"))
    np.testing.assert_allclose(actual.ess_tail, array_stats.ess(draws, method="tail", prob=(0.05, 0.95)))


def test_pareto_k_recovers_known_tail_shape():
    log_ratios = 0.9 * np.random.default_rng(0).exponential(size=100_000)  # the ratios are Pareto with k = 0.9
    tail_size = 3 * np.sqrt(100_000)
    assert abs(compute_psis_weights(log_ratios)[1] - 0.9) < 4 * (1 + 0.9) / np.sqrt(tail_size)
