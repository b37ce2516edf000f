"""A seeded parallel map for folds, curves and calibration runs, with identical results on every joblib backend."""

import threading
import warnings
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from joblib import Parallel, delayed
from joblib.parallel import get_active_backend

from ppl_models.utils.pickling import CloudpickleMixin
from ppl_models.utils.progress import report_progress, show_progress, suppress_progress
from ppl_models.utils.threads import limit_blas_threads

# `warnings.catch_warnings` changes process-wide state, so the tasks in one process run one at a time.
_task_lock = threading.RLock()
_is_in_task = ContextVar("in_task", default=False)


def map_with_seeds[Item, Result](
    function: Callable[[Item, int], Result],
    items: Sequence[Item],
    *,
    stage: str,
    seed: int | None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> list[Result]:
    """Return `function(item, task_seed)` for each item, in order. Each distinct task warning is reissued once.

    Args:
        stage: the label of the progress bar, such as "Folds".
        seed: each task's seed depends only on `seed` and on the task's index.
        n_jobs: the number of worker processes, or -1 for one per core. `None` runs serially, unless
            `joblib.parallel_config` sets a number.
    """
    if n_jobs is not None and (isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"`n_jobs` is {n_jobs!r}. Pass a number of processes, or -1 for one on each core.")
    seeds = [
        int(child.generate_state(1, np.uint64)[0] >> 1) for child in np.random.SeedSequence(seed).spawn(len(items))
    ]
    tasks = (delayed(_SeededTask(function, item, task_seed))() for item, task_seed in zip(items, seeds, strict=True))
    return_as = "generator" if get_active_backend()[0].supports_return_generator else "list"
    results: list[Result] = []
    unique_warnings: dict[tuple[str, type[Warning]], None] = {}
    with show_progress(progress):
        report_progress(f"{stage}: 0 of {len(items):,}", 0.0)
        for result, task_warnings in Parallel(1 if _is_in_task.get() else n_jobs, return_as=return_as)(tasks):
            results.append(result)
            unique_warnings |= dict.fromkeys(task_warnings)
            report_progress(f"{stage}: {len(results):,} of {len(items):,}", len(results) / len(items))
    for message, category in unique_warnings:
        warnings.warn(message, category, stacklevel=3)
    return results


@dataclass(frozen=True)
class _SeededTask[Item, Result](CloudpickleMixin):
    function: Callable[[Item, int], Result]
    item: Item
    seed: int

    def __call__(self) -> tuple[Result, list[tuple[str, type[Warning]]]]:
        """Run the task and record its warnings. BLAS is limited to one thread, as the thread count affects rounding."""
        token = _is_in_task.set(True)
        try:
            with (
                _task_lock,
                suppress_progress(),
                limit_blas_threads(),
                warnings.catch_warnings(record=True) as task_warnings,
            ):
                result = self.function(self.item, self.seed)
        finally:
            _is_in_task.reset(token)
        return result, [(str(warning.message), warning.category) for warning in task_warnings]
