"""Group effects and smooths. The ESS covers every parameter, the effects included.

Each library has its own priors on the sds, so only the fixed coefficients' accuracy is compared.
"""

from functools import partial

import numpy as np

import ppl_models as ppl
from benchmarks import group_models as peer_models
from benchmarks import standard_rows
from benchmarks.data_and_profiling import MissingDataError, load_dataset, measure_time_and_memory, time_call
from benchmarks.implementations import BAMBI, LOW_RANK_NUTPIE, PM_SAMPLE, build_our_implementation, limit_draws
from benchmarks.r_peers import build_rstanarm_term_peer, query_r_package_version, time_r_call
from benchmarks.spec import BenchmarkProblem, CustomBenchmark, PosteriorBenchmark, WorkflowBenchmark

SLOPE_VARIABLES = ("g_sd", "g_corr", "g_effects", "noise_sd")
SMOOTH_VARIABLES = ("s(w_0)_sd", "s(w_0)_weights")
PYMC_PEERS = (PM_SAMPLE, LOW_RANK_NUTPIE)


def load_columns(name, predictors, outcome, trials, factors, row_count, _):
    import pandas as pd

    table = load_dataset(f"{name}/data.csv")[:row_count].astype({"period": str} if name == "cbpp" else {})
    X = pd.get_dummies(table[predictors], drop_first=True).to_numpy(float)
    y = pd.get_dummies(table[[outcome]], drop_first=True).to_numpy()[:, 0] * 1
    codes = [pd.factorize(table[factor])[0] for factor in factors] + [np.zeros(len(y), int)] * 2
    return X, y, table[trials].to_numpy() if trials else np.ones(len(y), int), *codes[:2]


def simulate_counts(row_count, rng):
    x, zeros = rng.uniform(0, 6, row_count), np.zeros(row_count, int)
    return x[:, None], rng.poisson(np.exp(1 + np.sin(2 * x))), zeros + 1, zeros, zeros


