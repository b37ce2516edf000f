"""One module for each workload, whose `ROWS` lists its benchmarks.

Both environments import these modules, and a cold run's time includes their imports. So PyMC and the peers are imported
inside the functions that use them.
"""

from importlib import import_module
from pkgutil import iter_modules

from benchmarks.spec import BenchmarkRow

_PRIORITY_WORKLOADS = ["linear", "logistic", "gp", "mixture", "own_models", "loops"]


def list_workloads() -> list[str]:
    """List the workloads, with `_PRIORITY_WORKLOADS` first so that an interrupted run has the main results."""
    return _PRIORITY_WORKLOADS + sorted(
        module.name for module in iter_modules(__path__) if module.name not in _PRIORITY_WORKLOADS
    )


def load_workload_rows(workload: str) -> list[BenchmarkRow]:
    return import_module(f"{__name__}.{workload}").ROWS
