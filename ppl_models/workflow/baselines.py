"""K-nearest-neighbour and SVM baselines with scikit-learn's defaults, trained on a fit's training rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from ppl_models.data.frames import read_new_rows, select_columns
from ppl_models.data.labels import ClassCodes
from ppl_models.data.tables import TypedTable, to_typed_table
from ppl_models.utils.arrays import Matrix, iter_chunk_slices

# An SVM costs O(training rows²) to train, and O(training rows × scored rows) to predict.
MAX_TRAINING_ROWS, MAX_SCORED_ROWS = 3000, 10_000
_NEIGHBOUR_COUNT = 5
_MAX_LEVEL_COUNT = 100


@dataclass(frozen=True, eq=False)
class BaselineResults:
    """Each baseline's predicted class codes and class scores (rows, classes), for the test rows at `row_indices`."""

    row_indices: np.ndarray
    predictions: dict[str, tuple[ClassCodes, Matrix]]
    notes: tuple[str, ...]


def run_baselines(
    training_inputs: pd.DataFrame, train_codes: ClassCodes, X: Any, test_codes: ClassCodes, rng: np.random.Generator
) -> BaselineResults:
    names = tuple(training_inputs.columns)
    train_indices = _subsample_rows(train_codes, MAX_TRAINING_ROWS, rng)
    test_indices = _subsample_rows(test_codes, MAX_SCORED_ROWS, rng)
    train = to_typed_table(training_inputs.iloc[train_indices])
    test = to_typed_table(
        select_columns(read_new_rows(X, names, has_user_names=False), names).iloc[test_indices], train.labels
    )
    numeric_pipeline = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler())
    one_hot_encoder = OneHotEncoder(handle_unknown="ignore", max_categories=_MAX_LEVEL_COUNT, sparse_output=False)
    numeric_count = len(train.numeric_indices)
    preprocessor = make_column_transformer(
        (numeric_pipeline, list(range(numeric_count))), (one_hot_encoder, list(range(numeric_count, len(names))))
    )
    X_train = preprocessor.fit_transform(_to_matrix(train, train))
    X_test = preprocessor.transform(_to_matrix(test, train))

    knn = KNeighborsClassifier(min(_NEIGHBOUR_COUNT, len(X_train)), algorithm="brute").fit(
        X_train, train_codes[train_indices]
    )
    votes = np.vstack([knn.predict_proba(X_test[rows]) for rows in iter_chunk_slices(len(X_test), 1, 2000)])
    margins = SVC().fit(X_train, train_codes[train_indices]).decision_function(X_test)
    scores = {"knn": votes, "svm": np.column_stack([-margins, margins]) if margins.ndim == 1 else margins}
    notes = [
        f"KNN and SVM were {verb} on {len(subset):,} of the {len(all_rows):,} rows."
        for verb, subset, all_rows in (("trained", train_indices, train_codes), ("scored", test_indices, test_codes))
        if len(subset) < len(all_rows)
    ]
    return BaselineResults(
        test_indices, {name: (score.argmax(axis=1), score) for name, score in scores.items()}, tuple(notes)
    )


def _subsample_rows(codes: ClassCodes, max_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the indices of about `max_count` random rows, including at least one of each class."""
    if len(codes) <= max_count:
        return np.arange(len(codes))
    return np.union1d(rng.choice(len(codes), max_count, replace=False), np.unique(codes, return_index=True)[1])


def _to_matrix(table: TypedTable, train: TypedTable) -> Matrix:
    """Return the numeric columns followed by the categorical columns as codes, with -1 for a missing value."""
    codes = [
        pd.Index(train.labels[name].dropna().unique().tolist(), dtype=object).get_indexer(column.astype(object))
        for name, column in table.labels.items()
    ]
    return np.column_stack([table.numbers, *codes])
