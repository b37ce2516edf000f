"""Branch-free, inlined exp and log for Numba, so that LLVM can vectorise a loop that calls them.

Numba's built-in versions call the C library once per element. These are accurate to 2 ULP.
"""

from math import factorial
from pathlib import Path
from zlib import crc32

import numba
import numpy as np

from ppl_models.compilation.disk_cache import install_numba_cache_guards

install_numba_cache_guards()  # every module with a cached Numba function imports this one first

# log 2 in two terms. `_LOG2_HIGH` has few significant bits, so its multiples are exact.
_LOG2_HIGH, _LOG2_LOW = 0.693359375, -2.1219444005469058e-4
_ROUNDING_OFFSET = 1.5 * 2.0**52  # adding it stores the nearest integer in the low bits of the mantissa
_EXP_COEFFICIENTS = tuple(1 / factorial(power) for power in range(13, 1, -1))
_ATANH_COEFFICIENTS = tuple(2 / power for power in range(21, 1, -2))
_SQRT_HALF_BITS = int(np.float64(np.sqrt(0.5)).view(np.int64))
_jit_inline = numba.njit(fastmath={"contract"}, error_model="numpy", forceinline=True, no_cpython_wrapper=True)


@_jit_inline
def exp(x: float) -> float:
    """Compute 2^k exp(r), with |r| < 0.35. Applying 2^k as two factors allows overflow and underflow."""
    x = -750.0 if x < -750.0 else x
    x = 710.0 if x > 710.0 else x
    rounded = x * (1 / np.log(2)) + _ROUNDING_OFFSET
    k = rounded - _ROUNDING_OFFSET
    r, even, odd = x - k * _LOG2_HIGH - k * _LOG2_LOW, 0.0, 0.0
    # Two independent Horner recurrences, for instruction-level parallelism.
    for index in range(0, len(_EXP_COEFFICIENTS), 2):
        odd = odd * (r * r) + _EXP_COEFFICIENTS[index]
        even = even * (r * r) + _EXP_COEFFICIENTS[index + 1]
    series = 1.0 + (r + r * r * (even + r * odd))
    exponent = np.float64(rounded).view(np.int64) + 2046
    half_exponent = exponent >> 1
    return (
        series
        * np.int64(half_exponent << 52).view(np.float64)
        * np.int64((exponent - half_exponent) << 52).view(np.float64)
    )


@_jit_inline
def log(x: float) -> float:
    """Compute k log 2 + log m, with m within a factor √2 of 1, and log m = 2 atanh((m - 1)/(m + 1))."""
    needs_scaling = x < 1e-300
    bits = np.float64(x * 2.0**60 if needs_scaling else x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    f = np.int64(bits - (exponent << 52)).view(np.float64) - 1.0
    s, series = f / (2.0 + f), 0.0
    for coefficient in _ATANH_COEFFICIENTS:
        series = (series + coefficient) * (s * s)
    k = np.float64(np.int32(exponent)) - (60.0 if needs_scaling else 0.0)
    value: float = k * _LOG2_HIGH + (k * _LOG2_LOW + (f - s * (f - series)))
    value = value if x < np.inf else x
    return value if x > 0 else -np.inf if x == 0 else np.nan


@_jit_inline
def log1p(x: float) -> float:
    total = 1.0 + x
    rounding_correction = (x - (total - 1.0)) / total
    return log(total) + (rounding_correction if abs(rounding_correction) < 1 else 0.0)


def compute_source_version(*files: str | Path) -> int:
    """Return a checksum of `files` and this module for use as a cache key, as PyTensor's ignores function bodies."""
    return crc32(b"".join(Path(file).read_bytes() for file in (*files, __file__)))
