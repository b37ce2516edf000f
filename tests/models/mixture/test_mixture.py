import json
from functools import cache
from itertools import permutations

import arviz as az
import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.stats import kstest, multivariate_normal, norm
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

import ppl_models as ppl
from ppl_models.core.factory_model import get_family
from ppl_models.inference.model_density import build_log_density
from ppl_models.models.mixture.transforms import to_log_weights, to_simplex_logits
from ppl_models.reference.mixture import Components, ConjugateMixturePrior, em
from ppl_models.reference.mixture_enumeration import enumerate_assignments

rng = np.random.default_rng(0)
TWO_CLUSTERS = pd.DataFrame(
    rng.normal(0, 0.5, (100, 2)) + np.repeat([[0, -5], [0, 5]], [30, 70], axis=0), columns=["a", "b"]
)
TWELVE_ROWS = rng.normal(0, 1, (12, 2)) + np.repeat([[0, 0], [4, 3]], [5, 7], axis=0)
IRIS, SPECIES = load_iris(return_X_y=True)
COVARIANCE_KINDS = ["full", "diagonal", "spherical"]
ignore_verdict = pytest.mark.filterwarnings("ignore::ppl_models.VerdictWarning")


@cache
def fit_two_clusters():
    return ppl.fit(ppl.gaussian_mixture(TWO_CLUSTERS, 2), seed=1)


def get_component_draws(fit):
    arrays = (fit.idata["posterior"][name].to_numpy() for name in ("weights", "means", "covariances"))
    return [array.reshape(-1, *array.shape[2:]) for array in arrays]


def get_conjugate_prior(model):
    return get_family(model)[0].graph.pilot.shared_conjugate_prior


