"""Parallel maps, the BLAS thread limit, and the lock that makes the library safe to call from several threads.

PyTensor and PyMC are not thread-safe: compilation changes process-wide flags, and a compiled function keeps its inputs
and outputs in storage that its callers share. Entry points therefore hold the graph lock, and numerical code that
touches no shared state releases it, as an extension module releases the GIL.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any

from threadpoolctl import OpenBLASController, ThreadpoolController

_graph_lock: Any = threading.RLock()  # acquired at most once per thread; an RLock because it records its owner
_blas_lock = threading.Lock()
# One per active `limit_blas_threads` block; the first stores the original thread counts.
_blas_limiters: list[Any] = []


def _set_graph_lock(held: bool) -> None:
    if held and not _graph_lock._is_owned():
        _graph_lock.acquire()
    elif not held and _graph_lock._is_owned():
        _graph_lock.release()


@contextmanager
def hold_graph_lock(held: bool = True) -> Iterator[None]:
    """Hold the graph lock during a block or a decorated function, then restore this thread's previous state."""
    was_held = _graph_lock._is_owned()
    try:
        _set_graph_lock(held)
        yield
    finally:
        _set_graph_lock(was_held)


def release_graph_lock() -> Any:
    """Release the graph lock during a block, regardless of how many `hold_graph_lock` blocks enclose it."""
    return hold_graph_lock(False)


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (threadpoolctl detects SciPy's separate BLAS only once it is loaded)

    return ThreadpoolController()


def count_available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_parallel[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `function`, which should release the GIL, to `items` in a thread pool.

    Call this within `limit_blas_threads`. The workers inherit the context variables: `np.errstate` and the progress.
    """
    worker_count = min(len(items), count_available_cores())
    if worker_count < 2:
        return [function(item) for item in items]
    with release_graph_lock(), ThreadPoolExecutor(worker_count) as pool:
        contexts = [copy_context() for _ in items]
        # An interrupt cancels the items that have not started.
        return list(pool.map(lambda context, item: context.run(function, item), contexts, items))


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread: NumPy's and SciPy's pools busy-wait, which slows each other and the sampler.

    The limit is process-wide, so the original thread counts are restored only when the last concurrent block exits.
    """
    with _blas_lock:
        _blas_limiters.append(_get_threadpool_controller().limit(limits=1, user_api="blas"))
        OpenBLASController.clear_controlling_thread()  # otherwise threadpoolctl ignores a restore by another thread
    try:
        yield
    finally:
        with _blas_lock:
            limiter = _blas_limiters.pop()
            if not _blas_limiters:
                limiter.restore_original_limits()
                OpenBLASController.clear_controlling_thread()
