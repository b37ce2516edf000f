"""Array type aliases, and helpers that bound memory use: chunked iteration and allocation checks."""

import mmap
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from ppl_models.limits import MAX_ARRAY_SIZE

type Array = NDArray[np.float64]
type Vector = Array
type Matrix = Array

CHUNK_ELEMENT_COUNT = 2**20  # 8 MB of floats


def iter_chunk_slices(row_count: int, row_size: int, chunk_size: int = CHUNK_ELEMENT_COUNT) -> Iterator[slice]:
    """Split `row_count` rows of `row_size` elements into consecutive slices of about `chunk_size` elements."""
    rows_per_chunk = max(1, chunk_size // max(1, row_size))
    return (slice(start, min(start + rows_per_chunk, row_count)) for start in range(0, row_count, rows_per_chunk))


def check_allocation_size(element_count: int, description: str, remedy: str, copies: float = 1) -> None:
    """Raise if an array of `element_count` floats exceeds `MAX_ARRAY_SIZE`, or `copies` of it exceed available memory.

    `description` names the array in the error message. Availability is tested with an anonymous memory map, which
    returns immediately because its pages are never touched.
    """
    if element_count > MAX_ARRAY_SIZE:
        raise ValueError(
            f"{description} would have {element_count:,} elements, past the limit of {MAX_ARRAY_SIZE:,}. {remedy}"
        )
    try:
        mmap.mmap(-1, 8 * int(element_count * copies) + 1, access=mmap.ACCESS_COPY).close()
    except OSError:
        raise ValueError(
            f"{description} would need about {8e-9 * element_count * copies:,.1f} GB of memory, which is not "
            f"available. {remedy}"
        ) from None


def count_draws(draws: Mapping[str, Array]) -> int:
    return len(next(iter(draws.values())))


def compute_draw_quantiles(draws: Array, probabilities: Vector) -> Array:
    """Return `np.quantile(draws, probabilities, axis=0)`. A contiguous SIMD sort is several times faster."""
    values = np.array(np.moveaxis(draws, 0, -1), dtype=float, order="C")
    values.sort()
    positions = (len(draws) - 1) * np.asarray(probabilities)
    lower, upper = values[..., np.floor(positions).astype(int)], values[..., np.ceil(positions).astype(int)]
    with np.errstate(invalid="ignore"):
        return np.moveaxis(np.where(lower == upper, lower, lower + positions % 1 * (upper - lower)), -1, 0)


def compute_softmax(logits: Array, axis: int) -> Array:
    """Overwrite `logits` with their softmax. SciPy's allocates three arrays, which doubles the time."""
    logits -= logits.max(axis=axis, keepdims=True)
    np.exp(logits, out=logits)
    logits /= logits.sum(axis=axis, keepdims=True)
    return logits


def sample_class_codes(probabilities: Array, rng: np.random.Generator) -> np.ndarray:
    """Draw a code for each vector along the first axis. A loop over the classes is much faster than `cumsum`."""
    remainders, codes = rng.random(probabilities.shape[1:]), np.zeros(probabilities.shape[1:], np.int16)
    for class_probabilities in probabilities[:-1]:
        remainders -= class_probabilities
        codes += remainders >= 0
    return codes


def thin_draws(draws: Mapping[str, Array], stride: int) -> dict[str, Array]:
    return {name: values[::stride] for name, values in draws.items()}
