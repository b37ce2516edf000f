"""Class probabilities at new rows, averaged over the posterior."""

from collections.abc import Iterator

import numpy as np

from ppl_models.core.prediction import ClassPrediction
from ppl_models.models.common.class_draws import build_class_prediction
from ppl_models.models.regression.likelihood import ClassLikelihood
from ppl_models.models.regression.prediction.averaging import PosteriorAverager
from ppl_models.models.regression.prediction.posterior_points import PosteriorPoints, compute_predictor_moments
from ppl_models.utils.arrays import Array, Matrix, sample_class_codes


def predict_classes(
    likelihood: ClassLikelihood, averager: PosteriorAverager, points: PosteriorPoints
) -> ClassPrediction:
    class_count, probabilities = len(likelihood.classes), None
    if points.gaussian and class_count == 2:
        probabilities = likelihood.compute_gaussian_probabilities(
            *compute_predictor_moments(averager, *points.gaussian)
        )
    if probabilities is None:
        probabilities = averager.average_over_points(
            lambda link_values, weights: likelihood.compute_mean_probabilities(weights, **link_values),
            *points.weighted_points,
            values_per_point=class_count,
        )

    def iter_draw_chunks(stride: int) -> Iterator[tuple[slice, Array]]:
        for rows, link_values in averager.iter_link_values(points.draws[::stride], class_count):
            yield rows, likelihood.compute_probabilities(**link_values).T

    return build_class_prediction(probabilities, likelihood.classes, len(points.draws), iter_draw_chunks)


def sample_classes(
    likelihood: ClassLikelihood, averager: PosteriorAverager, theta: Matrix, rng: np.random.Generator
) -> np.ndarray:
    """Return class codes (points, rows)."""
    codes = np.empty((len(theta), averager.rows.row_count), dtype=np.int64)
    for rows, link_values in averager.iter_link_values(theta, len(likelihood.classes)):
        codes[:, rows] = sample_class_codes(likelihood.compute_probabilities(**link_values), rng).T
    return codes
