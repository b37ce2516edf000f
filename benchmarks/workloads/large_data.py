"""Each family's steps after a fit, on many rows. Their time should be linear, with no draws x rows array."""

from dataclasses import replace
from functools import partial

import numpy as np

import ppl_models as ppl
from benchmarks.data_and_profiling import measure_time_and_memory, time_call
from benchmarks.measurements import get_effect_column
from benchmarks.scoring import SCALING_EXPONENT_TOLERANCE
from benchmarks.spec import CHAIN_COUNT, DRAW_COUNT, CustomBenchmark

MAX_MEMORY_FRACTION = 0.05  # of a draws x rows array


def build_regression(likelihood, sample_outcomes, X, rng):
    return ppl.build_regression(X, sample_outcomes(rng, X @ [0.4, -0.3, 0.2, 0]), likelihood=likelihood)


def sample_classes(rng, eta):
    return np.digitize(rng.logistic(eta), [-1, 1])


def build_group_model(X, rng):
    import pandas as pd

    g = rng.integers(500, size=len(X))
    frame = pd.DataFrame({"x": X[:, 0], "g": g, "y": rng.normal(0.4 * X[:, 0] + rng.normal(size=500)[g])})
    return ppl.build_regression("y ~ x + (1 | g)", frame)


def time_steps(build_model, row_count, rng):
    """Return each step's seconds and peak megabytes. Only the time of the fit is measured."""
    model = build_model(rng.normal(size=(row_count, 4)), rng)
    fit_seconds, _, fit = time_call(partial(ppl.fit, model, seed=1, progress=False), 0)
    steps = {name: lambda name=name: getattr(replace(fit), name)() for name in ("predict", "loo", "check")}
    if column := get_effect_column(fit):
        steps["effect"] = lambda: replace(fit).estimate_effect(column)
    return {"fit": (fit_seconds, 0.0)} | {name: measure_time_and_memory(call) for name, call in steps.items()}


def check_steps(build_model, nominal_row_count, settings):
    row_count, rng = settings.adjust_size(nominal_row_count), settings.create_rng()
    time_steps(build_model, 2500, rng)
    small, large = (time_steps(build_model, count, rng) for count in (row_count // 10, row_count))
    max_exponent = max(np.log10(large[name][0] / small[name][0]) for name in large)
    megabytes = max(megabytes for _, megabytes in large.values())
    seconds = "; ".join(f"{name} {small[name][0]:.2g} and {large[name][0]:.3g}" for name in large)
    return (
        f"Seconds at {row_count // 10:,} and {row_count:,} rows: {seconds}. Peak {megabytes:,.0f} MB",
        max_exponent <= 1 + SCALING_EXPONENT_TOLERANCE
        and megabytes < MAX_MEMORY_FRACTION * CHAIN_COUNT * DRAW_COUNT * row_count * 8 / 1e6,
    )


MODEL_BUILDERS = {
    "Linear": partial(build_regression, "normal", lambda rng, eta: rng.normal(eta)),
    "Logistic": partial(build_regression, "bernoulli", lambda rng, eta: rng.logistic(eta) > 0),
    "Poisson": partial(build_regression, "poisson", lambda rng, eta: rng.poisson(np.exp(eta))),
    "Categorical": partial(build_regression, "categorical", sample_classes),
    "500 groups": build_group_model,
    "Naive Bayes": lambda X, rng: ppl.naive_bayes(X, sample_classes(rng, X[:, 0])),
    "Bayes classifier": lambda X, rng: ppl.bayes_classifier(X, sample_classes(rng, X[:, 0])),
    "Approximate GP": lambda X, rng: ppl.gp_regression(X[:, 0], rng.normal(np.sin(X[:, 0]), 0.3), approximation="auto"),
    "Mixture": lambda X, rng: ppl.gaussian_mixture(X[:, :2] + 4 * (X[:, 2:3] > 0), 2),
}
# A mixture's fit evaluates every row in each of its gradients, which takes minutes at a million.
ROW_COUNTS = dict.fromkeys(MODEL_BUILDERS, 1_000_000) | {"Mixture": 100_000}

ROWS = [
    CustomBenchmark(
        f"{title}, {ROW_COUNTS[title]:,} rows",
        "linear time; peak memory under 5% of a draws x rows array",
        partial(check_steps, build_model, ROW_COUNTS[title]),
    )
    for title, build_model in MODEL_BUILDERS.items()
]
