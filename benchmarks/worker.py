"""The worker process: it reads one JSON request per line, and writes one JSON response per line."""

import faulthandler
import json
import os
import sys
import traceback
import warnings
from dataclasses import asdict

from benchmarks import measurements, posterior_timing
from benchmarks.data_and_profiling import MissingDataError
from benchmarks.spec import (
    BenchmarkSettings,
    CallBenchmark,
    CustomBenchmark,
    Record,
    ScalingBenchmark,
    WorkflowBenchmark,
)
from benchmarks.workloads import load_workload_rows


def handle_request(request: Record) -> Record:
    row, settings = load_workload_rows(request["workload"])[request["row"]], BenchmarkSettings(**request["settings"])
    match row:
        case CustomBenchmark():
            description, meets_target = row.run(settings)
            return {"found": description, "met": bool(meets_target)}
        case ScalingBenchmark():
            return measurements.measure_scaling(row, settings)
        case WorkflowBenchmark():
            return measurements.measure_workflow(row.problem, settings)
        case CallBenchmark():
            return measurements.measure_call_pair(row, settings, request["peers"])
    if "contender" not in request:
        return asdict(posterior_timing.compute_reference_moments(row.problem, settings))
    return posterior_timing.measure_implementation(
        row.problem, row.implementations[request["contender"]], settings, request
    )


def serve_requests() -> None:
    response_stream = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # redirect library output to the log
    warnings.simplefilter("ignore")  # verdicts are read from the fits
    for line in sys.stdin:
        try:
            response = handle_request(json.loads(line))
        except MissingDataError as error:
            response = {"skipped": str(error)}
        except Exception as error:
            response = {"failed": type(error).__name__, "traceback": traceback.format_exc()}
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(response), file=response_stream, flush=True)


if __name__ == "__main__":
    serve_requests()
