"""Turn the workloads' records into one Markdown page."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from benchmarks import records
from benchmarks.plot import plot_speed_ratios
from benchmarks.scoring import (
    SCALING_EXPONENT_TOLERANCE,
    compute_scaling_exponents,
    compute_score,
    compute_speed,
    evaluate_row,
)
from benchmarks.spec import SIZE_JITTER_FRACTION, Record

UNMET_RESULTS = ("missed", "not shown", "failed")
NOTES_FILENAME = "misses.md"  # beside the records. The benchmark copies it into the page, and never writes it

REPORT_HEADER = f"""\
# Speed

Written by `./run python -m benchmarks`; [benchmarks/README.md](../benchmarks/README.md) has the method in full.

Each time is for building the model and fitting it, with 4 chains of 1,000 draws, on the same data and priors. Samplers
are compared by effective draws per second (ESS/s: the smallest bulk or tail ESS), and the other rows by time. A run
counts only if it agrees with the true posterior. Rows are for a repeat fit in a running process, unless marked *cold*
(empty compile cache, imports included) or *new process* (warm cache).

| In the tables | Meaning |
|---|---|
| Target, aim | The least ratio to the best peer that we accept, and the one that we hope for. ✓ marks an aim reached. |
| ≥, ≤ | The peer's figure is a bound in its favour. If the ratio is then under the target, it is *not shown*. |
| Sampling only | The ratio if the peer's building, compiling and diagnostics were free, and ours were not. |
| Power | The power of the size at which time or memory grew in the last step. It may be {SCALING_EXPONENT_TOLERANCE} over. |
"""


def write_report(folder: Path) -> Path:
    """Write the page and its plot from the records in `folder`/speed."""
    found, notes = list(records.read_records(folder / "speed").values()), folder / "speed" / NOTES_FILENAME
    plotted = plot_speed_ratios(found, folder / "speed" / "ratios.svg")
    text = format_report(found, notes.read_text(encoding="utf-8") if notes.exists() else "", plotted)
    (folder / "speed.md").write_text(text, encoding="utf-8")
    return folder / "speed.md"


def format_report(found: list[Record], notes: str = "", plotted: bool = False) -> str:
    parts = [
        REPORT_HEADER,
        _format_overview(found, plotted),
        notes,
        _format_workflow_table(found, "## Every step of a fit\n\n"),
        *map(_format_workload_section, found),
    ]
    return "\n\n".join(part.strip() for part in (*parts, _format_environment_section(found)) if part.strip()) + "\n"


def format_workload_tables(record: Record) -> str:
    """A workload's results, for the terminal."""
    return _format_result_tables(record) + _format_workflow_table([record], "")


def _format_overview(found: list[Record], plotted: bool) -> str:
    rows = [(record, row, evaluate_row(row, record["runs"])) for record in found for row in record["rows"]]
    counts = Counter(result for *_, result in rows if result)
    aimed = [(row["aim"], compute_score(row, record["runs"]).ratio or 0) for record, row, _ in rows if row.get("aim")]
    tally = ", ".join(f"{count} {result}" for result, count in counts.most_common()) or "none"
    lost = [(record, row, result) for record, row, result in rows if result in UNMET_RESULTS]
    losses = (
        [record["workload"], row["title"], *_format_unmet_cells(row, record), result] for record, row, result in lost
    )
    return (
        "## Results\n\n"
        + "**Quick mode: these figures only show that the benchmark runs.**\n\n" * any(r["quick"] for r in found)
        + "**The peers' figures are from an earlier run.**\n\n" * any(r.get("ours_only") for r in found)
        + f"Targets: {tally}. Aims: {sum(ratio >= aim for aim, ratio in aimed)} of {len(aimed)} reached.\n\n"
        + "![The ratio to the best peer, for each problem and method](speed/ratios.svg)\n\n" * plotted
        + _format_table(["Workload", "Row", "Found", "Target", "Result"], losses)
    )