def simulate_groups(likelihood, row_count, rng):
    """Simulate 20 rows for each group, on average."""
    X, g = rng.normal(size=(row_count, 2)), rng.integers(row_count // 20, size=row_count)
    eta = X @ [0.5, -0.3] + rng.normal(0, 0.8, row_count // 20)[g]
    y = rng.normal(eta) if likelihood == "normal" else (rng.logistic(eta) > 0).astype(int)
    return X, y, np.ones(row_count, int), g, g


def build_our_model(terms, X, y, n, g, h, **options):
    import pandas as pd

    frame = pd.DataFrame(X).add_prefix("w_")
    return ppl.build_regression(f"y ~ {' + '.join([*frame, terms])}", frame.assign(y=y, n=n, g=g, h=h), **options)


def build_problem(title, row_count, load, terms, variables, peer_model, bambi_builder=None, **options):
    # The linear part of a smooth depends on each library's basis.
    compared_name = "noise_sd" if terms.startswith("s(") and "noise_sd" in variables else "w"
    return BenchmarkProblem(
        title=title,
        row_count=row_count,
        data_generator=load,
        variables=("intercept", "w", *variables),
        our_builder=partial(build_our_model, terms, **options),
        pymc_builder=partial(peer_models.build_model, *peer_model),
        bambi_builder=bambi_builder,
        reference_settings=("auto", 2000),
        comparison_transform=lambda draws: {compared_name: draws[compared_name]},
        tolerances={"draws": 0.25},
        timeout_seconds=120,
        has_real_data=load is not simulate_counts,
        has_constant_data=True,
    )


def build_row(problem, peers, target, goal):
    return PosteriorBenchmark(problem, build_our_implementation("auto"), tuple(peers), target, goal)


def check_against_lme4(settings):
    table, formula = load_dataset("insteval/data.csv.gz"), "y ~ service + (1 | s) + (1 | d) + (1 | dept)"
    if query_r_package_version("lme4") is None:
        raise MissingDataError("needs R's lme4")
    table = table[: 5000 if settings.quick else None]
    ppl.fit(ppl.build_regression(formula, table[:300]), seed=0, progress=False)
    runs = [
        time_call(lambda seed=seed: ppl.fit(ppl.build_regression(formula, table), seed=seed, progress=False), 0)
        for seed in (1, 2, 3)
    ]
    seconds, peer_seconds = np.median([run[0] for run in runs]), time_r_call("lme4", f"lmer({formula}, frame)", table)
    is_ok = all(fit.verdict.ok for *_, fit in runs)
    ess = np.median([min(fit.verdict.measures[key] for key in ("ess_bulk", "ess_tail")) for *_, fit in runs])
    description = f"{seconds:.1f} s for an ESS of {ess:,.0f}, {'ok' if is_ok else 'not ok'}; lme4 {peer_seconds:.1f} s"
    return description, is_ok and seconds < peer_seconds


def check_million_rows(settings):
    def fit_data(data):
        return ppl.fit(build_our_model("(1 | g)", *data), seed=1, progress=False)

    row_count, rng, fits = settings.adjust_size(1_000_000), settings.create_rng(), []
    small_data, data = (simulate_groups("normal", count, rng) for count in (row_count // 10, row_count))
    small_seconds, _, _ = time_call(partial(fit_data, small_data), 3)
    seconds, megabytes = measure_time_and_memory(lambda: fits.append(fit_data(data)))
    stored_megabytes = (sum(array.nbytes for array in data[:4]) + fits[0].idata["posterior"].nbytes) / 1e6
    description = (
        f"{row_count:,} rows in {seconds:.1f} s, {seconds / small_seconds:.1f}x a tenth of them; "
        f"{megabytes:,.0f} MB for {stored_megabytes:,.0f} MB of data and draws; "
        f"`{fits[0].method}`, {'ok' if fits[0].verdict.ok else 'not ok'}"
    )
    return description, fits[0].verdict.ok and seconds < 16 * small_seconds and megabytes < 2 * stored_megabytes


SLEEPSTUDY, RADON = (
    build_problem(
        f"{name.capitalize()}, correlated slopes",
        row_count,
        partial(load_columns, name, predictors, outcome, None, [factor]),
        "(1 + w_0 | g)",
        SLOPE_VARIABLES,
        (peer_models.observe_normal, peer_models.add_correlated_slopes),
    )
    for name, row_count, predictors, outcome, factor in (
        ("sleepstudy", 180, ["Days"], "Reaction", "Subject"),
        ("radon", 919, ["floor", "log_uranium"], "log_radon", "county"),
    )
)
CBPP = build_problem(
    "Cbpp, binomial",
    56,
    partial(load_columns, "cbpp", ["period"], "incidence", "size", ["herd"]),
    "(1 | g)",
    ("g_sd", "g_effects"),
    (peer_models.observe_binomial, peer_models.add_intercepts),
    peer_models.build_bambi_binomial_intercepts,
    trials="n",
)
VERBAGG = build_problem(
    "Verbagg, crossed",
    7584,
    partial(load_columns, "verbagg", ["Anger", "Gender", "btype", "situ"], "r2", None, ["id", "item"]),
    "(1 | g) + (1 | h)",
    ("g_sd", "g_effects", "h_sd", "h_effects"),
    (peer_models.observe_bernoulli, peer_models.add_crossed_intercepts),
)
MCYCLE = build_problem(
    "Mcycle, `s(x)`",
    133,
    partial(load_columns, "mcycle", ["times"], "accel", None, []),
    "s(w_0)",
    (*SMOOTH_VARIABLES, "noise_sd"),
    (peer_models.observe_normal, peer_models.add_smooth),
)
SMOOTH_COUNTS = build_problem(
    "Poisson, `s(x)`, 1,000 rows",
    1000,
    simulate_counts,
    "s(w_0)",
    SMOOTH_VARIABLES,
    (peer_models.observe_poisson, peer_models.add_smooth),
    likelihood="poisson",
)
BINARY_GROUPS = BenchmarkProblem(
    "Bernoulli, 20 rows a group", 2000, partial(simulate_groups, "bernoulli"), (), partial(build_our_model, "(1 | g)")
)
RSTANARM_FULL_SLOPES = build_rstanarm_term_peer("stan_lmer(update(model, . ~ . + (1 + w_0 | g))")
RSTANARM_SLOPES = limit_draws(250, RSTANARM_FULL_SLOPES)
RSTANARM_BINOMIAL = build_rstanarm_term_peer(
    "stan_glmer(update(model, cbind(y, n - y) ~ . + (1 | g)), family = binomial"
)

ROWS = [
    build_row(SLEEPSTUDY, (*PYMC_PEERS, *RSTANARM_SLOPES), 20, 100),
    build_row(RADON, (*PYMC_PEERS, *RSTANARM_SLOPES), 15, 50),
    build_row(CBPP, (*PYMC_PEERS, BAMBI, RSTANARM_BINOMIAL), 10, 30),
    build_row(VERBAGG, limit_draws(250, *PYMC_PEERS), 10, 30),
    build_row(
        MCYCLE, (*PYMC_PEERS, build_rstanarm_term_peer("stan_gamm4(y ~ s(w_0, k = 26), adapt_delta = 0.8")), 5, 15
    ),
    build_row(SMOOTH_COUNTS, PYMC_PEERS, 5, 15),  # rstanarm's `stan_gamm4` reaches the timeout
    *standard_rows.build_r_first_use_rows(SLEEPSTUDY, (RSTANARM_FULL_SLOPES,)),
    *standard_rows.build_r_first_use_rows(CBPP, (RSTANARM_BINOMIAL,), compiles=True),
    CustomBenchmark("Insteval, crossed, 4,114 effects", "ok in the time of lme4's point estimate", check_against_lme4),
    CustomBenchmark(
        "1,000,000 rows in 50,000 groups", "linear time; memory under twice the data and draws", check_million_rows
    ),
    standard_rows.build_scaling_row(BINARY_GROUPS, "auto", (200, 2000, 20_000), 1.25),
    WorkflowBenchmark(RADON),
]
