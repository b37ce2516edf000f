"""Derive random seeds from data, so that one user seed gives each data set an independent stream."""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.utils.arrays import Matrix, iter_chunk_slices


def derive_seed(seed: int | None, data: Iterable[Any]) -> int:
    """Combine `seed` with a digest of the arrays and DataFrames in `data`. With `seed=None` the result is random.

    Pass the user's values, not computed ones, whose last bit can depend on the BLAS build or its thread count.
    """
    digest = sha256(str(np.random.SeedSequence(seed).entropy).encode())
    for values in data:
        for chunk in _compute_checksums(values) if isinstance(values, pd.DataFrame) else _iter_float_chunks(values):
            digest.update(np.ascontiguousarray(chunk))
    return int.from_bytes(digest.digest()[:8]) >> 1


def _iter_float_chunks(values: Any) -> Iterator[Matrix]:
    array = np.atleast_1d(np.asarray(values))
    matrix = array.reshape(len(array), int(np.prod(array.shape[1:])))
    return (matrix[rows].astype(float, copy=False) for rows in iter_chunk_slices(*matrix.shape))


def _compute_checksums(frame: pd.DataFrame) -> list[np.ndarray]:
    """Return row and column sums of the elements' bit patterns, which are invariant to the column order."""
    is_numeric = np.array([isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in frame.dtypes], bool)
    row_sums: list[np.ndarray] = [np.zeros(0, np.uint64)]
    column_sums = np.zeros(is_numeric.sum(), np.uint64)
    for chunk in _iter_float_chunks(frame if is_numeric.all() else frame.loc[:, is_numeric]):
        row_sums.append(chunk.view(np.uint64).sum(axis=1))
        column_sums += chunk.view(np.uint64).sum(axis=0)
    checksums = np.concatenate(row_sums)
    for index in np.flatnonzero(~is_numeric):
        column = frame.iloc[:, index]
        hashable = column.astype(str) if column.dtype == object else column
        checksums += pd.util.hash_pandas_object(hashable, index=False).to_numpy()
    return [checksums, np.sort(column_sums)]
