"""Check that the data bound every coefficient that has a flat prior, which fails under linear separation."""

import numpy as np
import scipy

from ppl_models.core.prediction import LEFT_CENSORED, RIGHT_CENSORED
from ppl_models.models.regression.coefficients.parameterisation import CoefficientPrior
from ppl_models.models.regression.row_likelihood import RowLikelihood
from ppl_models.models.regression.rows import Observations
from ppl_models.reference.logistic import build_class_coding
from ppl_models.utils.arrays import Matrix
from ppl_models.utils.errors import ImproperPosteriorError

_SOLVER_TOLERANCE = 1e-7  # the tolerance of `linprog`, for columns with root mean square 1


def validate_flat_priors(
    coefficients: CoefficientPrior, features: Matrix, likelihood: RowLikelihood, observations: Observations
) -> None:
    """Raise `ImproperPosteriorError` if the likelihood never decreases along a direction that has a flat prior."""
    has_flat_scale = coefficients.scale_prior is not None and not coefficients.scale_prior.is_proper
    has_flat_intercept = coefficients.flat_prior_mask[0]
    is_flat = coefficients.flat_prior_mask[1:] | has_flat_scale
    if not (is_flat.any() or has_flat_intercept):
        return
    class_count = coefficients.set_count + 1
    rows, codes = (
        (np.arange(len(features)), observations.y) if class_count > 2 else _list_bounds(likelihood, observations)
    )
    if not is_flat.any() and len(np.unique(codes)) > 1:
        return
    remedy = "Give `prior_sd` a proper prior." if has_flat_scale else "Give `prior_sd` a finite value, or omit it."
    columns = features[np.ix_(rows, is_flat)] - coefficients.centre[is_flat]
    if has_flat_intercept:
        columns = np.column_stack([np.ones(len(codes)), columns])
    if (basis := orthonormalise_columns(columns)) is None:
        cause = "the columns with flat priors are collinear, constant, or too many for the number of rows"
    elif has_flat_scale and is_flat.sum() * (class_count - 1) < 2:
        cause = "one weight cannot bound `prior_sd` under a flat prior"
    elif is_linearly_separable(basis, codes, build_class_coding(class_count)):
        separated = "rows whose outcomes are all zero, maximal or censored"
        if likelihood.likelihood.classes:
            separated = "the classes completely or quasi-completely"
        cause = f"the predictors separate {separated}, so under a flat prior the weights diverge"
    else:
        return
    remedy = remedy if is_flat.any() else "Give `intercept` a proper prior."
    raise ImproperPosteriorError(f"The posterior is improper: {cause}. {remedy}")


def _list_bounds(likelihood: RowLikelihood, observations: Observations) -> tuple[np.ndarray, np.ndarray]:
    """Return rows with the code 0 if they bound their linear predictor from above, and with 1 if from below.

    Most rows do both, and are listed twice. The lowest possible outcome, for example, bounds it only from above.
    """
    y, classes = observations.y, likelihood.likelihood.classes
    max_outcome = len(classes) - 1 if classes else observations.rows.known_values.get("trials", np.inf)
    has_mass_at_zero = likelihood.is_discrete or likelihood.has_zero_probability
    bounds_above, bounds_below = y < max_outcome, (y > 0) | (not has_mass_at_zero)
    if likelihood.has_zero_probability:  # the point mass explains a zero at any predictor
        bounds_above &= y > 0
    if observations.censoring is not None:
        bounds_above &= observations.censoring != RIGHT_CENSORED
        bounds_below &= observations.censoring != LEFT_CENSORED
    rows = np.append(np.flatnonzero(bounds_above), np.flatnonzero(bounds_below))
    return rows, (np.arange(len(rows)) >= bounds_above.sum()).astype(int)


def orthonormalise_columns(columns: Matrix) -> Matrix | None:
    """Return orthogonal columns with root mean square 1 and the same span, or `None` if `columns` are dependent."""
    norms = np.linalg.norm(columns, axis=0)
    if len(columns) < columns.shape[1] or not norms.all():
        return None
    basis, singular_values, _ = np.linalg.svd(columns / norms, full_matrices=False)
    return basis * np.sqrt(len(basis)) if singular_values[-1] > 1e-12 * singular_values[0] else None


def is_linearly_separable(basis: Matrix, codes: np.ndarray, coding: Matrix) -> bool:
    """Return whether some coefficients give no row a negative margin, and at least one row a positive margin.

    The criterion is from Albert and Anderson (1984). The linear program maximises the total margin. It starts with few
    rows as constraints and adds those that its solution misclassifies, because a program with a few thousand
    constraints would take longer than the fit.
    """
    class_count = len(coding)
    coefficient_count = coding.shape[1] * basis.shape[1]
    objective = ((class_count * coding[codes] - coding.sum(axis=0)).T @ basis).ravel() / len(codes)
    rows, other_classes = np.empty((2, 0), dtype=int)
    while True:
        margins = np.einsum("nk,nd->nkd", coding[codes[rows]] - coding[other_classes], basis[rows]).reshape(
            len(rows), coefficient_count
        )
        solution = scipy.optimize.linprog(-objective, A_ub=-margins, b_ub=np.zeros(len(rows)), bounds=(-1, 1))
        if not solution.success or -solution.fun * len(codes) < 100 * _SOLVER_TOLERANCE:
            return False
        logits = basis @ (coding @ solution.x.reshape(coding.shape[1], -1)).T
        violations = logits - logits[np.arange(len(codes)), codes][:, None]
        violations[rows, other_classes] = 0
        violated_rows = np.argsort(-violations.max(axis=1))[: 4 * coefficient_count]
        violated_rows = violated_rows[violations[violated_rows].max(axis=1) > _SOLVER_TOLERANCE]
        if not len(violated_rows):
            return True
        rows, other_classes = (
            np.append(rows, violated_rows),
            np.append(other_classes, violations[violated_rows].argmax(axis=1)),
        )
