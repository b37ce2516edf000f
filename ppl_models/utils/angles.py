"""Arithmetic on circular variables, for which -π and π are the same point."""

import numpy as np

from ppl_models.utils.arrays import Array


def wrap_angles(angles: Array, centre: Array | float = 0.0) -> Array:
    """Add multiples of 2π to `angles` so that each is within π of `centre`."""
    return angles - 2 * np.pi * np.round((angles - centre) / (2 * np.pi))


def unwrap_draws(draws: Array, axis: int | tuple[int, ...] = 0) -> Array:
    """Shift `draws` to within π of their circular mean, so that linear moments and quantiles are meaningful."""
    return wrap_angles(draws, np.angle(np.exp(1j * draws).mean(axis=axis, keepdims=True)))
