"""Squared distances, squared sines and dot products between pairs of kernel inputs.

Each subtracts before it scales, so large inputs such as Unix times do not lose precision.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from scipy.spatial.distance import cdist

from ppl_models.utils.arrays import Matrix


class FactoredLengthScale(NamedTuple):
    """Length scales that are a fixed `base` times one variable `factor`. Distances under `base` are computed once."""

    base: Any
    factor: Any


@dataclass(frozen=True, eq=False)
class BroadcastPairs:
    """Pairs of points whose leading axes broadcast, with columns last. `xp` is `numpy` or `pytensor.tensor`."""

    left: Any
    right: Any
    xp: Any

    def select_columns(self, columns: list[int]) -> BroadcastPairs:
        if len(columns) == 1:  # an axis known to have length 1 lets PyTensor fuse the whole kernel into one loop
            return BroadcastPairs(self.left[..., columns[0], None], self.right[..., columns[0], None], self.xp)
        return BroadcastPairs(self.left[..., columns], self.right[..., columns], self.xp)

    def compute_squared_distance(self, length_scale: Any) -> Any:
        if isinstance(length_scale, FactoredLengthScale):
            return self.compute_squared_distance(length_scale.base) * length_scale.factor**-2.0
        squares = self.xp.square(self.left - self.right)
        if length_scale.ndim == 0:
            return squares.sum(axis=-1) * length_scale**-2.0
        return squares @ length_scale**-2.0

    def compute_squared_sine(self, period: Any, length_scale: Any) -> Any:
        return self.xp.square(self.xp.sin((self.left - self.right) * (np.pi / period)) / length_scale).sum(axis=-1)

    def compute_dot_product(self, centre: Any, scale: Any) -> Any:
        return ((self.left - centre) / scale * ((self.right - centre) / scale)).sum(axis=-1)


@dataclass(frozen=True, eq=False)
class CartesianPairs:
    """Every row of `left` with every row of `right`, in NumPy, with no (n, m, columns) array."""

    left: Matrix
    right: Matrix
    xp = np

    def select_columns(self, columns: list[int]) -> CartesianPairs:
        return CartesianPairs(self.left[:, columns], self.right[:, columns])

    def compute_squared_distance(self, length_scale: Any) -> Matrix:
        return cdist(*(inputs / length_scale for inputs in self._centre_inputs()), "sqeuclidean")

    def compute_squared_sine(self, period: Any, length_scale: Any) -> Matrix:
        """Compute squared chord lengths: on a circle of diameter 1, a chord is the sine of half its angle."""
        angles = [2 * np.pi * inputs / period for inputs in self._centre_inputs()]
        embeddings = [np.hstack([np.cos(angle) / length_scale, np.sin(angle) / length_scale]) / 2 for angle in angles]
        return cdist(*embeddings, "sqeuclidean")

    def compute_dot_product(self, centre: Any, scale: Any) -> Matrix:
        return (self.left - centre) / scale @ ((self.right - centre) / scale).T

    def _centre_inputs(self) -> tuple[Matrix, Matrix]:
        origin = self.right[:1] if len(self.right) else 0.0
        return self.left - origin, self.right - origin


@dataclass(frozen=True, eq=False)
class MatrixProductPairs:
    """Every row of `left` with every row of `right`, in PyTensor, by matrix products.

    This needs no (n, m, columns) array, but loses precision for nearby rows, so use it only for matrices that are not
    inverted.
    """

    left: Any
    right: Any
    xp = pt

    def select_columns(self, columns: list[int]) -> MatrixProductPairs:
        return MatrixProductPairs(self.left[:, columns], self.right[:, columns])

    def compute_squared_distance(self, length_scale: Any) -> Any:
        left, right = ((inputs - self.left[0]) / length_scale for inputs in (self.left, self.right))
        squared_norm_sums = pt.square(left).sum(axis=1)[:, None] + pt.square(right).sum(axis=1)
        squares = squared_norm_sums - 2 * (left @ right.T)
        return pt.switch(squares > 1e-14 * squared_norm_sums, squares, 0.0)

    def compute_squared_sine(self, period: Any, length_scale: Any) -> Any:
        return BroadcastPairs(self.left[:, None, :], self.right[None, :, :], pt).compute_squared_sine(
            period, length_scale
        )

    def compute_dot_product(self, centre: Any, scale: Any) -> Any:
        return (self.left - centre) / scale @ ((self.right - centre) / scale).T


type InputPairs = BroadcastPairs | CartesianPairs | MatrixProductPairs
