"""The `gp_classification` factory."""

from dataclasses import replace
from typing import Any

import pymc as pm

from ppl_models.core.factory_call import factory
from ppl_models.core.factory_model import build_family_model
from ppl_models.data.design import build_design
from ppl_models.data.frames import format_list
from ppl_models.data.notes import build_order_notes
from ppl_models.kernels.defaults import resolve_kernel
from ppl_models.limits import (
    MAX_FIXED_GP_CLASSIFIER_ROWS,
    MAX_GP_CLASSIFIER_PAIR_DIFFERENCES,
    MAX_LEARNED_GP_CLASSIFIER_ROWS,
)
from ppl_models.models.gp.classification.family import GPClassification
from ppl_models.models.gp.classification.fixed_kernel import FixedKernelLatent
from ppl_models.models.gp.classification.inducing import select_latent_approximation
from ppl_models.models.gp.classification.learned_kernel import LearnedKernelLatent
from ppl_models.models.gp.classification.prior_mean import PriorMean
from ppl_models.models.gp.factory import validate_mean
from ppl_models.models.gp.inputs import build_kernel_inputs, get_kernel_input_names
from ppl_models.utils.errors import ImproperPosteriorError
from ppl_models.utils.threads import limit_blas_threads

LOG_ODDS_SCALE = 2.0  # the expected magnitude of the latent function
# Narrower than for regression, because labels carry less information about which columns are relevant.
LENGTH_SCALE_RANGE = (0.3, 30.0)


@factory
def gp_classification(
    X: Any,
    y: Any,
    *,
    kernel: Any = None,
    mean: float | None = None,
    approximation: str = "auto",
    missing: str = "error",
) -> pm.Model:
    """Build a PyMC model of two classes, where the log odds of the second are f(X), with f ~ GP(mean, kernel).

    It takes up to 2,000 rows if the kernel's hyperparameters are all fixed, and 1,000 if any is learned.

    Args:
        X, y: inputs and labels, or a formula and a table.
        kernel: from `ppl.kernels`; `RBF()` by default. A number fixes a hyperparameter, a PyMC distribution makes it a
            parameter with that prior, and leaving it out gives a weak default.
        mean: the prior mean of the log odds, a number. By default it is set so that the probability of each class
            reverts to its base rate away from the data.
        approximation: with a learned kernel, "auto" samples f at a subset of the rows (inducing points) if those
            determine the others, which the verdict checks. "exact" samples f at every row, and costs rows³ per
            gradient.
        missing: "error", or "drop" to leave out the incomplete rows.
    """
    if not isinstance(approximation, str) or approximation not in ("auto", "exact"):
        raise ValueError(f'`approximation` is {approximation!r}. Pass "auto" or "exact".')
    validate_mean(mean)
    design = build_design(X, y, missing=missing, classify=True)
    classes, row_count = design.classes or (), len(design.y)
    if len(classes) > 2:
        raise ValueError(
            f"GP classification takes two classes, and {design.target_name!r} has {len(classes)}: "
            f"{format_list(classes, 8)}. Recode them as one class against the rest, "
            "or use ppl.logistic_regression with a basis."
        )
    inputs = build_kernel_inputs(design.encoder, design.inputs)
    names = get_kernel_input_names(design.encoder)
    covariance = (
        resolve_kernel(kernel, inputs, names, LOG_ODDS_SCALE, LENGTH_SCALE_RANGE)
        if row_count <= MAX_FIXED_GP_CLASSIFIER_ROWS
        else None
    )
    if covariance is None or (
        covariance.parameters
        and (row_count > MAX_LEARNED_GP_CLASSIFIER_ROWS or row_count * inputs.size > MAX_GP_CLASSIFIER_PAIR_DIFFERENCES)
    ):
        raise ValueError(
            f"GP classification takes up to {MAX_FIXED_GP_CLASSIFIER_ROWS:,} rows with a fixed kernel. With a free "
            f"hyperparameter it takes up to {MAX_LEARNED_GP_CLASSIFIER_ROWS:,} rows, and rows² × columns up to "
            f"{MAX_GP_CLASSIFIER_PAIR_DIFFERENCES:,}. The data have {row_count:,} rows of {inputs.shape[1]:,} "
            "columns: fix the kernel, take a sample, or use ppl.logistic_regression with a basis."
        )
    if flat_prior_names := [name for name, parameter in covariance.parameters.items() if not parameter.prior.is_proper]:
        raise ImproperPosteriorError(
            f"The posterior is improper: `{flat_prior_names[0]}` has a flat prior, and labels cannot bound it. "
            "Give it a proper prior, or leave it to the default."
        )
    if not covariance.compute_gram_diagonal(covariance.typical_values, inputs).max() > 0:
        raise ValueError("The kernel is zero at these inputs. Give it an `offset`, or use another kernel.")
    with limit_blas_threads():
        latent_arguments = covariance, inputs, design.y
        prior_mean = PriorMean.from_base_rate(design.y.mean()) if mean is None else PriorMean(float(mean))
        latent = (
            LearnedKernelLatent(*latent_arguments, prior_mean=prior_mean).add_pilot()
            if covariance.parameters
            else FixedKernelLatent(*latent_arguments, prior_mean)
        )
        if isinstance(latent, LearnedKernelLatent) and approximation == "auto":
            latent = select_latent_approximation(latent)
        notes = *design.notes, *build_order_notes(design, get_kernel_input_names(design.encoder), {"kernel": kernel})
        return build_family_model(GPClassification(replace(design, notes=notes), latent, classes))
