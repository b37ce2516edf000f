"""Cross-validate any PyMC model, by leaving the held-out rows' terms out of its likelihood."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_fn
from pytensor.graph import ancestors

from ppl_models.compilation.graphs import to_plain_tensor
from ppl_models.core.model_access import copy_model
from ppl_models.core.posterior import Draws
from ppl_models.results.fit import Fit
from ppl_models.results.pymc_model.outcome import PyMCOutcome
from ppl_models.utils.pickling import CloudpickleMixin
from ppl_models.utils.threads import hold_graph_lock


@dataclass(frozen=True, eq=False, repr=False)
class MaskedModelCall(CloudpickleMixin):
    """Stands in for a `FactoryCall`. Every fold has the same graph, so the model is compiled once.

    Nothing is resized, so a held-out row's own parameters are sampled from their priors.
    """

    outcome: PyMCOutcome
    inputs: pd.DataFrame  # indexed by position
    train_indices: np.ndarray | None = None

    def select_rows(self, rows: np.ndarray) -> MaskedModelCall:
        return replace(self, train_indices=rows)

    @hold_graph_lock()
    def call_factory(self) -> pm.Model:
        model, name = copy_model(self.outcome.rows.model), self.outcome.outcome_label
        rv, counts = model[name], np.bincount(self.train_indices, minlength=len(self.inputs))  # type: ignore[arg-type]
        terms = to_plain_tensor(pm.logp(rv, model.rvs_to_values[rv], warn_rvs=False))
        model.observed_RVs.remove(rv)
        del model.values_to_rvs[model.rvs_to_values.pop(rv)], model.rvs_to_transforms[rv]
        for variable in [rv, *model.deterministics]:
            del model.named_vars[variable.name]
            model.named_vars_to_dims.pop(variable.name, None)
        model.deterministics.clear()
        with model:
            weights = pytensor.shared(counts.astype(float))
            pm.Potential(name, pt.where(weights > 0, weights * terms, 0).sum())
        return model

    def predict_rows(self, fitted: Fit, rows: pd.DataFrame) -> Any:
        return self.outcome.predict_training_rows(fitted.belief, rows.index.to_numpy())


def build_masked_call(model: pm.Model, name: str) -> MaskedModelCall:
    outcome, rv = PyMCOutcome(model, name, _draw_test_values(model)), model[name]
    if outcome.rows.observed.ndim != 1 or getattr(rv.owner.op, "ndim_supp", 0) > 0:
        raise ValueError(
            f"Cross-validation needs one independent term for each row, and {name!r} is a scalar, a matrix or one "
            "multivariate observation. Write it as a vector with a univariate distribution."
        )
    others = [variable for variable in (*model.basic_RVs, *model.potentials) if variable is not rv]
    if dependents := [variable.name for variable in others if rv in set(ancestors([variable]))]:
        raise ValueError(
            f"{dependents[0]!r} depends on {name!r}, so it would reveal the held-out values. Pass "
            f"variable={dependents[0]!r}, or remove it from the model."
        )
    return MaskedModelCall(outcome, outcome.get_training_inputs())


def _draw_test_values(model: pm.Model) -> Draws:
    """Return two jittered initial points. They have no symmetry that could hide a dependence between rows."""
    draw_point = make_initial_point_fn(model=model, jitter_rvs=set(model.free_RVs), return_transformed=False)
    points = [draw_point(seed) for seed in range(2)]
    return {rv.name: np.stack([point[rv.name] for point in points]) for rv in model.free_RVs}
