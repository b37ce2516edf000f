"""Time one implementation on one problem, and compare its result with the reference posterior."""

import faulthandler
from dataclasses import replace
from statistics import median
from time import perf_counter, time

import numpy as np

from benchmarks.accuracy import (
    PosteriorMoments,
    compute_moment_errors,
    compute_r_hat_and_ess,
    is_accurate,
    select_variables,
    stack_draws,
)
from benchmarks.data_and_profiling import read_peak_resident_bytes
from benchmarks.implementations import extract_draws
from benchmarks.spec import (
    CHAIN_COUNT,
    DRAW_COUNT,
    BenchmarkProblem,
    BenchmarkSettings,
    Draws,
    Implementation,
    Record,
    RunRequest,
)

MIN_RUNS, MAX_RUNS, OUR_REPEAT_BUDGET_SECONDS = 3, 9, 1.0
QUICK_DRAWS, QUICK_TIMEOUT_SECONDS = 100, 1.0

_warmed_up_keys: set[tuple] = set()


def compute_reference_moments(problem: BenchmarkProblem, settings: BenchmarkSettings) -> PosteriorMoments:
    import ppl_models as ppl

    method, draw_count = problem.reference_settings
    model = problem.our_builder(*problem.generate_timed_data(settings))
    fit = ppl.fit(model, method, draws=DRAW_COUNT if settings.quick else draw_count, seed=0)
    reference = PosteriorMoments.from_draws(problem, extract_draws(fit.idata), is_markov_chain=fit.method != "exact")
    return replace(reference, verdict_reasons=" ".join(fit.verdict.reasons))


def build_lower_bound_record(seconds: float, note: str) -> Record:
    """Build the record of a sampler that needs at least `seconds`, assuming that its draws are independent."""
    return {"seconds": seconds, "ess": CHAIN_COUNT * DRAW_COUNT, "unfinished": True, "note": note}


def measure_single_run(
    implementation: Implementation, request: RunRequest, reference: PosteriorMoments, startup_seconds: float = 0.0
) -> Record:
    problem, is_sampler = request.problem, implementation.kind == "draws"
    start_time = perf_counter()
    output = implementation.run(request)
    end_time = perf_counter()
    faulthandler.cancel_dump_traceback_later()
    if output.lower_bound_seconds:
        return build_lower_bound_record(output.lower_bound_seconds, output.note)
    seconds = startup_seconds + end_time - start_time - output.excluded_seconds
    result = {
        "seconds": seconds,
        "sampling": output.sampling_seconds,
        "unfinished": output.is_unfinished,
        "note": output.note,
    }
    if implementation.kind == "point":
        return result
    if is_sampler:
        r_hat, ess = compute_r_hat_and_ess(stack_draws(select_variables(problem, output.draws)))
        factor = DRAW_COUNT / request.draw_count
        result |= {"r_hat": r_hat, "ess": ess * factor}
        # The time of our fit already includes its diagnostics, as does that of R's whole process.
        if implementation.worker_name != "ours" and not (implementation.r_package and request.is_first_use):
            extrapolated_seconds = output.sampling_seconds * output.post_warm_up_fraction * (factor - 1)
            result["seconds"] += perf_counter() - end_time + extrapolated_seconds
            result["sampling"] += extrapolated_seconds
        if factor > 1:
            result["note"] = f"scaled up from {request.draw_count} draws per chain"
    use_extra_draws = output.extra_draw_sampler and request.seed == 1
    actual = PosteriorMoments.from_draws(
        problem, output.extra_draw_sampler() if use_extra_draws else output.draws, is_markov_chain=is_sampler
    )
    if implementation.kind == "mode":
        actual = replace(actual, sd=reference.sd, ess=np.inf)
    error, sd_ratio = compute_moment_errors(actual, reference)
    sd_fields = {} if implementation.kind == "mode" else {"sd_ratio": sd_ratio}
    return (
        result
        | sd_fields
        | {"mean_error": error, "accurate": is_accurate(problem, implementation.kind, actual, reference)}
    )


def measure_implementation(
    problem: BenchmarkProblem, implementation: Implementation, settings: BenchmarkSettings, request: Record
) -> Record:
    startup_seconds = time() - request["launched"]
    reference, is_ours = PosteriorMoments(**request["truth"]), implementation.worker_name == "ours"

    def check_accuracy(draws: Draws) -> bool:
        actual = PosteriorMoments.from_draws(problem, draws, is_markov_chain=False)
        # Only the antithetic sampler returns this few draws, and their mean has no Monte Carlo error.
        if actual.ess < DRAW_COUNT:
            actual = replace(actual, ess=np.inf)
        return is_accurate(problem, implementation.kind, actual, reference)

    draw_count = (
        min(implementation.draw_count, QUICK_DRAWS) if settings.quick and not is_ours else implementation.draw_count
    )
    run_request = RunRequest(
        problem,
        problem.generate_timed_data(settings),
        1,
        draw_count,
        QUICK_TIMEOUT_SECONDS if settings.quick else problem.timeout_seconds,
        check_accuracy,
    )
    if request["state"] == "edited":
        X, *other_data = run_request.data
        implementation.run(replace(run_request, data=(X[:, :-1], *other_data), seed=0, accuracy_check=None))
        return measure_single_run(implementation, run_request, reference)
    if request["state"] != "repeat":
        run_request = replace(run_request, is_first_use=True)
        if implementation.r_package:  # R's own process is timed, and this one is only its launcher
            return aggregate_runs(
                [measure_single_run(implementation, replace(run_request, seed=seed), reference) for seed in (1, 2, 3)]
            )
        result = measure_single_run(implementation, run_request, reference, startup_seconds)
        return result | {"megabytes": read_peak_resident_bytes() / 1e6}
    if settings.quick:
        return measure_single_run(implementation, run_request, reference)

    warm_up_key = (implementation.always_compiles or problem, implementation.compiled_code_key or implementation.run)
    if warm_up_key not in _warmed_up_keys:
        warm_up_data = problem.generate_warm_up_data(settings)
        implementation.run(
            replace(
                run_request, data=warm_up_data, seed=0, draw_count=DRAW_COUNT if is_ours else 20, accuracy_check=None
            )
        )
        compute_r_hat_and_ess(np.random.default_rng(0).random((CHAIN_COUNT, DRAW_COUNT, 1)))
        _warmed_up_keys.add(warm_up_key)
    runs, start_time = [], perf_counter()
    budget_seconds = (
        OUR_REPEAT_BUDGET_SECONDS if is_ours or implementation.kind == "point" else problem.repeat_budget_seconds
    )
    while len(runs) < MIN_RUNS or (len(runs) < MAX_RUNS and perf_counter() - start_time < budget_seconds):
        if implementation.kind == "draws" and not (is_ours or implementation.r_package):
            # This timeout works even while native code holds the GIL.
            faulthandler.dump_traceback_later(problem.timeout_seconds, exit=True)
        runs.append(measure_single_run(implementation, replace(run_request, seed=1 + len(runs)), reference))
        if implementation.r_package and runs[-1]["unfinished"]:
            return runs[-1]
    return aggregate_runs(runs)


def aggregate_runs(runs: list[Record]) -> Record:
    """Return the median times and ESS of `runs`, and the worst values of the other fields."""
    worst = max(runs, key=lambda run: (not run.get("accurate"), run.get("mean_error", 0)))
    medians = {key: median(run[key] for run in runs) for key in ("seconds", "sampling", "ess") if worst.get(key)}
    r_hat = {"r_hat": max(run["r_hat"] for run in runs)} if "r_hat" in worst else {}
    return worst | medians | r_hat | {"runs": len(runs)}
