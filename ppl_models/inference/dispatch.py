"""Look up an inference method by name, validate it for a model, and run it."""

from dataclasses import replace

import pymc as pm

from ppl_models.inference.initial_points import validate_continuous
from ppl_models.inference.method import FitRequest, InferenceMethod, InferenceResult, MethodKind
from ppl_models.inference.methods.advi import FULL_RANK_ADVI, MEAN_FIELD_ADVI
from ppl_models.inference.methods.auto import AUTO
from ppl_models.inference.methods.exact import EXACT
from ppl_models.inference.methods.hmc import HMC
from ppl_models.inference.methods.laplace import LAPLACE
from ppl_models.inference.methods.laplace_mh import LAPLACE_MH
from ppl_models.inference.methods.map import MAP
from ppl_models.inference.methods.metropolis import METROPOLIS
from ppl_models.inference.methods.nuts import NUTS
from ppl_models.inference.methods.pathfinder import PATHFINDER
from ppl_models.inference.methods.stochastic_vi import STOCHASTIC_VI
from ppl_models.inference.model_density import count_parameters
from ppl_models.utils.arrays import check_allocation_size

METHODS = {
    method.name: method
    for method in (
        AUTO,
        EXACT,
        NUTS,
        HMC,
        METROPOLIS,
        LAPLACE_MH,
        MEAN_FIELD_ADVI,
        FULL_RANK_ADVI,
        STOCHASTIC_VI,
        PATHFINDER,
        LAPLACE,
        MAP,
    )
}


def get_method(name: str) -> InferenceMethod:
    if not isinstance(name, str) or name not in METHODS:
        raise ValueError(f"Unknown method {name!r}. Choose one of: {', '.join(METHODS)}.")
    return METHODS[name]


def is_closed_form(name: str) -> bool:
    return name in METHODS and METHODS[name].kind is MethodKind.CLOSED_FORM


def is_point_estimate(name: str) -> bool:
    return name in METHODS and METHODS[name].kind is MethodKind.POINT_ESTIMATE


def validate_method(name: str, model: pm.Model) -> int:
    """Raise if the method `name` is unknown or does not support `model`. Return the parameter count."""
    if get_method(name).kind is not MethodKind.AUTOMATIC:
        validate_continuous(model)
    validate_size(name, parameter_count := count_parameters(model))
    return parameter_count


def validate_size(name: str, parameter_count: int) -> None:
    method = get_method(name)
    if not method.accepts_size(parameter_count):
        raise ValueError(
            f'"{name}" uses a full covariance matrix and supports up to {method.max_parameter_count:,} parameters, but '
            f'this model has {parameter_count:,}. Use "auto", "nuts" or "advi".'
        )


def run_method(name: str, request: FitRequest) -> InferenceResult:
    parameter_count = validate_method(name, request.model)
    check_allocation_size(
        parameter_count * request.total_draw_count,
        f"{request.total_draw_count:,} draws of {parameter_count:,} parameters",
        "Lower `draws`.",
        copies=3,
    )
    result = get_method(name).run_inference(request)
    attempt_index = result.attempt_index
    if attempt_index is None:  # a method that runs once need not record that run
        settings = {key: value for key, value in vars(request.options).items() if isinstance(value, bool | int | float)}
        attempt_index = request.monitor.record_attempt(result.method, settings, result.verdict)
    return replace(result, attempts=tuple(request.monitor.attempts), attempt_index=attempt_index)
