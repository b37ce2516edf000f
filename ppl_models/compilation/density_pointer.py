"""Expose a compiled log density, native or not, as a C function pointer for a compiled loop to call."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ppl_models.compilation.c_interface import C_FUNCTION_TYPE
from ppl_models.compilation.fallback import PyMCFallback
from ppl_models.compilation.native import NativeLogDensity
from ppl_models.compilation.nutpie_model import AffineMap
from ppl_models.utils.arrays import Vector


@contextmanager
def bind_density_pointer(
    density: NativeLogDensity | PyMCFallback, preconditioner: AffineMap
) -> Iterator[tuple[int, int]]:
    """Yield the addresses of a C function for the log density of z and of its last argument, valid within the block.

    The function returns a negative status if it was interrupted, and the block then raises that exception. Call it from
    a worker thread: on the main thread, ctypes would discard a `KeyboardInterrupt` raised on entry to a callback.
    """
    if isinstance(density, NativeLogDensity):
        origin, factor = np.ascontiguousarray(preconditioner.mean), np.ascontiguousarray(preconditioner.factor)
        table = density.build_address_table(origin, factor)
        try:
            yield density.address, table.ctypes.data
        except SystemError as error:  # wraps the exception that the graph's adapter left set
            raise error.__cause__ or error from None
        return

    errors: list[BaseException] = []

    def evaluate_density(size: int, z_address: int, gradient_address: int, value_address: int, _: int) -> int:
        try:
            values, gradients = density(preconditioner.transform_points(_view_memory(z_address, size)[None]))
            _view_memory(gradient_address, size)[:] = preconditioner.pull_back_gradient(gradients[0])
            _view_memory(value_address, 1)[:] = values
        except BaseException as error:  # an exception cannot propagate through the C caller
            errors.append(error)
            return -1
        return 0

    callback = C_FUNCTION_TYPE(evaluate_density)
    yield ctypes.cast(callback, ctypes.c_void_p).value or 0, 0
    if errors:
        raise errors[0]


def _view_memory(address: int, length: int) -> Vector:
    return np.frombuffer((ctypes.c_double * length).from_address(address))
