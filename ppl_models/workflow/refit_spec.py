"""The input of cross-validation: a repeatable factory call, and the outcomes to score it against."""

import re
from dataclasses import dataclass, replace
from inspect import signature
from typing import Any

import numpy as np
import pymc as pm

from ppl_models.core.factory_call import FactoryCall
from ppl_models.core.factory_model import get_family, get_unedited_family
from ppl_models.core.minibatches import build_full_data_model
from ppl_models.core.model_access import copy_model
from ppl_models.data.design import build_design
from ppl_models.data.row_columns import ReservedColumns
from ppl_models.inference.dispatch import validate_method
from ppl_models.inference.validation import validate_model
from ppl_models.results.fit import Fit
from ppl_models.results.point_estimates import PointEstimate
from ppl_models.results.pymc_model.observed import select_observed_name
from ppl_models.utils.threads import hold_graph_lock
from ppl_models.workflow.masked_model import MaskedModelCall, build_masked_call

RESCALING_PATTERN = re.compile(r"\b(center|scale|standardize)\(")


@dataclass(frozen=True, eq=False, repr=False)
class RefitSpec:
    """`factory_call` and `observed` hold the rows that the model kept; `kept_row_mask` marks them in the input.

    With frequency weights, each kept row is repeated `repeat_counts` times, so that a fold holds out observations.
    """

    factory_call: FactoryCall | MaskedModelCall
    observed: np.ndarray  # numeric outcomes, class codes, or a mixture's data points
    kept_row_mask: np.ndarray
    model_name: str
    outcome_label: str
    classes: tuple[Any, ...] | None = None
    is_bayesian: bool = True
    is_supervised: bool = True
    repeat_counts: np.ndarray | None = None
    censoring: np.ndarray | None = None


@hold_graph_lock()
def build_refit_spec(model: Any, method: str, variable: str | None = None) -> RefitSpec:
    """Return the `RefitSpec` of a model, fit or point estimate. Raise if `method` cannot refit it on other rows."""
    if isinstance(model, Fit):
        model._fitted_model.validate_has_model()
        model = model.model if model.intact_family else model._fitted_model.get_model()
    factory_call = getattr(model, "ppl_recipe", None)
    if not isinstance(model, PointEstimate) and (get_unedited_family(model) is None or factory_call is None):
        return _build_masked_spec(model, method, variable)
    if variable is not None:
        raise ValueError(f"`variable` is {variable!r}, and a factory's model has one outcome. Leave it out.")
    return _build_factory_spec(model, factory_call, method)  # type: ignore[arg-type]


def _build_masked_spec(model: pm.Model, method: str, variable: str | None) -> RefitSpec:
    if (family := get_family(model)[0]) and not (family.has_independent_rows and family.frequency_weights is None):
        raise ValueError(
            f"This {family.name} was edited or loaded, so it cannot be rebuilt on other rows. Pass a new model from "
            "its factory."
        )
    validate_model(model := copy_model(build_full_data_model(model)))
    validate_method(method, model)
    name = select_observed_name(
        [rv.name for rv in model.observed_RVs], variable or (family.observed_name if family else None)
    )
    call = build_masked_call(model, name)
    outcome, mask = call.outcome, np.ones(len(call.inputs), bool)
    observed = outcome.observed.astype(int if outcome.classes else float)
    return RefitSpec(call, observed, mask, family.name if family else "PyMC model", name, outcome.classes)


def _build_factory_spec(model: Any, factory_call: FactoryCall, method: str) -> RefitSpec:
    if isinstance(model, PointEstimate):
        is_supervised, family = True, None
        if method != "auto":
            raise ValueError(f"`method` is {method!r}, but least squares and ridge take no method. Leave it out.")
        arguments = factory_call.data | factory_call.options
        design = build_design(arguments["X"], arguments["y"], missing=arguments.get("missing", "error"))
        name, observed, label, classes = (
            factory_call.factory.__name__.replace("_", " "),
            design.y,
            design.target_name,
            None,
        )
    else:
        family = model.ppl_attachment.family
        validate_method(method, model)
        name, observed, label, classes = family.name, family.observed, family.outcome_label, family.classes
        is_supervised = family.is_supervised
        if "unseen" in signature(factory_call.factory).parameters:  # a rare level may occur only in the held-out rows
            factory_call = replace(factory_call, options={"unseen": "marginalise"} | factory_call.options)
    if isinstance(factory_call.options.get("X"), str) and RESCALING_PATTERN.search(label):
        raise ValueError(
            f"The response {label!r} would have a different scale in each fold. Leave it unscaled, since the default "
            "priors follow its scale, or compute the column beforehand."
        )
    kept_row_mask = np.ones(len(factory_call.inputs), dtype=bool)
    if len(observed) < len(kept_row_mask):
        kept_row_mask[_find_dropped_positions(factory_call)] = False
        factory_call = factory_call.select_rows(np.flatnonzero(kept_row_mask))
    spec = RefitSpec(factory_call, observed, kept_row_mask, name, label, classes, family is not None, is_supervised)
    if family is None or family.frequency_weights is None:
        return replace(spec, censoring=family.censoring if family else None)
    repeated_family, counts = family.repeat_rows(), family.frequency_weights.astype(int)
    options = factory_call.options | {"frequency_weights": ReservedColumns(factory_call.options["frequency_weights"])}
    factory_call = replace(factory_call.select_rows(np.repeat(np.arange(len(counts)), counts)), options=options)
    return replace(
        spec,
        factory_call=factory_call,
        observed=repeated_family.observed,
        repeat_counts=counts,
        censoring=repeated_family.censoring,
    )


def _find_dropped_positions(factory_call: FactoryCall) -> list[int]:
    """Return the positions of the rows that the model drops.

    A model reports dropped rows by label, and labels can repeat, so the index is reset first.
    """
    reindexed_call = replace(
        factory_call, data={name: values.reset_index(drop=True) for name, values in factory_call.data.items()}
    )
    model = reindexed_call.call_factory()
    return list(model.dropped_rows if isinstance(model, PointEstimate) else model.ppl_attachment.family.dropped_rows)
