"""Tasks that need many fits, compared with the loop over `pm.sample` that a PyMC user would write."""

from functools import partial

import numpy as np
from scipy.special import log_expit, logsumexp

import ppl_models as ppl
from benchmarks.spec import CHAIN_COUNT, DRAW_COUNT, CallBenchmark, CallPair
from benchmarks.workloads import linear, logistic

FOLD_COUNT, CALIBRATION_RUN_COUNT = 10, 200
PEER_FIT_COUNT = 2  # after a warm-up; all fits cost the same, so the loop's time is extrapolated from these


def sample_posterior(model, draw_count=DRAW_COUNT):
    import pymc as pm

    idata = pm.sample(draw_count, model=model, chains=CHAIN_COUNT, random_seed=1, quiet=True)
    return idata["posterior"].to_dataset().stack(sample=("chain", "draw"))


def compute_normal_log_density(posterior, mean, y):
    sd = posterior["noise_sd"].to_numpy()
    return -0.5 * np.square((y - mean) / sd) - np.log(sd * np.sqrt(2 * np.pi))


def compute_bernoulli_log_density(_, log_odds, y):
    return log_expit((2 * y - 1) * log_odds)


def prepare_cross_validation_pair(problem, log_density, settings):
    from sklearn.model_selection import KFold

    X, y = problem.generate_timed_data(settings)
    folds, peer_fit_count = list(KFold(FOLD_COUNT).split(X)), 1 if settings.quick else PEER_FIT_COUNT

    def run_ours(folds=folds):
        return ppl.cross_validate(problem.our_builder(X, y), folds, seed=1)

    def score_fold(train, test, draw_count=DRAW_COUNT):
        posterior = sample_posterior(problem.pymc_builder(X[train], y[train]), draw_count)
        predictor = posterior["intercept"].to_numpy() + X[test] @ posterior["w"].to_numpy()
        return logsumexp(
            log_density(posterior, predictor, y[test, None]), b=1 / (CHAIN_COUNT * draw_count), axis=1
        ).mean()

    def check_agreement(result, scores):
        return np.allclose(result.folds["log_predictive_density"][:peer_fit_count], scores, atol=0.02)

    warm_up_calls = partial(run_ours, folds[-2:]), partial(score_fold, *folds[-1], 20)
    return CallPair(
        run_ours,
        lambda: [score_fold(*fold) for fold in folds[:peer_fit_count]],
        check_agreement,
        (peer_fit_count, FOLD_COUNT),
        warm_up_calls,
    )


def prepare_calibration_pair(problem, method, settings):
    import pymc as pm

    data = problem.generate_timed_data(settings)
    peer_fit_count, run_count = (1, 20) if settings.quick else (PEER_FIT_COUNT, CALIBRATION_RUN_COUNT)
    model = problem.pymc_builder(*data)
    # These prior draws are not timed.
    weights, outcomes = pm.draw([model["w"], model["y"]], PEER_FIT_COUNT, random_seed=1, mode="FAST_COMPILE")

    def run_ours(run_count=run_count):
        return ppl.calibrate(problem.our_builder(*data), method, runs=run_count, seed=1)

    def compute_ranks(run_index, draw_count=DRAW_COUNT):
        pm.set_data({"y_data": outcomes[run_index]}, model=model)
        return (sample_posterior(model, draw_count)["w"].to_numpy() < weights[run_index, :, None]).sum(axis=1)

    warm_up_calls = partial(run_ours, 20), partial(compute_ranks, 0, 20)
    return CallPair(
        run_ours,
        lambda: list(map(compute_ranks, range(peer_fit_count))),
        lambda calibration, _: calibration.verdict.ok,
        (peer_fit_count, run_count),
        warm_up_calls,
    )


LOOP_PEER_NAME = "a `pm.sample` loop"

ROWS = [
    CallBenchmark(
        "10-fold cross-validation, linear, 100 x 3",
        LOOP_PEER_NAME,
        partial(prepare_cross_validation_pair, linear.SMALL_PROBLEM, compute_normal_log_density),
        10,
    ),
    CallBenchmark(
        "10-fold cross-validation, logistic, 300 x 8",
        LOOP_PEER_NAME,
        partial(prepare_cross_validation_pair, logistic.SMALL_PROBLEM, compute_bernoulli_log_density),
        10,
    ),
    CallBenchmark(
        "200 calibration runs, linear, 100 x 3, by `auto`",
        LOOP_PEER_NAME,
        partial(prepare_calibration_pair, linear.SMALL_PROBLEM, "auto"),
        10,
    ),
    CallBenchmark(
        "200 calibration runs, logistic, 300 x 8, by `nuts`",
        LOOP_PEER_NAME,
        partial(prepare_calibration_pair, logistic.SMALL_PROBLEM, "nuts"),
        10,
    ),
]
