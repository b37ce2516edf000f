"""The inference methods' interface to a PyMC model: a log density over one unconstrained vector."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ppl_models.compilation.batched_density import build_batched_density
from ppl_models.compilation.cost import estimate_evaluation_cost
from ppl_models.compilation.fallback import PyMCFallback
from ppl_models.compilation.gradient_graph import build_gradient_graph
from ppl_models.compilation.graphs import bind_batched_function
from ppl_models.compilation.tracing import trace_model_cached
from ppl_models.compilation.verification import LogDensityVerifier
from ppl_models.core.labelling import get_circular_names
from ppl_models.core.posterior import Draws
from ppl_models.core.protocols import InferenceHints
from ppl_models.inference.deterministics import add_deterministics
from ppl_models.inference.initial_points import (
    InitialValues,
    compute_initial_values,
    iter_initial_points,
    iter_prior_points,
    validate_continuous,
)
from ppl_models.inference.monitor import FitMonitor
from ppl_models.utils.arrays import Array, Matrix, Vector, iter_chunk_slices
from ppl_models.utils.threads import hold_graph_lock, map_in_parallel

if TYPE_CHECKING:
    from ppl_models.compilation.native import NativeLogDensity

_MAX_UNCHUNKED_POINTS = 4
_TARGET_CALL_SECONDS = 0.003


@dataclass(frozen=True, eq=False)
class _PriorHints(InferenceHints):
    """The default hints, which draw initial points from the model's priors."""

    model: pm.Model

    def get_initial_values(self) -> InitialValues:
        validate_continuous(self.model)
        return compute_initial_values(self.model)

    def propose_initial_points(self, rng: np.random.Generator) -> Iterable[Mapping[str, Array | float]]:
        return iter_prior_points(self.model, rng)


