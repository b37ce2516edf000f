"""Adapters that run each library. Each is timed from call to return, including model construction."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial
from time import perf_counter, time
from typing import Any

import numpy as np

from benchmarks.data_and_profiling import time_call
from benchmarks.spec import CHAIN_COUNT, DRAW_COUNT, Draws, Implementation, RunOutput, RunRequest

_ACCURACY_KINDS = {"advi": "advi", "fullrank_advi": "advi", "laplace": "laplace", "map": "mode"}


def build_our_implementation(method: str) -> Implementation:
    return Implementation(
        f"`{method}`",
        partial(_run_our_method, method),
        _ACCURACY_KINDS.get(method, "draws"),
        "ours",
        compiled_code_key=method,
    )


def build_point_estimator(name: str, fit: Callable[..., Any]) -> Implementation:
    """Wrap a fit with no posterior, such as scikit-learn's, for `PosteriorBenchmark.baselines`.

    It is called as `fit(*data)`.
    """

    def run(request: RunRequest) -> RunOutput:
        fit(*request.data)
        return RunOutput({})

    return Implementation(name, run, "point")


def limit_draws(draw_count: int, *samplers: Implementation) -> tuple[Implementation, ...]:
    """Return `samplers`, which are known to be slow, set to take `draw_count` draws. Their results are extrapolated."""
    return tuple(replace(sampler, draw_count=draw_count) for sampler in samplers)


def extract_draws(idata: Any) -> Draws:
    return {name: values.to_numpy() for name, values in idata["posterior"].data_vars.items()}


def _run_our_method(method: str, request: RunRequest) -> RunOutput:
    import ppl_models as ppl

    fit_model = partial(ppl.fit, request.problem.our_builder(*request.data), method, seed=request.seed, progress=False)
    fit = fit_model(draws=request.draw_count, chains=CHAIN_COUNT)
    notes = [f"ran `{fit.method}`"] if fit.method != method else []
    if not fit.verdict.ok:
        notes.append("verdict not ok")
    extra_draw_sampler = (
        (lambda: extract_draws(fit_model(draws=10 * DRAW_COUNT).idata))
        if "advi" in method and fit.seconds < 2
        else None
    )
    return RunOutput(extract_draws(fit.idata), extra_draw_sampler=extra_draw_sampler, note="; ".join(notes))


def _run_unchecked_laplace(request: RunRequest) -> RunOutput:
    """Run a Laplace fit, excluding the time of its error estimate. The other diagnostics are included."""
    from unittest.mock import patch

    from ppl_models.inference.approximation_result import estimate_approximation_error

    durations = []

    def run_timed_sampling(*arguments: Any, **options: Any) -> Any:
        seconds, _, result = time_call(partial(estimate_approximation_error, *arguments, **options), 0)
        durations.append(seconds)
        return result

    with patch("ppl_models.inference.approximation_result.estimate_approximation_error", run_timed_sampling):
        return replace(_run_our_method("laplace", request), excluded_seconds=sum(durations))


def _compute_warm_up_steps(request: RunRequest, default_steps: int) -> int:
    if request.accuracy_check is None:
        return 20
    return min(default_steps, max(150, 2 * request.draw_count))


def _build_nutpie_output(idata: Any, sampling_seconds: float) -> RunOutput:
    warm_up_steps, sampling_steps = (
        float(idata[group]["n_steps"].sum()) for group in ("warmup_sample_stats", "sample_stats")
    )
    return RunOutput(extract_draws(idata), sampling_seconds, sampling_steps / (warm_up_steps + sampling_steps))


def _build_pm_sample_settings(request: RunRequest) -> dict[str, Any]:
    # 400 tuning steps is PyMC's default.
    run_lengths = {"draws": request.draw_count, "tune": _compute_warm_up_steps(request, 400), "chains": CHAIN_COUNT}
    return run_lengths | {"random_seed": request.seed, "progressbar": False, "discard_tuned_samples": False}


def _run_pm_sample(request: RunRequest) -> RunOutput:
    import pymc as pm

    idata = pm.sample(model=request.problem.pymc_builder(*request.data), **_build_pm_sample_settings(request))
    return _build_nutpie_output(idata, idata["posterior"].attrs["sampling_time"])


def _run_low_rank_nutpie(request: RunRequest) -> RunOutput:
    import nutpie

    compiled = nutpie.compile_pymc_model(request.problem.pymc_builder(*request.data))
    start_time = perf_counter()
    run_lengths = {"draws": request.draw_count, "tune": _compute_warm_up_steps(request, 400), "chains": CHAIN_COUNT}
    idata = nutpie.sample(compiled, adaptation="low_rank", seed=request.seed, progress_bar=False, **run_lengths)
    return _build_nutpie_output(idata, perf_counter() - start_time)


def _run_bambi(request: RunRequest) -> RunOutput:
    idata = request.problem.bambi_builder(*request.data).fit(
        inference_method="nutpie", **_build_pm_sample_settings(request)
    )
    output = _build_nutpie_output(idata, idata["posterior"].attrs["sampling_time"])
    name_map = {
        "Intercept": "intercept",
        "sigma": "noise_sd",
        "alpha": "shape",
        "1|g": "g_effects",
        "1|g_sigma": "g_sd",
    }
    draws = {name_map.get(name, name): values for name, values in output.draws.items()}
    columns = [draws[f"w_{j}"] for j in range(len(draws)) if f"w_{j}" in draws]
    return replace(output, draws=draws | {"w": np.stack(columns, axis=-1)})


@cache
def _track_jax_compilations() -> list[tuple[float, float]]:
    """Configure JAX, and return a list to which it appends the start and end time of each tracing and compilation."""
    import jax.monitoring
    import numpyro

    numpyro.set_host_device_count(CHAIN_COUNT)
    numpyro.enable_x64()
    spans: list[tuple[float, float]] = []
    jax.monitoring.register_event_time_span_listener(lambda _, start, end, **__: spans.append((start, end)))
    return spans


def _compute_union_duration(spans: Iterable[tuple[float, float]]) -> float:
    total = latest_end = 0.0
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, latest_end))
        latest_end = max(latest_end, end)
    return total


def _run_numpyro(request: RunRequest, *, has_dense_mass: bool = True) -> RunOutput:
    compilations = _track_jax_compilations()
    import jax
    from numpyro.infer import MCMC, NUTS, init_to_median

    compilations.clear()
    start_time, warm_up_steps = time(), _compute_warm_up_steps(request, 500)
    kernel = NUTS(request.problem.numpyro_model, dense_mass=has_dense_mass, init_strategy=init_to_median)
    mcmc = MCMC(
        kernel, num_warmup=warm_up_steps, num_samples=request.draw_count, num_chains=CHAIN_COUNT, progress_bar=False
    )
    mcmc.run(jax.random.key(request.seed), *request.data)
    draws = {name: np.asarray(values) for name, values in mcmc.get_samples(group_by_chain=True).items()}
    return RunOutput(
        draws,
        time() - start_time - _compute_union_duration(compilations),
        request.draw_count / (warm_up_steps + request.draw_count),
    )


def _estimate_numpyro_lower_bound(request: RunRequest) -> RunOutput:
    """Estimate a lower bound on NumPyro's time, for a problem on which a full run takes too long.

    NumPyro is given the mode and the inverse Hessian at no cost, and tunes only its step size. The time per draw of a
    short run is extrapolated to a full run, in which tuning from scratch would be far slower.
    """
    compilations = _track_jax_compilations()
    import jax
    from jax.flatten_util import ravel_pytree
    from numpyro.infer import MCMC, NUTS, init_to_median
    from numpyro.infer.util import initialize_model
    from scipy.optimize import minimize

    key, model = jax.random.key(request.seed), request.problem.numpyro_model
    initial_state, potential, *_ = initialize_model(key, model, model_args=request.data, init_strategy=init_to_median)
    initial_point, unravel = ravel_pytree(initial_state.z)
    compute_value_and_gradient = jax.jit(jax.value_and_grad(lambda x: potential(unravel(x))))
    mode = minimize(compute_value_and_gradient, initial_point, jac=True, method="L-BFGS-B").x
    hessian = (
        np.array(
            [
                compute_value_and_gradient(mode + step)[1] - compute_value_and_gradient(mode - step)[1]
                for step in 1e-4 * np.eye(len(mode))
            ]
        )
        / 2e-4
    )
    covariance = np.linalg.inv((hessian + hessian.T) / 2)
    kernel = NUTS(model, dense_mass=True, inverse_mass_matrix=covariance, adapt_mass_matrix=False)
    mcmc = MCMC(
        kernel,
        num_warmup=request.draw_count,
        num_samples=request.draw_count,
        num_chains=CHAIN_COUNT,
        progress_bar=False,
    )
    mcmc.warmup(key, *request.data, init_params=jax.vmap(unravel)(np.tile(mode, (CHAIN_COUNT, 1))))
    jax.block_until_ready(mcmc.post_warmup_state)
    compilations.clear()
    start_time = time()
    mcmc.run(mcmc.post_warmup_state.rng_key, *request.data, extra_fields=("num_steps",))
    gradients_per_draw = float(mcmc.get_extra_fields()["num_steps"].mean())
    seconds_per_draw = (time() - start_time - _compute_union_duration(compilations)) / request.draw_count
    note = f"scaled up from {request.draw_count} draws per chain, of {gradients_per_draw:.1f} gradients each"
    return RunOutput({}, lower_bound_seconds=seconds_per_draw * (500 + DRAW_COUNT), note=note)


def _run_find_map(request: RunRequest) -> RunOutput:
    import pymc as pm

    model = request.problem.pymc_builder(*request.data)
    return RunOutput(
        extract_draws(pm.find_MAP(model=model, jitter=False, return_inferencedata=True, progressbar=False))
    )


def _run_pm_fit(request: RunRequest) -> RunOutput:
    """Run PyMC's ADVI until its means match the reference posterior, a stopping rule that a user could not apply."""
    import pymc as pm

    model = request.problem.pymc_builder(*request.data)
    check_times: list[float] = []  # the start and end time of each accuracy check
    step_count, is_accurate, sampler = 0, False, None

    def stop_when_accurate(approximation: Any, _: Any, step: int) -> None:
        nonlocal step_count, is_accurate, sampler
        if step % 250 != 1:
            return
        check_times.append(perf_counter())
        sampler = sampler or _build_antithetic_sampler(model, approximation, request.problem.variables)
        step_count, is_accurate = step, request.accuracy_check is None or request.accuracy_check(sampler())
        check_times.append(perf_counter())
        if is_accurate or sum(np.diff(check_times)[1::2]) > request.timeout_seconds:
            raise StopIteration

    # score=False would save a little time, but with it PyMC 6.5's ADVI diverges.
    approximation = pm.fit(
        10**6, model=model, callbacks=[stop_when_accurate], random_seed=request.seed, progressbar=False
    )
    draws = extract_draws(approximation.sample(CHAIN_COUNT * DRAW_COUNT, random_seed=request.seed))
    check_seconds, optimiser_seconds = (float(sum(np.diff(check_times)[offset::2])) for offset in (0, 1))
    return RunOutput(
        draws,
        optimiser_seconds,
        excluded_seconds=check_seconds,
        is_unfinished=not is_accurate,
        note=f"{step_count - 1:,} steps",
    )


