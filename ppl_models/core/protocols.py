"""The interfaces that a model implements for the rest of the library. Each caller depends only on the one it uses.

A class that inherits from a protocol gets the defaults of its optional members.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.graph import Variable

from ppl_models.core.posterior import Draws, PosteriorState
from ppl_models.utils.arrays import Array, Matrix, Vector, count_draws, iter_chunk_slices, thin_draws


class GraphBuilder(Protocol):
    """Adds a model's variables to the current PyMC model."""

    @abstractmethod
    def build_graph(self) -> None:
        """Add the user-facing variables."""

    def build_optimized_graph(self) -> None:
        """Add a cheaper graph with the same free variables and the same density."""
        self.build_graph()


class InferenceHints(Protocol):
    """Model-specific information for the generic inference methods."""

    is_log_concave: bool = False  # a log-concave density needs no search for additional modes
    # Whether the posterior is usually near Gaussian and cheap to evaluate in batches. Then "auto" tries "laplace_mh".
    suits_independence_sampler: bool = False
    min_thinning: int = 1  # NUTS transitions for each draw, if a run with fewer would nearly always be too short
    is_standardised: bool = False  # whether most of the free variables have a nearly standard normal posterior

    @abstractmethod
    def get_initial_values(self) -> Mapping[str, tuple[Array | float, Array | float]]:
        """Return an initial value and a typical step size for each free variable, on the unconstrained scale."""

    def propose_initial_points(self, rng: np.random.Generator) -> Iterable[Mapping[str, Array | float]]:
        """Return additional unconstrained initial points for the mode search."""
        return ()

    def relabel_points(self, points: Matrix) -> Matrix:
        """Map flat unconstrained `points` (n, size) to a common labelling, if the density is label-symmetric."""
        return points

    def get_value_function(self) -> Callable[[Matrix], Vector] | None:
        """Return a function for the log density, including the Jacobian, at flat unconstrained points (n, size).

        Return `None` unless gradients are so expensive that "auto" should try "laplace_mh", which needs few of them,
        before NUTS.
        """
        return None


class RowSubsampling(Protocol):
    """Lets a method estimate the log-likelihood of `build_graph`'s model from a minibatch of its rows."""

    # True if each row's likelihood term depends only on the parameters and on that row of `get_row_variables`.
    has_independent_rows: bool = False

    def get_row_variables(self, model: pm.Model) -> list[Variable]:
        """Return the `pm.Data` variables of `model` whose first axis is the rows."""
        return [data for data in model.data_vars if model.named_vars_to_dims.get(data.name, ())[:1] == ("obs",)]


class PredictiveModel(Protocol):
    """Predicts from a posterior."""

    @abstractmethod
    def predict(self, state: PosteriorState, new_rows: Any) -> Any:
        """Return the predictive distribution at `new_rows` or, if that is `None`, at the training rows."""


class PointwiseLikelihood(Protocol):
    """An observed variable's log-likelihood, with one term for each row."""

    observed: np.ndarray

    @abstractmethod
    def compute_log_likelihood(self, draws: Draws, rows: slice) -> Matrix:
        """Compute log p(y_i | draw), as (draws, rows)."""

    def bind_log_likelihood(self, draws: Draws) -> tuple[Callable[[slice], Matrix], int]:
        """Return `compute_log_likelihood` at `draws` as a function of a slice or array of rows, and the row count.

        The function may be called from several threads.
        """
        return partial(self.compute_log_likelihood, draws), len(self.observed)

    def get_unit_indices(self) -> np.ndarray | None:
        """Return each observation's index among the rows of `bind_log_likelihood`, if those merge equal ones."""
        return None

    def thin_log_likelihood(self, get_terms: Any, draws: Draws, stride: int) -> Callable[[slice], Matrix]:
        """Return `get_terms`, which `bind_log_likelihood` built for `draws`, for only every `stride`th draw."""
        return self.bind_log_likelihood(thin_draws(draws, stride))[0]

    def compute_log_likelihood_array(self, draws: Draws) -> Array:
        """Compute every log-likelihood term, as (draws, ...) with the observed variable's dims."""
        terms = np.empty((count_draws(draws), len(self.observed)))
        get_terms, row_count = self.bind_log_likelihood(draws)
        if row_count != len(self.observed):  # equal rows were merged
            get_terms = partial(self.compute_log_likelihood, draws)
        for rows in iter_chunk_slices(len(self.observed), len(terms)):
            terms[:, rows] = get_terms(rows)
        return terms

    def compute_exact_loo(self) -> Vector | None:
        """Compute log p(y_i | the other rows) if it has a closed form, which then replaces importance sampling."""
        return None

    def integrate_local_effects(self, draws: Draws, rows: np.ndarray) -> Iterable[Vector]:
        """Yield terms (draws,) with the same LOO value and a lower variance, for the first few or all of `rows`.

        `rows` index those of `bind_log_likelihood`.
        """
        return ()


MAX_REPLICATES = 1000  # that a check requests from a `DataSimulator`, over all its batches


class DataSimulator(Protocol):
    """Simulates an observed variable, for predictive checks."""

    observed: np.ndarray
    outcome_label: str  # the user's name for the outcome
    classes: tuple[Any, ...] | None = None  # the labels, if `observed` holds their codes 0, 1, ...
    check_remedy: str = "Try another likelihood, or more predictors."
    simulation_batch_size: int = 2**22  # draws × values to request in one call
    is_thread_safe: bool = False  # whether batches may be simulated and summarised concurrently

    def prepare_check(self, rng: np.random.Generator) -> DataSimulator:
        """Return the simulator whose replicates are comparable with its `observed`, row by row."""
        return self

    def get_censoring_bounds(self) -> Vector | None:
        """Return the value at which each row is right-censored, if any row is."""
        return None

    @abstractmethod
    def simulate_observed(self, draws: Draws, rng: np.random.Generator) -> np.ndarray:
        """Simulate one replicate of the observed data for each draw, as (draws, rows, ...)."""

    def simulate_replicates(self, draws: Draws, rng: np.random.Generator) -> Array:
        """Simulate the replicates for a posterior predictive check.

        A model that can interpolate its data should override this default, which calls `simulate_observed`.
        """
        return self.simulate_observed(draws, rng)

    def compute_test_statistics(self, data: Array) -> dict[str, Vector]:
        """Compute test statistics in addition to the default ones, for each data set along the first axis."""
        return {}

    def compute_discrepancies(self, draws: Draws, rng: np.random.Generator) -> dict[str, Vector]:
        """Compute posterior test statistics that depend on the parameters: the data's median, then the replicates'."""
        return {}

    def suggest_remedies(self, failures: pd.DataFrame) -> list[str]:
        """Return changes to the model that address `failures`, the failed rows of a posterior check's table."""
        return [self.check_remedy]

    def reduce_rows_to_scalars(self, data: Array) -> Matrix:
        """Reduce each row to a scalar, for the overlay plot and the default statistics: (data sets, rows)."""
        return data


class ObservedVariable(PointwiseLikelihood, DataSimulator, Protocol):
    """One observed variable of a model."""

    observed_name: str  # its name in the model
    frequency_weights: Vector | None = None  # the number of observations that each row stands for
    censoring: np.ndarray | None = None  # "left", "right" or "none" for each row
