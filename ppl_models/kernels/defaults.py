"""Resolve a kernel against its inputs: check it, name its hyperparameters, and fill in default priors."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.random.op import RandomVariable
from scipy.spatial import KDTree

from ppl_models.core.priors import ScalarPrior, is_distribution, validate_scale
from ppl_models.kernels.covariance import CovarianceFunction, KernelFactor, KernelParameter, KernelSetting
from ppl_models.kernels.periodogram import find_shortest_period
from ppl_models.kernels.specifications import RBF, BasicKernel, Kernel, Linear, Periodic, Polynomial, Product, Sum
from ppl_models.limits import MAX_KERNEL_TERMS
from ppl_models.utils.arrays import Matrix, Vector

# A smooth function's amplitude can greatly exceed its sd over the observed range of the inputs.
AMPLITUDE_PRIOR_MULTIPLIER = 2.0
# In sds, times the square root of the number of columns, which keeps the prior distance between rows constant. The
# range is wide enough for a column that is irrelevant, and for one along which the function varies rapidly.
PER_COLUMN_LENGTH_RANGE = (0.3, 300.0)
_MAX_SPACING_SAMPLE_ROWS = 2000  # rows used to estimate the spacing
# Standardised inputs that agree to this many decimals, such as 0.3 and 3 * 0.1, are duplicates and add no spacing.
_DUPLICATE_ROUNDING_DECIMALS = 9


def resolve_kernel(
    kernel: Any,
    inputs: Matrix,
    names: Sequence[str] | None = None,
    output_scale: float = 1.0,
    length_range: tuple[float, float] = PER_COLUMN_LENGTH_RANGE,
) -> CovarianceFunction:
    """Bind a kernel (`None` is `RBF()`) to `inputs` (n, d). `output_scale` is the function's expected magnitude.

    `length_range` sets the default prior of per-column length scales, in the units of `PER_COLUMN_LENGTH_RANGE`.
    """
    kernel = RBF() if kernel is None else kernel
    if not isinstance(kernel, Kernel):
        raise ValueError(f"`kernel` is {kernel!r}. Pass one from ppl.kernels, such as ppl.kernels.RBF().")
    if not inputs.shape[1]:
        raise ValueError("A kernel needs at least one column of inputs, and there is none.")
    names = tuple(names or (f"x{j}" for j in range(inputs.shape[1])))
    leaves = list(_iter_amplitude_scales(kernel, output_scale))
    prefixes = _build_name_prefixes([leaf for leaf, _ in leaves])
    factors = tuple(
        _build_kernel_factor(leaf, scale, prefix, len(leaves) > 1, inputs, names, length_range)
        for (leaf, scale), prefix in zip(leaves, prefixes, strict=True)
    )
    return CovarianceFunction(factors, _expand_terms(kernel, iter(range(len(leaves)))))


def build_fixed_gram_function(kernel: Any, inputs: Matrix, names: Sequence[str] | None = None) -> Callable[..., Matrix]:
    """Return `gram(left, right=None)`, with each unspecified hyperparameter fixed at a typical value for `inputs`."""
    covariance = resolve_kernel(kernel, inputs, names)
    point = covariance.typical_values
    return lambda left, right=None: covariance.build_gram_matrix(point, left, right)


def _collect_amplitudes(kernel: Kernel) -> list[Any]:
    if isinstance(kernel, Sum | Product):
        return [amplitude for operand in kernel.operands for amplitude in _collect_amplitudes(operand)]
    return [getattr(kernel, "amplitude")]  # noqa: B009  (each subclass declares the field itself)


def _iter_amplitude_scales(kernel: Kernel, scale: float | None) -> Iterator[tuple[BasicKernel, float | None]]:
    """Yield each basic kernel with the scale of its default amplitude.

    A product needs only one free amplitude. The other factors get the scale `None`, which fixes their amplitudes at 1.
    """
    if isinstance(kernel, BasicKernel):
        yield kernel, scale
    elif isinstance(kernel, Sum):
        for operand in kernel.operands:
            yield from _iter_amplitude_scales(operand, scale or 1.0)
    elif isinstance(kernel, Product):
        operand_amplitudes = [_collect_amplitudes(operand) for operand in kernel.operands]
        unset_indices = [
            i for i, amplitudes in enumerate(operand_amplitudes) if any(amplitude is None for amplitude in amplitudes)
        ]
        has_learned_amplitude = any(all(map(is_distribution, amplitudes)) for amplitudes in operand_amplitudes)
        scaled_index = (
            None
            if has_learned_amplitude or not unset_indices
            else max(unset_indices, key=lambda i: len(operand_amplitudes[i]))
        )
        fixed_amplitudes = [
            max(amplitudes)
            for amplitudes in operand_amplitudes
            if not any(amplitude is None or is_distribution(amplitude) for amplitude in amplitudes)
        ]
        for i, operand in enumerate(kernel.operands):
            yield from _iter_amplitude_scales(
                operand, scale / float(np.prod(fixed_amplitudes)) if scale and i == scaled_index else None
            )


def _expand_terms(kernel: Kernel, factor_indices: Iterator[int]) -> tuple[tuple[int, ...], ...]:
    if not isinstance(kernel, Sum | Product):
        return ((next(factor_indices),),)
    operand_terms = [_expand_terms(operand, factor_indices) for operand in kernel.operands]
    if (np.sum if isinstance(kernel, Sum) else np.prod)(
        [float(len(expansion)) for expansion in operand_terms]
    ) > MAX_KERNEL_TERMS:
        raise ValueError(f"The kernel expands to more than {MAX_KERNEL_TERMS} terms. Use a simpler one.")
    return (
        sum(operand_terms, ())
        if isinstance(kernel, Sum)
        else tuple(sum(terms, ()) for terms in product(*operand_terms))
    )


def _build_name_prefixes(leaves: list[BasicKernel]) -> list[str]:
    prefix_totals, prefix_counts = Counter(leaf.default_prefix for leaf in leaves if not leaf.name), Counter[str]()
    prefixes = []
    for leaf in leaves:
        prefix_counts[leaf.default_prefix] += not leaf.name
        prefixes.append(
            leaf.name
            or leaf.default_prefix
            + (str(prefix_counts[leaf.default_prefix]) if prefix_totals[leaf.default_prefix] > 1 else "")
        )
    if duplicates := [prefix for prefix, count in Counter(prefixes).items() if count > 1]:
        raise ValueError(f"Two kernels have the name {duplicates[0]!r}. Give each its own `name`.")
    return prefixes


@dataclass(frozen=True, eq=False)
class _InputGeometry:
    """The scale, spacing and extent of the rows, in the columns that one kernel uses."""

    inputs: Matrix

    @cached_property
    def column_scales(self) -> Vector:
        """Each column's sd or, for a constant column, its absolute value (1 if that is 0)."""
        offsets = self.inputs - self.inputs[0]
        max_offset = np.abs(offsets).max(axis=0)
        sd = max_offset * (offsets / np.where(max_offset > 0, max_offset, 1)).std(axis=0)
        return np.where(sd > 0, sd, np.where(self.inputs[0] != 0, np.abs(self.inputs[0]), 1.0))

    @cached_property
    def spacing_and_extent(self) -> tuple[float, float]:
        """The median distance between neighbouring rows, and the diagonal of their bounding box, in sds."""
        points = (self.inputs - self.inputs[0]) / self.column_scales
        extent = float(np.linalg.norm(np.ptp(points, axis=0))) or 1.0
        points = points.round(_DUPLICATE_ROUNDING_DECIMALS)
        if points.shape[1] == 1:
            gaps = np.diff(np.unique(points))
        else:
            sample = np.unique(points[:: -(-len(points) // _MAX_SPACING_SAMPLE_ROWS)], axis=0)
            gaps = KDTree(sample).query(sample, k=2)[0][:, 1] if len(sample) > 1 else np.empty(0)
        return float(np.clip(np.median(gaps) if len(gaps) else extent, 1e-6 * extent, extent / 5)), extent

    @property
    def typical_length_scale(self) -> float:
        """A third of the root mean square distance between rows or, if larger, twice the spacing, in sds."""
        return max(np.sqrt(2 * self.inputs.shape[1]) / 3, 2 * self.spacing_and_extent[0])


def build_lognormal_prior(low: float, high: float) -> ScalarPrior:
    """Build the log-normal prior that has `low` and `high` two sds either side of its mean on the log scale."""
    return ScalarPrior(pm.LogNormal.dist(np.array(np.log(low) + np.log(high)) / 2, np.array(np.log(high / low) / 4)))


def _build_kernel_factor(
    kernel: BasicKernel,
    scale: float | None,
    prefix: str,
    is_composite: bool,
    inputs: Matrix,
    names: tuple[str, ...],
    length_range: tuple[float, float],
) -> KernelFactor:
    columns = _resolve_column_indices(kernel, names)
    labels = tuple(names[j] for j in columns)
    uses_all_columns = labels == names
    geometry = _InputGeometry(inputs if uses_all_columns else inputs[:, columns])
    dim = "column" if uses_all_columns else f"{prefix}_column"
    name_prefix = f"{prefix}_" if is_composite else ""
    settings: dict[str, KernelSetting] = {}
    if isinstance(kernel, Linear | Polynomial):
        settings, scale = _build_dot_product_settings(kernel, scale, name_prefix, geometry)
    for role in kernel.hyperparameter_names:
        specification, name = getattr(kernel, role), name_prefix + role
        if role == "amplitude":
            settings[role] = _build_amplitude_setting(name, specification, scale)
        elif role == "alpha":
            settings[role] = _build_scalar_setting(name, specification, 2.0, lambda: build_lognormal_prior(0.2, 20.0))
        elif role != "offset":
            settings[role] = _build_length_setting(kernel, role, name, geometry, dim, labels, length_range)
    return KernelFactor(
        prefix, kernel, settings, columns if len(columns) == 1 or not uses_all_columns else None, dim, labels
    )


def _resolve_column_indices(kernel: BasicKernel, names: tuple[str, ...]) -> list[int]:
    if kernel.columns is None:
        return list(range(len(names)))
    indices = []
    for column in np.atleast_1d(np.array(kernel.columns, dtype=object)):
        if isinstance(column, Integral) and not isinstance(column, bool) and 0 <= int(column) < len(names):
            indices.append(int(column))
        elif matches := [j for j, name in enumerate(names) if name == column or name.startswith(f"{column}[")]:
            indices += matches
        else:
            raise ValueError(f"{kernel!r} reads column {column!r}, but the columns are: {', '.join(names)}.")
    if not indices or len(set(indices)) < len(indices):
        raise ValueError(f"{kernel!r} must read at least one column, and none twice.")
    return indices


def _build_scalar_setting(
    name: str, specification: Any, typical_value: float, build_default_prior: Callable[[], ScalarPrior]
) -> KernelSetting:
    value = build_default_prior() if specification is None else validate_scale(name, specification)
    if isinstance(value, ScalarPrior):
        return KernelSetting(name, np.array(1.0), ((KernelParameter(name, value, typical_value), None),))
    return KernelSetting(name, np.array(value))


def _build_amplitude_setting(name: str, specification: Any, scale: float | None) -> KernelSetting:
    typical_amplitude = scale or 1.0
    specification = 1.0 if specification is None and scale is None else specification
    return _build_scalar_setting(
        name,
        specification,
        typical_amplitude,
        lambda: ScalarPrior(pm.HalfNormal.dist(np.array(AMPLITUDE_PRIOR_MULTIPLIER * typical_amplitude))),
    )


def _build_dot_product_settings(
    kernel: Linear | Polynomial, scale: float | None, name_prefix: str, geometry: _InputGeometry
) -> tuple[dict[str, KernelSetting], float | None]:
    """Return a dot-product kernel's "offset", "centre" and "unit" settings, and the scale of its amplitude.

    At that amplitude the function has the magnitude `scale`.
    """
    inputs, column_count = geometry.inputs, geometry.inputs.shape[1]
    uses_raw_inputs = kernel.amplitude is not None or kernel.offset is not None
    centre, unit = (
        (np.zeros(column_count), np.ones(column_count))
        if uses_raw_inputs
        else (inputs.mean(axis=0), geometry.column_scales * np.sqrt(column_count))
    )
    squared_norms = np.square((inputs - centre) / unit).sum(axis=1)
    rms_norm = float(np.sqrt(squared_norms.mean())) or 1.0
    if np.isscalar(kernel.offset) and kernel.offset == 0:
        offset = KernelSetting(f"{name_prefix}offset", np.array(0.0))
    else:
        offset = _build_scalar_setting(
            f"{name_prefix}offset", kernel.offset, rms_norm, lambda: build_lognormal_prior(rms_norm / 4, 4 * rms_norm)
        )
    with np.errstate(over="ignore"):
        variance = np.mean(
            ((rms_norm if offset.free_parameters else offset.base_value) ** 2 + squared_norms)
            ** getattr(kernel, "degree", 1)
        )
    if not variance < 1e280:
        raise ValueError(f"{kernel!r} overflows on these inputs. Use other units, or a lower degree.")
    settings = {
        "offset": offset,
        "centre": KernelSetting(f"{name_prefix}centre", centre),
        "unit": KernelSetting(f"{name_prefix}unit", unit),
    }
    return settings, scale and scale / (float(np.sqrt(variance)) or 1.0)


def _build_length_setting(
    kernel: BasicKernel,
    role: str,
    name: str,
    geometry: _InputGeometry,
    dim: str,
    labels: tuple[str, ...],
    length_range: tuple[float, float],
) -> KernelSetting:
    """Build the setting of a length scale or a period, either shared by all columns or one per column."""
    specification, column_count, per_column = getattr(kernel, role), len(labels), getattr(kernel, "per_column", None)
    if specification is None and column_count > 1 and (per_column is None or per_column):
        specification, per_column = (None,) * column_count if role == "period" else None, True
    if isinstance(kernel, Periodic) and role == "length_scale":
        column_scales, low, high, typical_value = np.ones(column_count), 0.25, 4.0, 1.0
    else:
        (spacing, extent), column_scales = geometry.spacing_and_extent, geometry.column_scales
        low, high = (2 * spacing, extent) if role == "period" else (spacing, 2 * extent)
        typical_value = np.sqrt(low * high) if role == "period" else geometry.typical_length_scale
        if role == "length_scale" and column_count > 1 and (per_column or isinstance(specification, tuple)):
            low, high = np.sqrt(column_count) * np.array(length_range)

    if is_distribution(specification) and specification.ndim:
        specification = _split_vector_prior(name, specification)
    if isinstance(specification, tuple):
        if len(specification) != column_count:
            raise ValueError(
                f"`{name}` has {len(specification)} values, but the kernel reads {column_count} "
                f"column{'s' if column_count > 1 else ''} ({', '.join(labels)}). "
                "Give one value, or one for each column."
            )
        specification = specification[0] if column_count == 1 else specification

    def build_scaled_setting(name: str, specification: Any, column_scale: float, column: int = 0) -> KernelSetting:
        if role == "period" and specification is None:
            return _build_default_period(name, _InputGeometry(geometry.inputs[:, [column]]))
        return _build_scalar_setting(
            name,
            specification,
            typical_value * column_scale,
            lambda: build_lognormal_prior(low * column_scale, high * column_scale),
        )

    if isinstance(specification, tuple):
        column_settings = [
            build_scaled_setting(f"{name}_{j}", entry, column_scales[j], j) for j, entry in enumerate(specification)
        ]
        free_parameters = tuple(
            (column_setting.free_parameters[0][0], np.arange(column_count) == j)
            for j, column_setting in enumerate(column_settings)
            if column_setting.free_parameters
        )
        return KernelSetting(
            name, np.array([column_setting.base_value for column_setting in column_settings]), free_parameters
        )
    is_per_column = column_count > 1 and role == "length_scale" and per_column
    is_unitless = isinstance(kernel, Periodic) and role == "length_scale"
    if specification is None and column_count > 1 and not is_unitless:
        standardised_parameter = KernelParameter(
            f"{name}_standardised",
            build_lognormal_prior(low, high),
            typical_value,
            dim if is_per_column else None,
            column_count,
        )
        return KernelSetting(name, column_scales, ((standardised_parameter, None),))
    setting = build_scaled_setting(name, specification, float(np.exp(np.log(column_scales).mean())))
    if is_per_column and setting.free_parameters:
        parameter = setting.free_parameters[0][0]
        return KernelSetting(
            name,
            np.ones(column_count),
            ((KernelParameter(name, parameter.prior, parameter.typical_value, dim, column_count), None),),
        )
    return setting


def _build_default_period(name: str, geometry: _InputGeometry) -> KernelSetting:
    """Build the default period for one column, with a prior from twice the spacing to the range of its values.

    The prior is truncated at the shortest period that the values can identify.
    """
    spacing, extent = (float(distance * geometry.column_scales[0]) for distance in geometry.spacing_and_extent)
    shortest_period = np.array(find_shortest_period(geometry.inputs[:, 0], spacing))
    prior = ScalarPrior(
        pm.Truncated.dist(build_lognormal_prior(2 * spacing, extent).distribution, lower=shortest_period)
    )
    return _build_scalar_setting(name, None, np.sqrt(2 * spacing) * np.sqrt(extent), lambda: prior)


def _split_vector_prior(name: str, distribution: Any) -> tuple[Any, ...]:
    """Split a vector of independent priors into one for each column."""
    node, (size,) = distribution.owner, distribution.type.shape
    if size is None or getattr(node, "op", None) is None or getattr(node.op, "ndim_supp", None) != 0:
        raise ValueError(f"The prior for `{name}` must be one distribution, or a list with one for each column.")
    parameters = [np.broadcast_to(p.eval(mode="FAST_COMPILE"), size) for p in node.op.dist_params(node)]
    column_parameters = ([np.array(p[j], dtype=float) for p in parameters] for j in range(size))
    if isinstance(node.op, RandomVariable):
        return tuple(
            node.op(*arguments, rng=pt.random.shared_rng(seed=None), return_next_rng=True)[1]
            for arguments in column_parameters
        )
    return tuple(node.op.rv_op(*arguments) for arguments in column_parameters)
