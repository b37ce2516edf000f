"""Measure a workload's rows sequentially, with only one process active at a time."""

import os
import platform
import re
import subprocess
import sys
from contextlib import closing
from dataclasses import asdict, dataclass, field
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.posterior_timing import build_lower_bound_record
from benchmarks.processes import PROJECT_ROOT, WorkerProcess, query_package_versions
from benchmarks.r_peers import query_r_package_version
from benchmarks.spec import (
    BenchmarkProblem,
    BenchmarkRow,
    BenchmarkSettings,
    CallBenchmark,
    CustomBenchmark,
    Implementation,
    PosteriorBenchmark,
    ProcessState,
    Record,
)
from benchmarks.workloads import load_workload_rows

MAIN_ENVIRONMENT_PACKAGES = ("ppl-models", "pymc", "pytensor", "nutpie", "numba", "numpy", "scikit-learn")
PEER_ENVIRONMENT_PACKAGES = ("bambi", "numpyro", "jax", "pymc-extras", "pymc")


@dataclass(frozen=True)
class RunSelection:
    """The subset of a workload's runs to execute."""

    title_pattern: str = ""  # a regular expression for the row titles
    saved_runs: Record | None = None  # if given, peers are not run, and their results are read from here
    tested_peers: set = field(default_factory=set)  # the peers that quick mode has already run


@dataclass
class WorkloadRunner:
    workload: str
    settings: BenchmarkSettings
    selection: RunSelection
    temporary_directory: Path
    workers: dict[str, WorkerProcess] = field(default_factory=dict)
    reference_moments: dict[BenchmarkProblem, Record] = field(default_factory=dict)
    runs: dict[str, Record] = field(default_factory=dict)
    r_versions: dict[str, str | None] = field(default_factory=dict)
    cache_directories: dict[tuple, Path] = field(default_factory=dict)

    @property
    def is_smoke_test(self) -> bool:
        """Whether to skip most peers and first-use rows, as quick mode does unless `title_pattern` is set."""
        return self.settings.quick and not self.selection.title_pattern

    def measure_row(self, index: int, row: BenchmarkRow) -> Record:
        request = {"workload": self.workload, "row": index, "settings": asdict(self.settings)}
        if isinstance(row, PosteriorBenchmark):
            return self._measure_posterior_benchmark(row, request)
        if isinstance(row, CallBenchmark):
            return self._measure_call_benchmark(row, request)
        return self._send_request("ours", request) | (
            {"target": row.target} if isinstance(row, CustomBenchmark) else {}
        )

    def _send_request(self, worker_name: str, request: Record) -> Record:
        if worker_name not in self.workers:
            self.workers[worker_name] = WorkerProcess(
                self.temporary_directory / f"{worker_name}.log", uses_peer_environment=worker_name == "apart"
            )
        return _print_and_remove_traceback(self.workers[worker_name].send_request(request))

    def _measure_call_benchmark(self, benchmark: CallBenchmark, request: Record) -> Record:
        response = self._send_request("ours", request | {"peers": self.selection.saved_runs is None})
        if "ours" not in response:
            return response
        ours, peer = f"{benchmark.title} | ours", f"{benchmark.title} | {benchmark.peer_name}"
        self.runs[ours] = response["ours"]
        if result := response.get("peer") or (self.selection.saved_runs or {}).get(peer):
            self.runs[peer] = result
        return {
            "target": benchmark.target,
            "state": "repeat",
            "ours": ours,
            "peers": [peer] if peer in self.runs else [],
        }

    def _measure_posterior_benchmark(self, benchmark: PosteriorBenchmark, request: Record) -> Record:
        if benchmark.problem not in self.reference_moments:
            self.reference_moments[benchmark.problem] = self._send_request(
                "ours" if self.settings.quick else "truth", request
            )
        reference = self.reference_moments[benchmark.problem]
        if "mean" not in reference:
            return reference
        keys = [
            self._run_implementation(benchmark, i, benchmark.state, request | {"truth": reference})
            for i in range(len(benchmark.implementations))
        ]
        row_count = (
            benchmark.problem.row_count
            if benchmark.problem.has_real_data
            else self.settings.adjust_size(benchmark.problem.row_count)
        )
        metadata = {
            "target": benchmark.target,
            "aim": benchmark.goal,
            "state": benchmark.state,
            "by_ess": benchmark.is_scored_by_ess,
            "peer_time": "sampling" if benchmark.is_peer_sampling_only else "seconds",
            "rows": row_count,
        }
        peers = [key for key in keys[1 : 1 + len(benchmark.peers)] if key in self.runs]
        return metadata | {"doubt": reference["verdict_reasons"], "ours": keys[0], "peers": peers}

    def _run_implementation(
        self, benchmark: PosteriorBenchmark, index: int, state: ProcessState, request: Record
    ) -> str:
        """Execute a run unless another row already has, and return its key in `runs`. A skipped peer has no entry."""
        problem, implementation = benchmark.problem, benchmark.implementations[index]
        if implementation.r_package and state == "cold":
            state = "new process"  # R's peers are precompiled, so both rows share one run
        key = f"{problem.title} | {implementation.name}" + ("" if state == "repeat" else f", {state}")
        if key in self.runs or self._skip_peer_if_excluded(implementation, key):
            return key
        if state == "new process" and not implementation.r_package:
            self._run_implementation(benchmark, index, "cold", request)  # populates the compile cache
        start_time, request = perf_counter(), request | {"contender": index, "state": state}
        if state == "repeat":
            result = self._send_request(implementation.worker_name, request)
        else:
            cache_directory = self.cache_directories.setdefault(
                (problem, implementation.name, state == "edited"),
                self.temporary_directory / f"cache-{len(self.cache_directories)}",
            )
            worker = WorkerProcess(
                self.temporary_directory / "first.log",
                uses_peer_environment=implementation.worker_name == "apart",
                compile_cache=cache_directory,
            )
            with closing(worker):
                result = _print_and_remove_traceback(worker.send_request(request))
        self.runs[key] = (
            build_lower_bound_record(problem.timeout_seconds, "stopped at the timeout")
            if "capped" in result
            else result
        )
        summary = result.get("failed") or f"{self.runs[key]['seconds']:.3g} s"
        print(f"    {implementation.name}: {summary} (measured in {perf_counter() - start_time:.0f} s)", flush=True)
        return key

    def _skip_peer_if_excluded(self, implementation: Implementation, key: str) -> bool:
        if implementation.worker_name == "ours":
            return False
        if self.selection.saved_runs is not None:
            if key in self.selection.saved_runs:
                self.runs[key] = self.selection.saved_runs[key]
            return True
        if package := implementation.r_package:
            self.r_versions[package] = query_r_package_version(package)
            if not self.r_versions[package]:
                print(f"    {implementation.name}: skipped, because Rscript cannot load {package}", flush=True)
                return True
        was_tested = implementation.run in self.selection.tested_peers
        self.selection.tested_peers.add(implementation.run)
        return was_tested and self.is_smoke_test


