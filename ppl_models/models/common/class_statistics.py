"""Test statistics for class labels, which detect structure in the predictors that a classifier omits.

The mean and sd of labels are nearly uninformative. These are score statistics: they measure the association between the
residuals of a linear fit and a power or a product of the predictors. A model that includes the term replicates the
score.
"""

import warnings
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from ppl_models.utils.arrays import Array, Matrix, Vector

CLASS_CURVATURE = "curvature in "
_MAX_ROWS = 10_000
_MAX_COLUMNS, _MAX_INTERACTION_COLUMNS, _MAX_CLASSES = 100, 20, 5
_QUANTISATION_STEP = 2.0**-24
# The maximum number of predictors with a separate statistic. More would make a false positive likely.
_MAX_CURVATURE_STATISTICS = 3


@dataclass(frozen=True, eq=False)
class ClassStatistics:
    """A callable on class codes (data sets, rows). `predictors` may contain labels and missing values."""

    predictors: pd.DataFrame
    observed: Array

    def __call__(self, codes: Array) -> dict[str, Vector]:
        if self._standardised_columns.shape[1] == 0 or len(self._sample_indices) < 8:
            return {}
        codes = codes[:, self._sample_indices]
        scores: dict[str, list[Matrix]] = {}
        for code, expected, contrasts in self._score_tests:
            indicators = (codes == code).astype(float)
            for name, contrast in contrasts.items():
                scores.setdefault(name, []).append(indicators @ contrast - expected @ contrast)
        statistics = {name: _select_extreme_scores(np.hstack(class_scores)) for name, class_scores in scores.items()}
        return statistics | {"agreement of neighbours": (codes == codes[:, self._neighbour_indices]).mean(axis=1)}

    @cached_property
    def _sample_indices(self) -> np.ndarray:
        row_count = len(self.observed)
        return np.sort(np.random.default_rng(0).permutation(row_count)[:_MAX_ROWS])

    @cached_property
    def _standardised_columns(self) -> pd.DataFrame:
        """The standardised numeric and indicator columns, with missing values kept."""
        frame = self.predictors.iloc[self._sample_indices, :_MAX_COLUMNS]
        if frame.shape[1]:
            frame = pd.get_dummies(frame, drop_first=True).iloc[:, :_MAX_COLUMNS].astype(float)
            frame = frame.loc[:, frame.nunique() > 1]
        return (frame - frame.mean()) / frame.std()

    @cached_property
    def _neighbour_indices(self) -> np.ndarray:
        from sklearn.neighbors import NearestNeighbors

        z = _fill_missing(self._standardised_columns)
        # Without the jitter, all tied rows would have the same neighbour.
        z = z + 1e-4 * np.random.default_rng(0).standard_normal(z.shape)
        return NearestNeighbors(n_neighbors=1).fit(z).kneighbors(return_distance=False)[:, 0]

    @cached_property
    def _score_tests(self) -> list[tuple[int, Vector, dict[str, Matrix]]]:
        """For each frequent class: its code, its probabilities under a linear fit, and residualised contrasts."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression

        z, observed = _fill_missing(self._standardised_columns), self.observed[self._sample_indices]
        frequent_codes = pd.Series(observed).value_counts().index.tolist()
        terms, tests = _build_nonlinear_terms(self._standardised_columns), []
        for code in frequent_codes[: _MAX_CLASSES if len(frequent_codes) > 2 else len(frequent_codes) - 1]:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)  # any fixed baseline gives a valid statistic
                expected = LogisticRegression().fit(z, observed == code).predict_proba(z)[:, 1]
            variance = expected * (1 - expected) + 1e-3
            tests.append(
                (code, expected, {name: _residualise_terms(term, z, variance) for name, term in terms.items()})
            )
        return tests


def _fill_missing(columns: pd.DataFrame) -> Matrix:
    return columns.fillna(0.0).to_numpy()


def _select_extreme_scores(scores: Matrix) -> Vector:
    """Return the score of largest magnitude in each row of `scores`.

    The sign is kept, so that data without such structure lie in the centre of their replicates and not in a tail.
    """
    return scores[np.arange(len(scores)), np.abs(scores).argmax(axis=1)]


def _build_nonlinear_terms(columns: pd.DataFrame) -> dict[str, Matrix]:
    z = _fill_missing(columns).clip(-3, 3)
    non_binary_indices = np.flatnonzero(columns.nunique() > 2)
    powers = {f"{CLASS_CURVATURE}{columns.columns[j]}": z[:, [j]] ** [2, 3] for j in non_binary_indices}
    terms = (
        powers
        if len(powers) <= _MAX_CURVATURE_STATISTICS
        else {"strongest curvature": np.hstack(list(powers.values()))}
    )
    if pairs := list(combinations(range(min(z.shape[1], _MAX_INTERACTION_COLUMNS)), 2)):
        terms["strongest interaction"] = z[:, pairs].prod(axis=2)
    return terms


def _residualise_terms(terms: Matrix, z: Matrix, variance: Vector) -> Matrix:
    """Remove the linear part of each term, and scale it so that its score has variance 1."""
    linear_design = np.column_stack([np.ones(len(z)), z])
    weighted_design = linear_design.T * variance
    residuals = terms - linear_design @ np.linalg.solve(
        weighted_design @ linear_design + 1e-6 * np.eye(len(weighted_design)), weighted_design @ terms
    )
    # Sums of quantised values are exact in any order, so a replicate that equals the data has the same statistic.
    return (
        np.round(residuals / np.sqrt(variance @ np.square(residuals) + 1e-6) / _QUANTISATION_STEP) * _QUANTISATION_STEP
    )
