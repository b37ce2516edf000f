"""The base class of the models that factories build."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.core.fast_paths import FastPath
from ppl_models.core.posterior import ClosedForm, Draws
from ppl_models.core.protocols import GraphBuilder, InferenceHints, ObservedVariable, PredictiveModel, RowSubsampling
from ppl_models.utils.errors import NoClosedFormError


class Family(GraphBuilder, InferenceHints, RowSubsampling, PredictiveModel, ObservedVariable):
    """A model type, bound to one data set and one choice of priors."""

    name: str
    observed: np.ndarray
    variables: tuple[str, ...]  # shown in summaries, if the model has them
    auxiliary_variables: tuple[str, ...] = ()  # variables that exist only for the parameterisation
    latent_variables: tuple[str, ...] = ()  # auxiliary variables that the verdict covers, as predictions use them
    is_supervised: bool = True  # False if `observed` holds the rows themselves, as in a mixture
    notes: tuple[str, ...] = ()  # messages for the user about how the input was interpreted
    dropped_rows: tuple[Any, ...] = ()
    is_thread_safe = True
    dropped_rows_cause: str = "missing values"
    log_labelling_count: float = 0.0  # log of the number of copies of each mode that differ only in their labels
    # The module of `ppl_models.plots.families` that plots this family's predictions.
    plot_module_name: str | None = None

    def get_training_inputs(self) -> pd.DataFrame | None:
        """Return the predictors of the training rows, in a form that `predict` accepts."""
        return None

    def list_grouping_columns(self) -> Collection[str]:
        """Return the columns of `get_training_inputs` that a prediction needs only for its fitted group effects."""
        return ()

    def get_training_data(self) -> list[Any]:
        """Return the user's arrays and data frames, from which a fit derives its random seed."""
        predictors = self.get_training_inputs()
        return [self.observed] if predictors is None else [self.observed, predictors]

    def compute_closed_form(self) -> ClosedForm:
        raise NoClosedFormError(f"A {self.name} has no closed form. Use 'nuts'.")

    def prefers_closed_form(self) -> bool:
        """Return whether "auto" should try the closed form first. A fast path can be cheaper than a quadrature."""
        return True

    def iter_fast_paths(self) -> Iterable[FastPath]:
        """Return the alternatives to the graph that "auto" should try, in order, instead of its generic methods."""
        return ()

    def replace_observed(self, observed: Mapping[str, np.ndarray]) -> Family | None:
        """Return a family with the same priors and preprocessing, and with the values in `observed`, by variable name.

        Calibration needs this, because calling the factory again would rescale the default priors to the new values. If
        this returns `None`, calibration edits the PyMC model, which disables the closed form and the optimised graph.
        """
        return None

    def repeat_rows(self) -> Family:
        """Return the family with the same posterior in which each row is one observation."""
        return self

    def read_test_rows(self, rows: Any) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Return the `frequency_weights` and the `censoring` of held-out `rows`, if the model has them."""
        return None, None

    def describe_priors(self) -> list[str]:
        """Return a line for each prior, in the user's units."""
        return []

    def get_diagnostic_failures(self, draws: Draws) -> list[str]:
        """Return family-specific reasons why a fit with these `draws` is unreliable, for any inference method."""
        return []