def _format_unmet_cells(row: Record, record: Record) -> list[str]:
    if "ours" in row:
        _, ours, _, ratio, target, *_ = _format_comparison_cells(row, record["runs"])
        return [ratio or ours, target]
    if "sizes" in row:
        return [
            f"powers {time:.1f} and {memory:.1f}" for time, memory in (compute_scaling_exponents(row), row["powers"])
        ]
    return _format_check_cells(row)[1:3]


def _format_result_tables(record: Record) -> str:
    rows, runs = record["rows"], record["runs"]
    races = [row for row in rows if "ours" in row]
    raced = [row for row in races if row["peers"] or row.get("target")]
    others = [row for row in rows if not {"ours", "sizes", "steps"} & set(row)]
    race = ["Row", "Ours", "Best peer", "Ratio", "Target", "Result", "Aim", "Sampling only"]
    alone = ["With no peer", "Seconds", "Mean error (sds)", "Sd ratio", "Notes"]
    growth = ["Growth", "Sizes", "Seconds", "Power (theory)", "Peak MB", "Power (theory)", "Result"]
    return (
        _format_table(race, (_format_comparison_cells(row, runs) for row in raced))
        + _format_table(alone, (_format_standalone_cells(row, runs[row["ours"]]) for row in races if row not in raced))
        + _format_table(growth, (_format_scaling_cells(row) for row in rows if "sizes" in row))
        + _format_table(["Row", "Found", "Target", "Result"], map(_format_check_cells, others))
    )


def _format_workload_section(record: Record) -> str:
    races = [row for row in record["rows"] if "rows" in row]
    sizes = {row["ours"].split(" | ")[0]: f"{row['rows']:,}" for row in races}
    doubts = {row["ours"].split(" | ")[0]: row["doubt"] for row in races if row.get("doubt")}
    columns = ["Problem", "Rows", "Run", "Seconds", "Sampling", "ESS/s", "R-hat", "Mean error", "Sd ratio", "Notes"]
    details = _format_table(columns, (_format_run_cells(key, run, sizes) for key, run in record["runs"].items()))
    return (
        f"## {record['workload']}\n\n{_format_result_tables(record)}"
        + "".join(f"{title}: the run that stands for the truth is in doubt. {why}\n\n" for title, why in doubts.items())
        + f"<details><summary>Every run</summary>\n\n{details}</details>" * bool(details)
    )


def _format_workflow_table(found: list[Record], heading: str) -> str:
    rows = [(record["workload"], row) for record in found for row in record["rows"] if "steps" in row]
    if not rows:
        return ""
    cells = (
        [f"{name}: {row['problem']}", *(_format_number(1000 * s) for s in row["steps"].values())] for name, row in rows
    )
    return heading + _format_table(["Milliseconds, by `auto`", *rows[0][1]["steps"]], cells)


def _format_environment_section(found: list[Record]) -> str:
    def distinct(key: str) -> str:
        return "; ".join(dict.fromkeys(record[key] for record in found if record.get(key)))

    each = ([r["workload"], r["date"], r.get("commit", ""), str(r.get("seed", "")), str(r["seconds"])] for r in found)
    return (
        f"## Setting\n\n{distinct('hardware')}. {distinct('software')}."
        + f" In the peers' environment: {distinct('apart')}." * bool(distinct("apart"))
        + f"\n\nA seed moves each simulated size by up to {SIZE_JITTER_FRACTION:.0%} from the one in its row's title.\n\n"
        + _format_table(["Workload", "Measured on", "Commit", "Seed", "Seconds"], each)
    )