def _print_and_remove_traceback(response: Record) -> Record:
    """Print the traceback in `response` and remove it: it contains local paths, so it must not be saved."""
    if "traceback" in response:
        print(response.pop("traceback"), file=sys.stderr, flush=True)
    return response


def run_workload(workload: str, settings: BenchmarkSettings, selection: RunSelection) -> Record:
    start_time, rows = perf_counter(), []
    with TemporaryDirectory() as temporary_directory:
        runner = WorkloadRunner(workload, settings, selection, Path(temporary_directory))
        try:
            for index, row in enumerate(load_workload_rows(workload)):
                is_first_use = isinstance(row, PosteriorBenchmark) and row.state != "repeat"
                if re.search(selection.title_pattern, row.title) and not (is_first_use and runner.is_smoke_test):
                    print(f"[{perf_counter() - start_time:4.0f} s] {workload}: {row.title}", flush=True)
                    rows.append({"title": row.title} | runner.measure_row(index, row))
        finally:
            for worker in runner.workers.values():
                worker.close()
    software = f"Python {platform.python_version()}, {query_package_versions(False, MAIN_ENVIRONMENT_PACKAGES)}"
    peer_software = query_package_versions(True, PEER_ENVIRONMENT_PACKAGES) if "apart" in runner.workers else None
    metadata = {
        "date": date.today().isoformat(),
        "commit": read_commit_hash(),
        "hardware": describe_hardware(),
        "software": software,
    }
    return {
        "workload": workload,
        **asdict(settings),
        "seconds": round(perf_counter() - start_time),
        **metadata,
        "apart": peer_software,
        "r": ", ".join(f"{name} {version or '(not installed)'}" for name, version in sorted(runner.r_versions.items())),
        "rows": rows,
        "runs": runner.runs,
    }


def read_commit_hash() -> str:
    return subprocess.run(
        ["git", "rev-parse", "--short", "HEAD"], cwd=PROJECT_ROOT, capture_output=True, text=True
    ).stdout.strip()


def describe_hardware() -> str:
    cpuinfo_path = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo_path.read_text()) if cpuinfo_path.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return f"{model[1] if model else platform.machine()}, {cores} cores, {memory:.0f} GiB, {platform.system()}"
