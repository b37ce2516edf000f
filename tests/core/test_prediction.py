import numpy as np
from scipy.stats import norm

from ppl_models.core.predictive_mixture import PredictiveMixture


def test_log_density_matches_gaussian_mixture_with_noise():
    means, variances = np.array([[0.0, 1.0], [3.0, -1.0]]), np.array([[1.0, 0.0], [4.0, 2.0]])
    weights, noise_variances, y = np.array([0.3, 0.7]), np.array([0.5, 2.0]), np.array([1.0, -2.0])
    mixture = PredictiveMixture(weights, lambda rows: (means[:, rows], variances[:, rows]), noise_variances, 2)
    expected = weights @ norm.pdf(y, means, np.sqrt(variances + noise_variances[:, None]))
    np.testing.assert_allclose(mixture.compute_log_density(y), np.log(expected))
