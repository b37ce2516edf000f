"""A classifier's class probabilities under each posterior draw."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ppl_models.core.prediction import ClassPrediction
from ppl_models.data.labels import to_class_array
from ppl_models.utils.arrays import Array, Matrix, check_allocation_size

# Intervals use fewer draws beyond this size, in draws × rows × classes.
_MAX_UNTHINNED_SIZE, _MIN_INTERVAL_DRAWS = 5 * 10**7, 1000


def allocate_class_draws(draw_count: int, row_count: int, class_count: int) -> Array:
    check_allocation_size(
        draw_count * row_count * class_count, "Draws × rows × classes", "Predict fewer rows at a time."
    )
    return np.empty((draw_count, row_count, class_count))


def build_class_prediction(
    proba: Matrix,
    classes: Sequence[Any],
    draw_count: int,
    iter_draw_chunks: Callable[[int], Iterable[tuple[slice, Array]]],
) -> ClassPrediction:
    """`iter_draw_chunks(stride)` yields slices of the rows, and their probabilities at every `stride`th draw."""
    interval_stride = max(1, min(draw_count // _MIN_INTERVAL_DRAWS, draw_count * proba.size // _MAX_UNTHINNED_SIZE))

    def collect_draws() -> Array:
        result = allocate_class_draws(draw_count, *proba.shape)
        for rows, draws in iter_draw_chunks(1):
            result[:, rows] = draws
        return result

    return ClassPrediction(
        proba, to_class_array(classes), collect_draws, _draw_chunks_function=partial(iter_draw_chunks, interval_stride)
    )
