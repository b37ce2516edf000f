"""Fourier transforms of irregularly sampled series, and the shortest period that a set of times can identify."""

import numpy as np
from scipy.fft import rfft

from ppl_models.utils.arrays import Vector

OVERSAMPLING_FACTOR = 8  # frequencies per cycle over the range of the times, and bins per shortest period
MAX_CYCLES = 2**15  # over the range of the times, unless there are more rows than this
MAX_CYCLES_PER_GAP = 32  # for irregular times, which have no Nyquist frequency

_MIN_ALIAS_POWER = 0.9  # of the spectral window; regular times with a jitter of 5% of their step reach it


def get_cycle_limit(row_count: int) -> int:
    """Return the highest frequency that is searched, in cycles over the range of the times."""
    return max(MAX_CYCLES, row_count)


def compute_fourier_transform(times: Vector, values: Vector, max_cycles: float) -> np.ndarray:
    """Compute Σ values exp(-2πi f (times - min)) on a grid of frequencies f.

    Entry k is at k / `OVERSAMPLING_FACTOR` cycles over the range of `times`. Rounding the times to bins makes this one
    FFT. The result extends to 4 × `max_cycles`. Binning attenuates it by under 3% up to `max_cycles`, and by more
    beyond. `values` must be within the range of float32.
    """
    bin_count = OVERSAMPLING_FACTOR * 2 ** int(np.ceil(np.log2(max(max_cycles, 16))))
    bins = np.rint((times - times.min()) / np.ptp(times) * bin_count).astype(int)
    return rfft(np.bincount(bins, values).astype(np.float32), OVERSAMPLING_FACTOR * bin_count)


def find_shortest_period(times: Vector, median_gap: float) -> float:
    """Return twice the step of the regular grid that `times` lie on or, without one, a small fraction of `median_gap`.

    A grid of step s makes the frequencies f and 1/s - f indistinguishable. It shows as a peak at 1/s in the spectral
    window, which is the periodogram of a constant. Peaks at steps far above `median_gap` come from clustered times.
    """
    times = np.unique(times)
    if len(times) < 2:
        return median_gap
    span = float(np.ptp(times))
    max_cycles = min(MAX_CYCLES_PER_GAP * span / median_gap, get_cycle_limit(len(times)))
    window = np.abs(compute_fourier_transform(times, np.ones(len(times)), 2 * max_cycles) / len(times)) ** 2
    start, stop = int(OVERSAMPLING_FACTOR * span / median_gap / 2), int(OVERSAMPLING_FACTOR * 2 * max_cycles)
    aliases = start + np.flatnonzero(window[start:stop] > _MIN_ALIAS_POWER)
    if not len(aliases):
        return span / max_cycles
    peak = aliases[0] + window[aliases[0] : aliases[0] + OVERSAMPLING_FACTOR // 2].argmax()
    return float(2 * span * OVERSAMPLING_FACTOR / peak)