def _format_comparison_cells(row: Record, runs: Record) -> list[str]:
    def figure(run: Record) -> str:
        if "failed" in run:
            return run["failed"]
        if row.get("by_ess"):
            return f"{'≤ ' * run.get('unfinished', False)}{_format_number(compute_speed(run, True))} ESS/s"
        r_hat = f", R-hat {run['r_hat']:.2f}" if run.get("r_hat", 1) > 1.05 else ""
        return f"{'≥ ' * run.get('unfinished', False)}{_format_number(run['seconds'])} s{r_hat}"

    found, ours, peer = compute_score(row, runs), runs[row["ours"]], "none"
    if found.best_peer_key:
        best, name = runs[found.best_peer_key], found.best_peer_key.split(" | ")[1].removesuffix(f", {row['state']}")
        wrong, scaled = found.is_lower_bound and not best.get("unfinished"), "scaled up" in best.get("note", "")
        peer = f"{figure(best)} ({name}{', not accurate' * wrong}{', scaled up' * scaled})"
    crashed = any("failed" in runs[key] for key in row["peers"])
    return [
        row["title"],
        figure(ours)
        + ", not accurate" * (ours.get("accurate") is False)
        + ", verdict not ok" * _has_failed_verdict(ours),
        peer if ours.get("accurate") else "",
        f"{'≥ ' * found.is_lower_bound}{_format_number(found.ratio)}x" if found.ratio else "",
        f"{row['target']:g}x" if row.get("target") else "",
        _highlight_unmet_result(found.result) + " (a peer failed)" * crashed,
        f"{row['aim']:g}x{' ✓' * ((found.ratio or 0) >= row['aim'])}" if row.get("aim") else "",
        f"{_format_number(found.sampling_only_ratio)}x" if found.sampling_only_ratio else "",
    ]


def _has_failed_verdict(run: Record) -> bool:
    """An approximation's verdict is often not ok, by design. A sampler's should be."""
    return "ess" in run and "verdict not ok" in run.get("note", "")


def _format_standalone_cells(row: Record, run: Record) -> list[str]:
    figures = [_format_number(run[key]) if key in run else "" for key in ("seconds", "mean_error", "sd_ratio")]
    return [row["title"], *figures, run.get("failed") or run.get("note", "")]


def _format_scaling_cells(row: Record) -> list[str]:
    sizes = "; ".join(f"{size:,}" for size in row["sizes"])
    seconds, megabytes = ("; ".join(map(_format_number, row[key])) for key in ("seconds", "megabytes"))
    time, memory = (
        f"{found:.1f} ({expected:g})"
        for found, expected in zip(compute_scaling_exponents(row), row["powers"], strict=True)
    )
    return [row["title"], sizes, seconds, time, megabytes, memory, _highlight_unmet_result(evaluate_row(row, {}))]


def _format_check_cells(row: Record) -> list[str]:
    found = row.get("found") or row.get("skipped") or row["failed"]
    return [row["title"], found, row.get("target", ""), _highlight_unmet_result(evaluate_row(row, {}))]


def _format_run_cells(key: str, run: Record, sizes: dict[str, str]) -> list[str]:
    problem, name = key.split(" | ")
    notes = [
        run.get("failed") or run.get("note"),
        "a bound" if run.get("unfinished") else "not accurate" * (run.get("accurate") is False),
        f"process peak {run.get('megabytes', 0):,.0f} MB" * bool(run.get("megabytes")),
        f"median of {run.get('runs')}" * (run.get("runs", 1) > 1),
    ]
    rate = compute_speed(run, True) if "ess" in run else None
    figures = [_format_number(value) if value else "" for value in (run.get("seconds"), run.get("sampling"), rate)]
    checks = [f"{run[key]:.3f}" if key in run else "" for key in ("r_hat", "mean_error", "sd_ratio")]
    return [problem, sizes.get(problem, ""), name, *figures, *checks, "; ".join(filter(None, notes))]


def _highlight_unmet_result(result: str) -> str:
    return f"**{result}**" if result in UNMET_RESULTS else result


def _format_number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.10g}"


def _format_table(columns: list[str], rows: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (columns, *rows)]
    return "\n".join([lines[0], "|---" * len(columns) + "|", *lines[1:], "\n"]) if lines[1:] else ""
