"""The benchmark's scoring and record storage, on synthetic runs. Nothing here is timed."""

from contextlib import closing
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import records, report
from benchmarks.accuracy import PosteriorMoments, is_accurate
from benchmarks.posterior_timing import build_lower_bound_record
from benchmarks.processes import WorkerProcess
from benchmarks.scoring import compute_score, evaluate_row, list_failures
from benchmarks.spec import SIZE_JITTER_FRACTION, BenchmarkSettings, PosteriorBenchmark
from benchmarks.workloads import linear, list_workloads, load_workload_rows


def build_run(seconds, **overrides):
    return {"seconds": seconds, "accurate": True} | overrides


def build_comparison(ours, by_ess=False, **peers):
    runs = {f"problem | {name}": run for name, run in ({"`auto`": ours} | peers).items()}
    our_key, *peer_keys = runs
    row = {"title": "problem: `auto`", "target": 5, "aim": 8, "state": "repeat", "by_ess": by_ess}
    return row | {"ours": our_key, "peers": peer_keys}, runs


def build_record(row, runs, workload="linear"):
    metadata = {"quick": False, "seconds": 1, "date": "today", "hardware": "a machine", "software": "Python"}
    return {"workload": workload, **metadata, "rows": [row], "runs": runs}


@pytest.mark.parametrize(("shift", "scale", "expected"), [(0, 1, True), (0.2, 1, False), (0, 0.7, False)])
def test_accuracy_check_rejects_wrong_mean_or_sd(shift, scale, expected):
    rng, problem = np.random.default_rng(1), linear.BASE_PROBLEM
    draws = {name: rng.normal(shift, scale, (4, 1000)) for name in problem.variables}
    reference = PosteriorMoments([0.0] * 3, [1.0] * 3, np.inf)
    assert (
        is_accurate(problem, "draws", PosteriorMoments.from_draws(problem, draws, is_markov_chain=True), reference)
        == expected
    )


def test_speedup_is_relative_to_fastest_accurate_peer():
    comparison = build_comparison(
        build_run(1), wrong=build_run(2, accurate=False), best=build_run(4), slow=build_run(9)
    )
    assert "(best) | 4x | 5x | **missed** | 8x |" in report.format_workload_tables(build_record(*comparison))


def test_inaccurate_run_misses_target_regardless_of_speed():
    assert compute_score(*build_comparison(build_run(0.01, accurate=False), peer=build_run(9))).result == "missed"


def test_unfinished_peer_gives_lower_bound():
    comparison = build_comparison(build_run(1), peer=build_run(9, accurate=False, unfinished=True))
    assert "≥ 9x | 5x | met | 8x ✓" in report.format_workload_tables(build_record(*comparison))


def test_lower_bound_below_target_is_not_shown():
    score = compute_score(
        *build_comparison(
            build_run(10, ess=2000), by_ess=True, peer=build_lower_bound_record(40, "stopped at the timeout")
        )
    )
    assert (score.ratio, score.is_lower_bound, score.result) == (2, True, "not shown")


@pytest.mark.parametrize(("exponent", "expected"), [(1, "met"), (2, "missed")])
@pytest.mark.parametrize("measure", ["seconds", "megabytes"])
def test_scaling_exponent_above_theoretical_is_missed(measure, exponent, expected):
    row = {"sizes": [5, 50, 500], "seconds": [1, 1, 1], "megabytes": [1, 1, 1], "powers": [1, 1]}
    assert evaluate_row(row | {measure: [1, 1, 10**exponent]}, {}) == expected


def test_crashed_peer_is_reported_and_other_peers_are_scored():
    workload_record = build_record(*build_comparison(build_run(1), broken={"failed": "ValueError"}, other=build_run(6)))
    assert "met (a peer failed)" in report.format_workload_tables(workload_record)
    assert list_failures(workload_record) == ["problem | broken"]


def test_report_keeps_other_workloads_and_notes_and_lists_missed_targets(tmp_path):
    (records_directory := tmp_path / "speed").mkdir()
    (records_directory / report.NOTES_FILENAME).write_text("## Misses\n\nThe floor is one gradient.\n")
    records.write_record(records_directory, build_record(*build_comparison(build_run(1), peer=build_run(2)), "gp"))
    for seconds in (3, 7):
        records.write_record(records_directory, build_record(*build_comparison(build_run(1), peer=build_run(seconds))))
        page = report.write_report(tmp_path).read_text(encoding="utf-8")
    assert "The floor is one gradient." in page
    assert "| gp | problem: `auto` | 2x | 5x | missed |" in page
    assert "| 7x |" in page
    assert "| 3x |" not in page
    assert "linear: problem" in (records_directory / "ratios.svg").read_text(encoding="utf-8")


def test_worker_survives_exception_in_row(tmp_path):
    request = {"workload": "linear", "row": 10**6, "settings": asdict(BenchmarkSettings())}
    with closing(WorkerProcess(tmp_path / "log")) as worker:
        assert worker.send_request(request)["failed"] == "IndexError"
        assert worker.send_request(request | {"workload": "none"})["failed"] == "ModuleNotFoundError"


@given(st.integers(0, 2**32), st.integers(20, 10**6))
def test_size_jitter_is_bounded_and_deterministic(seed, nominal_size):
    assert BenchmarkSettings().adjust_size(nominal_size) == nominal_size
    assert BenchmarkSettings(seed).adjust_size(nominal_size) == BenchmarkSettings(seed).adjust_size(nominal_size)
    assert (
        abs(BenchmarkSettings(seed).adjust_size(nominal_size) - nominal_size)
        <= SIZE_JITTER_FRACTION * nominal_size + 0.5
    )


def test_different_seeds_give_different_data_and_sizes():
    outcomes = [linear.BASE_PROBLEM.generate_timed_data(BenchmarkSettings(seed))[1] for seed in (None, 2, 3)]
    assert len({len(y) for y in outcomes}) == len({y[0] for y in outcomes}) == 3


@pytest.mark.parametrize("workload", list_workloads())
def test_workload_loads_with_unique_row_and_problem_titles(workload):
    rows = load_workload_rows(workload)
    problems = {row.problem for row in rows if isinstance(row, PosteriorBenchmark)}
    assert len({row.title for row in rows}) == len(rows) > 0
    assert len({problem.title for problem in problems}) == len(problems)


def test_row_can_exclude_all_but_the_peer_s_sampling_time():
    row, runs = build_comparison(build_run(1, ess=1000), by_ess=True, peer=build_run(8, ess=1000, sampling=2))
    assert compute_score(row, runs).ratio == 8
    assert "| 500 ESS/s (peer) | 2x |" in report.format_workload_tables(
        build_record(row | {"peer_time": "sampling"}, runs)
    )
