"""Test statistics for structure left in numeric residuals: in their mean, in their spread, and between adjacent rows.

Each is large only under misfit. A statistic is the maximum over the columns, so the number of columns does not raise
the rate of false alarms. It is named after the column at which the observed residuals attain that maximum.
"""

import numpy as np
import pandas as pd
from numpy.polynomial.legendre import legvander
from scipy.linalg import orth

from ppl_models.core.result_records import CURVATURE, SERIAL_CORRELATION, SPREAD
from ppl_models.utils.arrays import Matrix, Vector

_MIN_ROWS, _MAX_ROWS, _MAX_COLUMNS, _MAX_LEVELS = 20, 10_000, 40, 12
_DEGREE = 4  # of the polynomials in a column's ranks
_MAX_MONOTONE_SHARE = 0.8  # above it, the rows were sorted by their outcomes, which correlates any residuals


class ResidualPatterns:
    """A callable on standardised residuals (data sets, rows). `observed_residuals` are those of `observed`."""

    def __init__(
        self,
        inputs: pd.DataFrame,
        observed: Vector,
        observed_residuals: Vector,
        *,
        has_spread: bool,
        has_serial_correlation: bool = True,
    ) -> None:
        self._rows = np.sort(np.random.default_rng(0).permutation(len(observed))[:_MAX_ROWS])
        self._bases: dict[str, dict[str, Matrix]] = {CURVATURE: {}, SPREAD: {}}
        self._names: dict[str, str] = {}
        changes = np.diff(observed)
        is_sorted = max((changes >= 0).mean(), (changes <= 0).mean()) > _MAX_MONOTONE_SHARE if len(changes) else True
        self._has_serial_correlation = has_serial_correlation and len(observed) >= _MIN_ROWS and not is_sorted
        if len(observed) < _MIN_ROWS:
            return
        for name, column in inputs.iloc[self._rows, :_MAX_COLUMNS].items():
            level_count = column.nunique()
            if column.dtype.kind == "f" and level_count > 2:
                basis = legvander(2 * column.rank(pct=True).to_numpy() - 1, min(_DEGREE, level_count - 1))[:, 1:]
                self._bases[CURVATURE][str(name)] = basis = orth(basis - basis.mean(axis=0))
            elif 1 < level_count <= _MAX_LEVELS:
                basis = np.eye(level_count)[pd.factorize(column)[0]]
                basis = orth(basis - basis.mean(axis=0))
            else:
                continue
            if has_spread:
                self._bases[SPREAD][str(name)] = basis
        for kind, scores in self._compute_scores(observed_residuals[None]).items():
            self._names[kind] = kind + list(self._bases[kind])[scores.argmax()]

    def __call__(self, residuals: Matrix) -> dict[str, Vector]:
        statistics = {self._names[kind]: scores.max(axis=0) for kind, scores in self._compute_scores(residuals).items()}
        if self._has_serial_correlation:
            centred = residuals - residuals.mean(axis=1, keepdims=True)
            products, squares = np.vecdot(centred[:, 1:], centred[:, :-1]), np.vecdot(centred, centred)
            statistics[SERIAL_CORRELATION] = products / np.maximum(squares, 1e-300)
        return statistics

    def _compute_scores(self, residuals: Matrix) -> dict[str, Matrix]:
        """Return the norm (columns, data sets) of the projection on each basis, in sds of what is projected."""
        scores = {}
        for kind, bases in self._bases.items():
            if bases:
                values = np.abs(residuals[:, self._rows]) if kind == SPREAD else residuals[:, self._rows]
                norms = [np.linalg.norm(values @ basis, axis=1) for basis in bases.values()]
                scores[kind] = np.array(norms) / np.maximum(values.std(axis=1), 1e-150)
        return scores
