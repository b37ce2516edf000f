"""The likelihoods of `build_regression` that no other workload covers, its wrappers, and its aggregation of rows.

Each library has its own weak default priors here, so the means have a wider tolerance.
"""

from functools import partial
from io import StringIO

import numpy as np
from scipy.special import expit, ndtr

import ppl_models as ppl
from benchmarks import likelihood_models as peer_models
from benchmarks import standard_rows
from benchmarks.data_and_profiling import load_dataset, simulate_correlated_columns, time_call
from benchmarks.implementations import BAMBI, LOW_RANK_NUTPIE, PM_SAMPLE, build_our_implementation, limit_draws
from benchmarks.r_peers import build_mcmcpack_peer, build_rstanarm_peers
from benchmarks.spec import BenchmarkProblem, CustomBenchmark, PosteriorBenchmark, WorkflowBenchmark

SPEEDUP_TARGET, SPEEDUP_GOAL = 5, 15
TOLERANCES = {"draws": 0.25}
CENSORING_TIME = peer_models.CENSORING_TIME


def simulate_data(sample_outcomes, row_count, rng):
    """Return X, the outcomes, and a column of trial counts that only some of the models use."""
    X, trials = simulate_correlated_columns(row_count, 8, rng), rng.integers(2, 20, row_count)
    return X, sample_outcomes(rng, 0.5 + X @ rng.normal(0, 0.15, 8), trials), trials


def build_our_model(X, y, n, **options):
    import pandas as pd

    frame = pd.DataFrame(X).add_prefix("w_")
    if "noise_sd" in options:
        return ppl.build_regression(f"y ~ {' + '.join(frame)}", frame.assign(y=y, n=n), **options)
    columns = {"n": n} if "n" in options.values() else {}
    columns |= {"is_censored": y >= CENSORING_TIME} if "censored" in options else {}
    return ppl.build_regression(frame.assign(**columns), y, **options)


def build_problem(title, sample_outcomes, observe, other_variables=(), **options):
    return BenchmarkProblem(
        title=f"{title}, 1,000 x 8",
        row_count=1000,
        data_generator=partial(simulate_data, sample_outcomes),
        variables=("w", "cutpoints") if title == "Ordinal" else ("intercept", "w", *other_variables),
        our_builder=partial(build_our_model, **options),
        pymc_builder=partial(peer_models.build_model, observe),
        reference_settings=("auto", 10_000),
        tolerances=TOLERANCES,
    )


def sample_beta(rng, eta, _):
    return rng.beta(8 * expit(eta), 8 * expit(-eta))


def sample_negative_binomial(rng, eta, _):
    return rng.poisson(rng.gamma(2, np.exp(eta) / 2))


def load_roaches(row_count, _):
    table = load_dataset("roaches/data.csv")[:row_count]
    X = np.column_stack([table.roach1 / 100, table.treatment, table.senior])
    return X, table.y.to_numpy(), table.exposure2.to_numpy()


def check_repeated_rows(likelihood, settings):
    import pandas as pd

    rng, row_count = settings.create_rng(), settings.adjust_size(1_000_000)
    arms = rng.integers(3, size=row_count)
    outcomes = {
        "bernoulli": rng.binomial(1, 0.1 + 0.01 * arms),
        "negative_binomial": rng.negative_binomial(2, 0.5 + 0.01 * arms),
    }
    text = pd.DataFrame({"y": outcomes[likelihood], "arm": np.array(["control", "low", "high"])[arms]}).to_csv(
        index=False
    )
    read_seconds, _, frame = time_call(lambda: pd.read_csv(StringIO(text)))

    def fit_rows(rows):
        return ppl.fit(ppl.build_regression("y ~ arm", rows, likelihood=likelihood), seed=1, progress=False)

    fit_rows(frame[:1000])
    seconds, _, fit = time_call(partial(fit_rows, frame), 3)
    description = f"{row_count:,} rows in {seconds:.2f} s, {seconds / read_seconds:.1f}x `pandas.read_csv`"
    return description, fit.verdict.ok and seconds < 3 * read_seconds


