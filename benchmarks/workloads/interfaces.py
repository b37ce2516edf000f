"""Operations other than fitting, compared with the equivalent PyMC, ArviZ or scikit-learn call where one exists."""

import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import ppl_models as ppl
from benchmarks import standard_rows
from benchmarks.data_and_profiling import time_call
from benchmarks.spec import CallBenchmark, CallPair, CustomBenchmark
from benchmarks.workloads import gp, linear, logistic

LINEAR_PROBLEM = replace(
    linear.BASE_PROBLEM,
    title="linear, 1,000 x 8",
    row_count=1000,
    data_generator=partial(linear.simulate_data, column_count=8),
)
LOGISTIC_PROBLEM = replace(logistic.SMALL_PROBLEM, title="logistic, 1,000 x 8", row_count=1000)
CLI_PATH = Path(sys.executable).with_name("ppl-models")

run_command = partial(subprocess.run, capture_output=True, text=True, check=True)


def fit_timed_data(problem, settings):
    return standard_rows.fit_problem(problem, problem.generate_timed_data(settings))


def copy_without_cache(fit):
    """Return a copy of `fit` without its cached results."""
    return replace(fit)


def prepare_summary_pair(problem, settings):
    import arviz as az

    fit = fit_timed_data(problem, settings)
    peer = partial(az.summary, fit.idata, var_names=fit.variables, round_to="none")

    def check_agreement(ours, peer):
        return np.allclose((ours["mean"].to_numpy() - peer["mean"].to_numpy()) / ours["sd"], 0, atol=0.1)

    return CallPair(lambda: copy_without_cache(fit).summary(), peer, check_agreement)


def sample_replicates(fit):
    import pymc as pm

    idata = pm.sample_posterior_predictive(fit.idata, model=fit.model, random_seed=1, progressbar=False)
    return idata["posterior_predictive"]["y"].to_numpy().reshape(4000, -1)


def prepare_predict_pair(problem, settings):
    fit = fit_timed_data(problem, settings)

    def check_agreement(ours, draws):
        mean = ours.proba[:, 1] if isinstance(ours, ppl.ClassPrediction) else ours.mean
        return np.allclose(mean, draws.mean(axis=0), atol=0.1 * draws.std(axis=0).max())

    return CallPair(lambda: copy_without_cache(fit).predict(), partial(sample_replicates, fit), check_agreement)


def prepare_check_pair(problem, settings):
    """Compare `check` with a peer that only draws the replicates, and computes no test statistics."""
    fit = fit_timed_data(problem, settings)
    return CallPair(lambda: copy_without_cache(fit).check(), partial(sample_replicates, fit))


def prepare_loo_pair(problem, settings):
    import arviz as az
    import pymc as pm

    fit = fit_timed_data(problem, settings)

    def run_peer():
        return az.loo(pm.compute_log_likelihood(fit.idata.copy(), model=fit.model, progressbar=False))

    return CallPair(
        lambda: copy_without_cache(fit).loo(), run_peer, lambda ours, peer: abs(ours.elpd - peer.elpd) < 0.5
    )


def prepare_save_load_pair(problem, settings):
    """Compare `save` and `load` with a peer that stores only the draws, which are not enough to predict."""
    import xarray as xr

    fit = fit_timed_data(problem, settings)

    def save_and_load(save, load):
        with TemporaryDirectory() as directory:
            save(path := Path(directory, "fit.nc"))
            return load(path)

    return CallPair(
        partial(save_and_load, fit.save, ppl.load),
        partial(save_and_load, fit.idata.to_netcdf, xr.load_datatree),
        lambda ours, peer: np.array_equal(ours.idata["posterior"]["w"], peer["posterior"]["w"]),
    )


def prepare_regressor_pair(settings):
    from sklearn.linear_model import BayesianRidge

    from ppl_models.estimators import BayesianLinearRegressor

    X, y = LINEAR_PROBLEM.generate_timed_data(settings)
    return CallPair(
        lambda: BayesianLinearRegressor(random_state=1).fit(X, y).predict(X),
        lambda: BayesianRidge().fit(X, y).predict(X),
        lambda ours, peer: np.corrcoef(ours, peer)[0, 1] > 0.99,  # their priors differ
    )


def time_estimators(settings):
    from ppl_models import estimators

    classification_data = LOGISTIC_PROBLEM.generate_timed_data(settings)
    regression_data = gp.BASE_PROBLEM.generate_timed_data(settings)
    small_classification_data = classification_data[0][:60], classification_data[1][:60]
    cases = {
        "BayesianLinearRegressor": LINEAR_PROBLEM.generate_timed_data(settings),
        "BayesianPoissonRegressor": classification_data,
        "BayesianLogisticClassifier": classification_data,
        "NaiveBayesClassifier": classification_data,
        "BayesClassifier": classification_data,
        "CoinClassifier": classification_data,
        "GPRegressor": regression_data,
        "GPClassifier": small_classification_data,
        "BayesianMixture": (np.column_stack(regression_data), None),
    }

    def measure_milliseconds(name, X, y):
        function = lambda: getattr(estimators, name)(random_state=1).fit(X, y).predict(X)  # noqa: E731
        return 1000 * time_after_warm_up(function, settings)

    return "; ".join(f"`{name}` {measure_milliseconds(name, *data):,.0f} ms" for name, data in cases.items()), True


