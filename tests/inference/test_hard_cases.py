"""`auto` on hand-written models that plain NUTS cannot fit, against exact answers and Stan's reference draws."""

import json

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import ppl_models as ppl
from ppl_models.inference.density import LogDensity
from ppl_models.inference.hard_cases.enumeration import marginalise_model
from ppl_models.inference.hard_cases.noncentring import build_noncentred_model, find_scale_parameters
from ppl_models.inference.method import InferenceResult
from ppl_models.inference.methods.nuts import select_result
from ppl_models.inference.mode_search import search_modes

RNG = np.random.default_rng(0)


def assert_mean(values, expected_mean, expected_sd, ess=400):
    """Allow four Monte Carlo errors at the ESS that an ok verdict guarantees, unless a larger one is given."""
    assert abs(np.mean(values) - expected_mean) < 4 * expected_sd / np.sqrt(ess)


def get_draws(fit, name):
    return np.concatenate(fit.idata["posterior"][name].values)


@pytest.mark.slow
def test_centred_eight_schools_matches_stan(data_directory):
    directory = data_directory / "posteriordb/eight_schools-eight_schools_noncentered"
    data, reference = pd.read_csv(directory / "data.csv"), json.loads((directory / "reference.json").read_text())
    with pm.Model() as model:
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=8)
        pm.Normal("y", theta, data.sigma.to_numpy(float), observed=data.y.to_numpy(float))
    fit = ppl.fit(model, seed=2)
    assert "'theta' in non-centred form" in fit.notes[0]
    assert set(fit.idata["posterior"].data_vars) == {"mu", "tau", "theta"}
    ess = min(fit.verdict.measures["ess_bulk"], fit.verdict.measures["ess_tail"])
    for name, expected in reference["parameters"].items():
        values = get_draws(fit, "theta")[:, int(name[6]) - 1] if "[" in name else get_draws(fit, name)
        assert_mean(values, expected["mean"], expected["sd"], 1 / (1 / ess + 1e-4))
        for key, level in (("q05", 0.05), ("q95", 0.95)):
            assert_mean(values < expected[key], level, np.sqrt(0.05 * 0.95), 1 / (1 / ess + 1e-4))


@pytest.mark.slow
@pytest.mark.parametrize(("effect_sd", "is_centred"), [(0.3, False), (1.4, True)])
def test_degenerate_joint_mode_is_sampled_in_the_form_that_suits_the_data(effect_sd, is_centred):
    y = stats.norm.ppf((np.arange(120) + 0.5) / 120, scale=np.hypot(effect_sd, 1))
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("effects", 0, pm.HalfNormal("scale", 2), shape=len(y)), 1, observed=y)
    assert not search_modes(LogDensity(model), np.random.default_rng(0)).dominant_mode.is_local_maximum
    fit = ppl.fit(model, seed=1)
    assert fit.verdict.ok
    assert any("non-centred" in note for note in fit.notes) != is_centred

    grid = np.linspace(0, 4, 2000)
    weights = special.softmax(stats.norm.logpdf(y[:, None], scale=np.hypot(grid, 1)).sum(axis=0) - grid**2 / 8)
    assert_mean(get_draws(fit, "scale"), weights @ grid, np.sqrt(np.cov(grid, aweights=weights, ddof=0)))


def test_scale_parameters_exclude_locations_and_higher_levels():
    with pm.Model() as model:
        location, log_scale = pm.Normal("location", shape=3), pm.Normal("log_scale", pm.Normal("typical_log_scale"))
        pm.Normal("effects", location, pt.exp(log_scale) * pt.ones(location.shape))
    assert find_scale_parameters(model, build_noncentred_model(model)[1]) == {"log_scale"}