ROACHES_PROBLEM = BenchmarkProblem(
    title="Roaches, negative binomial",
    row_count=262,
    data_generator=load_roaches,
    variables=("intercept", "w", "shape"),
    our_builder=partial(build_our_model, likelihood="negative_binomial", exposure="n"),
    pymc_builder=partial(peer_models.build_model, peer_models.observe_negative_binomial_rate),
    bambi_builder=peer_models.build_bambi_negative_binomial_rate,
    reference_settings=("nuts", 10_000),
    tolerances=TOLERANCES,
    has_real_data=True,
)
GAMMA_PROBLEM = build_problem(
    "Gamma", lambda rng, eta, _: rng.gamma(3, np.exp(eta) / 3), peer_models.observe_gamma, ["shape"], likelihood="gamma"
)
OTHER_PEERS = {
    ROACHES_PROBLEM: (BAMBI, *build_rstanarm_peers("family = neg_binomial_2, offset = log(frame$n)")),
    GAMMA_PROBLEM: build_rstanarm_peers('family = Gamma("log")'),
    build_problem(
        "Lognormal",
        lambda rng, eta, _: rng.lognormal(eta, 0.5),
        peer_models.observe_lognormal,
        ["noise_sd"],
        likelihood="lognormal",
    ): (build_mcmcpack_peer("MCMCregress", formula="update(model, log(y) ~ .)"),),
    build_problem(
        "Censored Weibull",
        lambda rng, eta, _: np.minimum(np.exp(eta) * rng.weibull(1.5, len(eta)), CENSORING_TIME),
        peer_models.observe_censored_weibull,
        ["shape"],
        likelihood="weibull",
        censored="is_censored",
    ): (PM_SAMPLE,),
    build_problem("Beta", sample_beta, peer_models.observe_beta, ["precision"], likelihood="beta"): (),
    build_problem(
        "Beta-binomial",
        lambda rng, eta, n: rng.binomial(n, sample_beta(rng, eta, n)),
        peer_models.observe_beta_binomial,
        ["precision"],
        likelihood="beta_binomial",
        trials="n",
    ): (),
    build_problem(
        "Binomial",
        lambda rng, eta, n: rng.binomial(n, expit(eta)),
        peer_models.observe_binomial,
        likelihood="binomial",
        trials="n",
    ): build_rstanarm_peers("family = binomial", formula="update(model, cbind(y, n - y) ~ .)"),
    build_problem(
        "Probit",
        lambda rng, eta, _: rng.binomial(1, ndtr(eta)),
        peer_models.observe_probit,
        likelihood="bernoulli",
        link="probit",
    ): (build_mcmcpack_peer("MCMCprobit"),),
    build_problem(
        "Categorical",
        lambda rng, eta, _: (eta[:, None] * [0, 1, -1] + rng.gumbel(size=(len(eta), 3))).argmax(axis=1),
        peer_models.observe_categorical,
        likelihood="categorical",
    ): (),
    build_problem(
        "Ordinal",
        lambda rng, eta, _: np.digitize(rng.logistic(eta), [-0.5, 0.5, 1.5]),
        peer_models.observe_ordinal,
        likelihood="ordinal",
    ): limit_draws(
        250, *build_rstanarm_peers('prior = R2(0.2, "mean")', "stan_polr", "update(model, factor(y) ~ .)", has_qr=False)
    ),
    build_problem(
        "Negative binomial",
        sample_negative_binomial,
        peer_models.observe_negative_binomial,
        ["shape"],
        likelihood="negative_binomial",
    ): build_rstanarm_peers("family = neg_binomial_2"),
    build_problem(
        "Zero-inflated Poisson",
        lambda rng, eta, _: rng.poisson(np.exp(eta)) * (rng.random(len(eta)) > 0.3),
        peer_models.observe_zero_inflated_poisson,
        ["zero_probability_intercept"],
        likelihood="poisson",
        zero_probability="~ 1",
    ): (),
    build_problem(
        "Modelled noise",
        lambda rng, eta, n: rng.normal(eta, np.exp(0.1 * n - 1)),
        peer_models.observe_modelled_noise,
        ["noise_sd_intercept", "noise_sd_w"],
        likelihood="normal",
        noise_sd="~ n",
    ): (),
}

ROWS = [
    *(
        PosteriorBenchmark(
            problem, build_our_implementation("auto"), (LOW_RANK_NUTPIE, *peers), SPEEDUP_TARGET, SPEEDUP_GOAL
        )
        for problem, peers in OTHER_PEERS.items()
    ),
    PosteriorBenchmark(
        GAMMA_PROBLEM, build_our_implementation("auto"), (LOW_RANK_NUTPIE,), SPEEDUP_TARGET, SPEEDUP_GOAL, "edited"
    ),
    *standard_rows.build_r_first_use_rows(ROACHES_PROBLEM, OTHER_PEERS[ROACHES_PROBLEM][1:]),
    standard_rows.build_scaling_row(GAMMA_PROBLEM, "auto", (1000, 10_000, 100_000)),
    *(
        CustomBenchmark(
            f"1,000,000 rows of `y ~ arm`, {name}", "within 3x of reading them", partial(check_repeated_rows, name)
        )
        for name in ("bernoulli", "negative_binomial")
    ),
    WorkflowBenchmark(GAMMA_PROBLEM),
]
