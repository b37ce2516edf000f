"""Verify compiled code against the same graph interpreted by NumPy, once per graph structure.

The reference shares only PyTensor's symbolic gradient with the compiled code. It does not use Numba's code generation,
the address table, the precomputed data terms or the performance rewrites.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from pytensor.compile.mode import Mode
from pytensor.graph import ancestors
from pytensor.link.vm import VMLinker

from ppl_models.compilation.array_forms import ARRAY_FORM_REWRITE
from ppl_models.compilation.gradient_graph import build_gradient_graph, evaluate_each_point
from ppl_models.compilation.graphs import GraphStructure, build_interpreted_function, cache_by_structure, has_scan
from ppl_models.utils.arrays import Matrix, Vector
from ppl_models.utils.threads import hold_graph_lock

type Evaluator = Callable[[Matrix], tuple[Vector, Matrix]]
"""Maps points (n, size) to log densities (n,) and gradients (n, size). A density is -inf if either is not finite."""

_POINT_COUNT = 2
_LARGE_DATA_SIZE = 10**5  # elements; above it, or with a scan, interpretation is slow and one point is checked
_TOLERANCE = 1e-5  # both relative and absolute, for the log density and for the gradient times `step_scale`
_FLOAT32_TOLERANCE = 1e-2
_PERTURBATION_COUNT = 4
_PERTURBATION_ULPS = 64
_ROUNDING_MARGIN = 100  # multiples of the measured rounding error

_REFERENCE_MODE = Mode(VMLinker(use_cloop=False, c_thunks=False), optimizer=None).register((ARRAY_FORM_REWRITE, 1))


@dataclass(frozen=True, eq=False)
class LogDensityVerifier:
    """Verifies evaluators of one graph structure on one data set. `step_scale` is each coordinate's typical scale."""

    structure: GraphStructure
    shapes: Sequence[tuple[int, ...]]
    data: list[np.ndarray]
    step_scale: Vector
    iter_points: Callable[[], Iterable[Vector]]

    @hold_graph_lock()
    def verify_evaluator(self, evaluate: Evaluator, code_key: Hashable) -> bool:
        """Return False if `evaluate` disagrees with the reference. The result is cached under `code_key`.

        If the reference is not finite at any point, return True without caching it, so the next data set is checked.
        """
        results = _get_results(self.structure)
        if code_key not in results and (result := self._compare_with_reference(evaluate)) is not None:
            results[code_key] = result
        return results.get(code_key, True)

    def _compare_with_reference(self, evaluate: Evaluator) -> bool | None:
        gradient_graph = build_gradient_graph(self.structure)
        function = build_interpreted_function(
            gradient_graph.reference_inputs, gradient_graph.reference_outputs, _REFERENCE_MODE
        )
        reference = partial(evaluate_each_point, lambda *arrays: function(*arrays, *self.data), self.shapes)
        is_slow = has_scan(gradient_graph.outputs) or sum(array.size for array in self.data) > _LARGE_DATA_SIZE
        is_float32 = any(v.owner and getattr(v, "dtype", None) == "float32" for v in ancestors(gradient_graph.outputs))
        match_count = 0
        for point in self.iter_points():
            result = compare_at_point(
                evaluate, reference, point, self.step_scale, np.float32 if is_float32 else np.float64
            )
            if result is False:
                return False
            match_count += result is True
            if match_count == (1 if is_slow else _POINT_COUNT):
                break
        return True if match_count else None


@cache_by_structure
def _get_results(structure: GraphStructure) -> dict[Hashable, bool]:
    return {}


def compare_at_point(
    evaluate: Evaluator,
    reference: Evaluator,
    point: Vector,
    step_scale: Vector,
    precision: type[np.floating] = np.float64,
) -> bool | None:
    """Return whether the value and gradient agree at `point`, or None if the reference is not finite at or near it."""

    def evaluate_scaled(evaluator: Evaluator, points: Matrix) -> Matrix:
        values, gradients = evaluator(points)
        return np.column_stack([values, gradients * step_scale])

    with np.errstate(all="ignore"):
        expected = evaluate_scaled(reference, point[None])
        if not np.isfinite(expected).all():
            return None
        actual = evaluate_scaled(evaluate, point[None])
        tolerance = (_TOLERANCE if precision is np.float64 else _FLOAT32_TOLERANCE) * (1 + np.abs(expected[0]))
        if (np.abs(actual - expected) <= tolerance).all():
            return True

        # An ill-conditioned graph amplifies rounding errors. Estimate them by perturbing the last bits of `point`.
        noise = np.random.default_rng(0).uniform(-1, 1, (_PERTURBATION_COUNT, len(point)))
        neighbours = (
            point + _PERTURBATION_ULPS * np.finfo(precision).eps * np.maximum(np.abs(point), step_scale) * noise
        )
        expected = np.vstack([expected, evaluate_scaled(reference, neighbours)])
        if not np.isfinite(expected).all():
            return None
        actual = np.vstack([actual, evaluate_scaled(evaluate, neighbours)])
        errors = np.abs(actual - expected)[np.isfinite(actual[:, 0])]  # rounding can make one factorisation fail
        return bool(len(errors) and (errors <= tolerance + _ROUNDING_MARGIN * np.ptp(expected, axis=0)).all())
