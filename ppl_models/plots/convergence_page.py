"""Render the page that animates each method's chains or approximation over the reference posterior."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from ppl_models.core.result_records import AssessmentLine
from ppl_models.inference.diagnostics.accuracy import MEAN_ERROR_TOLERANCE, SD_RATIO_TOLERANCE, normalise_errors
from ppl_models.plots.convergence_contours import (
    MIN_OUTLINE_DRAWS,
    compute_approximation_regions,
    compute_density_outline,
    compute_reference_regions,
)
from ppl_models.plots.convergence_records import (
    ChainPaths,
    DisplayedReference,
    MethodTrace,
    Phase,
    Regions,
    ScoredState,
)
from ppl_models.plots.densities import compute_quantile_range
from ppl_models.plots.page import render_template
from ppl_models.utils.arrays import Array, Matrix
from ppl_models.utils.display import escape_control_characters

_RESOLUTION = 1000  # coordinates are stored as integers, from 0 to this value within the axis limits
_MAX_SCATTER_POINTS = 600
_MAX_REFERENCE_VERTICES, _MAX_STATE_VERTICES = 400, 48
_MAX_COLUMN_COUNT = 4
_MAX_ERROR = 1e9  # replaces an infinite error, which JSON cannot represent


@dataclass(frozen=True, eq=False)
class _Viewport:
    """The axis limits. With one parameter, the vertical axis is its density."""

    low: Array
    high: Array

    def encode_points(self, points: Matrix) -> list[int]:
        """Return [x0, y0, x1, y1, ...]. Points with one coordinate get y = 0, and distant points are clipped."""
        if points.shape[1] == 1:
            points = np.column_stack([points, np.zeros(len(points))])
        with np.errstate(all="ignore"):
            fractions = np.nan_to_num((points - self.low) / (self.high - self.low), nan=9).clip(-9, 9)
        return (fractions * _RESOLUTION).round().astype(int).ravel().tolist()

    def encode_regions(self, regions: Regions, max_vertex_count: int) -> list[list[list[int]]]:
        return [
            [self.encode_points(polygon[:: -(-len(polygon) // max_vertex_count)]) for polygon in region if len(polygon)]
            for region in regions
        ]

    def build_ticks(self, axis: int) -> list[tuple[float, str]]:
        """Return each tick's encoded position and label."""
        low, high = self.low[axis], self.high[axis]
        values = np.asarray(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high))
        digit_count = max(4, int(np.log10(np.abs(values).max() / (values[1] - values[0]))) + 2)
        return [
            (round(_RESOLUTION * (value - low) / (high - low)), f"{value:z.{digit_count}g}".replace("-", "−"))
            for value in values
            if low <= value <= high
        ]


