"""Compare the library's results with those of other libraries and of publications."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

import ppl_models as ppl
from reports import published
from reports.cases import SEED, simulate_correlated_inputs, simulate_noisy_sine

ROUNDING_TOLERANCE = 1e-7
OPTIMISER_TOLERANCE = 1e-4  # for comparing two optimisers that each stop near the mode


class AgreementRow(NamedTuple):
    quantity: str
    source: str
    difference: float
    tolerance: float


def compute_max_difference(actual: Any, expected: Any) -> float:
    return float(np.abs(np.asarray(actual) - expected).max())


def compare_with_libraries() -> Iterator[AgreementRow]:
    coin_fit = ppl.fit(ppl.coin(2, 10, prior=pm.Beta.dist(2, 3)), "exact", seed=SEED)
    actual = [*coin_fit.summary()[["mean", "sd"]].iloc[0], coin_fit.log_evidence]
    expected = [stats.beta.mean(4, 11), stats.beta.std(4, 11), stats.betabinom.logpmf(2, 10, 2, 3)]
    yield AgreementRow(
        "Coin: mean, sd and log evidence",
        "SciPy `beta`, `betabinom`",
        compute_max_difference(actual, expected),
        ROUNDING_TOLERANCE,
    )

    X, rng = simulate_correlated_inputs(100)
    y = X @ [1, -0.5] + rng.normal(size=100)
    unit_prior = {"intercept": False, "prior_sd": 1}
    linear_fit = ppl.fit(ppl.linear_regression(X, y, noise_sd=1, **unit_prior), "exact", seed=SEED)
    weights = Ridge(1, fit_intercept=False).fit(X, y).coef_
    yield AgreementRow(
        "Linear: posterior mean",
        "scikit-learn `Ridge`",
        compute_max_difference(linear_fit.summary("w")["mean"], weights),
        ROUNDING_TOLERANCE,
    )
    log_evidence = stats.multivariate_normal(cov=X @ X.T + np.eye(100)).logpdf(y)
    yield AgreementRow(
        "Linear: log evidence",
        "SciPy `multivariate_normal`",
        compute_max_difference(linear_fit.log_evidence, log_evidence),
        ROUNDING_TOLERANCE,
    )

    solver_options = {"fit_intercept": False, "tol": 1e-10}
    for name, factory, peer, response in (
        ("Logistic", ppl.logistic_regression, LogisticRegression(**solver_options), y > 0),
        (
            "Poisson",
            ppl.poisson_regression,
            PoissonRegressor(alpha=1 / 100, **solver_options),
            rng.poisson(np.exp(X[:, 0])),
        ),
    ):
        mode = ppl.fit(factory(X, response, **unit_prior), "map", seed=SEED).summary("w").iloc[:, 0]
        difference = compute_max_difference(mode, peer.fit(X, response).coef_)
        yield AgreementRow(
            f"{name}: MAP weights", f"scikit-learn `{type(peer).__name__}`", difference, OPTIMISER_TOLERANCE
        )

    x, y = simulate_noisy_sine(40)
    gp_fit = ppl.fit(ppl.gp_regression(x, y, kernel=ppl.kernels.RBF(1.0, 1.0), mean=0, noise_sd=0.3), seed=SEED)
    peer = GaussianProcessRegressor(kernels.RBF(1.0), alpha=0.3**2, optimizer=None).fit(x, y)
    prediction = gp_fit.predict(x + 0.1)
    source = "scikit-learn `GaussianProcessRegressor`"
    yield AgreementRow(
        "GP: mean and sd",
        source,
        compute_max_difference([prediction.mean, prediction.latent_sd], peer.predict(x + 0.1, return_std=True)),
        ROUNDING_TOLERANCE,
    )
    yield AgreementRow(
        "GP: log evidence",
        source,
        compute_max_difference(gp_fit.log_evidence, peer.log_marginal_likelihood_value_),
        ROUNDING_TOLERANCE,
    )


def compare_with_publications(data_directory: Path) -> Iterator[AgreementRow]:
    for name in published.POSTERIORDB_MODELS:
        error = published.compute_max_error(data_directory, name, "nuts")
        yield AgreementRow(
            f"`{name}`: NUTS means and sds, in posterior sds", "posteriordb", error, published.STAN_TOLERANCE
        )
    for name, digits in published.NIST_DIGITS.items():
        error = compute_max_difference(np.divide(*published.fit_nist_problem(data_directory, name)), 1)
        yield AgreementRow(f"{name}: least-squares coefficients, relative error", "NIST StRD", error, 10.0**-digits)
    frame, tables = published.load_bishop_data(data_directory)
    for degree in (0, 1, 3):
        coefficients = ppl.least_squares("t ~ x", frame, basis=ppl.bases.Polynomial(degree)).coefficients
        error = compute_max_difference(coefficients, tables["least_squares_by_degree"][str(degree)])
        yield AgreementRow(
            f"Curve fitting: weights of degree {degree}", "Bishop (2006)", error, published.BISHOP_TOLERANCE
        )
    for name in ("model1", "model2"):
        for tau in (0.01, 1):
            fit, _, log_evidence = published.fit_pima_model(data_directory, name, tau)
            quantity = f"Pima, {name}, prior precision {tau}: log evidence (Laplace)"
            yield AgreementRow(
                quantity,
                "Friel and Wyse (2012)",
                compute_max_difference(fit.log_evidence, log_evidence),
                published.PIMA_TOLERANCE,
            )
    fit, log_evidence = published.fit_mauna_loa_model(data_directory)
    error = compute_max_difference(fit.log_evidence, log_evidence)
    yield AgreementRow("Mauna Loa: GP log evidence", "scikit-learn's example", error, published.MAUNA_LOA_TOLERANCE)
