"""Measure the rows other than `PosteriorBenchmark`: call pairs, scaling with size, and workflow steps."""

from collections.abc import Callable
from functools import partial
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ppl_models as ppl
from benchmarks.data_and_profiling import measure_time_and_memory, time_call
from benchmarks.spec import BenchmarkProblem, BenchmarkSettings, CallBenchmark, Record, ScalingBenchmark


def measure_call_pair(row: CallBenchmark, settings: BenchmarkSettings, with_peer: bool) -> Record:
    pair = row.prepare(settings)
    warm_up_ours, warm_up_peer = pair.warm_up_calls or (pair.ours, pair.peer)

    def measure_call(call: Callable[[], Any], warm_up: Callable[[], Any]) -> tuple[Record, Any]:
        if not settings.quick:
            warm_up()
        seconds, run_count, result = time_call(call, 0 if settings.quick else 1.0)
        return {"seconds": seconds, "runs": run_count}, result

    ours, actual = measure_call(pair.ours, warm_up_ours)
    if not with_peer:
        return {"ours": ours | {"accurate": True, "note": "not checked"}}
    peer, expected = measure_call(pair.peer, warm_up_peer)
    executed_steps, total_steps = pair.peer_step_counts
    if executed_steps < total_steps:
        peer |= {
            "seconds": peer["seconds"] * total_steps / executed_steps,
            "note": f"scaled up from {executed_steps} of {total_steps} fits",
        }
    return {
        "ours": ours | {"accurate": bool(pair.agreement_check(actual, expected))},
        "peer": peer | {"accurate": True},
    }


def measure_scaling(row: ScalingBenchmark, settings: BenchmarkSettings) -> Record:
    small, typical, large = row.sizes
    factor = settings.adjust_size(1000) / 1000  # shared by all three sizes, to keep their ratios
    sizes = [round(factor * size) for size in ((small, typical) if settings.quick else (small, typical, large))]
    if not settings.quick:
        row.prepare(small, settings.create_rng(1))()
    seconds, megabytes = zip(
        *(measure_time_and_memory(row.prepare(size, settings.create_rng())) for size in sizes), strict=True
    )
    return {
        "sizes": sizes,
        "seconds": seconds,
        "megabytes": megabytes,
        "powers": [row.time_exponent, row.memory_exponent],
    }


def measure_workflow(problem: BenchmarkProblem, settings: BenchmarkSettings) -> Record:
    """Time each step once, on a new fit, because a fit caches some of its results."""
    if not settings.quick:
        _time_workflow_steps(problem, problem.generate_warm_up_data(settings))
    return {"problem": problem.title, "steps": _time_workflow_steps(problem, problem.generate_timed_data(settings))}


def get_effect_column(fit: Any) -> str | None:
    """Return the first predictor of a regression or a GP, which are the models that have effects."""
    return fit.family.get_training_inputs().columns[0] if hasattr(fit.family, "average_outcomes") else None


def _time_workflow_steps(problem: BenchmarkProblem, data: tuple) -> dict[str, float]:
    durations: dict[str, float] = {}

    def time_step(name: str, function: Callable[[], Any]) -> Any:
        durations[name], _, result = time_call(function, 0)
        return result

    model = time_step("factory", partial(problem.our_builder, *data))
    fit = time_step("fit", partial(ppl.fit, model, seed=1))
    for name in ("summary", "predict", "check", "loo"):
        time_step(name, getattr(fit, name))
    if column := get_effect_column(fit):
        time_step("effect", partial(fit.estimate_effect, column))
    time_step("plot", lambda: fit.plot().savefig(BytesIO(), format="png"))
    with TemporaryDirectory() as directory:
        time_step("report", partial(fit.to_html, Path(directory, "report.html")))
        time_step("save", partial(fit.save, path := Path(directory, "fit.nc")))
        time_step("load", partial(ppl.load, path))
    return durations
