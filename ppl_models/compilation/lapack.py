"""In-place BLAS and LAPACK routines for Numba functions, on contiguous arrays.

Numba's built-in linear algebra has no triangular routines, and takes seconds to compile for each call. Fortran is
column-major, so each routine operates on the transpose of a NumPy matrix.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from ppl_models.compilation.numba_term import jit_compile
from ppl_models.utils.arrays import Matrix

LEFT, RIGHT, FLAG_N, TRANSPOSED, UPPER = map(ord, "LRNTU")


def _bind_fortran_routine(library: str, name: str) -> Any:
    """Return an intrinsic that calls the routine `name` on a tuple of arguments and, for LAPACK, returns its status."""
    symbol = f"ppl_models_{name}"  # linked by name, as code that holds an address cannot be cached
    binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))

    @intrinsic
    def call_routine(typing_context: Any, argument_types: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pointers, status = [], cgutils.alloca_once_value(builder, cgutils.int32_t(0))
            for value_type, value in zip(argument_types, cgutils.unpack_tuple(builder, values[0]), strict=True):
                if isinstance(value_type, types.Array):
                    pointers.append(context.make_array(value_type)(context, builder, value).data)
                else:
                    target_type = types.int32 if isinstance(value_type, types.Integer) else types.float64
                    pointers.append(
                        cgutils.alloca_once_value(builder, context.cast(builder, value, value_type, target_type))
                    )
            if library == "lapack":
                pointers.append(status)
            function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
            function = cgutils.get_or_insert_function(builder.module, function_type, symbol)
            builder.call(function, [builder.bitcast(pointer, cgutils.voidptr_t) for pointer in pointers])
            return builder.load(status)

        return types.int32(argument_types), generate_code

    return call_routine


gemm, gemv, symv, syrk, syr2k, trmm, trmv = (
    _bind_fortran_routine("blas", f"d{name}") for name in ("gemm", "gemv", "symv", "syrk", "syr2k", "trmm", "trmv")
)
potrf, potrs, trtri, lauum = (
    _bind_fortran_routine("lapack", f"d{name}") for name in ("potrf", "potrs", "trtri", "lauum")
)


@jit_compile
def invert_cholesky_in_place(matrix: Matrix) -> float:
    """Overwrite the lower triangle of `matrix` = L L' with L⁻¹. Return log |L|, or NaN if not positive definite."""
    size = len(matrix)
    log_determinant = np.nan if potrf((UPPER, size, matrix, size)) else 0.0
    for i in range(size):
        log_determinant += np.log(matrix[i, i])
    trtri((UPPER, FLAG_N, size, matrix, size))
    return log_determinant
