import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from ppl_models.inference.diagnostics.pareto_smoothing import compute_psis_weights, compute_row_psis_weights


@pytest.mark.filterwarnings("ignore:Number of tail draws")
@given(st.integers(0, 10**6), st.sampled_from([10, 200, 1000, 4000]), st.floats(0.05, 1), st.integers(1, 3))
def test_weights_and_k_match_arviz(seed, draw_count, efficiency, tie_count):
    scales = np.array([0.01, 0.3, 1, 5, 500])[:, None]
    log_ratios = np.repeat(scales * np.random.default_rng(seed).standard_t(5, (5, draw_count)), tie_count, axis=1)
    results = compute_row_psis_weights(log_ratios, efficiency)
    for row, weights, k, ess_fraction in zip(log_ratios, *results, strict=True):
        row = np.maximum(row - row.max(), -700)
        with np.errstate(all="ignore"):
            log_weights, expected_k = array_stats.psislw(-row, r_eff=efficiency)  # it negates its input
        np.testing.assert_allclose(k, expected_k if np.isfinite(expected_k) else np.inf, rtol=1e-8, atol=1e-10)
        np.testing.assert_allclose(np.sort(weights), np.sort(softmax(log_weights)), rtol=1e-8, atol=1e-300)
        np.testing.assert_allclose(ess_fraction, 1 / np.mean((len(row) * softmax(row)) ** 2))


@pytest.mark.parametrize(
    ("log_ratios", "expected_k", "expected_ess_fraction"),
    [
        (np.zeros(500), np.nan, 1),
        (1e-5 * np.sin(np.arange(500)), np.nan, 1),
        (np.full(500, -np.inf), np.inf, 0),
        (np.append(np.zeros(499), np.nan), np.inf, 0),
        (np.append(np.full(499, -np.inf), 3.0), np.inf, 1 / 500),
        (np.array([0.0, 0.0, -np.inf]), np.inf, 2 / 3),
    ],
)
def test_degenerate_ratios_give_normalised_weights(log_ratios, expected_k, expected_ess_fraction):
    weights, k, ess_fraction = compute_psis_weights(log_ratios)
    np.testing.assert_allclose([weights.sum(), k, ess_fraction], [1, expected_k, expected_ess_fraction])