def _build_antithetic_sampler(model: Any, approximation: Any, names: tuple[str, ...]) -> Callable[[], Draws]:
    """Build a sampler for a running mean-field fit. Its draws are antithetic pairs, so their mean has little noise."""
    outputs = model.replace_rvs_by_values([model[name] for name in names])
    constrain = model.compile_fn(outputs, inputs=model.value_vars, on_unused_input="ignore", mode="FAST_COMPILE")
    group = approximation.groups[0]
    noise = np.random.default_rng(0).standard_normal((16, group.ddim))

    def sample_draws() -> Draws:
        mean, rho = (group.params_dict[name].get_value() for name in ("mu", "rho"))
        values = [
            constrain({name: point[indices].reshape(shape) for name, indices, shape, _ in group.ordering.values()})
            for point in mean + np.logaddexp(0, rho) * np.vstack([noise, -noise])
        ]
        return {name: np.array(column)[None] for name, column in zip(names, zip(*values, strict=True), strict=True)}

    return sample_draws


def run_until_accurate(
    request: RunRequest,
    run_with_budget: Callable[[int], RunOutput],
    budget: int,
    budget_unit: str,
    compile_for_budget: Callable[[int], object] | None = None,
) -> RunOutput:
    """Quadruple `budget` until a run is accurate or the next would time out. Only the last run is timed."""
    first_start_time = perf_counter()
    while True:
        start_time = perf_counter()
        output = run_with_budget(budget)
        run_seconds = perf_counter() - start_time
        is_accurate = request.accuracy_check is None or request.accuracy_check(output.draws)
        if is_accurate or 4 * run_seconds > request.timeout_seconds:
            return replace(
                output,
                excluded_seconds=perf_counter() - first_start_time - run_seconds,
                is_unfinished=not is_accurate,
                note="; ".join(filter(None, [f"{budget} {budget_unit}", output.note])),
            )
        budget *= 4
        if compile_for_budget:
            compile_for_budget(budget)


