"""One model of each family, on simulated data or a data set bundled with scikit-learn."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris

import ppl_models as ppl

SEED = 1


@dataclass(frozen=True)
class ReportCase:
    data_description: str
    build_model: Callable[[], pm.Model]


def build_linear_model() -> pm.Model:
    """Build the model of the README's example."""
    return ppl.linear_regression("target ~ bmi + bp + s1 + s2", load_diabetes(as_frame=True, scaled=False).frame)


def simulate_correlated_inputs(row_count: int) -> tuple[np.ndarray, np.random.Generator]:
    """Return two columns with a correlation of 0.9, and the random generator for simulating a response."""
    rng = np.random.default_rng(SEED)
    return rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], row_count), rng


def build_student_model() -> pm.Model:
    X, rng = simulate_correlated_inputs(100)
    return ppl.linear_regression(X, X @ [1, -0.5] + rng.standard_t(3, 100), noise_df=4)


def build_horseshoe_model() -> pm.Model:
    rng = np.random.default_rng(SEED)
    X = rng.normal(size=(60, 20))
    return ppl.linear_regression(X, X[:, :3] @ [2, -1, 0.5] + rng.normal(size=60), prior_sd=ppl.Horseshoe())


def build_logistic_model() -> pm.Model:
    X, y = load_breast_cancer(return_X_y=True)
    return ppl.logistic_regression(X[:, [0, 1, 4]], y)


def build_poisson_model() -> pm.Model:
    X, rng = simulate_correlated_inputs(200)
    return ppl.poisson_regression(X, rng.poisson(np.exp(1 + X @ [0.5, -0.2])))


def simulate_noisy_sine(row_count: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(SEED)
    x = rng.uniform(-3, 3, (row_count, 1))
    return x, np.sin(2 * x[:, 0]) + rng.normal(0, 0.3, row_count)


def build_gp_classifier_model() -> pm.Model:
    x, y = simulate_noisy_sine(40)
    return ppl.gp_classification(x, y > 0, kernel=ppl.kernels.RBF(1.0, 2.0))


def build_mixture_model() -> pm.Model:
    rng = np.random.default_rng(SEED)
    return ppl.gaussian_mixture(rng.normal(size=(200, 2)) + 4.0 * (rng.random((200, 1)) < 0.4), 2)


CASES = {
    "Coin": ReportCase("2 heads in 10 tosses", lambda: ppl.coin(2, 10)),
    "Linear": ReportCase("diabetes, 4 columns", build_linear_model),
    "Student-t": ReportCase("simulated, 100 rows, 2 correlated columns", build_student_model),
    "Horseshoe": ReportCase("simulated, 60 rows, 3 of 20 weights non-zero", build_horseshoe_model),
    "Logistic": ReportCase("breast cancer, 3 columns", build_logistic_model),
    "Poisson": ReportCase("simulated, 200 rows, 2 correlated columns", build_poisson_model),
    "GP": ReportCase("a noisy sine, 40 rows, learned kernel", lambda: ppl.gp_regression(*simulate_noisy_sine(40))),
    "GP classifier": ReportCase("the sign of the noisy sine, fixed kernel", build_gp_classifier_model),
    "Naive Bayes": ReportCase("iris", lambda: ppl.naive_bayes(*load_iris(return_X_y=True))),
    "Bayes classifier": ReportCase("iris", lambda: ppl.bayes_classifier(*load_iris(return_X_y=True))),
    "Mixture": ReportCase("simulated, 200 rows, 2 clusters in 2 columns", build_mixture_model),
}