@pytest.mark.slow
def test_random_walk_that_the_data_determine_stays_centred():
    rng, times = np.random.default_rng(5), np.arange(200)
    y = np.cumsum(rng.normal(0, 0.5, 200)) + rng.normal(0, 0.5, 200)
    with pm.Model() as model:
        step_sd, noise_sd = pm.HalfNormal("step_sd"), pm.HalfNormal("noise_sd")
        level = pm.GaussianRandomWalk("level", 0, step_sd, init_dist=pm.Normal.dist(0, 5), shape=200)
        pm.Normal("y", level, noise_sd, observed=y)
    fit = ppl.fit(model, seed=1)
    assert not any("non-centred" in note for note in fit.notes)

    grid, log_densities = np.linspace(0.02, 1.2, 60), []
    for sd in grid:
        eigenvalues, eigenvectors = np.linalg.eigh(25 + sd**2 * np.minimum.outer(times, times))
        terms = stats.norm.logpdf(y @ eigenvectors, scale=np.sqrt(eigenvalues + grid[:, None] ** 2))
        log_densities.append(terms.sum(axis=1) - (sd**2 + grid**2) / 2)
    for name, axis in (("step_sd", 1), ("noise_sd", 0)):
        weights = special.softmax(log_densities).sum(axis=axis)
        assert_mean(get_draws(fit, name), weights @ grid, np.sqrt(np.cov(grid, aweights=weights, ddof=0)))


@pytest.mark.parametrize(("last_ess", "expected_index"), [(200, 1), (20, 0)])
def test_later_run_wins_a_tie_unless_it_mixes_much_worse(last_ess, expected_index):
    results = [InferenceResult("nuts", {}, ppl.Verdict(["A failure."], {"ess_bulk": ess})) for ess in (300, last_ess)]
    assert select_result(iter(results)) is results[expected_index]


@pytest.mark.parametrize(
    "add_variable",
    [
        lambda m, s: pm.Normal("x", m, s, shape=3),
        lambda m, s: pm.StudentT("x", 5, mu=m, sigma=s, shape=3),
        lambda m, s: pm.Laplace("x", m, s, shape=3),
        lambda m, s: pm.Gumbel("x", m, s, shape=3),
        lambda m, s: pm.Cauchy("x", m, s, shape=3),
        lambda m, s: pm.LogNormal("x", m, s, shape=3),
        lambda m, s: pm.HalfNormal("x", s, shape=3),
        lambda m, s: pm.ZeroSumNormal("x", s, shape=(2, 3)),
        lambda m, s: pm.MvNormal("x", m + pt.zeros(2), s * np.array([[1, 0.8], [0.8, 1]]), shape=(3, 2)),
        lambda m, s: pm.GaussianRandomWalk("x", m, s, init_dist=pm.Normal.dist(3, 2), shape=4),
    ],
)
def test_noncentred_variable_has_the_same_distribution(add_variable):
    with pm.Model() as model:
        add_variable(pm.Normal("m", 1, 0.1), pm.Uniform("s", 2, 2.5))
    rewritten, names = build_noncentred_model(model)
    assert names == ["x"]
    assert "x" not in [rv.name for rv in rewritten.free_RVs]
    expected, actual = (
        pm.draw(m["x"], 1000, random_seed=seed, mode="FAST_COMPILE").reshape(1000, -1)
        for seed, m in enumerate((model, rewritten))
    )
    for weights in ([1, 0], [1, -1], [-1, 2]):
        assert stats.ks_2samp(expected[:, -2:] @ weights, actual[:, -2:] @ weights).pvalue > 1e-4


def test_constrained_and_top_level_variables_stay_centred():
    with pm.Model() as model:
        scale = pm.HalfNormal("scale")
        pm.Normal("sorted", 0, scale, shape=2, transform=pm.distributions.transforms.ordered, initval=[0, 1])
        pm.Normal("shifted", scale, 1)
    assert build_noncentred_model(model) == (model, [])


def test_separated_modes_get_their_weights():
    """The narrow mode is skewed, and the Laplace estimate of its weight is too low."""
    with pm.Model() as model:
        x = pm.Normal("x", 0, 10, shape=3)
        heavy = pm.logp(pm.StudentT.dist(3, mu=8, sigma=0.1), x).sum()
        pm.Potential("p", pt.logaddexp(np.log(0.75) + heavy, np.log(0.25) + pm.logp(pm.Normal.dist(-8, 1), x).sum()))
    grid = np.linspace(-40, 40, 80_001)
    masses = [
        w * (d.pdf(grid) @ stats.norm.pdf(grid, 0, 10)) ** 3
        for w, d in ((0.75, stats.t(3, 8, 0.1)), (0.25, stats.norm(-8)))
    ]
    fit, weight = ppl.fit(model, seed=1), masses[0] / sum(masses)
    assert fit.method == "smc"
    assert "2 modes" in fit.notes[0]
    assert_mean(
        get_draws(fit, "x").mean(axis=1) > 0,
        weight,
        np.sqrt(weight * (1 - weight)),
        fit.verdict.measures["population_ess"],
    )


