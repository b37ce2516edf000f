"""`metropolis` against `pm.Metropolis`, each with its default tuning.

A random walk needs far more than 1,000 draws per chain, so each sampler takes a multiple of that: enough for an ESS of
several hundred. The score is ESS per second, which is the inverse of the time to a given accuracy.
"""

from dataclasses import replace
from functools import partial

from benchmarks.implementations import extract_draws
from benchmarks.r_peers import build_mcmcpack_peer
from benchmarks.spec import CHAIN_COUNT, R_PEER_SUFFIX, Implementation, PosteriorBenchmark, RunOutput
from benchmarks.workloads import coin, linear, logistic, own_models

TUNE = 1000  # the default of both samplers


def run_our_metropolis(draw_multiplier, request):
    import ppl_models as ppl

    model, draw_count = request.problem.our_builder(*request.data), draw_multiplier * request.draw_count
    fit = ppl.fit(model, "metropolis", draws=draw_count, chains=CHAIN_COUNT, seed=request.seed, progress=False)
    return RunOutput(
        extract_draws(fit.idata), note=f"{draw_count:,} draws" + ("" if fit.verdict else "; verdict not ok")
    )


def run_pymc_metropolis(draw_multiplier, core_count, request):
    import pymc as pm

    draw_count = draw_multiplier * request.draw_count
    tune = min(TUNE, draw_count)
    with request.problem.pymc_builder(*request.data):
        idata = pm.sample(
            draw_count,
            tune=tune,
            step=pm.Metropolis(),
            chains=CHAIN_COUNT,
            cores=core_count,
            random_seed=request.seed,
            progressbar=False,
            compute_convergence_checks=False,  # every peer is charged for R-hat and ESS separately
        )
    sampling_seconds = idata["posterior"].attrs["sampling_time"]
    return RunOutput(
        extract_draws(idata), sampling_seconds, draw_count / (tune + draw_count), note=f"{draw_count:,} draws"
    )


def build_our_metropolis(draw_multiplier):
    return Implementation("`metropolis`", partial(run_our_metropolis, draw_multiplier), worker_name="ours")


def build_row(problem, our_multiplier, peer_multiplier):
    """Build a row whose samplers take these multiples of 1,000 draws. A PyMC draw updates each coordinate in turn."""
    peers = tuple(
        Implementation(
            f"`pm.Metropolis`, {label}",
            partial(run_pymc_metropolis, peer_multiplier, core_count),
            compiled_code_key="pm.Metropolis",
        )
        for label, core_count in [("one process", 1), ("parallel chains", None)]
    )
    return PosteriorBenchmark(
        replace(problem, timeout_seconds=120), build_our_metropolis(our_multiplier), peers, target=5
    )


LOGISTIC_ROW = build_row(
    replace(
        logistic.BASE_PROBLEM,
        title="Logistic, 1,000 x 10",
        row_count=1000,
        data_generator=partial(logistic.simulate_data, column_count=10),
    ),
    20,
    5,
)

ROWS = [
    build_row(coin.COIN_PROBLEM, 5, 5),
    build_row(
        replace(
            linear.BASE_PROBLEM,
            title="Linear, 500 x 5",
            row_count=500,
            data_generator=partial(linear.simulate_data, column_count=5),
        ),
        10,
        5,
    ),
    LOGISTIC_ROW,
    replace(LOGISTIC_ROW, peers=(build_mcmcpack_peer("MCMClogit", 20, "tune = 0.73"),), target=2, suffix=R_PEER_SUFFIX),
    build_row(own_models.PROBLEMS["clinics"], 50, 2),
]