def assert_mean_matches(values, expected):
    """The tolerance is five Monte Carlo standard errors. The first axis of `values` concatenates 4 chains."""
    chains = az.convert_to_dataset(values.reshape(4, len(values) // 4, -1))
    error = next(iter(az.mcse(chains).data_vars.values())).to_numpy()
    assert (np.abs(values.mean(axis=0) - expected).ravel() < 5 * error).all()


def test_relabelling_inverts_every_permutation_and_preserves_density():
    density = build_log_density(ppl.gaussian_mixture(IRIS, 3))
    point = density.initial_point + density.step_scale * np.random.default_rng(0).normal(0, 0.3, density.size)
    logits, shapes, means = np.split(point, [2, 32])
    permuted_points = np.array(
        [
            [
                *to_simplex_logits(to_log_weights(logits)[order]),
                *shapes.reshape(3, -1)[order].flat,
                *means.reshape(3, -1)[order].flat,
            ]
            for order in map(list, permutations(range(3)))
        ]
    )
    np.testing.assert_allclose(density(permuted_points)[0], density(point[None])[0][0], rtol=1e-12)
    np.testing.assert_allclose(density.relabel_points(permuted_points), [point] * 6, atol=1e-12)


def test_concentric_components_are_identified_by_variance():
    values = np.random.default_rng(0).normal(size=(600, 2)) * np.repeat([0.1, 5], 300)[:, None]
    variances = get_component_draws(ppl.fit(ppl.gaussian_mixture(values, 2), seed=1))[2][:, :, 0, 0].mean(axis=0)
    np.testing.assert_allclose(np.sort(variances), [0.01, 25], rtol=0.5)


@ignore_verdict
@pytest.mark.parametrize("kind", COVARIANCE_KINDS)
@pytest.mark.slow
def test_nuts_matches_enumeration_of_all_assignments(kind):
    model = ppl.gaussian_mixture(TWELVE_ROWS, 2, covariance=kind, weight_prior=4)
    exact = enumerate_assignments(TWELVE_ROWS, 2, get_conjugate_prior(model), 4)
    fit = ppl.fit(model, "nuts", draws=2500, seed=1)
    weights, means, _ = get_component_draws(fit)
    assert_mean_matches(np.einsum("sk,skd->sd", weights, means), exact.compute_mixture_mean())
    memberships = fit.predict().draws()
    pairs = np.triu_indices(12, 1)
    coclustered_counts = (memberships @ memberships.mT)[:, *pairs].sum(axis=1)
    assert_mean_matches(coclustered_counts, exact.compute_coclustering_matrix()[pairs].sum())
    densities = np.exp(fit.family.compute_log_likelihood(fit._result.draws, slice(None)))
    assert_mean_matches(densities, [exact.compute_predictive_density(point) for point in TWELVE_ROWS])


@ignore_verdict  # the ELBO is a lower bound even if the posterior from 12 rows is far from Gaussian
def test_evidence_includes_both_label_permutations():
    points = np.concatenate([TWO_CLUSTERS[:6], TWO_CLUSTERS[-6:]])
    model = ppl.gaussian_mixture(points, 2, covariance="spherical")
    exact = enumerate_assignments(points, 2, get_conjugate_prior(model), 1).log_evidence
    elbo = ppl.fit(model, "fullrank_advi", seed=1).log_evidence
    assert exact - np.log(2) < elbo < exact


@pytest.mark.parametrize("kind", COVARIANCE_KINDS)
def test_map_matches_em_under_same_prior(kind):
    model = ppl.gaussian_mixture(IRIS, 2, covariance=kind)
    map_values = [values[0] for values in get_component_draws(ppl.fit(model, "map", seed=1))]
    start = Components(np.full(2, 0.5), IRIS[[0, 100]], np.array([np.eye(4)] * 2))
    prior, resolution = ConjugateMixturePrior(tuple(get_family(model)[0].graph.pilot.conjugate_priors)), np.full(4, 0.1)
    em_components = em(IRIS, start, prior, resolution=resolution, tolerance=1e-14).components
    for actual, expected in zip(map_values, vars(em_components).values(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_single_component_matches_conjugate_posterior():
    model = ppl.gaussian_mixture(TWELVE_ROWS, 1)
    posterior, (_, means, covariances) = (
        get_conjugate_prior(model).given(TWELVE_ROWS),
        get_component_draws(ppl.fit(model, seed=1)),
    )
    assert_mean_matches(means[:, 0], posterior.mean)
    assert_mean_matches(covariances[:, 0], posterior.scatter / (posterior.degrees - 3))


@pytest.mark.slow
def test_iris_clusters_match_species():
    fit = ppl.fit(ppl.gaussian_mixture(IRIS, 3), seed=1)
    assert adjusted_rand_score(SPECIES, fit.predict().labels) > 0.85


@pytest.mark.parametrize(("name", "component_count"), [("faithful", 2), ("galaxies", 3)])
def test_classic_data_sets_converge_and_pass_checks(data_directory, name, component_count):
    fit = ppl.fit(ppl.gaussian_mixture(pd.read_csv(data_directory / name / "data.csv"), component_count), seed=1)
    assert fit.summary()["r_hat"].max() < 1.01
    assert fit.check().ok


@pytest.mark.slow
def test_posterior_matches_stan_reference(data_directory):
    directory = data_directory / "posteriordb" / "low_dim_gauss_mix-low_dim_gauss_mix"
    priors = {
        "weight_prior": pm.Beta.dist(5, 5),
        "mean_prior": pm.Normal.dist(0, 2),
        "scale_prior": pm.HalfNormal.dist(2),
    }
    fit = ppl.fit(ppl.gaussian_mixture(pd.read_csv(directory / "data.csv"), 2, **priors), draws=2500, seed=1)
    actual = fit.summary(["means", "scales", "weights"])[["mean", "sd"]].to_numpy()[:5]
    reference = json.loads((directory / "reference.json").read_text())["parameters"]
    stan = np.array([[entry["mean"], entry["sd"]] for entry in reference.values()])
    assert np.abs((actual - stan) / stan[:, 1:]).max() < 5 * np.sqrt(2 / 10_000)


@pytest.mark.parametrize("method", ["nuts", "laplace", "map"])
def test_modes_not_related_by_label_permutation_are_reported(method):
    cluster = np.random.default_rng(0).normal(0, 0.3, 60)
    values = np.concatenate(
        [cluster - 5, cluster + 5, -cluster - 5, 5 - cluster, cluster, -cluster]
    )  # any two clusters can merge
    with pytest.warns(ppl.VerdictWarning, match=r"at least \d modes"):
        ppl.fit(ppl.gaussian_mixture(values, 2), method, seed=1)


def test_empty_component_is_reported():
    with pytest.warns(ppl.VerdictWarning, match="holds no rows in 100% of the draws"):
        ppl.fit(ppl.gaussian_mixture(TWO_CLUSTERS, 4, scale_prior=0.7), "map", seed=1)


def test_memberships_and_density_match_average_over_draws():
    fit, new = (
        ppl.fit(ppl.gaussian_mixture(TWO_CLUSTERS, 2), draws=300, seed=1),
        np.array([[0, -5], [0.4, 0.1], [1, 6]]),
    )
    joint = np.array(
        [
            [w * multivariate_normal.pdf(new, m, c) for w, m, c in zip(*draw, strict=True)]
            for draw in zip(*get_component_draws(fit), strict=True)
        ]
    )
    prediction = fit.predict(pd.DataFrame(new[:, ::-1], columns=["b", "a"]))
    np.testing.assert_allclose(prediction.density, joint.sum(axis=1).mean(axis=0), rtol=1e-9)
    np.testing.assert_allclose(prediction.proba, (joint / joint.sum(axis=1, keepdims=True)).mean(axis=0).T, atol=1e-12)
    np.testing.assert_allclose(prediction.draws().mean(axis=0), prediction.proba)
    assert np.isfinite(fit.predict([[1e200, 0]]).table).all(axis=None)


def test_generated_and_replicated_rows_follow_predictive_distribution():
    fit = fit_two_clusters()
    weights, means, covariances = (values[::10] for values in get_component_draws(fit))

    def compute_cdf(x):
        return (weights * norm.cdf(x[:, None, None], means[..., 1], covariances[..., 1, 1] ** 0.5)).sum(2).mean(1)

    generated = fit.predict().generate(2000, seed=0)
    assert kstest(generated["b"], compute_cdf).pvalue > 1e-3
    np.testing.assert_array_equal(fit.predict(generated).labels, generated.index)
    replicates = fit.add_groups("posterior_predictive")["posterior_predictive"]["x"]
    assert kstest(replicates.sel(feature="b", obs=0).to_numpy().ravel(), compute_cdf).pvalue > 1e-3


def test_loo_has_one_term_per_row_and_check_detects_missing_component():
    assert fit_two_clusters().loo().elpd_i.shape == (100,)
    assert fit_two_clusters().check().ok
    assert not ppl.fit(ppl.gaussian_mixture(TWO_CLUSTERS, 1), seed=1).check().ok


def test_results_are_equivariant_to_units_and_origin():
    factor, origin = np.array([1e-6, 1e4]), np.array([0, 1.7e9])
    original, rescaled = (
        ppl.fit(ppl.gaussian_mixture(x, 2), "map", seed=1) for x in (TWO_CLUSTERS, TWO_CLUSTERS * factor + origin)
    )
    np.testing.assert_allclose(
        (get_component_draws(rescaled)[1] - origin) / factor, get_component_draws(original)[1], atol=1e-5
    )
    np.testing.assert_allclose(rescaled.predict().log_density + np.log(1e-2), original.predict().log_density, atol=1e-4)


@ignore_verdict
@pytest.mark.parametrize(
    "values", [[0, 0, 0, 1, 1, 1], [0] * 30 + list(np.linspace(2, 9, 30)), np.outer(TWELVE_ROWS[:6, 0], [1, 2])]
)
def test_ties_and_collinear_columns_do_not_collapse_component(values):
    covariances = get_component_draws(ppl.fit(ppl.gaussian_mixture(values, 2), "map", seed=1))[2]
    assert np.linalg.eigvalsh(covariances).min() > 1e-5 * np.var(values)


@pytest.mark.parametrize("extra_column", [TWO_CLUSTERS["b"] * 1.8 + 32, TWO_CLUSTERS.sum(axis=1).astype("float32")])
def test_full_covariance_rejects_linearly_dependent_column(extra_column):
    with pytest.raises(ValueError, match="'c' is a linear function"):
        ppl.gaussian_mixture(TWO_CLUSTERS.assign(c=extra_column), 2)
    ppl.gaussian_mixture(TWO_CLUSTERS.assign(c=extra_column), 2, covariance="diagonal")


def test_nearly_duplicate_column_does_not_merge_clusters():
    rng, groups = np.random.default_rng(0), np.repeat([0, 1], [100, 170])
    minutes = rng.normal(55 + 25 * groups, 6).round()
    fit = ppl.fit(ppl.gaussian_mixture(np.column_stack([minutes, minutes / 60 + rng.normal(0, 1e-4, 270)]), 2), seed=1)
    assert (fit.predict().labels == groups).mean() > 0.95  # the Bayes error rate is 2%


def test_mean_prior_does_not_inflate_variance_of_small_distant_cluster():
    values = np.random.default_rng(0).normal(np.repeat([0, 50], [1000, 10]))
    variances = get_component_draws(ppl.fit(ppl.gaussian_mixture(values, 2), seed=1))[2][:, 1, 0, 0]
    assert variances.mean() == pytest.approx(values[1000:].var(ddof=1), abs=0.25)  # prior weight: 3 rows of 13


@pytest.mark.parametrize(
    ("sizes", "centres", "sds", "column_count"),
    [
        ([500, 20], [0, 5], [1, 0.01], 1),
        ([20_000, 20], [0, 30], [1, 0.01], 1),  # too few rows to appear in a subsample
        ([300, 60], [0, 0.5], [1, 0.01], 1),  # nested clusters
        ([60, 60, 60], [0, 3, 200], [0.01, 0.5, 30], 2),  # k-means would split the widest
    ],
)
def test_low_variance_cluster_sd_is_recovered(sizes, centres, sds, column_count):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    values = (
        np.random.default_rng(0).normal(np.take(centres, groups), np.take(sds, groups), (column_count, len(groups))).T
    )
    fit = ppl.fit(ppl.gaussian_mixture(values, len(sizes)), draws=500, seed=1)
    sd_draws = np.sqrt(get_component_draws(fit)[2][:, :, 0, 0])
    sd_draws = sd_draws[:, sd_draws.mean(axis=0).argsort()]
    assert (np.abs(sd_draws.mean(axis=0) - np.sort(sds)) < 3 * sd_draws.std(axis=0)).all()


def test_near_collinearity_within_one_cluster_is_recovered():
    rng, groups = np.random.default_rng(0), np.arange(200) % 2
    values = rng.normal(5 * groups, size=(3, 200)).T
    values[1::2, 1] = values[1::2, 0] + rng.normal(0, 1e-3, 100)
    difference_sds = np.sqrt(
        np.array([1, -1, 0]) @ get_component_draws(ppl.fit(ppl.gaussian_mixture(values, 2), seed=1))[2] @ [1, -1, 0]
    )
    assert (np.abs(difference_sds.mean(axis=0) - [np.sqrt(2), 1e-3]) < 3 * difference_sds.std(axis=0)).all()


def test_component_variance_far_above_sample_variance_fails_diagnostics():
    weights, means, covariances = get_component_draws(fit_two_clusters())
    (failure,) = fit_two_clusters().family.get_diagnostic_failures(
        {"weights": weights, "means": means, "covariances": 9 * covariances}
    )
    assert "scale_prior" in failure


@pytest.mark.parametrize("seed", range(3))
def test_components_split_on_binary_column_have_stable_labels(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(np.repeat([[2, 55], [4.3, 80]], [100, 170], axis=0), [0.35, 6])
    binary_column = rng.integers(2, size=270)
    with pytest.warns(ppl.VerdictWarning, match="Tied values in 'x2'"):
        fit = ppl.fit(
            ppl.gaussian_mixture(np.column_stack([values, binary_column]), 2, resolution=0), draws=500, seed=1
        )
    assert len(fit.verdict.reasons) == 1
    assert adjusted_rand_score(binary_column, fit.predict().labels) == 1
    np.testing.assert_allclose(np.sort(get_component_draws(fit)[1][:, :, 2].mean(axis=0)), [0, 1], atol=0.01)


def test_unresolved_label_switching_is_reported():
    weights, means, covariances = get_component_draws(fit_two_clusters())
    swapped = np.concatenate([means[:2000], means[2000:, ::-1]])
    (failure,) = fit_two_clusters().family.get_diagnostic_failures(
        {"weights": weights, "means": swapped, "covariances": covariances}
    )
    assert "different clusters in different draws" in failure


@pytest.mark.slow
def test_numeric_scale_prior_fixes_sd():
    fit = ppl.fit(ppl.gaussian_mixture(TWO_CLUSTERS, 2, scale_prior=0.5), seed=1)
    assert (get_component_draws(fit)[2] == 0.25 * np.eye(2)).all()
    np.testing.assert_allclose(
        np.sort(get_component_draws(fit)[1][:, :, 0].std(axis=0)), 0.5 / np.sqrt([70, 30]), rtol=0.15
    )


def test_compiled_density_is_shared_across_sizes_and_covariance_kinds():
    sizes = [(TWO_CLUSTERS, 2, "full"), (IRIS, 3, "diagonal"), (IRIS[:, 0], 1, "full"), (IRIS, 4, "spherical")]
    assert (
        len(
            {
                build_log_density(ppl.gaussian_mixture(x, k, covariance=kind)).compiled_density.graph_function
                for x, k, kind in sizes
            }
        )
        == 1
    )


def test_seed_reproduces_fit_after_pickling():
    refit = ppl.fit(cloudpickle.loads(cloudpickle.dumps(fit_two_clusters().model)), seed=1)
    np.testing.assert_array_equal(get_component_draws(refit)[1], get_component_draws(fit_two_clusters())[1])


@pytest.mark.parametrize("kind", COVARIANCE_KINDS)
def test_prior_draws_have_expected_precision(kind):
    model = ppl.gaussian_mixture(TWO_CLUSTERS, 2, covariance=kind)
    draws, prior = pm.draw(model["covariances"], 1000, random_seed=0, mode="FAST_COMPILE"), get_conjugate_prior(model)
    assert_mean_matches(
        np.linalg.inv(draws[:, 0]).diagonal(axis1=1, axis2=2), prior.degrees * np.linalg.inv(prior.scatter).diagonal()
    )
    assert ppl.fit(model, "map", seed=1).check(prior=True).table["replicated"].notna().all()


@pytest.mark.parametrize("column_count", [1, 2, 4])
def test_plot_legend_lists_each_component(column_count):
    figure = ppl.fit(ppl.gaussian_mixture(IRIS[:, -column_count:], 2), seed=1).plot()
    assert {"Component 0", "Component 1"} <= {text.get_text() for text in figure.legends[0].texts}


@pytest.mark.slow
def test_choose_components_recovers_component_count():
    choice = ppl.choose_components(TWO_CLUSTERS, 3, draws=300, seed=1)
    assert choice.best == 2
    assert choice.table["chosen"].tolist() == [False, True, False]
    assert choice.table["elpd"][2] == pytest.approx(choice.fit.loo().elpd)
    assert choice.plot().axes[0].get_xlabel() == "Components"


@pytest.mark.parametrize(
    ("values", "component_count", "settings", "message"),
    [
        ([0, 0, 0, 1, 1, 1], 3, {}, "only 2 distinct points"),
        (TWO_CLUSTERS, 0, {}, "`components` is 0"),
        (TWO_CLUSTERS, 2, {"covariance": "tied"}, "`covariance` is 'tied'"),
        (TWO_CLUSTERS.assign(c=3.0), 2, {}, "'c' has the same value in every row"),
        (TWO_CLUSTERS.mask(TWO_CLUSTERS > 6), 2, {}, "'b' is empty in"),
        (TWO_CLUSTERS, 2, {"resolution": -1}, "`resolution` is -1"),
        (TWO_CLUSTERS, 2, {"resolution": [1, 1, 1]}, "each of the 2 columns"),
        (TWO_CLUSTERS, 2, {"weight_prior": 0}, "finite and positive"),
        (TWO_CLUSTERS, 2, {"weight_prior": [1, 2]}, "must be symmetric"),
        (TWO_CLUSTERS, 3, {"weight_prior": pm.Beta.dist(5, 5)}, "2 entries, for 3 components"),
        (TWO_CLUSTERS, 2, {"mean_prior": 0}, "not a PyMC distribution"),
        (TWO_CLUSTERS, 2, {"mean_prior": pm.Flat.dist()}, "improper"),
        (TWO_CLUSTERS, 2, {"mean_prior": pm.Normal.dist([0, 0, 0], 1)}, "each of the 2 columns"),
        (TWO_CLUSTERS, 2, {"scale_prior": pm.Normal.dist()}, "allows negative values"),
        (rng.normal(size=(5, 200)), 2, {}, "Reduce the columns"),
    ],
)
def test_invalid_input_raises_with_cause(values, component_count, settings, message):
    with pytest.raises(ValueError, match=message):
        ppl.gaussian_mixture(values, component_count, **settings)


@pytest.mark.slow
def test_pymc_samplers_work_on_model():
    with ppl.gaussian_mixture(TWO_CLUSTERS, 2):
        idata = pm.sample(300, chains=1, random_seed=1, quiet=True)
        assert pm.sample_posterior_predictive(idata, progressbar=False)["posterior_predictive"]["x"].shape[2:] == (
            100,
            2,
        )
        assert pm.sample_prior_predictive(5)["prior_predictive"]["x"].shape[2:] == (100, 2)
    centres = np.sort(idata["posterior"]["means"].sel(feature="b").to_numpy()[0], axis=1).mean(axis=0)
    np.testing.assert_allclose(centres, [TWO_CLUSTERS["b"][:30].mean(), TWO_CLUSTERS["b"][30:].mean()], atol=0.05)
