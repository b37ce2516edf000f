"""Wrap a compiled log density as a nutpie model."""

import sys
from collections.abc import Callable
from functools import cache, partial
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ppl_models.compilation.fallback import PyMCFallback
from ppl_models.utils.arrays import Array, Vector
from ppl_models.utils.threads import hold_graph_lock

if TYPE_CHECKING:
    from ppl_models.compilation.native import NativeLogDensity


class AffineMap(Protocol):
    """The affine map x = mean + factor z."""

    @property
    def mean(self) -> Vector: ...
    @property
    def factor(self) -> Array: ...
    def transform_points(self, z: Array) -> Array: ...
    def pull_back_gradient(self, gradient: Array) -> Array: ...


type SamplerStarter = Callable[..., Any]
"""Starts nutpie's threads, given `seed`, `cores`, a progress `callback` and NUTS settings, and returns its sampler."""

_PROGRESS_INTERVAL_MILLISECONDS = 100


@cache
def load_nutpie_extension() -> Any:
    """Load nutpie's extension module alone. Its package imports ArviZ and matplotlib, which takes over a second."""
    name = "nutpie._lib"
    if name not in sys.modules:
        spec = PathFinder.find_spec(name, find_spec("nutpie").submodule_search_locations)  # type: ignore[union-attr]
        sys.modules[name] = module_from_spec(spec)  # type: ignore[arg-type]
        spec.loader.exec_module(sys.modules[name])  # type: ignore[union-attr]
    return sys.modules[name]


@hold_graph_lock()
def build_nutpie_model(
    density: NativeLogDensity | PyMCFallback, preconditioner: AffineMap, get_initial_point: Callable[[int], Vector]
) -> SamplerStarter:
    """Build a nutpie model for the density of z, where x = `preconditioner.transform_points(z)`."""
    nutpie, size = load_nutpie_extension(), len(preconditioner.mean)
    sizes = {"coordinate": size}
    variables = nutpie.PyVariable.new_variables(["z"], ["float64"], [(size,)], sizes, {"z": tuple(sizes)})
    if isinstance(density, PyMCFallback):

        def evaluate_density(z: Vector) -> tuple[float, Vector]:
            values, gradients = density(preconditioner.transform_points(z[None]))
            return float(values[0]), preconditioner.pull_back_gradient(gradients)[0]

        callbacks = (lambda: evaluate_density), (lambda *_: lambda z: {"z": z.copy()})
        model = nutpie.PyModel(
            *callbacks, variables, size, dim_sizes=sizes, coords={}, init_point_func=get_initial_point
        )
        return partial(_start_sampler, nutpie.PySampler.from_pyfunc, model)
    origin, factor = np.ascontiguousarray(preconditioner.mean), np.ascontiguousarray(preconditioner.factor)
    table = density.build_address_table(origin, factor)
    owners = density, origin, factor, table  # kept alive for the sampler's threads
    log_density = nutpie.LogpFunc(density.address, table.ctypes.data, owners)
    recorder = nutpie.ExpandFunc(size, size, compile_draw_recorder().address, 0, None)
    model = nutpie.PyMcModel(log_density, recorder, variables, size, sizes, {}, get_initial_point, None)
    return partial(_start_sampler, nutpie.PySampler.from_pymc, model)


def _start_sampler(
    create_sampler: Callable[..., Any], model: Any, *, seed: int, cores: int, callback: Any, **options: Any
) -> Any:
    nutpie = load_nutpie_extension()
    settings = nutpie.PyNutsSettings.Diag(seed)
    settings.update(options)
    progress_type, storage = nutpie.ProgressType.none(), nutpie.PyStorage.arrow()
    return create_sampler(settings, cores, model, progress_type, callback, _PROGRESS_INTERVAL_MILLISECONDS, storage)


def _copy_draw(size: int, _: int, source: Any, target: Any, __: Any) -> int:
    for index in range(size):
        target[index] = source[index]
    return 0


@cache
def compile_draw_recorder() -> Any:
    """Compile nutpie's callback for storing a draw. It only copies: the draws are transformed later, in one batch."""
    import numba
    from numba import types

    double_pointer = types.CPointer(types.double)
    return numba.cfunc(
        types.int64(types.uint64, types.uint64, double_pointer, double_pointer, types.voidptr), cache=True
    )(_copy_draw)
