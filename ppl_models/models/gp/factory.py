"""The `gp_regression` factory, which validates its arguments and checks that the posterior is proper."""

from numbers import Integral, Real
from typing import Any

import numpy as np
import pymc as pm

from ppl_models.core.factory_call import factory
from ppl_models.core.factory_model import build_family_model
from ppl_models.core.priors import ScalarPrior, validate_scale
from ppl_models.data.design import Design, build_design
from ppl_models.data.notes import build_order_notes
from ppl_models.kernels.covariance import KernelParameter, KernelSetting
from ppl_models.kernels.defaults import PER_COLUMN_LENGTH_RANGE, resolve_kernel
from ppl_models.limits import MAX_APPROXIMATION_SIZE, MAX_EXACT_GP_ROWS
from ppl_models.models.gp.basis_selection import approximate_process, explain_hsgp_incompatibility
from ppl_models.models.gp.family import GPRegression
from ppl_models.models.gp.inputs import build_kernel_inputs, get_kernel_input_names
from ppl_models.models.gp.process import GaussianProcess
from ppl_models.utils.arrays import Matrix, Vector, check_allocation_size
from ppl_models.utils.errors import ImproperPosteriorError
from ppl_models.utils.threads import limit_blas_threads

MAX_AUTO_EXACT_ROWS = 2000

_APPROXIMATIONS = (None, "exact", "auto", "hsgp", "inducing")
_NOISE_FLOOR = 1e-6  # relative to the outcome's scale


@factory
def gp_regression(
    X: Any,
    y: Any,
    *,
    kernel: Any = None,
    mean: float | None = None,
    noise_sd: Any = None,
    noise_variance: Any = None,
    latent: bool = False,
    approximation: str | None = None,
    approximation_size: int | None = None,
    missing: str = "error",
) -> pm.Model:
    """Build a PyMC model of y ~ Normal(f(X), noise_sd), with f ~ GP(mean, kernel).

    For each hyperparameter, a number fixes it, a PyMC distribution makes it a parameter with that prior, and `None`
    gives a weak default scaled to the data.

    Args:
        X, y: inputs and outcome, or a formula and a table.
        kernel: from `ppl.kernels`; `RBF()` by default, which learns one length scale for each column.
        mean: the function's prior mean, a number. By default, the mean of y.
        noise_sd, noise_variance: either one describes the noise. With 0, the function interpolates the data.
        latent: whether to sample `f` at the training rows. It is also sampled if no hyperparameter is free.
        approximation: for many rows, "hsgp" (few columns), "inducing" (any kernel), or "auto" to choose between
            them above 2,000 rows. By default the GP is exact.
        approximation_size: the number of basis functions or inducing points. By default, as many as the data need.
        missing: "error", or "drop" to leave out the incomplete rows.
    """
    _validate_options(mean, latent, approximation, approximation_size)
    if noise_sd is not None and noise_variance is not None:
        raise ValueError("Both `noise_sd` and `noise_variance` describe the noise. Pass only one.")
    design = build_design(X, y, missing=missing)
    row_count, inputs = len(design.y), build_kernel_inputs(design.encoder, design.inputs)
    is_exact = approximation in (None, "exact") or (approximation == "auto" and row_count <= MAX_AUTO_EXACT_ROWS)
    if is_exact and row_count > MAX_EXACT_GP_ROWS:
        raise ValueError(
            f"An exact GP on {row_count:,} rows needs matrices of {8e-9 * row_count**2:,.1f} GB each, and the limit is "
            f'{MAX_EXACT_GP_ROWS:,} rows. Pass approximation="auto", whose cost is linear in the rows.'
        )
    if is_exact:
        check_allocation_size(
            row_count**2, f"An exact GP on {row_count:,} rows", 'Pass approximation="auto".', copies=5
        )

    prior_mean = float(design.y.mean() if mean is None else mean)
    outcome_scale = float(np.sqrt(np.square(design.y - prior_mean).mean()))
    is_constant = not outcome_scale > 1e-14 * abs(prior_mean)
    outcome_scale = (abs(prior_mean) or 1.0) if is_constant else outcome_scale
    noise_name, noise_argument = (
        ("noise_sd", noise_sd) if noise_variance is None else ("noise_variance", noise_variance)
    )
    covariance = resolve_kernel(
        kernel, inputs, get_kernel_input_names(design.encoder), outcome_scale, _get_length_range(row_count)
    )
    process = GaussianProcess(
        inputs,
        design.y - prior_mean,
        prior_mean,
        covariance,
        _build_noise_setting(noise_name, noise_argument, outcome_scale, row_count * is_constant),
    )
    _validate_process(process, design, bool(latent), is_constant and noise_argument is not None)
    if approximation == "hsgp" and (incompatibility := explain_hsgp_incompatibility(covariance)):
        raise ValueError(f'approximation="hsgp" does not apply: {incompatibility}. Use "inducing".')

    with limit_blas_threads():
        if not is_exact:
            process = approximate_process(process, str(approximation), approximation_size)
        latent = bool(latent) or (not process.parameters and row_count <= MAX_EXACT_GP_ROWS)
        notes = *design.notes, *build_order_notes(design, get_kernel_input_names(design.encoder), {"kernel": kernel})
        return build_family_model(
            GPRegression(design, process, latent, notes + _build_notes(process, is_constant and noise_argument is None))
        )