def _run_dadvi(request: RunRequest) -> RunOutput:
    from pymc_extras.inference import fit_dadvi

    def fit_model(fixed_draw_count: int, **settings: Any) -> RunOutput:
        # The fixed draws are constants of the graph, so another seed would cost it a compilation.
        settings |= {
            "n_fixed_draws": fixed_draw_count,
            "n_draws": CHAIN_COUNT * DRAW_COUNT,
            "random_seed": 0,
            "progressbar": False,
        }
        return RunOutput(extract_draws(fit_dadvi(request.problem.pymc_builder(*request.data), **settings)))

    return run_until_accurate(request, fit_model, 30, "fixed draws", partial(fit_model, maxiter=1))


def _run_extras_laplace(request: RunRequest) -> RunOutput:
    from pymc_extras.inference import fit_laplace

    settings = {"draws": CHAIN_COUNT * DRAW_COUNT, "random_seed": request.seed, "progressbar": False}
    model = request.problem.pymc_builder(*request.data)
    # By default it turns the data into constants, and so compiles anew for each data set.
    return RunOutput(extract_draws(fit_laplace(model=model, freeze_model=False, **settings)))


LAPLACE_UNCHECKED = Implementation(
    "`laplace`, before its verdict", _run_unchecked_laplace, "laplace", "ours", compiled_code_key="laplace"
)
PM_SAMPLE = Implementation("`pm.sample`", _run_pm_sample, compiled_code_key="nutpie")
LOW_RANK_NUTPIE = Implementation("nutpie, low rank", _run_low_rank_nutpie, compiled_code_key="nutpie")
PM_FIT = Implementation("`pm.fit`", _run_pm_fit, "advi")
FIND_MAP = Implementation("`pm.find_MAP`", _run_find_map, "mode")
NUMPYRO = Implementation(
    "NumPyro, dense mass", _run_numpyro, worker_name="apart", compiled_code_key="jax", always_compiles=True
)
DIAGONAL_NUMPYRO = replace(NUMPYRO, name="NumPyro", run=partial(_run_numpyro, has_dense_mass=False))
NUMPYRO_LOWER_BOUND = replace(
    NUMPYRO, name="NumPyro, given the mode and Hessian", run=_estimate_numpyro_lower_bound, draw_count=40
)
BAMBI = Implementation("Bambi", _run_bambi, worker_name="apart")
DADVI = Implementation("pymc-extras DADVI", _run_dadvi, "advi", "apart")
EXTRAS_LAPLACE = Implementation("pymc-extras Laplace", _run_extras_laplace, "laplace", "apart")
