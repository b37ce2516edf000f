"""The interface of a feature block: the columns of one kind in a Bayes classifier."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pymc as pm
from pytensor.graph import Variable
from scipy.sparse import csr_array

from ppl_models.core.posterior import Draws
from ppl_models.data.labels import ClassCodes
from ppl_models.data.mixed_table import MixedColumn
from ppl_models.models.common.data_variables import add_data_variable
from ppl_models.utils.arrays import Array, Matrix, Vector

type VariableMoments = dict[str, tuple[tuple[str, ...], Array, Array]]
"""The dims, mean and sd of each variable."""


type RowSelection = slice | np.ndarray


@dataclass(frozen=True, eq=False)
class PriorCandidates:
    """Candidate priors for a block. `build_block(index)` returns the block with the prior at `index`."""

    log_densities: Array  # (candidates, classes, rows): `compute_loo_log_density` under each prior
    penalties: Vector  # in nats
    build_block: Callable[[int], FeatureBlock]


@dataclass(eq=False, repr=False)
class FeatureBlock(ABC):
    """Columns that are independent of all other columns given the class. `values` has NaN for a missing value."""

    columns: list[MixedColumn]
    column_indices: list[int]  # the indices of `columns` among all the features
    values: Matrix
    codes: ClassCodes
    class_count: int

    kind = ""

    @classmethod
    def from_columns(
        cls, columns: list[MixedColumn], column_indices: list[int], values: Matrix, codes: ClassCodes, class_count: int
    ) -> Self:
        """Build a block with the default priors, scaled to `values`."""
        return cls(columns, column_indices, values, codes, class_count)

    def replace_observed(self, observed: Mapping[str, np.ndarray], codes: ClassCodes) -> Self:
        """Return a copy with new class `codes` and `observed` values, and the same priors and missing-value pattern."""
        values = self.values.copy()
        values[~np.isnan(values)] = np.ravel(observed[self.kind])
        return replace(self, values=values, codes=codes)

    @property
    def dims(self) -> tuple[str, str]:
        return "class", f"{self.kind}_feature"

    @property
    def coords(self) -> dict[str, list[str]]:
        return {self.dims[1]: [column.name for column in self.columns]}

    @cached_property
    def observed_counts(self) -> Matrix:
        """The number of non-missing values, as (classes, columns)."""
        return self.sum_by_class(~np.isnan(self.values))

    def sum_by_class(self, values: np.ndarray) -> Matrix:
        """Sum `values` over the training rows of each class."""
        row_count = len(self.codes)
        membership = csr_array(
            (np.ones(row_count), (self.codes, np.arange(row_count))), shape=(self.class_count, row_count)
        )
        return membership @ values

    def add_observed_data(self, y: Variable, dtype: type) -> tuple[tuple[Any, Any], dict[str, Any]]:
        """Add the observed data to the current model.

        Return the (class, column) index of each non-missing value, and the keyword arguments for its observed variable.
        Missing values are omitted, which is equivalent to marginalising them out.
        """
        is_observed, name = ~np.isnan(self.values), self.kind
        if is_observed.all():
            dims = ("obs", self.dims[1])
            observed = add_data_variable(f"{name}_data", self.values, dims, dtype)
            return (y[:, None], np.arange(is_observed.shape[1])), {"observed": observed, "dims": dims}
        rows, columns = np.nonzero(is_observed)
        pm.modelcontext(None).add_coord(f"{name}_cell", length=len(rows))
        index = (
            y[add_data_variable(f"{name}_row", rows, dtype=np.int32)],
            add_data_variable(f"{name}_column", columns, dtype=np.int32),
        )
        return index, {
            "observed": add_data_variable(f"{name}_data", self.values[is_observed], dtype=dtype),
            "dims": f"{name}_cell",
        }

    @abstractmethod
    def build_graph(self, y: Variable) -> None:
        """Add the priors and the observed variables to the current model."""

    @abstractmethod
    def build_optimized_graph(self) -> None:
        """Add the same log density as `build_graph`, computed from sufficient statistics."""

    @abstractmethod
    def get_initial_values(self) -> Mapping[str, tuple[Array, Array | float]]: ...

    @abstractmethod
    def compute_moments(self) -> VariableMoments: ...

    @abstractmethod
    def compute_log_evidence(self) -> float: ...

    @abstractmethod
    def sample_posterior(self, draw_count: int, rng: np.random.Generator) -> Draws: ...

    @abstractmethod
    def compute_log_predictive(self, values: Matrix) -> Matrix:
        """Compute log p(row | class, data), as (rows, classes)."""

    @abstractmethod
    def compute_loo_log_density(self, rows: RowSelection) -> Matrix:
        """Compute log p(row | class, the other rows) for the training `rows`, as (rows, classes)."""

    def propose_priors(self, rows: np.ndarray) -> PriorCandidates:
        """Return the candidate priors, scored on the training rows with the indices `rows`."""
        return PriorCandidates(self.compute_loo_log_density(rows).T[None], np.zeros(1), lambda _: self)

    @abstractmethod
    def compute_sufficient_statistics(self, values: Matrix) -> Any:
        """Compute the sufficient statistics T, as a dense or sparse (rows, terms) matrix.

        log p(row | class, draw) = T · eta, up to a term that is the same for all classes.
        """

    @abstractmethod
    def compute_natural_parameters(self, draws: Draws) -> Array:
        """Compute the natural parameters eta, as (draws, classes, terms)."""
