"""`ridge_path`: ridge regression over a grid of penalties, selected by exact leave-one-out error."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppl_models.bases import Basis
from ppl_models.data.design import build_design
from ppl_models.data.features import validate_design_size
from ppl_models.reference.ridge_path import decompose_design
from ppl_models.results.point_estimates import PointEstimate, ridge
from ppl_models.utils.arrays import Vector, iter_chunk_slices
from ppl_models.utils.display import TableReprMixin

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DEFAULT_PENALTY_COUNT = 100
_PENALTY_RANGE_FACTOR = 1e3  # the default grid extends beyond the squared singular values by this factor


@dataclass(frozen=True, eq=False, repr=False)
class RidgePath(TableReprMixin):
    """`penalty` minimises the leave-one-out error, and `estimate` is the ridge regression with that penalty.

    For each penalty, `table` has the mean squared `train_loss`, the leave-one-out `loss` with its standard error, and
    the effective `degrees_of_freedom`; `coefficients` has the coefficients.
    """

    penalty: float
    estimate: PointEstimate
    table: pd.DataFrame
    coefficients: pd.DataFrame
    _has_intercept: bool

    def predict(self, X: Any) -> Vector:
        """Return the fitted value at each row of `X`, with the best penalty."""
        return self.estimate.predict(X)

    def plot(self) -> Figure:
        """Plot the errors and the coefficients against the penalty."""
        from ppl_models.plots.selection import plot_ridge_path

        return plot_ridge_path(self.table, self.coefficients.iloc[:, int(self._has_intercept) :])

    def _format_heading(self) -> str:
        return f"Penalty {self.penalty:.3g} has the lowest leave-one-out error, {self.table['loss'].min():.4g}"

    def __repr__(self) -> str:
        return f"{self._format_heading()}\n{super().__repr__()}"

    def _repr_html_(self) -> str:
        return f"<p>{self._format_heading()}</p>{super()._repr_html_()}"


def ridge_path(
    X: Any,
    y: Any,
    penalties: Any = None,
    *,
    basis: Basis | None = None,
    intercept: bool = True,
    penalize_intercept: bool = False,
    missing: str = "error",
) -> RidgePath:
    """Fit `ridge` at each of `penalties`, from one SVD.

    The default is 100 penalties that span the range over which the fit changes. The other arguments are those of
    `ridge`.
    """
    grid = None if penalties is None else _parse_penalties(penalties)
    design = build_design(X, y, basis=basis, intercept=intercept, missing=missing)
    encoder, row_count = design.encoder, len(design.y)
    validate_design_size(row_count, len(encoder.feature_names), copies=10)
    features, has_free_intercept = (
        encoder.compute_raw_features(design.inputs),
        encoder.has_intercept and not penalize_intercept,
    )
    if encoder.has_intercept and not has_free_intercept:
        features = np.column_stack([np.ones(row_count), features])
    if (
        row_count < 2
        or not features.shape[1]
        or not len((path := decompose_design(features, design.y, has_free_intercept)).s)
    ):
        raise ValueError("No penalty can change this fit. Give at least two rows, and a predictor that varies.")
    if grid is None:
        grid = np.geomspace(
            path.s.min() ** 2 / _PENALTY_RANGE_FACTOR, path.s.max() ** 2 * _PENALTY_RANGE_FACTOR, _DEFAULT_PENALTY_COUNT
        )

    sums = np.zeros((3, len(grid)))
    for rows in iter_chunk_slices(row_count, max(len(grid), len(path.s))):
        train_errors, loo_errors = np.square(path.compute_residuals(grid, rows))
        sums += train_errors.sum(axis=1), loo_errors.sum(axis=1), np.square(loo_errors).sum(axis=1)
    train_loss, loss, mean_squared_loss = sums / row_count
    best_index, index = int(loss.argmin()), pd.Index(grid, name="penalty")
    columns = {
        "train_loss": train_loss,
        "loss": loss,
        "loss_se": np.sqrt(np.maximum(mean_squared_loss - loss**2, 0) / (row_count - 1)),
        "degrees_of_freedom": has_free_intercept + (1 - path.compute_shrinkage(grid)).sum(axis=1),
        "best": np.arange(len(grid)) == best_index,
    }
    weights = path.compute_weights(grid)
    if has_free_intercept:
        weights = np.column_stack([design.y.mean() - weights @ features.mean(axis=0), weights])
    estimate = ridge(
        X, y, grid[best_index], basis=basis, intercept=intercept, penalize_intercept=penalize_intercept, missing=missing
    )
    coefficients = pd.DataFrame(weights, index, list(estimate.names))
    return RidgePath(
        float(grid[best_index]), estimate, pd.DataFrame(columns, index), coefficients, encoder.has_intercept
    )


def _parse_penalties(penalties: Any) -> Vector:
    grid = np.asarray(penalties)
    if grid.ndim != 1 or not len(grid) or grid.dtype.kind not in "iuf" or not ((grid > 0) & (grid < np.inf)).all():
        raise ValueError("`penalties` must list finite numbers above 0, such as np.logspace(-6, 2). Or leave it out.")
    return np.unique(grid.astype(float))
