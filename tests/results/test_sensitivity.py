import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import ppl_models as ppl
from ppl_models.core.factory_model import get_unedited_family
from ppl_models.inference.deterministics import add_deterministics
from ppl_models.results.log_densities import compute_log_joint, compute_log_priors
from ppl_models.results.power_scaling import SCALING_POWERS
from ppl_models.results.pymc_model.observed import PyMCObservedVariable
from ppl_models.results.sensitivity import _find_top_level_priors
from tests.contract.harness import collect_cases

CASE_NAMES = ("bayes-classifier", "mixture-full")  # their optimised graphs differ most from their public graphs


def add_log_density_groups(fit, prior, likelihood):
    for group, values in (("log_prior", prior), ("log_likelihood", likelihood)):
        fit.idata[group] = xr.Dataset({"total": (("chain", "draw"), values)})
    return fit.idata


def test_table_matches_arviz_and_curves_match_power_scaled_closed_form():
    fit = ppl.fit(ppl.coin(2, 20, prior=(12, 4)), seed=0)
    result, p = fit.sensitivity(), fit.idata["posterior"]["p"].values
    expected = az.psense_summary(
        add_log_density_groups(fit, stats.beta.logpdf(p, 12, 4), stats.binom.logpmf(2, 20, p)), round_to=9
    )
    np.testing.assert_allclose(result.table[["prior", "likelihood"]], expected[["prior", "likelihood"]], rtol=1e-4)
    assert result.table.loc["p", "diagnosis"] == "potential conflict of prior and data"
    assert not result.ok
    prior, likelihood = (line.get_ydata() for line in result.plot().axes[0].lines)
    tolerance = 4 * 2 * p.std() / np.sqrt(p.size)  # the ESS after reweighting is over a quarter of the draws
    np.testing.assert_allclose(prior, stats.beta.mean(3 + 11 * SCALING_POWERS, 19 + 3 * SCALING_POWERS), atol=tolerance)
    np.testing.assert_allclose(
        likelihood, stats.beta.mean(12 + 2 * SCALING_POWERS, 4 + 18 * SCALING_POWERS), atol=tolerance
    )


@pytest.mark.parametrize(
    ("trials", "prior", "diagnosis"),
    [(200, (1, 1), "robust"), (200, (2, 2), "robust"), (2, (50, 50), "the prior decides")],
)
def test_prior_dominates_only_with_few_observations(trials, prior, diagnosis):
    fit = ppl.fit(ppl.coin(trials // 2, trials, prior=prior), seed=0)
    assert fit.sensitivity().table["diagnosis"].tolist() == [diagnosis]


@pytest.mark.slow
def test_only_top_level_priors_are_scaled_by_default():
    y = np.array([0.5, 2.0, 3.5])
    with pm.Model(coords={"group": ["$a_$", "<b>", "c"]}) as model:
        centre = pm.Normal("centre", 0, 1)
        pm.Normal("y", pm.Normal("effect", centre, 2, dims="group"), 0.5, observed=y)
    fit = ppl.fit(model, "laplace", seed=0)
    centre, effect = (fit.idata["posterior"][name].values for name in ("centre", "effect"))
    centre_log_prior, effect_log_prior = (
        stats.norm.logpdf(centre),
        stats.norm.logpdf(effect, centre[..., None], 2).sum(axis=2),
    )
    for priors, prior in ((None, centre_log_prior), (["centre", "effect"], centre_log_prior + effect_log_prior)):
        expected = az.psense_summary(
            add_log_density_groups(fit, prior, stats.norm.logpdf(y, effect, 0.5).sum(axis=2)), round_to=9
        )
        result = fit.sensitivity(priors=priors)
        np.testing.assert_allclose(result.table[["prior", "likelihood"]], expected[["prior", "likelihood"]], rtol=1e-3)
    assert result.plot()._repr_png_()
    assert "<b>" not in result._repr_html_()


@pytest.mark.parametrize(
    ("prior_sd", "expected_names"),
    [(1.0, {"w"}), (pm.HalfNormal.dist(1), {"prior_sd"}), (ppl.Horseshoe(), {"global_sd"})],
)
def test_regression_weights_are_scaled_only_if_prior_sd_is_fixed(prior_sd, expected_names):
    X = np.random.default_rng(0).normal(size=(20, 3))
    model = ppl.linear_regression(X[:, :2], X.sum(axis=1), prior_sd=prior_sd, intercept=False)
    assert set(_find_top_level_priors(model, get_unedited_family(model))) == expected_names | {"noise_sd"}


def test_map_fit_and_unknown_prior_name_raise():
    with pytest.raises(ValueError, match="needs 100 or more"):
        ppl.fit(ppl.coin(2, 20), "map").sensitivity()
    with pytest.raises(ValueError, match="free variables: p"):
        ppl.fit(ppl.coin(2, 20)).sensitivity(priors="q")


@pytest.mark.slow
@pytest.mark.parametrize("case", [c for c in collect_cases() if c.name in CASE_NAMES], ids=lambda case: case.name)
def test_log_densities_match_independent_log_joint(case):
    model = case.build()
    free_draws = pm.draw(model.free_RVs, 5, random_seed=0, mode="FAST_COMPILE")
    draws = add_deterministics(model, dict(zip((rv.name for rv in model.free_RVs), free_draws, strict=True)))
    log_joint = compute_log_joint(model, draws)
    expected = [case.log_joint({name: values[i] for name, values in draws.items()}) for i in range(5)]
    np.testing.assert_allclose(np.diff(log_joint), np.diff(expected), rtol=1e-6)
    terms = [
        PyMCObservedVariable(model, rv.name, draws).compute_log_likelihood(draws, slice(None))
        for rv in model.observed_RVs
    ]
    np.testing.assert_allclose(
        log_joint - sum(compute_log_priors(model, draws).values()), np.hstack(terms).sum(axis=1), rtol=1e-6
    )
