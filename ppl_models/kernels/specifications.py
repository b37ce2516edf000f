"""User-facing kernel specifications, each with its formula. The formulas match scikit-learn's.

For every hyperparameter, a number fixes it, a PyMC distribution makes it a parameter with that prior, and `None`
gives a weakly informative default scaled to the data. `amplitude` is a standard deviation.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from datetime import timedelta
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ppl_models.core.priors import is_distribution, validate_scale
from ppl_models.kernels.pairs import InputPairs

_SQRT_EPSILON = 1e-200  # keeps the derivative of a square root finite at distance 0


class Kernel:
    """A covariance function: the base class of every kernel."""

    def __add__(self, other: Kernel) -> Sum:
        return Sum(_flatten_operands(Sum, self, other))

    def __mul__(self, other: Kernel) -> Product:
        return Product(_flatten_operands(Product, self, other))

    __radd__, __rmul__ = __add__, __mul__


@dataclass(frozen=True, eq=False, repr=False)
class Sum(Kernel):
    """The result of `a + b`: the kernel of a sum of independent functions."""

    operands: tuple[Kernel, ...]

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.operands))


@dataclass(frozen=True, eq=False, repr=False)
class Product(Kernel):
    """The result of `a * b`: two points are correlated only if they are correlated under every operand."""

    operands: tuple[Kernel, ...]

    def __repr__(self) -> str:
        return " * ".join(f"({k!r})" if isinstance(k, Sum) else repr(k) for k in self.operands)


def _flatten_operands(composite_class: type[Sum] | type[Product], *kernels: Any) -> tuple[Kernel, ...]:
    for kernel in kernels:
        if not isinstance(kernel, Kernel):
            raise ValueError(f"A kernel combines with another kernel, not with {kernel!r}. To scale, set `amplitude`.")
    return tuple(
        operand
        for kernel in kernels
        for operand in (kernel.operands if isinstance(kernel, composite_class) else [kernel])
    )


@dataclass(frozen=True, eq=False, repr=False)
class BasicKernel(Kernel):
    """A kernel of the form amplitude² × `evaluate_unscaled`.

    It uses `columns` (names or indices; all by default), and `name` is the prefix of its hyperparameters in a sum or a
    product.
    """

    _: KW_ONLY
    columns: Sequence[str | int] | str | int | None = None
    name: str | None = None

    default_prefix: ClassVar[str]
    hyperparameter_names: ClassVar[tuple[str, ...]]

    def __post_init__(self) -> None:
        if self.name is not None and not (isinstance(self.name, str) and self.name.isidentifier()):
            raise ValueError(f"A kernel's `name` is {self.name!r}. Pass a Python identifier, such as 'trend'.")
        if not isinstance(per_column := getattr(self, "per_column", None), bool | np.bool_ | None):
            raise ValueError(f"`per_column` is {per_column!r}. Pass True, False or None.")
        for role in self.hyperparameter_names:
            value = getattr(self, role)
            allows_per_column = role in ("length_scale", "period")
            if (
                allows_per_column
                and isinstance(value, list | tuple | np.ndarray)
                and np.ndim(np.array(value, dtype=object)) == 1
            ):
                object.__setattr__(self, role, value := tuple(map(_convert_duration_to_days, value)))
                entries = value
            else:
                object.__setattr__(
                    self, role, value := _convert_duration_to_days(value) if allows_per_column else value
                )
                entries = () if allows_per_column and is_distribution(value) and value.ndim == 1 else (value,)
            for entry in entries:
                if entry is not None and not (role == "offset" and np.isscalar(entry) and entry == 0):
                    validate_scale(role, entry)

    def evaluate_unscaled(self, pairs: InputPairs, values: Mapping[str, Any]) -> Any:
        """Evaluate the kernel at amplitude 1."""
        raise NotImplementedError

    def __repr__(self) -> str:
        field_values = [
            (field.name, getattr(self, field.name))
            for field in sorted(fields(self), key=lambda field: field.kw_only is True)
        ]
        arguments = [f"{name}={_format_hyperparameter(value)}" for name, value in field_values if value is not None]
        return f"{type(self).__name__}({', '.join(arguments)})"


def _convert_duration_to_days(value: Any) -> Any:
    """Convert a duration to days, the unit of date columns. Return any other `value` unchanged."""
    return pd.Timedelta(value) / pd.Timedelta(days=1) if isinstance(value, timedelta | np.timedelta64) else value


def _format_hyperparameter(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_format_hyperparameter, value))}]"
    if is_distribution(value):
        return type(value.owner.op).__name__.removesuffix("RV")
    return f"{value:g}" if isinstance(value, float) else repr(value)


@dataclass(frozen=True, eq=False, repr=False)
class RadialKernel(BasicKernel):
    """A function of r, the distance in length scales.

    A default length scale is learned for each column, and `per_column=False` learns one for all the standardised
    columns. A given prior is for one shared length scale, unless it is a list or `per_column=True`.
    """

    length_scale: Any = None
    amplitude: Any = None
    _: KW_ONLY
    per_column: bool | None = None

    hyperparameter_names: ClassVar[tuple[str, ...]] = ("length_scale", "amplitude")


class RBF(RadialKernel):
    """amplitude² exp(-r² / 2)."""

    default_prefix = "rbf"

    def evaluate_unscaled(self, pairs: InputPairs, values: Mapping[str, Any]) -> Any:
        return pairs.xp.exp(-0.5 * pairs.compute_squared_distance(values["length_scale"]))


class Matern(RadialKernel):
    """Functions that are rougher than the RBF kernel's. With s = √(2ν) r, a polynomial in s times exp(-s)."""

    nu: ClassVar[float]

    def evaluate_unscaled(self, pairs: InputPairs, values: Mapping[str, Any]) -> Any:
        s = pairs.xp.sqrt(2 * self.nu * pairs.compute_squared_distance(values["length_scale"]) + _SQRT_EPSILON)
        return (1.0 if self.nu == 0.5 else 1 + s if self.nu == 1.5 else 1 + s + s * s / 3) * pairs.xp.exp(-s)