class LogDensity:
    """The joint log density of a model's data and parameters.

    `uses_fallback` is True once PyMC's own compilation has replaced code that failed compilation or verification.
    `monitor` counts the evaluations. Code that calls `compiled_density` directly must add its own.
    """

    @hold_graph_lock()
    def __init__(
        self,
        model: pm.Model,
        hints: InferenceHints | None = None,
        *,
        jacobian: bool = True,
        monitor: FitMonitor | None = None,
    ) -> None:
        self.monitor = monitor or FitMonitor()
        self.has_hints = hints is not None
        hints = hints or _PriorHints(model)
        self.model = model
        self.is_log_concave = hints.is_log_concave
        self.suits_independence_sampler = hints.suits_independence_sampler
        self.is_standardised, self.min_thinning = hints.is_standardised, hints.min_thinning
        self.relabel_points = hints.relabel_points
        self._iter_hinted_points = hints.propose_initial_points
        initial_values = hints.get_initial_values()
        self.value_function = hints.get_value_function() if jacobian else None
        self.shapes = {rv.name: np.shape(initial_values[rv.name][0]) for rv in model.free_RVs}
        self.step_scale = self.flatten_values({name: step for name, (_, step) in initial_values.items()})
        self.size = len(self.step_scale)

        # The weight is a data input, so that MAP needs no separate compilation.
        jacobian_weight = pt.constant(float(jacobian), dtype="float64")
        (structure, data), self._constraining_graph = trace_model_cached(model, jacobian_weight)
        self._structure, self._arguments = structure, build_gradient_graph(structure).prepare_arguments(data)
        # The number of data elements that each gradient evaluation reads.
        self.data_element_count = sum(argument.size for argument in self._arguments)
        self._batched_density = build_batched_density(structure, list(self.shapes.values()), self._arguments)
        self.uses_fallback, self._includes_jacobian = False, jacobian

        def iter_verification_points() -> Iterator[Vector]:
            """Yield the initial point last, because its zeros and symmetries can mask an incorrect gradient."""
            points = iter_initial_points(initial_values, lambda _: ())
            initial_point = next(points)
            return (_flatten_values(shapes, point) for point in chain(points, [initial_point]))

        shapes = self.shapes  # a closure over `self` would keep the data alive until the next garbage collection
        self._verifier = LogDensityVerifier(
            structure, list(shapes.values()), data, self.step_scale, iter_verification_points
        )
        if self._batched_density and not self._verifier.verify_evaluator(self._batched_density, "vectorised"):
            self._batched_density, self.uses_fallback = None, True
        candidate_points = map(self.flatten_values, iter_initial_points(initial_values, hints.propose_initial_points))
        if (
            finite_point := next((point for point in candidate_points if np.isfinite(self(point[None])[0][0])), None)
        ) is None:
            raise ValueError(
                "The log density or its gradient is not finite at the model's initial point. Look for a negative sd, "
                "inf in the data, or data outside the likelihood's support: `model.debug()` names the variable."
            )
        self.initial_point = finite_point

    @cached_property
    @hold_graph_lock()
    def compiled_density(self) -> NativeLogDensity | PyMCFallback:
        """The compiled log density. A graph that NumPy can evaluate in batches is compiled only for NUTS."""
        from numba import NumbaError  # imported lazily, as Numba is slow to load

        from ppl_models.compilation.native import NativeLogDensity

        shapes = list(self.shapes.values())
        if not self.uses_fallback:
            with suppress(NumbaError):
                native = NativeLogDensity(self._structure, shapes, self._arguments)
                if self._verifier.verify_evaluator(native, native.graph_function):
                    return native
        self.uses_fallback = True
        return PyMCFallback(self.model, shapes, jacobian=self._includes_jacobian)

    @property
    def is_native(self) -> bool:
        """Whether a call evaluates `compiled_density`, and that is machine code."""
        return not self._batched_density and not isinstance(self.compiled_density, PyMCFallback)

    def __call__(self, points: Matrix) -> tuple[Vector, Matrix]:
        """Return the log density (n,) and its gradient (n, size) at each row of `points`."""
        self.monitor.evaluation_count += len(points)
        if self._batched_density:
            return self._batched_density(points)
        if len(points) <= _MAX_UNCHUNKED_POINTS:
            return self.compiled_density(points)
        # Native calls cannot be interrupted, so each is kept short. Threads help only if there are several chunks.
        evaluate, start_time = self.compiled_density, perf_counter()
        chunk_results, remaining_points = [evaluate(points[:2])], points[2:]
        chunk_size = max(1, int(2 * _TARGET_CALL_SECONDS / max(perf_counter() - start_time, 1e-6)))
        chunk_results += map_in_parallel(
            evaluate, [remaining_points[rows] for rows in iter_chunk_slices(len(remaining_points), 1, chunk_size)]
        )
        values, gradients = zip(*chunk_results, strict=True)
        return np.concatenate(values), np.concatenate(gradients)

    def compute_values(self, points: Matrix) -> Vector:
        """Return the log density without its gradient, which is cheaper in batched evaluation."""
        evaluate = self.value_function or (self._batched_density.compute_values if self._batched_density else None)
        if evaluate is None:
            return self(points)[0]
        self.monitor.evaluation_count += len(points)
        return evaluate(points)

    @cached_property
    def evaluation_cost(self) -> float:
        """A rough cost of one evaluation, in data elements read. It is infinite if the graph does not reveal it."""
        return estimate_evaluation_cost(self._structure, self.data_element_count)

    def flatten_values(self, values: Mapping[str, Array | float]) -> Vector:
        return _flatten_values(self.shapes, values)

    def constrain_points(self, points: Matrix) -> dict[str, Array]:
        """Return the constrained value of each free variable at each row of `points`."""
        segments = np.split(points, np.cumsum([int(np.prod(shape)) for shape in self.shapes.values()])[:-1], axis=1)
        arrays = [
            segment.reshape(len(points), *shape) for segment, shape in zip(segments, self.shapes.values(), strict=True)
        ]
        return dict(zip(self.shapes, bind_batched_function(*self._constraining_graph)(*arrays), strict=True))

    def get_variable_name(self, coordinate: int) -> str:
        """Return the name of the variable that index `coordinate` of the unconstrained vector belongs to."""
        end_offsets = np.cumsum([int(np.prod(shape)) for shape in self.shapes.values()])
        return list(self.shapes)[int(np.searchsorted(end_offsets, coordinate, side="right"))]

    def build_prior_mask(self, distribution: type) -> Vector:
        """Return 1 for each coordinate whose prior is `distribution`, and 0 for the others."""
        return self.flatten_values(
            {rv.name: float(isinstance(rv.owner.op, distribution)) for rv in self.model.free_RVs}
        )

    @cached_property
    def is_angle(self) -> np.ndarray:
        """True for each coordinate of a circular variable."""
        names = get_circular_names(self.model)
        return self.flatten_values({name: float(name in names) for name in self.shapes}) > 0

    def iter_initial_points(self, rng: np.random.Generator) -> Iterator[Vector]:
        """Yield initial points for the mode search."""
        return map(self.flatten_values, self._iter_hinted_points(rng))


class ConvertedDensity(LogDensity):
    """The density of a rewritten `model`. `convert_draws` maps its variables to the original model's free variables."""

    def __init__(
        self,
        model: pm.Model,
        hints: InferenceHints | None,
        convert_draws: Callable[[Draws], Draws],
        monitor: FitMonitor,
    ) -> None:
        super().__init__(model, hints, monitor=monitor)
        self._convert_draws = convert_draws

    def constrain_points(self, points: Matrix) -> Draws:
        return self._convert_draws(add_deterministics(self.model, super().constrain_points(points)))


def _flatten_values(shapes: Mapping[str, tuple[int, ...]], values: Mapping[str, Array | float]) -> Vector:
    segments = [np.broadcast_to(values[name], shape).ravel() for name, shape in shapes.items()]
    return np.concatenate(segments, dtype=np.float64)
