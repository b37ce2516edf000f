"""Validate that fits predict the same response, and convert their log densities to a common scale."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.data.frames import fill_masked
from ppl_models.results.fit import Fit
from ppl_models.results.pymc_model.observed import select_observed_name
from ppl_models.utils.arrays import Array, Vector

type ResponseTransform = Callable[[Array], Any]

_FINITE_DIFFERENCE_STEP = 1e-6  # relative step size of the central difference
# A normal density whose log does not exceed this value sums to 1 over the integers, to within 1e-8.
_MAX_LOG_DENSITY_FOR_COUNTS = -0.5 * np.log(2 * np.pi)


@dataclass(frozen=True, eq=False)
class ObservedResponse:
    """The response of a fit. `other_observations` holds any other data that its marginal likelihood includes."""

    variable_name: str
    values: np.ndarray
    classes: tuple[Any, ...] | None
    is_discrete: bool
    row_labels: pd.Index | None  # `None` unless the labels carry more information than the row positions
    # The continuous values and the discrete values, each sorted, because models group them differently.
    other_observations: list[np.ndarray]
    censoring: np.ndarray | None = None  # `None` if no row is censored

    @property
    def labels(self) -> np.ndarray:
        return self.values if self.classes is None else np.array(self.classes, dtype=object)[self.values]

    def has_same_other_observations(self, other: ObservedResponse) -> bool:
        same_count = len(self.other_observations) == len(other.other_observations)
        return same_count and all(map(np.array_equal, self.other_observations, other.other_observations, strict=True))


def extract_response(fit: Fit, variable: str | None) -> ObservedResponse:
    """Return the response of `fit`. `variable` selects an observed variable, and is ignored if there is only one."""
    group, family = fit.idata.children.get("observed_data"), fit.intact_family
    observed = {} if group is None else {str(name): array.values for name, array in group.data_vars.items()}
    if variable not in observed and (family or len(observed) == 1):
        variable = family.observed_name if family else None
    variable = select_observed_name(list(observed), variable)
    values, row_labels, classes, censoring = observed.pop(variable).ravel(), None, None, None
    if family and variable == family.observed_name:
        if is_weighted := family.frequency_weights is not None:  # leave-one-out has a term for each observation
            family = family.repeat_rows()
            values = family.observed
        if family.censoring is not None and (family.censoring != "none").any():
            censoring = family.censoring
        classes, table = family.classes, family.get_training_inputs()
        if (
            table is not None
            and not is_weighted
            and (family.dropped_rows or not table.index.equals(pd.RangeIndex(len(table))))
        ):
            row_labels = table.index
    is_in_model = fit.model is not None and variable in fit.model.named_vars
    dtype_kind = np.dtype(fit.model[variable].dtype if fit.model is not None and is_in_model else values.dtype).kind
    other_observations = [
        np.sort(np.concatenate([[], *(a.ravel() for a in observed.values() if (a.dtype.kind == "f") == is_continuous)]))
        for is_continuous in (True, False)
    ]
    return ObservedResponse(
        variable, values, classes, dtype_kind != "f", row_labels, other_observations if observed else [], censoring
    )


def compute_log_jacobians(
    responses: Mapping[Hashable, ObservedResponse], transforms: Mapping[Hashable, ResponseTransform], raw_response: Any
) -> dict[Hashable, Vector | float]:
    """Compute the terms that convert each fit's pointwise log densities to the scale of the raw response.

    Raises `ValueError` if the fits have different rows.
    """
    if unknown_names := [name for name in transforms if name not in responses]:
        raise ValueError(f"`transforms` names {unknown_names[0]!r}, which is not among the fits.")
    for (first_name, a), (second_name, b) in combinations(responses.items(), 2):
        _validate_same_rows(first_name, a, second_name, b)
    untransformed = [(name, response) for name, response in responses.items() if name not in transforms]
    for name, response in untransformed[1:]:
        _validate_same_values(*untransformed[0], name, response)
    if raw_response is not None:
        raw_response = np.asarray(fill_masked(raw_response), dtype=float).ravel()
        if untransformed and not _are_values_close(raw_response, untransformed[0][1].values):
            raise ValueError(
                f"`response` differs from the response of {untransformed[0][0]!r}. Add that fit to `transforms`."
            )
    elif untransformed:
        raw_response = untransformed[0][1].values.astype(float)
    else:
        raise ValueError("Every fit has a transform, so pass the raw values as `response`.")
    return {
        name: _compute_log_jacobian(name, transforms[name], raw_response, response) if name in transforms else 0.0
        for name, response in responses.items()
    }


def validate_common_measure(
    responses: Mapping[Hashable, ObservedResponse], pointwise_elpd: Mapping[Hashable, Vector]
) -> bool:
    """Return whether densities are compared with probabilities of counts. Raise if the densities are too narrow."""
    discrete = [name for name, response in responses.items() if response.is_discrete]
    continuous = [name for name in responses if name not in discrete]
    for name in continuous if discrete else ():
        if (
            any(responses[other].classes for other in discrete)
            or pointwise_elpd[name].max() > _MAX_LOG_DENSITY_FOR_COUNTS
        ):
            raise ValueError(
                f"{discrete[0]!r} gives probabilities and {name!r} gives densities, which do not approximate "
                "probabilities on these data. Compare the two by a loss, with ppl.cross_validate."
            )
    return bool(discrete and continuous)


def _validate_same_rows(first_name: Hashable, a: ObservedResponse, second_name: Hashable, b: ObservedResponse) -> None:
    remedy = "Scores are comparable only on the same rows: drop incomplete rows first, and fit every model to the rest."
    if len(a.values) != len(b.values):
        raise ValueError(
            f"{first_name!r} was fitted to {len(a.values):,} values and {second_name!r} to {len(b.values):,}. {remedy}"
        )
    if not np.array_equal(a.censoring, b.censoring):  # type: ignore[arg-type]
        raise ValueError(
            f"{first_name!r} and {second_name!r} censor different rows, so their scores are not comparable. Pass the "
            "same `censored` to both."
        )
    if (
        a.row_labels is not None
        and b.row_labels is not None
        and a.row_labels.dtype == b.row_labels.dtype
        and not a.row_labels.equals(b.row_labels)
    ):
        raise ValueError(
            f"{first_name!r} and {second_name!r} were fitted to different rows, or in another order. {remedy}"
        )


def _validate_same_values(
    first_name: Hashable, a: ObservedResponse, second_name: Hashable, b: ObservedResponse
) -> None:
    if _are_values_close(a.values, b.values) or np.array_equal(a.labels, b.labels):
        return
    differences = np.diff(b.values[np.argsort(a.values)].astype(float))
    if not (a.is_discrete and b.is_discrete) and ((differences >= 0).all() or (differences <= 0).all()):
        raise ValueError(
            f"The responses of {first_name!r} and {second_name!r} look like transforms of each other, and densities on "
            "different scales are not comparable. Specify the transform, as in "
            f"transforms={{{second_name!r}: np.log}}, so that its Jacobian is included."
        )
    raise ValueError(
        f"{first_name!r} and {second_name!r} were fitted to different rows or responses (first at position "
        f"{np.argmax(a.labels != b.labels)}). Fit every model to the same rows, in the same order."
    )


def _are_values_close(a: np.ndarray, b: np.ndarray) -> bool:
    """Return whether `a` and `b` agree to single precision, relative to the range of `a`."""
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-14, atol=1e-6 * np.ptp(a.astype(float)))


def _compute_log_jacobian(
    name: Hashable, transform: ResponseTransform, raw_response: Vector, response: ObservedResponse
) -> Vector:
    if not callable(transform) or response.is_discrete:
        raise ValueError(f"The transform of {name!r} must be a function, such as np.log, to a continuous response.")

    def apply_transform(values: Vector) -> Vector:
        return np.asarray(transform(values.copy()), dtype=float)

    step = _FINITE_DIFFERENCE_STEP * np.maximum(np.abs(raw_response), raw_response.std())
    # Never step across 0, where the domain of a logarithm ends.
    step = np.where(raw_response == 0, step, np.minimum(step, 1e-3 * np.abs(raw_response)))
    with np.errstate(all="ignore"):
        if not _are_values_close(response.values, apply_transform(raw_response)):
            raise ValueError(f"The transform of {name!r} does not map the raw response to that fit's response.")
        if not np.allclose(apply_transform(raw_response[:1]), apply_transform(raw_response)[:1], rtol=1e-9, atol=0):
            raise ValueError(f"The transform of {name!r} must be elementwise. Write any mean or sd as a constant.")
        derivatives = (apply_transform(raw_response + step) - apply_transform(raw_response - step)) / (2 * step)
    if not (np.isfinite(derivatives).all() and ((derivatives > 0).all() or (derivatives < 0).all())):
        raise ValueError(f"The transform of {name!r} must be one-to-one, with a finite derivative at every value.")
    is_density = 1 if response.censoring is None else response.censoring == "none"  # a probability needs no Jacobian
    return np.log(np.abs(derivatives)) * is_density