def _get_length_range(row_count: int) -> tuple[float, float]:
    """Return the range of the default length-scale prior, whose upper end falls tenfold from 100 to 1,000 rows.

    With many rows, the likelihood alone lengthens the length scale of an irrelevant column. A wide prior can then add a
    second mode, which makes sampling far slower.
    """
    low, high = PER_COLUMN_LENGTH_RANGE
    return low, high / float(np.clip(row_count / 100, 1, 10))


def validate_mean(mean: Any) -> None:
    if mean is not None and (isinstance(mean, bool) or not isinstance(mean, Real) or not np.isfinite(float(mean))):
        raise ValueError(f"`mean` is {mean!r}. Pass a finite number; for a trend, add ppl.kernels.Linear() instead.")


def _validate_options(mean: Any, latent: Any, approximation: Any, size: Any) -> None:
    validate_mean(mean)
    if not isinstance(latent, bool | np.bool_):
        raise ValueError(f"`latent` is {latent!r}. Pass True or False.")
    if not isinstance(approximation, str | None) or approximation not in _APPROXIMATIONS:
        raise ValueError(f'`approximation` is {approximation!r}. Pass "auto", "hsgp", "inducing" or None.')
    if size is not None and approximation in (None, "exact"):
        raise ValueError('`approximation_size` needs an approximation. Pass approximation="hsgp" or "inducing" too.')
    if size is not None and (
        isinstance(size, bool) or not isinstance(size, Integral) or not 1 <= int(size) <= MAX_APPROXIMATION_SIZE
    ):
        raise ValueError(f"`approximation_size` is {size!r}. Pass an integer from 1 to {MAX_APPROXIMATION_SIZE:,}.")


def _build_noise_setting(name: str, argument: Any, outcome_scale: float, constant_row_count: int) -> KernelSetting:
    if isinstance(argument, Real) and not isinstance(argument, bool) and argument == 0:
        return KernelSetting(name, np.array(0.0))
    if argument is not None:
        value = validate_scale(name, argument)
    elif constant_row_count:  # a prior with positive density at zero noise would give an improper posterior
        value = ScalarPrior(pm.InverseGamma.dist(2, np.array(_NOISE_FLOOR * outcome_scale * (constant_row_count + 1))))
    else:
        value = ScalarPrior(pm.HalfNormal.dist(np.array(outcome_scale)))
    if not isinstance(value, ScalarPrior):
        return KernelSetting(name, np.array(value))
    typical_value = (outcome_scale / 3) ** (1 if name == "noise_sd" else 2)
    return KernelSetting(name, np.array(1.0), ((KernelParameter(name, value, typical_value), None),))


def _validate_process(process: GaussianProcess, design: Design, latent: bool, is_constant: bool) -> None:
    is_noise_free = not process.noise.free_parameters and process.noise.base_value == 0
    if is_noise_free and (duplicate_indices := _find_duplicate_rows(process.inputs)) is not None:
        first, second = design.row_index[duplicate_indices].tolist()
        raise ValueError(
            f"Rows {first!r} and {second!r} have the same inputs, which a GP without noise cannot fit. "
            f"Average the repeated rows, or give `{process.noise.name}` a positive value."
        )
    if is_noise_free and latent and process.parameters:
        raise ValueError("Without noise, f equals y at the training rows, so it cannot be sampled. Remove `latent`.")
    if not process.compute_kernel_variance(process.covariance.typical_values) > 0:
        raise ValueError("The kernel is zero at these inputs. Give it an `offset`, or use another kernel.")
    flat_prior_names = [name for name, parameter in process.parameters.items() if not parameter.prior.is_proper]
    for name in flat_prior_names:
        if process.roles.get(name, "amplitude") not in ("amplitude", "offset") or len(process.y) <= len(
            flat_prior_names
        ):
            raise ImproperPosteriorError(
                f"The posterior is improper: `{name}` has a flat prior, and the data cannot bound it. "
                "Give it a proper prior, or leave it to the default."
            )
    if is_constant and (is_noise_free or process.noise.free_parameters) and "amplitude" in process.roles.values():
        raise ImproperPosteriorError(
            f"Every value of {design.target_name} equals the mean, so the amplitude and the noise collapse to 0. "
            "Fix the noise at a positive number, or leave it to the default."
        )


def _find_duplicate_rows(inputs: Matrix) -> Vector | None:
    """Return the indices (original, repeat) for the first row that duplicates an earlier one, or `None`."""
    _, first_indices, groups = np.unique(inputs + 0.0, axis=0, return_index=True, return_inverse=True)
    repeat_indices = np.flatnonzero(first_indices[groups] != np.arange(len(inputs)))
    return np.array([first_indices[groups[repeat_indices[0]]], repeat_indices[0]]) if len(repeat_indices) else None


def _build_notes(process: GaussianProcess, has_noise_floor: bool) -> tuple[str, ...]:
    templates = {"hsgp": "a Hilbert-space basis of {:,} functions", "inducing": "{:,} inducing points"}
    description = (
        f"approximated by {templates[process.basis.name].format(process.matrix_order)}" if process.basis else "exact"
    )
    notes = [f"The GP is {description}, with a jitter of {process.jitter:.2g} times the kernel's variance."]
    if has_noise_floor:
        notes.append("The outcome is constant, so the prior keeps noise_sd near 1e-6 times its magnitude.")
    return tuple(notes)