class Matern12(Matern):
    """amplitude² exp(-r): continuous functions with no derivative."""

    default_prefix, nu = "matern12", 0.5


class Matern32(Matern):
    """amplitude² (1 + √3 r) exp(-√3 r): functions with one derivative."""

    default_prefix, nu = "matern32", 1.5


class Matern52(Matern):
    """amplitude² (1 + √5 r + 5r²/3) exp(-√5 r): functions with two derivatives."""

    default_prefix, nu = "matern52", 2.5


@dataclass(frozen=True, eq=False, repr=False)
class RationalQuadratic(RadialKernel):
    """amplitude² (1 + r² / (2 alpha))^-alpha: a mixture of RBF kernels over length scales."""

    alpha: Any = None

    default_prefix = "rational_quadratic"
    hyperparameter_names = ("length_scale", "amplitude", "alpha")

    def evaluate_unscaled(self, pairs: InputPairs, values: Mapping[str, Any]) -> Any:
        xp, alpha = pairs.xp, values["alpha"]
        return xp.exp(-alpha * xp.log1p(pairs.compute_squared_distance(values["length_scale"]) / (2 * alpha)))


@dataclass(frozen=True, eq=False, repr=False)
class Periodic(BasicKernel):
    """amplitude² exp(-2 sin²(π (x - x') / period) / length_scale²), where `length_scale` has no units.

    Over several columns the squared sines add up: the sine of a Euclidean distance would not be a covariance. Each
    column has its own default period and length scale, unless `per_column=False`.
    """

    period: Any = None
    length_scale: Any = None
    amplitude: Any = None
    _: KW_ONLY
    per_column: bool | None = None

    default_prefix = "periodic"
    hyperparameter_names = ("period", "length_scale", "amplitude")

    def evaluate_unscaled(self, pairs: InputPairs, values: Mapping[str, Any]) -> Any:
        return pairs.xp.exp(-2 * pairs.compute_squared_sine(values["period"], values["length_scale"]))


@dataclass(frozen=True, eq=False, repr=False)
class Linear(BasicKernel):
    """amplitude² (offset² + x·x'): slopes with sd `amplitude`, and an intercept with sd amplitude × offset.

    If neither `amplitude` nor `offset` is given, x is centred and scaled first. Otherwise x is used unchanged.
    """

    amplitude: Any = None
    offset: Any = None

    default_prefix = "linear"
    hyperparameter_names = ("amplitude", "offset")

    def evaluate_unscaled(self, pairs: InputPairs, values: Mapping[str, Any]) -> Any:
        return values["offset"] ** 2 + pairs.compute_dot_product(values["centre"], values["unit"])


@dataclass(frozen=True, eq=False, repr=False)
class Polynomial(BasicKernel):
    """amplitude² (offset² + x·x')^degree, with x as in `Linear`."""

    degree: int = 2
    amplitude: Any = None
    offset: Any = None

    default_prefix = "polynomial"
    hyperparameter_names = ("amplitude", "offset")

    def __post_init__(self) -> None:
        if isinstance(self.degree, bool) or not isinstance(self.degree, Integral) or not 1 <= self.degree <= 20:
            raise ValueError(f"`degree` is {self.degree!r}. Pass an integer from 1 to 20.")
        super().__post_init__()

    def evaluate_unscaled(self, pairs: InputPairs, values: Mapping[str, Any]) -> Any:
        return (values["offset"] ** 2 + pairs.compute_dot_product(values["centre"], values["unit"])) ** int(self.degree)
