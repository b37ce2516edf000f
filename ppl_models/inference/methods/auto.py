"""Choose the fastest method that is accurate for a model: the closed form, its own fast paths, Laplace-MH or NUTS."""

from contextlib import suppress

from ppl_models.core.factory_model import get_unedited_family
from ppl_models.inference.hard_cases.strategy import run_user_model
from ppl_models.inference.method import FitRequest, InferenceMethod, InferenceResult, MethodKind
from ppl_models.inference.methods.exact import run_exact
from ppl_models.inference.methods.fast_paths import run_fast_paths
from ppl_models.inference.methods.laplace_mh import MIN_ACCEPTANCE_RATE, build_proposal, run_with_proposal
from ppl_models.inference.methods.nuts import run_nuts_with_retries
from ppl_models.inference.model_density import build_and_search_density
from ppl_models.utils.errors import NoClosedFormError

_MIN_FORECAST_ACCEPTANCE_RATE = 0.6  # for Laplace-MH


def run_auto(request: FitRequest) -> InferenceResult:
    if (family := get_unedited_family(request.model)) is None:
        # A history is recorded in the model's own coordinates.
        is_rewritten = not request.monitor.records_history
        return (
            run_user_model(request)
            if is_rewritten
            else run_nuts_with_retries(request, *build_and_search_density(request))
        )
    if family.prefers_closed_form():
        with suppress(NoClosedFormError):
            return run_exact(request)
    if not request.monitor.records_history and (result := run_fast_paths(request, family.iter_fast_paths())):
        return result
    density, search_result = build_and_search_density(request)
    if (
        (density.is_log_concave or density.suits_independence_sampler or density.value_function)
        and len(search_result.modes) == 1
        and search_result.dominant_mode.is_local_maximum
    ):
        proposal = build_proposal(density, search_result.dominant_mode.gaussian, request.rng)
        # NUTS costs far more if gradients are costly, so a lower acceptance rate is then worthwhile.
        has_costly_gradients = density.value_function is not None and not density.is_log_concave
        threshold = MIN_ACCEPTANCE_RATE if has_costly_gradients else _MIN_FORECAST_ACCEPTANCE_RATE
        if proposal.acceptance_rate >= threshold:
            result = run_with_proposal(request, density, search_result, proposal)
            if result.verdict.ok:
                return result
    return run_nuts_with_retries(request, density, search_result)


AUTO = InferenceMethod(name="auto", label="Auto", kind=MethodKind.AUTOMATIC, run_inference=run_auto)
