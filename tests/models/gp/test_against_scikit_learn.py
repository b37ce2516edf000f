"""Held-out log loss of the default GPs against scikit-learn's tuned GPs. Run with `-s` to print the losses."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor, kernels
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ppl_models as ppl
from ppl_models.core.factory_model import get_family
from ppl_models.core.posterior import PosteriorState
from ppl_models.inference.deterministics import add_deterministics
from ppl_models.inference.gaussian import build_initial_gaussian
from ppl_models.inference.model_density import build_log_density
from ppl_models.inference.nutpie_sampler import sample_chains

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")]


def load_data(name, request, seed=0):
    """Return the inputs and outcomes in random order."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1000, 8))
    if name == "irrelevant columns":
        return X, np.sin(2 * X[:, 0]) + X[:, 1] ** 2 / 2 + 0.2 * rng.normal(size=1000)
    if name == "irrelevant columns, classes":
        return X, 1 * (rng.random(1000) < expit(4 * np.sin(2 * X[:, 0])))
    if name == "rare class":
        return X[:, :3], 1 * (rng.random(1000) < expit(1.5 * X[:, 0] - 3.5))
    frame = pd.read_csv(request.getfixturevalue("data_directory") / name / "data.csv").dropna()
    frame = frame.drop(columns=["split", "species", "island", *["year"] * (name == "penguins")], errors="ignore")
    frame = frame.iloc[rng.permutation(len(frame))]
    y = frame.iloc[:, -1]
    return frame.iloc[:, :-1].to_numpy(float), y.to_numpy() if y.dtype == float else pd.factorize(y, sort=True)[0]


def assert_no_worse(name, losses, peer_losses, margin=0.0):
    difference, standard_error = np.mean(losses - peer_losses), stats.sem(losses - peer_losses)
    print(f"\n{name}: {losses.mean():.3f} against {peer_losses.mean():.3f} ({difference:+.3f} ± {standard_error:.3f})")
    assert difference < margin + 2 * standard_error


def predict_by_short_chain(model, new_inputs):
    """Predict from one chain of 100 NUTS draws. `fit` would rerun a chain this short."""
    density = build_log_density(model)
    preconditioner = build_initial_gaussian(density)
    chains = sample_chains(
        density, preconditioner, lambda _: density.initial_point, np.random.default_rng(0), draws=100, chains=1, tune=80
    )
    draws = add_deterministics(model, density.constrain_points(chains.points[0]))
    return get_family(model)[0].predict(PosteriorState(draws, 0), new_inputs)


def predict_by_default_fit(model, new_inputs):
    fit = ppl.fit(model, seed=1)
    assert fit.verdict.ok
    return fit.predict(new_inputs)


def compute_regression_losses(X, y, train, test, predict):
    """Return the loss of each held-out row under `gp_regression` and under scikit-learn's regressor."""
    kernel = 1.0 * kernels.RBF(np.ones(X.shape[1])) + kernels.WhiteKernel()
    regressor = GaussianProcessRegressor(kernel, normalize_y=True, n_restarts_optimizer=2, random_state=0)
    mean, sd = make_pipeline(StandardScaler(), regressor).fit(X[train], y[train]).predict(X[test], return_std=True)
    prediction = predict(ppl.gp_regression(X[train], y[train]), X[test])
    return -np.array([prediction.log_density(y[test]), stats.norm.logpdf(y[test], mean, sd)])


@pytest.mark.parametrize("name", ["mcycle", "olympic_100m", "trees", "concrete"])
def test_regression_is_no_worse_than_scikit_learn(name, request):
    X, y = load_data(name, request)
    splits = [(slice(100), slice(100, None))] if name == "concrete" else KFold(4).split(X)
    assert_no_worse(
        name, *np.hstack([compute_regression_losses(X, y, *split, predict_by_default_fit) for split in splits])
    )


def test_regression_with_irrelevant_columns_is_close_to_scikit_learn(request):
    """A point estimate can exclude a column, and a posterior cannot. The margin is a 3% larger predictive sd."""
    data_sets = (load_data("irrelevant columns", request, seed) for seed in range(5))
    losses = [
        compute_regression_losses(*data, slice(60), slice(60, None), predict_by_short_chain) for data in data_sets
    ]
    assert_no_worse("irrelevant columns", *np.mean(losses, axis=2).T, margin=np.log(1.03))


def compute_classifier_losses(X, y, train_count):
    """Return held-out losses of `gp_classification` and scikit-learn with shared and per-column length scales."""
    train, test, length_scale = slice(train_count), slice(train_count, None), np.sqrt(X.shape[1])
    probabilities = [predict_by_short_chain(ppl.gp_classification(X[train], y[train]), X[test]).proba]
    for initial_length_scale in (length_scale, np.full(X.shape[1], length_scale)):
        peer = make_pipeline(StandardScaler(), GaussianProcessClassifier(1.0 * kernels.RBF(initial_length_scale)))
        probabilities.append(peer.fit(X[train], y[train]).predict_proba(X[test]))
    return -np.log(np.array(probabilities)[:, np.arange(len(y[test])), y[test]])


@pytest.mark.parametrize("name", ["pima", "sonar", "penguins", "irrelevant columns, classes", "rare class"])
def test_classification_is_no_worse_than_scikit_learn(name, request):
    if name in ("pima", "sonar", "penguins"):
        losses = compute_classifier_losses(*load_data(name, request), 100)
    else:  # the loss varies far more between simulated training sets than between held-out rows
        replicates = [compute_classifier_losses(*load_data(name, request, seed), 80) for seed in range(5)]
        losses = np.mean(replicates, axis=2).T
    assert_no_worse(f"{name}, shared", losses[0], losses[1])
    assert_no_worse(f"{name}, per column", losses[0], losses[2])
