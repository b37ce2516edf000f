import io
import subprocess
import sys
import time
import tracemalloc

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import integrate, stats

import ppl_models as ppl
from ppl_models.inference.dispatch import METHODS
from ppl_models.results import psis_loo
from ppl_models.utils import progress, threads

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 2))
y = X @ [1, -2] + rng.normal(size=300)


@pytest.fixture(scope="module")
def model():
    return ppl.linear_regression(X, y)


@pytest.mark.filterwarnings("ignore::ppl_models.VerdictWarning")  # 700 draws are too few for a random walk
@pytest.mark.parametrize("method", METHODS)
def test_seed_determines_draws_without_global_state_or_output(model, method, capfd):
    global_state = np.random.get_state()[1].copy()  # noqa: NPY002
    first, repeated, other_seed = (ppl.fit(model, method, draws=700, chains=3, seed=seed) for seed in (1, 1, 2))
    assert first.idata.posterior.identical(repeated.idata.posterior)
    assert method == "map" or not first.idata.posterior.equals(other_seed.idata.posterior)
    assert first.idata.posterior["w"].shape == ((1, 1, 2) if method == "map" else (3, 700, 2))
    np.testing.assert_array_equal(first.predict(X[:2]).draws(), repeated.predict(X[:2]).draws())
    np.testing.assert_array_equal(np.random.get_state()[1], global_state)  # noqa: NPY002
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "mcmc"}, "Unknown method 'mcmc'.*nuts"),
        ({"draws": 0}, "`draws` is 0"),
        ({"chains": 1.5}, "`chains`"),
        ({"seed": -1}, "`seed`"),
        ({"draws": 10**9}, "limit"),
    ],
)
def test_invalid_argument_is_named_in_error(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        ppl.fit(model, **arguments)


def test_full_covariance_over_parameter_limit_raises():
    with pytest.raises(ValueError, match="2,102"):
        ppl.fit(ppl.linear_regression(np.eye(5, 2100), np.arange(5)), "laplace")


def test_too_few_effective_draws_warns(model):
    with pytest.warns(ppl.VerdictWarning, match="effective draws"):
        ppl.fit(model, "nuts", draws=30, seed=0)


def test_sampled_predictions_match_exact_predictions(model):
    exact, sampled = (ppl.fit(model, method, seed=0).predict(3 * X[:5]) for method in ("exact", "nuts"))
    tolerance = 5 * exact.latent_sd / np.sqrt(1000)
    assert (abs(sampled.mean - exact.mean) < tolerance).all()
    assert (abs(sampled.latent_sd - exact.latent_sd) < tolerance).all()
    for latent in (False, True):  # the standard error of a 5% quantile is 2.1 times that of a mean
        assert (
            abs(np.subtract(sampled.interval(0.9, latent=latent), exact.interval(0.9, latent=latent))) < 2.1 * tolerance
        ).all()


def test_predict_and_check_allocate_no_draws_by_rows_array():
    tiled_X = np.tile(X, (100, 1))
    fit = ppl.fit(ppl.linear_regression(tiled_X, np.tile(y, 100)), seed=0)
    tracemalloc.start()
    fit.predict(tiled_X).interval()
    fit.check()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 8 * 4000 * len(tiled_X) / 3
    assert set(fit.idata.children) == {"posterior", "observed_data"}


def test_loo_matches_refits_and_arviz_for_any_chunk_size(monkeypatch):
    def fit_rows(rows):
        return ppl.fit(ppl.linear_regression(X[rows], y[rows], intercept=False, prior_sd=3, noise_sd=1), seed=0)

    fit = fit_rows(np.arange(30))
    refits = [fit_rows(np.delete(np.arange(30), row)).predict(X[[row]]) for row in range(30)]
    expected = [stats.norm.logpdf(value, p.mean[0], p.sd[0]) for value, p in zip(y, refits, strict=False)]
    terms = fit.add_groups("log_likelihood")["log_likelihood"]["y"]
    monkeypatch.setattr(type(fit.family), "compute_exact_loo", lambda _: None)  # force importance sampling
    unchunked = fit.loo()
    assert (abs(unchunked.elpd_i - expected) < 5 * np.sqrt(np.expm1(terms.var(("chain", "draw"))) / 4000) * 2).all()
    arviz_loo = az.loo(fit.idata, reff=1, pointwise=True)
    assert (unchunked.elpd, unchunked.se, unchunked.p) == pytest.approx((arviz_loo.elpd, arviz_loo.se, arviz_loo.p))
    np.testing.assert_allclose(unchunked.pareto_k, arviz_loo.pareto_k)
    assert az.compare({"ours": unchunked, "theirs": arviz_loo}, round_to="none")["elpd_diff"].abs().max() < 1e-9
    monkeypatch.setattr(psis_loo, "_MAX_CHUNK_ELEMENTS", 4000 * 7)
    chunked = fit.loo()
    assert (chunked.elpd, chunked.se, chunked.p) == pytest.approx((unchunked.elpd, unchunked.se, unchunked.p))


def test_checks_pass_correct_model_and_fail_misspecified_noise_or_prior(model):
    table = ppl.fit(model, seed=0).check().table
    assert table["ok"].all()
    assert table.loc["coverage of 80% intervals", "observed"] == pytest.approx(0.8, abs=4 * np.sqrt(0.16 / 300))
    heavy_tailed_fit = ppl.fit(
        ppl.linear_regression(X, X[:, 0] + np.random.default_rng(1).standard_t(1.5, 300)), seed=0
    )
    assert not heavy_tailed_fit.check().table.loc["residual kurtosis", "ok"]
    overstated_noise_table = ppl.fit(ppl.linear_regression(X, y + 20 * X[:, 0], noise_sd=2), seed=0).check().table
    residual_sum_of_squares = np.linalg.lstsq(np.c_[np.ones(300), X], y)[1][0]
    assert overstated_noise_table.loc["residual sd", ["observed", "ok"]].tolist() == [
        pytest.approx(np.sqrt(residual_sum_of_squares / 300)),
        False,
    ]
    assert ppl.check_prior(model, seed=0).ok
    distant_prior_model = ppl.linear_regression(X, y + 100, intercept=pm.Normal.dist(0, 1))
    assert ppl.check_prior(distant_prior_model, seed=0).table.loc["mean", "tail_probability"] == 0
    with pytest.raises(ValueError, match="'w' has a flat prior"):
        ppl.check_prior(ppl.linear_regression(X, y, prior_sd=np.inf))


@pytest.mark.parametrize(
    ("is_terminal", "progress_option", "is_bar_expected"),
    [(True, None, True), (False, None, False), (True, False, False), (False, True, True)],
)
def test_progress_bar_follows_option_and_defaults_to_terminal_only(
    monkeypatch, is_terminal, progress_option, is_bar_expected
):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    with progress.show_progress(progress_option):
        progress.report_progress("Counting [sheep]", 0.5)
        for _ in range(300 if is_bar_expected else 3):
            if "Counting" not in stream.getvalue():
                time.sleep(0.1)
    assert ("Counting [sheep]" in stream.getvalue()) == is_bar_expected


def test_importing_package_does_not_load_pymc():
    code = "import sys, ppl_models.reference.linear; sys.exit('pymc' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("factory", [ppl.linear_regression, ppl.gp_regression])
def test_regression_predictive_density_integrates_to_interval_probability(factory):
    fit = ppl.fit(factory(X[:20, 0], y[:20]), seed=0)
    values = np.linspace(*np.ravel(fit.predict([0.5]).interval(0.9)), 201)
    density = np.exp(fit.predict(np.full(201, 0.5)).log_density(values))
    assert integrate.simpson(density, x=values) == pytest.approx(0.9, abs=1e-6)


def test_exact_fit_imports_no_sampler_or_plotting_library():
    script = (
        "import sys, ppl_models as ppl; ppl.fit(ppl.linear_regression([0, 1, 2, 3], [1, 3, 4, 7]));"
        "assert not {'nutpie', 'arviz_stats', 'matplotlib', 'sklearn', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_nuts_fit_imports_no_plotting_library_and_nutpie_still_works():
    script = """
import sys, pymc as pm, ppl_models as ppl
model = ppl.coin(7, 10)
assert ppl.fit(model, "nuts", seed=0).verdict.ok and not {"arviz", "matplotlib"} & set(sys.modules)
idata = pm.sample(model=model, nuts_sampler="nutpie", random_seed=0, progressbar=False)
assert abs(idata["posterior"]["p"].mean() - 8 / 12) < 0.03
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_check_of_many_rows_does_not_depend_on_the_core_count(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=13_000)
    fit = ppl.fit(ppl.linear_regression(x, rng.normal(x)), seed=0)
    parallel_table = fit.check().table
    monkeypatch.setattr(threads, "count_available_cores", lambda: 1)
    assert fit.check().table.equals(parallel_table)
