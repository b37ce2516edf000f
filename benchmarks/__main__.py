"""Benchmark ppl_models against peer libraries, and write reports/speed.md."""

import argparse
import sys
from pathlib import Path
from tempfile import mkdtemp

from benchmarks import records, report
from benchmarks.processes import PROJECT_ROOT
from benchmarks.runner import RunSelection, run_workload
from benchmarks.scoring import list_failures
from benchmarks.spec import BenchmarkSettings
from benchmarks.workloads import list_workloads

REPORTS_DIRECTORY = PROJECT_ROOT / "reports"


def parse_options() -> argparse.Namespace:
    workload_names = list_workloads()
    parser = argparse.ArgumentParser(
        prog="./run python -m benchmarks",
        description=__doc__,
        epilog="--quick, --only and --ours write to a temporary directory, and do not modify reports/.",
    )
    parser.add_argument(
        "workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(workload_names)} (default: all)"
    )
    parser.add_argument(
        "--seed", type=int, metavar="N", help="simulate different data, and vary their sizes by up to 10%%"
    )
    parser.add_argument("--quick", action="store_true", help="run a smoke test only")
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the rows whose titles match")
    parser.add_argument("--ours", action="store_true", help="skip the peers, and use their saved results")
    parser.add_argument("--page", action="store_true", help="only regenerate the page from the saved results")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(workload_names):
        parser.error(f"unknown workload {min(unknown)!r}. Choose from: {', '.join(workload_names)}")
    if options.seed is not None and options.seed < 0:
        parser.error(f"--seed must be 0 or more, got {options.seed}")
    options.workloads = options.workloads or workload_names
    return options


def main() -> None:
    options = parse_options()
    if options.page:
        print(f"Wrote {report.write_report(REPORTS_DIRECTORY)}")
        return
    output_directory = (
        Path(mkdtemp(prefix="ppl-speed-")) if options.quick or options.only or options.ours else REPORTS_DIRECTORY
    )
    (output_directory / "speed").mkdir(parents=True, exist_ok=True)
    saved_records = records.read_records(REPORTS_DIRECTORY / "speed")
    tested_peers, seconds, failures = set(), {}, []
    for name in options.workloads:
        saved_runs = saved_records.get(name, {}).get("runs", {}) if options.ours else None
        selection = RunSelection(options.only, saved_runs, tested_peers)
        record = run_workload(name, BenchmarkSettings(options.seed, options.quick), selection)
        record |= {"ours_only": options.ours}
        if record["rows"]:
            records.write_record(output_directory / "speed", record)
            report.write_report(output_directory)
            print(f"\n{report.format_workload_tables(record)}{name} took {record['seconds']} s\n", flush=True)
            seconds[name] = record["seconds"]
            failures += [f"{name}: {title}" for title in list_failures(record)]
    if not seconds:
        sys.exit(f"No row's title matches {options.only!r}.")
    print(", ".join(f"{name} {duration} s" for name, duration in seconds.items()))
    print(f"Wrote {output_directory / 'speed.md'}, in {sum(seconds.values()) / 60:.1f} minutes")
    if failures:
        sys.exit("A run failed in:\n" + "\n".join(failures))


if __name__ == "__main__":
    main()