def render_convergence_page(
    traces: Sequence[MethodTrace],
    reference: DisplayedReference,
    notes: Sequence[str],
    assessment: Sequence[AssessmentLine],
) -> str:
    """Return a self-contained page, with a panel for each of `traces`."""
    parameters = reference.parameters
    viewport, reference_regions = _build_viewport(reference)
    data = {
        "resolution": _RESOLUTION,
        "isMarginal": len(parameters) == 1,
        "xTicks": viewport.build_ticks(0),
        "yTicks": viewport.build_ticks(1) if len(parameters) == 2 else [],
        "reference": viewport.encode_regions(reference_regions, _MAX_REFERENCE_VERTICES),
        "methods": [_encode_trace(trace, viewport) | {"isVerdictOk": trace.is_verdict_ok} for trace in traces],
    }
    return render_template(
        "convergence.html",
        data=data,
        traces=traces,
        assessment=assessment,
        parameters=[escape_control_characters(label) for label in parameters],
        notes=[escape_control_characters(note) for note in notes],
        column_count=-(-len(traces) // _count_rows(len(traces))),
        mean_tolerance=MEAN_ERROR_TOLERANCE,
        sd_tolerance=SD_RATIO_TOLERANCE,
    )


def render_notebook_frame(page: str, panel_count: int) -> str:
    """Wrap `page` in a sandboxed iframe, which isolates its script, styles and element ids from the notebook's."""
    return render_template("convergence_frame.html", page=page, height=190 + 380 * _count_rows(panel_count))


def _count_rows(panel_count: int) -> int:
    return -(-panel_count // _MAX_COLUMN_COUNT)


def _build_viewport(reference: DisplayedReference) -> tuple[_Viewport, Regions]:
    """Return limits around the reference posterior, and its regions. Heavy tails are cropped to show the bulk."""
    outer, inner = (
        np.transpose([compute_quantile_range(values, tail) for values in reference.draws.T]) for tail in (0.002, 0.05)
    )
    low, high = outer.clip(inner[0] - np.ptp(inner, axis=0), inner[1] + np.ptp(inner, axis=0))
    low, high = low - 0.12 * (high - low), high + 0.12 * (high - low)
    if reference.draws.shape[1] == 2:
        return _Viewport(low, high), reference.exact_regions or compute_reference_regions(reference.draws)
    outline = compute_density_outline(reference.draws[:, 0], (low[0], high[0]))
    max_density = outline[:, 1].max()
    # The chains are drawn below zero density.
    return _Viewport(np.append(low, -0.4 * max_density), np.append(high, 1.6 * max_density)), [[outline]]


def _encode_trace(trace: MethodTrace, viewport: _Viewport) -> dict[str, Any]:
    errors = pd.DataFrame(
        [(state.mean_error, state.sd_ratio) for state in trace.states], columns=["mean_error", "sd_ratio"]
    )
    relative_errors = normalise_errors(errors).max(axis=1)
    states = [
        _encode_state(state, viewport) | {"relativeError": _encode_number(error, 5)}
        for state, error in zip(trace.states, relative_errors, strict=True)
    ]
    final_state = trace.states[-1]
    if final_state.run_index is None:
        stride = -(-len(final_state.draws) // _MAX_SCATTER_POINTS)
        states[-1]["draws"] = viewport.encode_points(final_state.draws[::stride])
        if len(states) > 1 and len(final_state.draws.T) == 2:
            states[-1]["regions"] = states[-2]["regions"]  # the final draws are shown over the last approximation
    return {"colour": trace.colour, "states": states, "runs": [_encode_run(run, viewport) for run in trace.runs]}


def _encode_state(state: ScoredState, viewport: _Viewport) -> dict[str, Any]:
    regions = []
    if state.draws.shape[1] == 1 and len(state.draws) >= MIN_OUTLINE_DRAWS:
        regions = [[compute_density_outline(state.draws[:, 0], (viewport.low[0], viewport.high[0]))]]
    elif state.phase is Phase.OPTIMISATION:
        regions = compute_approximation_regions(state.draws)
    return {
        "evaluations": _encode_number(state.evaluation_count, 17),
        "seconds": _encode_number(state.seconds, 3),
        "meanError": _encode_number(state.mean_error, 4),
        "sdRatio": _encode_number(state.sd_ratio, 4),
        "phase": state.phase.value,
        "centre": viewport.encode_points(np.sort(state.draws, axis=0)[[len(state.draws) // 2]]),
        "runIndex": state.run_index,
        "regions": viewport.encode_regions(regions, _MAX_STATE_VERTICES if state.draws.shape[1] == 2 else 122),
    }


def _encode_run(run: ChainPaths, viewport: _Viewport) -> dict[str, Any]:
    return {
        "chains": [viewport.encode_points(points) for points in run.points],
        "evaluations": run.evaluation_counts.round().astype(int).tolist(),
        "warmupCount": run.warmup_count,
    }


def _encode_number(value: float, digit_count: int) -> float | None:
    if np.isnan(value):
        return None
    return float(f"{value:.{digit_count}g}") if np.isfinite(value) else _MAX_ERROR
