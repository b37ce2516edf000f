"""Find the nearly collinear directions of a design matrix, along which large weights barely change the predictor."""

from dataclasses import dataclass

import numpy as np

from ppl_models.utils.arrays import Matrix, Vector

MIN_COLUMN_SD = 1e-9  # a standardised column with a smaller sd is constant up to rounding

# The smaller eigenvalue of the correlation matrix of two columns with correlation 0.9.
_COLLINEAR_EIGENVALUE_THRESHOLD = 0.1
_MIN_SINGULAR_VALUE = 1e-7  # standardised columns with a smaller singular value count as exactly dependent
_RIDGE_POWER = 6  # ridge = (columns / rows)^power: 1e-6 at 10 rows per column, and 0.02 at 2


@dataclass(frozen=True, eq=False)
class ColumnDecomposition:
    """Centred columns equal `basis @ loadings`, and `basis` equals `columns @ basis_to_effects`.

    The columns of `basis` are orthogonal, with mean square 1. `eigenvalues` are those of the correlation matrix.
    """

    basis: Matrix
    loadings: Matrix
    basis_to_effects: Matrix
    eigenvalues: Vector
    column_sds: Vector

    def find_collinear_directions(self, columns_per_row: float) -> Matrix:
        """Return weights (columns, directions) that give each nearly collinear direction a mean square of up to 1.

        With few rows per column, the collinearity does not generalise to new rows, so the mean squares decay to 0.
        """
        # Independent columns have eigenvalues down to (1 - sqrt(columns_per_row))² by chance (Marchenko and Pastur).
        threshold = _COLLINEAR_EIGENVALUE_THRESHOLD * max(1 - np.sqrt(columns_per_row), 0) ** 2
        is_collinear = self.eigenvalues < threshold
        eigenvalues, ridge = self.eigenvalues[is_collinear], columns_per_row**_RIDGE_POWER
        # The mean square is 0 at the threshold, so that the prior is continuous in the data.
        mean_squares = eigenvalues / (eigenvalues + ridge) * (threshold - eigenvalues) / (threshold + ridge)
        return self.basis_to_effects[:, is_collinear] * np.sqrt(mean_squares)


def decompose_columns(columns: Matrix, row_count: int) -> ColumnDecomposition:
    """Diagonalise the correlation matrix of the centred `columns`, which may be compressed from `row_count` rows."""
    column_sds = np.linalg.norm(columns, axis=0) / np.sqrt(row_count)
    inverse_sds = np.divide(1, column_sds, out=np.zeros_like(column_sds), where=column_sds > MIN_COLUMN_SD)
    right, singular_values, left = np.linalg.svd((columns * (inverse_sds / np.sqrt(row_count))).T, full_matrices=False)
    rank = np.count_nonzero(singular_values > _MIN_SINGULAR_VALUE)
    right, singular_values, left = right[:, :rank], singular_values[:rank], left[:rank].T
    return ColumnDecomposition(
        basis=np.sqrt(row_count) * left,
        loadings=singular_values[:, None] * right.T * column_sds,
        basis_to_effects=inverse_sds[:, None] * right / singular_values,
        eigenvalues=singular_values**2,
        column_sds=column_sds,
    )
