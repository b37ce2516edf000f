import numba
import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppl_models.compilation import matrix_vector
from ppl_models.inference.density import LogDensity

multiply_vector, multiply_transpose = matrix_vector._multiply_matrix_vector, matrix_vector._multiply_transpose_vector
compute_products = numba.njit(
    lambda matrix, right, left: (multiply_vector(matrix, right), multiply_transpose(matrix, left))
)


@settings(deadline=None, derandomize=True)
@given(st.integers(0, 13), st.integers(0, 13))
def test_products_match_numpy_for_every_row_count_remainder(row_count, column_count):
    rng = np.random.default_rng(0)
    matrix, right, left = (
        rng.normal(size=(row_count, column_count)),
        rng.normal(size=column_count),
        rng.normal(size=row_count),
    )
    for actual, expected in zip(compute_products(matrix, right, left), (matrix @ right, left @ matrix), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-14)


@pytest.mark.parametrize("shape", [(30, 2), (4, 4), (3, 9)])
def test_matrix_stored_by_column_gives_the_gradient_of_each_of_its_uses(shape):
    X = np.random.default_rng(0).normal(size=shape)
    with pm.Model() as model:
        data, w = pm.Data("X", X), pm.Flat("w", shape=shape[1])
        pm.Potential("terms", -((data @ w) ** 2).sum() / 2 + pm.math.sin(data * w).sum())
    point = np.linspace(-1, 1, shape[1])
    gradient = LogDensity(model).compiled_density(point[None])[1][0]
    np.testing.assert_allclose(gradient, -X.T @ X @ point + (X * np.cos(X * point)).sum(axis=0))
