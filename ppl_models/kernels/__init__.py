"""Covariance functions for Gaussian processes and kernel k-means. Combine them with `+` and `*`.

A number fixes a hyperparameter, a PyMC distribution is its prior, and `None` gives the default. r is the distance in
length scales. By default each column has its own length scale, and `per_column=False` shares one. `columns` (names or
indices) restricts a kernel to those columns, and `name` is the prefix of its hyperparameters in a sum or a product.
"""

from ppl_models.kernels.specifications import (
    RBF,
    Kernel,
    Linear,
    Matern12,
    Matern32,
    Matern52,
    Periodic,
    Polynomial,
    Product,
    RationalQuadratic,
    Sum,
)

__all__ = [
    "RBF",
    "Kernel",
    "Linear",
    "Matern12",
    "Matern32",
    "Matern52",
    "Periodic",
    "Polynomial",
    "Product",
    "RationalQuadratic",
    "Sum",
]
