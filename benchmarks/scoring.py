"""Compute speed-up ratios from runs, and compare them with their targets."""

from dataclasses import dataclass
from math import log

from benchmarks.spec import Record

# Allows for arrays that outgrow the processor's caches: a factor of 1.6 at ten times the size.
SCALING_EXPONENT_TOLERANCE = 0.2


@dataclass(frozen=True)
class SpeedupScore:
    result: str  # "met", "missed", "not shown" (a lower bound below the target), "failed", or "" without a target
    best_peer_key: str | None = None  # the peer's key in the runs
    ratio: float | None = None
    is_lower_bound: bool = False  # the true ratio is at least this
    sampling_only_ratio: float | None = None


def compute_speed(run: Record, by_ess: bool, time_key: str = "seconds") -> float:
    return (run["ess"] if by_ess else 1) / run[time_key]


def compute_peer_speed(row: Record, run: Record) -> float:
    """A run that was stopped at its timeout has no separate sampling time."""
    return compute_speed(
        run, row.get("by_ess", False), row["peer_time"] if run.get(row.get("peer_time")) else "seconds"
    )


def compute_score(row: Record, runs: Record) -> SpeedupScore:
    ours, target, by_ess = runs[row["ours"]], row.get("target"), row.get("by_ess", False)
    if "failed" in ours:
        return SpeedupScore("failed")
    finished = [key for key in row["peers"] if "failed" not in runs[key]]
    if not ours["accurate"]:
        return SpeedupScore("missed" if target else "")
    if not finished:
        return SpeedupScore("not shown" if target and row["peers"] else "")
    eligible = [key for key in finished if runs[key].get("accurate") or runs[key].get("unfinished")]
    # If every peer is inaccurate, an accurate result would take them at least as long.
    best = max(eligible or finished, key=lambda key: compute_peer_speed(row, runs[key]))
    ratio = compute_speed(ours, by_ess) / compute_peer_speed(row, runs[best])
    is_lower_bound = runs[best].get("unfinished", False) or not eligible
    result = "" if not target else "met" if ratio >= target else "not shown" if is_lower_bound else "missed"
    sampling_speeds = [compute_speed(runs[key], by_ess, "sampling") for key in eligible if runs[key].get("sampling")]
    sampling_only = (
        compute_speed(ours, by_ess) / max(sampling_speeds) if sampling_speeds and row["state"] == "repeat" else None
    )
    return SpeedupScore(result, best, ratio, is_lower_bound, sampling_only)


def compute_scaling_exponents(row: Record) -> list[float]:
    """Compute the scaling exponents of time and memory between the two largest sizes."""
    log_size_ratio = log(row["sizes"][-1] / row["sizes"][-2])
    return [log(row[name][-1] / row[name][-2]) / log_size_ratio for name in ("seconds", "megabytes")]


def evaluate_row(row: Record, runs: Record) -> str:
    if "ours" in row:
        return compute_score(row, runs).result
    if "sizes" in row:
        pairs = zip(compute_scaling_exponents(row), row["powers"], strict=True)
        return "met" if all(actual <= expected + SCALING_EXPONENT_TOLERANCE for actual, expected in pairs) else "missed"
    if "met" in row and row.get("target"):
        return "met" if row["met"] else "missed"
    return "failed" if "failed" in row else "skipped" if "skipped" in row else ""


def list_failures(record: Record) -> list[str]:
    """List the rows and runs that crashed. A missed target or a peer's timeout is a result, not a failure."""
    rows = [row["title"] for row in record["rows"] if "failed" in row]
    return rows + [key for key, run in record["runs"].items() if "failed" in run]
