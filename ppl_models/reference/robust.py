"""Fast point estimates for regressions with outlying rows or with mostly irrelevant columns."""

import numpy as np
from scipy.linalg import lstsq

from ppl_models.utils.arrays import Matrix, Vector

_MAX_EM_ITERATIONS = 300
_MAX_SELECTED_COLUMNS = 100


def student_t_fit(features: Matrix, y: Vector, df: float) -> tuple[Vector, float]:
    """Return the weights and noise scale that maximise a Student-t likelihood, by EM from least squares.

    A Student t is a normal whose precision has a gamma prior. Each iteration weights the rows by their expected
    precisions.
    """
    norms = np.linalg.norm(features, axis=0)
    norms[norms == 0] = 1
    normalised, precisions, scale = features / norms, np.ones(len(y)), np.inf
    for _ in range(_MAX_EM_ITERATIONS):
        root_precisions = np.sqrt(precisions)
        weights = lstsq(normalised * root_precisions[:, None], y * root_precisions, cond=1e-12, lapack_driver="gelsy")[
            0
        ]
        squared_residuals = np.square(y - normalised @ weights)
        # The precisions sum to n at the maximum, and dividing by their sum instead of n converges faster.
        previous_scale, scale = scale, float(np.sqrt(precisions @ squared_residuals / precisions.sum()))
        if scale <= 1e-14 * np.abs(y * root_precisions).max() or abs(previous_scale - scale) < 1e-7 * scale:
            break
        precisions = (df + 1) / (df + squared_residuals / scale**2)
    return weights / norms, scale


def run_forward_selection(features: Matrix, y: Vector, row_count: int) -> tuple[Vector, float]:
    """Return the weights and residual sd of greedy forward selection, at the size that minimises the extended BIC.

    `row_count` is the number of original rows, of which `features` and `y` may be a compressed form.
    """
    residual_features, residual = features.copy(), y.copy()
    column_count = features.shape[1]
    min_squared_norms = 1e-16 * np.square(residual_features).sum(axis=0)
    residual_sums, selected = [y @ y], []
    for _ in range(min(column_count, row_count // 3, _MAX_SELECTED_COLUMNS)):
        squared_norms = np.einsum("ij,ij->j", residual_features, residual_features)
        gains = np.square(residual @ residual_features) / np.where(
            squared_norms > min_squared_norms, squared_norms, np.inf
        )
        if not gains[best := gains.argmax()] > 1e-24 * residual_sums[0]:
            break
        direction = residual_features[:, best] / np.sqrt(squared_norms[best])
        residual_features -= np.outer(direction, direction @ residual_features)
        residual -= direction * (direction @ residual)
        residual_sums.append(residual @ residual)
        selected.append(best)
    penalties = np.arange(len(residual_sums)) * np.log(row_count * column_count**2.0)
    selected_count = int(np.argmin(row_count * np.log(np.maximum(residual_sums, 1e-300)) + penalties))
    weights, (q, r) = np.zeros(column_count), np.linalg.qr(features[:, selected[:selected_count]])
    weights[selected[:selected_count]] = np.linalg.solve(r, q.T @ y)
    return weights, float(np.sqrt(residual_sums[selected_count] / (row_count - selected_count)))
