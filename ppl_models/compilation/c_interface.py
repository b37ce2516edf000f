"""The C signature of a compiled log density, which nutpie requires, and Numba intrinsics for raw addresses.

    int64 log_density(uint64 size, double *points, double *gradients, double *values, int64 *address_table)

The status is negative after an interrupt, and positive if a value or a gradient is not finite.
"""

import ctypes
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

DOUBLE_POINTER = types.CPointer(types.double)
LOG_DENSITY_SIGNATURE = types.int64(types.uint64, *[DOUBLE_POINTER] * 3, types.CPointer(types.int64))
C_FUNCTION_TYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_uint64, *[ctypes.c_void_p] * 4)
INTERRUPTED, SUCCEEDED, FAILED = -1, 0, 4  # to nutpie, 4 is a divergence


@intrinsic
def call_log_density(
    typing_context: Any, address: Any, size: Any, points: Any, gradients: Any, values: Any, table: Any
) -> Any:
    """Call the function at `address`. Each of the last four arguments is a pointer or an integer address."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.IntType(64), [argument.type for argument in arguments[1:]])
        return builder.call(builder.inttoptr(arguments[0], function_type.as_pointer()), arguments[1:])

    return types.int64(address, size, points, gradients, values, table), generate_code


@intrinsic
def to_double_pointer(typing_context: Any, address: Any) -> Any:
    """Convert an integer address. Indexing a pointer compiles several times faster than indexing an array."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(DOUBLE_POINTER))

    return DOUBLE_POINTER(types.int64), generate_code
