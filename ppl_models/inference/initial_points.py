"""Initial points for optimisers and samplers, on the unconstrained scale."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
import pymc as pm
from pymc.initial_point import make_initial_point_expression
from pymc.pytensorf import find_rng_nodes
from pytensor.graph import Variable

from ppl_models.compilation.graphs import build_structure_interpreter, split_graph, to_plain_tensor
from ppl_models.compilation.tracing import BoundStructure, derive_cached
from ppl_models.utils.arrays import Array

type UnconstrainedPoint = Mapping[str, Array | float]
type InitialValues = Mapping[str, tuple[Array | float, Array | float]]
"""For each free variable, an initial value and a typical step size, both on the unconstrained scale."""

_PRIOR_POINT_COUNT = 8
_JITTERED_POINT_COUNT = 10
_SMALL_JITTER_RADII, _LARGE_JITTER_RADII = (1, 2, 4, 8), (30, 300, 10_000)  # in multiples of the step size


def iter_initial_points(
    initial_values: InitialValues, iter_other_points: Callable[[np.random.Generator], Iterable[UnconstrainedPoint]]
) -> Iterator[UnconstrainedPoint]:
    """Yield a deterministic sequence of points to try until the log density is finite at one.

    A valid model can be undefined at `initial_values` (a ratio at 0/0), or underflow everywhere near them (a censored
    tail).
    """
    rng = np.random.default_rng(0)

    def iter_jittered_points(radius: float) -> Iterator[UnconstrainedPoint]:
        for _ in range(_JITTERED_POINT_COUNT):
            yield {
                name: value + radius * step * rng.uniform(-1, 1, np.shape(value))
                for name, (value, step) in initial_values.items()
            }

    yield {name: value for name, (value, _) in initial_values.items()}
    for radius in _SMALL_JITTER_RADII:
        yield from iter_jittered_points(radius)
    yield from iter_other_points(rng)
    for radius in _LARGE_JITTER_RADII:
        yield from iter_jittered_points(radius)


def iter_prior_points(model: pm.Model, rng: np.random.Generator) -> Iterator[dict[str, Array]]:
    try:
        with np.errstate(all="ignore"):
            points = _evaluate_initial_points(model, "prior", rng.integers(2**32, size=_PRIOR_POINT_COUNT).tolist())
    except NotImplementedError, ValueError:  # a custom distribution may not support random draws
        return
    yield from points


def _evaluate_initial_points(model: pm.Model, strategy: str, seeds: list[int]) -> list[dict[str, Array]]:
    """Return PyMC's unconstrained initial point for each seed. `strategy` is "support_point" or "prior"."""
    strategies = model.rvs_to_initial_values | {
        rv: "prior"
        for rv in model.free_RVs
        if strategy == "prior" and not isinstance(rv.owner.op, (pm.Flat, pm.HalfFlat))
    }

    def derive_graph() -> list[BoundStructure]:
        outputs = make_initial_point_expression(
            free_rvs=model.free_RVs,
            rvs_to_transforms=model.rvs_to_transforms,
            initval_strategies=strategies,
            return_transformed=True,
        )
        outputs = [to_plain_tensor(output) for output in outputs]
        return [split_graph(find_rng_nodes(outputs), outputs)]

    has_initial_values = any(value is not None for value in model.rvs_to_initial_values.values())
    ((structure, data),) = derive_graph() if has_initial_values else derive_cached(model, strategy, derive_graph)
    function, names = build_structure_interpreter(structure), [rv.name for rv in model.free_RVs]
    generators = (np.random.default_rng(seed).spawn(len(structure.inputs)) for seed in seeds)
    return [dict(zip(names, map(np.array, function(*inputs, *data)), strict=True)) for inputs in generators]


def compute_initial_values(model: pm.Model) -> InitialValues:
    """Return PyMC's initial point with step sizes of 1, or 0 if discrete. Raise if `model` has no free variables."""
    if not model.free_RVs:
        raise ValueError("The model has no free variables, so there is nothing to fit. Give a parameter a prior.")
    (point,) = _evaluate_initial_points(model, "support_point", [0])
    return {rv.name: (point[rv.name], float(is_continuous(rv))) for rv in model.free_RVs}


def is_continuous(variable: Variable) -> bool:
    return bool(variable.dtype.startswith("float"))


def validate_continuous(model: pm.Model) -> None:
    if discrete_names := [rv.name for rv in model.free_RVs if not is_continuous(rv)]:
        raise ValueError(
            f"The model has discrete free variables ({', '.join(discrete_names)}), which only ppl.fit with the method "
            '"auto" accepts. Use that, or marginalise them, as pm.Mixture does.'
        )
