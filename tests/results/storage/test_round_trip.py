"""Saving and loading a fit preserves its results."""

import json
import subprocess
import sys
import warnings
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import ppl_models as ppl
from tests.fixtures.write import CASES, DATA, FORMAT_DIRECTORY, NEW_ROWS, compute_results, fit_case

LOAD_SCRIPT = """
import json, sys
import ppl_models as ppl
from tests.fixtures.write import NEW_ROWS, compute_results
print(json.dumps([compute_results(ppl.load(path), NEW_ROWS) for path in sys.argv[1:]]))
"""
FAST_CASES = ["coin", "linear", "naive_bayes"]


def fit_ignoring_verdict(model, method):
    with warnings.catch_warnings(action="ignore", category=ppl.VerdictWarning):
        return ppl.fit(model, method, draws=200, chains=2, seed=1)


@pytest.mark.parametrize(
    "names",
    [FAST_CASES, pytest.param([n for n in CASES if n not in FAST_CASES], marks=pytest.mark.slow)],
    ids=["quick", "other"],
)
def test_every_family_reloads_in_new_process_with_identical_predictions(names, tmp_path):
    expected, paths = [], [tmp_path / f"{name}.nc" for name in names]
    for name, path in zip(names, paths, strict=True):
        fit = fit_case(name)
        fit.save(path)
        expected.append(compute_results(fit, NEW_ROWS))
    command = [sys.executable, "-c", LOAD_SCRIPT, *paths]
    output = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True, check=True).stdout
    for name, actual_results, expected_results in zip(names, json.loads(output), expected, strict=True):
        assert actual_results == expected_results, name


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.parametrize("method", ["exact", "nuts", "laplace_mh", "laplace", "advi", "fullrank_advi", "map"])
def test_round_trip_preserves_all_results_for_every_method(method, round_trip):
    fit = fit_ignoring_verdict(ppl.linear_regression("y ~ x + z + site", DATA), method)
    loaded = round_trip(round_trip(fit))
    assert repr(loaded) == repr(fit)
    assert loaded._repr_html_() == fit._repr_html_()
    assert loaded.log_evidence_kind == fit.log_evidence_kind
    np.testing.assert_equal(loaded.log_evidence, fit.log_evidence)
    np.testing.assert_equal(loaded.verdict.measures, fit.verdict.measures)
    xr.testing.assert_identical(loaded.idata, fit.idata)
    for compute_table in (
        lambda f: f.summary(),
        lambda f: f.predict().table,
        lambda f: f.check().table,
        lambda f: ppl.evaluate(f, DATA, baselines=False).table,
    ):
        pd.testing.assert_frame_equal(compute_table(loaded), compute_table(fit), check_exact=True)
    np.testing.assert_array_equal(loaded.predict(DATA[:3]).draws(), fit.predict(DATA[:3]).draws())
    if method != "map":
        np.testing.assert_array_equal(loaded.loo().elpd_i, fit.loo().elpd_i)
    if fit.approximation:
        np.testing.assert_array_equal(loaded.approximation.gaussian.factor, fit.approximation.gaussian.factor)
        np.testing.assert_equal(loaded.approximation.trace, fit.approximation.trace)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith("own_model")])
def test_loaded_fit_of_every_family_supports_check_plot_score_and_save(name, round_trip):
    fit = ppl.load(FORMAT_DIRECTORY / f"{name}.nc")
    assert len(fit.check().table)
    assert fit.plot().axes
    if fit.method != "map":
        assert np.isfinite(fit.loo().elpd)
    if fit.family.name not in ("coin", "Gaussian mixture"):
        assert len(ppl.evaluate(fit, DATA, baselines=False).table)
    assert compute_results(round_trip(fit), NEW_ROWS) == compute_results(fit, NEW_ROWS)


def test_loaded_model_can_be_refitted(round_trip):
    model = ppl.linear_regression("y ~ x + site", DATA, prior_sd=pm.Gamma.dist(2.0, 3.0))
    refit = fit_ignoring_verdict(round_trip(fit_ignoring_verdict(model, "exact")).model, "exact")
    pd.testing.assert_frame_equal(refit.summary(), fit_ignoring_verdict(model, "exact").summary())


def test_arviz_opens_file_and_added_groups_are_preserved(round_trip, tmp_path):
    fit = fit_ignoring_verdict(ppl.linear_regression("y ~ x + z + site", DATA), "nuts")
    fit.add_groups("log_likelihood", "posterior_predictive")
    fit.idata.attrs.update(author="Zoë", settings={"dropped": None, "checked": True})
    xr.testing.assert_identical(round_trip(fit).idata, fit.idata)
    with az.from_netcdf(tmp_path / "fit.nc") as tree:
        for group in fit.idata.children:
            xr.testing.assert_equal(tree[group].to_dataset(), fit.idata[group].to_dataset())
        assert tree.attrs["author"] == "Zoë"
        assert len(az.summary(tree, var_names="w")) == 4
        assert az.loo(tree).n_data_points == len(DATA)
        tree.to_netcdf(tmp_path / "copy.nc")
    assert repr(ppl.load(tmp_path / "copy.nc")) == repr(fit)


def test_mutating_loaded_idata_leaves_model_unchanged(round_trip):
    loaded = round_trip(fit_case("linear"))
    with pytest.raises(ValueError, match="read-only"):
        loaded.family.observed[0] = 0
    loaded.idata["observed_data"]["y"].values[:] = 0
    np.testing.assert_array_equal(loaded.family.observed, DATA["y"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Pareto k")
def test_extended_model_reloads_as_draws_and_verdict(round_trip):
    model = ppl.linear_regression("y ~ x", DATA.assign(x=DATA["x"].mask(DATA.index == "row 3")), missing="drop")
    with model:
        pm.Potential("nudge", -(model["w"] ** 2).sum())
    fit = fit_ignoring_verdict(model, "laplace")
    loaded = round_trip(round_trip(fit))
    assert loaded.model is None
    assert (repr(loaded), loaded.dropped_rows) == (repr(fit), ("row 3",))
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary(), check_exact=True)
    assert loaded.loo().elpd == fit.loo().elpd
    for call_method in (lambda: loaded.predict(DATA), loaded.check):
        with pytest.raises(ValueError, match="without its model"):
            call_method()


def test_user_added_deterministic_keeps_its_draws(round_trip):
    model = ppl.linear_regression("y ~ x", DATA)
    with model:
        pm.Deterministic("doubled $", 2 * model["w"])
    fit = fit_ignoring_verdict(model, "exact")
    loaded = round_trip(fit)
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary(), check_exact=True)
    np.testing.assert_array_equal(loaded.predict(DATA).mean, fit.predict(DATA).mean)


def test_draws_only_omits_predictors_from_file(round_trip, tmp_path):
    fit = fit_case("linear")
    assert DATA["x"].to_numpy()[:1].tobytes() not in (
        round_trip(fit, draws_only=True) and (tmp_path / "fit.nc").read_bytes()
    )
    assert DATA["x"].to_numpy()[:1].tobytes() in (round_trip(fit) and (tmp_path / "fit.nc").read_bytes())