@pytest.mark.slow
def test_too_many_modes_are_not_ok():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, 3, shape=9) ** 2, 0.3, observed=np.full(9, 9.0))
    with pytest.warns(ppl.VerdictWarning, match="still finding new"):
        ppl.fit(model, seed=1)


@pytest.mark.slow
def test_change_point_matches_its_exact_posterior():
    counts = np.random.default_rng(1).poisson(np.where(np.arange(40) < 15, 4, 2))
    with pm.Model() as model:
        switch = pm.DiscreteUniform("switch", 0, 40)
        rates = pm.Gamma("rates", 2, 0.5, shape=2)
        pm.Poisson("y", pm.math.switch(np.arange(40) < switch, rates[0], rates[1]), observed=counts)
    fit, lengths = ppl.fit(model, seed=1), np.arange(41)
    totals = np.append(0, counts.cumsum())
    shapes, rates = 2 + np.array([totals, totals[-1] - totals]), 0.5 + np.array([lengths, 40 - lengths])
    probabilities = special.softmax((special.gammaln(shapes) - shapes * np.log(rates)).sum(axis=0))
    assert "marginalised 'switch'" in fit.notes[0]
    ess = min(fit.verdict.measures["ess_bulk"], fit.verdict.measures["ess_tail"])
    for limit in (10, 14, 15, 20):
        expected = probabilities[: limit + 1].sum()
        assert_mean(get_draws(fit, "switch") <= limit, expected, np.sqrt(expected * (1 - expected)), ess)
    early = get_draws(fit, "rates")[:, 0]
    assert_mean(early, probabilities @ (shapes[0] / rates[0]), early.std(), ess)


def test_discrete_model_is_enumerated_exactly():
    """Each group's indicator has two rows, and all of them depend on one shared variable."""
    groups, y = np.array([2, 0, 1, 1, 2, 0]), np.array([0.2, 1.9, 0.8, 1.1, -0.4, 2.5])
    with pm.Model() as model:
        size = pm.Binomial("size", 3, 0.5)
        pm.Normal("y", size * pm.Bernoulli("z", 0.3, shape=3)[groups], 1, observed=y)
    assert set(marginalise_model(model, RNG).owners) == {1, 2}
    states = np.array(list(np.ndindex(4, 2, 2, 2)))
    log_weights = stats.binom.logpmf(states[:, 0], 3, 0.5) + stats.bernoulli.logpmf(states[:, 1:], 0.3).sum(axis=1)
    weights = special.softmax(log_weights + stats.norm.logpdf(y, states[:, :1] * states[:, 1:][:, groups]).sum(axis=1))
    fit = ppl.fit(model, seed=1)
    draws = np.column_stack([get_draws(fit, "size"), get_draws(fit, "z")])
    for compute in (lambda s: s[:, 0], lambda s: s[:, 1], lambda s: s[:, 0] * s[:, 2], lambda s: s[:, 3]):
        mean = weights @ compute(states)
        assert_mean(compute(draws), mean, np.sqrt(weights @ np.square(compute(states) - mean)), 4000)


@pytest.mark.parametrize(("size", "is_enumerated"), [(4, True), (40, False)])
@pytest.mark.parametrize("combine", [pt.sum, pt.max, lambda z: z[1:] * z[:-1]])
def test_dependent_entries_are_never_summed_separately(combine, size, is_enumerated):
    with pm.Model() as model:
        mean = pm.Normal("a") * combine(pm.Bernoulli("z", 0.5, shape=size))
        pm.Normal("y", mean, 1, observed=np.ones(size - 1))
    marginalised = marginalise_model(model, RNG)
    assert (marginalised is not None) == is_enumerated
    assert not is_enumerated or (marginalised.joint.count, marginalised.owners) == (16, {})


@pytest.mark.slow
def test_unbounded_count_is_sampled():
    with pm.Model() as model:
        pm.Binomial("y", pm.Poisson("n", 12), 0.4, observed=7)
    fit = ppl.fit(model, seed=1)
    assert fit.method == "compound_mcmc"
    assert_mean(get_draws(fit, "n"), 7 + 12 * 0.6, np.sqrt(12 * 0.6))
    with pytest.raises(ValueError, match=r'discrete free variables \(n\).*"auto"'):
        ppl.fit(model, "nuts")
