"""Effects of GPs, against the normal distribution of a linear functional and against joint predictive draws."""

import numpy as np
import pandas as pd
import pytest

import ppl_models as ppl
from ppl_models.kernels import RBF, Matern12

pytestmark = pytest.mark.filterwarnings("ignore::ppl_models.VerdictWarning")


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.uniform(0, 4, 40), "t": rng.integers(2, size=40)})
    frame["y"] = np.sin(frame.x) + 0.8 * frame.t + rng.normal(0, 0.3, 40)
    return frame.assign(label=frame.y > 0.6)


def assert_same_distribution(actual, expected):
    """Allow four Monte Carlo errors of two independent samples."""
    standard_error = np.sqrt(1 / len(actual) + 1 / len(expected))
    assert abs(actual.mean() - expected.mean()) < 4 * standard_error * expected.std()
    assert abs(np.log(actual.std() / expected.std())) < 4 * standard_error


@pytest.mark.parametrize("approximation", [{}, {"approximation": "inducing", "approximation_size": 30}])
def test_average_slope_is_the_derivative_process(frame, approximation):
    kernel = RBF(length_scale=1.2, amplitude=1.5)
    fit = ppl.fit(ppl.gp_regression("y ~ x + t", frame, kernel=kernel, noise_sd=0.3, **approximation), seed=1)
    inputs = frame[["x", "t"]].to_numpy(float)
    differences = inputs[:, None] - inputs
    gram, dx = 1.5**2 * np.exp(-np.square(differences).sum(axis=2) / 2 / 1.2**2), differences[..., 0] / 1.2**2
    cross, noisy_gram = (-dx * gram).mean(axis=0), gram + 0.3**2 * np.eye(40)
    mean = cross @ np.linalg.solve(noisy_gram, frame.y - fit.family.mean)
    sd = np.sqrt(((1 / 1.2**2 - dx**2) * gram).mean() - cross @ np.linalg.solve(noisy_gram, cross))
    assert_same_distribution(fit.estimate_effect("x").draws(), np.random.default_rng(0).normal(mean, sd, 10**5))


@pytest.mark.parametrize("factory", ["regression", "fixed classifier", "learned classifier"])
def test_effect_and_r2_match_joint_predictive_draws(frame, factory):
    if factory == "regression":
        fit = ppl.fit(ppl.gp_regression("y ~ x + t", frame, kernel=RBF(per_column=False)), seed=1)
    else:
        kernel = RBF(length_scale=1.5, amplitude=2) if factory == "fixed classifier" else RBF(per_column=False)
        model = ppl.gp_classification("label ~ x + t", frame, kernel=kernel)
        fit = ppl.fit(model, "laplace", seed=1)
    prediction = fit.predict(pd.concat([frame.assign(t=1), frame.assign(t=0), frame]))
    draws = prediction.draws(latent=True) if factory == "regression" else prediction.draws()[..., 1]
    treated, untreated, fitted = np.split(draws, 3, axis=1)
    assert_same_distribution(fit.estimate_effect("t").draws(), (treated - untreated).mean(axis=1))
    noise = np.square(prediction.sd[0]) - np.square(prediction.latent_sd[0]) if factory == "regression" else None
    explained = fitted.var(axis=1, ddof=1)
    r2 = explained / (explained + (noise or (fitted * (1 - fitted)).mean(axis=1)))
    assert fit.compute_r2().table["mean"].item() == pytest.approx(r2.mean(), abs=4 * r2.std() / np.sqrt(len(r2) / 4))
    assert fit.plot("x", by="t").axes[0].get_xlabel() == "x"


def test_rough_kernel_has_contrasts_but_no_slope(frame):
    fit = ppl.fit(ppl.gp_regression("y ~ x", frame, kernel=Matern12(length_scale=1, amplitude=1), noise_sd=0.3), seed=1)
    with pytest.raises(ValueError, match="no slope"):
        fit.estimate_effect("x")
    draws = fit.predict(pd.DataFrame({"x": [3.0, 1.0]})).draws(latent=True)
    assert_same_distribution(fit.estimate_contrast({"x": 3}, {"x": 1}).draws(), draws[:, 0] - draws[:, 1])