def time_after_warm_up(function, settings):
    if not settings.quick:
        function()
    return time_call(function, 0 if settings.quick else 0.5)[0]


def time_method_comparison(problem, settings):
    data = problem.generate_timed_data(settings)
    if not settings.quick:
        ppl.compare_methods(problem.our_builder(*problem.generate_warm_up_data(settings)), seed=0)
    seconds, _, comparison = time_call(lambda: ppl.compare_methods(problem.our_builder(*data), seed=1), 0)
    with TemporaryDirectory() as directory:
        report_seconds, _, report_path = time_call(partial(comparison.to_html, Path(directory, "report.html")), 0)
        return (
            f"{seconds:.2f} s, and {report_seconds:.2f} s for a report of {report_path.stat().st_size / 1e3:,.0f} kB",
            True,
        )


def time_model_comparison(settings):
    X, y = LINEAR_PROBLEM.generate_timed_data(settings)

    def fit_and_compare():
        return ppl.compare_models(
            {
                f"{column_count}": standard_rows.fit_problem(LINEAR_PROBLEM, (X[:, :column_count], y))
                for column_count in (2, 4, 8)
            }
        )

    return f"{time_after_warm_up(fit_and_compare, settings):.2f} s, including the fits", True


def time_validation_curve(settings):
    model = ppl.linear_regression(*gp.SMALL_PROBLEM.generate_timed_data(settings), basis=ppl.bases.Polynomial(3))
    return f"{time_call(partial(ppl.validation_curve, model, 'degree', range(10), folds=10, seed=1), 0)[0]:.2f} s", True


def prepare_import_pair(_):
    our_code, peer_code = "import ppl_models as ppl; ppl.linear_regression, ppl.fit", "import pymc"
    return CallPair(
        partial(run_command, [sys.executable, "-c", our_code]), partial(run_command, [sys.executable, "-c", peer_code])
    )


def check_help_imports(_):
    imports = run_command([sys.executable, "-X", "importtime", CLI_PATH, "--help"]).stderr
    imports_pymc = any(line.split("|")[-1].strip().split(".")[0] == "pymc" for line in imports.splitlines())
    seconds = time_call(partial(run_command, [CLI_PATH, "--help"]))[0]
    return f"{seconds:.2f} s, {'with' if imports_pymc else 'without'} PyMC", not imports_pymc


def time_cli_commands(settings):
    import pandas as pd

    X, y = LINEAR_PROBLEM.generate_timed_data(settings)
    commands = ["fit data.csv --target y --save fit.nc", "predict fit.nc data.csv", "compare data.csv --target y"]
    with TemporaryDirectory() as directory:
        pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(Path(directory, "data.csv"), index=False)
        durations = [
            time_call(partial(run_command, [CLI_PATH, *command.split()], cwd=directory), 0)[0] for command in commands
        ]
    return "; ".join(
        f"`{command.split()[0]}` {duration:.1f} s" for command, duration in zip(commands, durations, strict=True)
    ), True


POST_FIT_OPERATIONS = {
    "`summary`": ("`az.summary`", prepare_summary_pair),
    "`predict`": ("`pm.sample_posterior_predictive`", prepare_predict_pair),
    "`check`": ("`pm.sample_posterior_predictive`", prepare_check_pair),
    "`loo`": ("`pm.compute_log_likelihood` and `az.loo`", prepare_loo_pair),
    "`save` and `load`": ("xarray, the draws alone", prepare_save_load_pair),
}

ROWS = [
    *(
        CallBenchmark(f"{name}, {problem.title}", peer, partial(prepare, problem))
        for problem in (LINEAR_PROBLEM, LOGISTIC_PROBLEM)
        for name, (peer, prepare) in POST_FIT_OPERATIONS.items()
    ),
    CallBenchmark(f"Estimator, {LINEAR_PROBLEM.title}", "scikit-learn's `BayesianRidge`", prepare_regressor_pair),
    CallBenchmark("Import, up to the first factory", "`import pymc`", prepare_import_pair),
    CustomBenchmark("Each estimator: `fit` and `predict`", "", time_estimators),
    CustomBenchmark(f"`compare_methods`, {LINEAR_PROBLEM.title}", "", partial(time_method_comparison, LINEAR_PROBLEM)),
    CustomBenchmark(
        f"`compare_methods`, {LOGISTIC_PROBLEM.title}", "", partial(time_method_comparison, LOGISTIC_PROBLEM)
    ),
    CustomBenchmark("`compare_models`, three linear models", "", time_model_comparison),
    CustomBenchmark("`validation_curve`, 10 degrees x 10 folds", "", time_validation_curve),
    CustomBenchmark("`ppl-models --help`", "does not import PyMC", check_help_imports),
    CustomBenchmark(f"The command line, {LINEAR_PROBLEM.title}, warm cache", "", time_cli_commands),
]
