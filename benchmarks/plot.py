"""The report's figure: one line for each problem, one panel for each method, and one marker for each speed-up."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from benchmarks.scoring import SpeedupScore, compute_score
from benchmarks.spec import R_PEER_SUFFIX, Record
from ppl_models.plots.style import ALARMING, PALETTE, apply_plot_style, create_figure

PANEL_METHODS = {  # panel title: suffix of the row title
    "auto": "`auto`",
    "nuts": "`nuts`",
    "advi": "`advi`",
    "laplace": "`laplace`",
    "auto, cold": "`auto`, cold",
    "nuts, cold": "`nuts`, cold",
}
TARGET_MET_COLOUR, TARGET_MARKER_COLOUR = PALETTE[0], "#444444"


def select_lowest_scores(records: list[Record]) -> dict[str, dict[str, tuple[Record, SpeedupScore]]]:
    """Return the row and score for each problem and method: the lower of those against Python's peers and R's."""
    scores_by_problem: dict[str, dict[str, tuple[Record, SpeedupScore]]] = {}
    for record in records:
        for row in record["rows"]:
            problem, _, method = row["title"].replace(R_PEER_SUFFIX, "").partition(": ")
            if (
                "ours" in row
                and method in PANEL_METHODS.values()
                and (score := compute_score(row, record["runs"])).result
            ):
                scores = scores_by_problem.setdefault(f"{record['workload']}: {problem}", {})
                scores[method] = min(
                    scores.get(method, (row, score)), (row, score), key=lambda pair: pair[1].ratio or 0
                )
    return scores_by_problem


@apply_plot_style
def plot_speed_ratios(records: list[Record], path: Path) -> bool:
    """Save the figure to `path`. Return `False`, and save nothing, if there are no ratios to plot."""
    scores_by_problem = select_lowest_scores(records)
    if not scores_by_problem:
        return False
    figure = create_figure(13, 1.5 + 0.24 * len(scores_by_problem))
    panels = figure.subplots(1, len(PANEL_METHODS), sharey=True, width_ratios=[4, 3.4, 3, 2.6, 2.2, 2.2])
    for axes, (title, method) in zip(panels, PANEL_METHODS.items(), strict=True):
        _draw_ratio_panel(
            axes,
            title,
            {y: entries[method] for y, entries in enumerate(scores_by_problem.values()) if method in entries},
        )
    panels[0].set_yticks(range(len(scores_by_problem)), list(scores_by_problem))
    panels[0].set_ylim(len(scores_by_problem) - 0.4, -0.6)
    figure.supxlabel(
        "Speed-up over the fastest peer, in effective draws per second or in time. "
        "The nuts panels have only Python peers.",
        fontsize=10,
    )
    legend_styles = {
        "target met": ("o", TARGET_MET_COLOUR),
        "not met": ("X", ALARMING),
        "target": ("|", TARGET_MARKER_COLOUR),
        "goal": (".", TARGET_MARKER_COLOUR),
    }
    handles = [Line2D([], [], marker=marker, color=colour, linestyle="") for marker, colour in legend_styles.values()]
    figure.legend(handles, legend_styles, loc="outside upper center", ncols=len(legend_styles))
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "speed"}):  # small, reproducible SVG
        figure.savefig(path, metadata={"Date": None})
    return True


def _draw_ratio_panel(axes: Axes, title: str, entries: dict[int, tuple[Record, SpeedupScore]]) -> None:
    ratios = [score.ratio for _, score in entries.values() if score.ratio]
    thresholds = {key: {y: row[key] for y, (row, _) in entries.items() if row.get(key)} for key in ("target", "aim")}
    low, high = min([1, *ratios]) / 1.6, max([10, *ratios, *thresholds["target"].values(), *thresholds["aim"].values()])
    for y, (row, score) in entries.items():
        marker, colour = ("o", TARGET_MET_COLOUR) if score.result == "met" else ("X", ALARMING)
        label = "no ratio"
        if score.ratio:
            axes.plot([1, score.ratio], [y, y], color=colour, marker=marker, markevery=[1], linewidth=1)
            label = f"{'≥' if score.is_lower_bound else ''}{score.ratio:,.{(score.ratio < 10) + (score.ratio < 1)}f}"
        label_x = max(score.ratio or 1, row["target"], row.get("aim") or 1)
        axes.annotate(label, (label_x, y), (6, 0), textcoords="offset points", va="center", color=colour, size=8.5)
    for key, marker in (("target", "|"), ("aim", ".")):
        axes.plot(
            list(thresholds[key].values()),
            list(thresholds[key]),
            marker,
            color=TARGET_MARKER_COLOUR,
            markersize=9 if key == "target" else 5,
        )
    axes.axvline(1, color="#999999", linewidth=0.8, zorder=0)
    axes.set(title=title, xscale="log", xlim=(low, high * (high / low) ** 0.3))
    axes.locator_params("x", numticks=5)
    axes.xaxis.set_major_formatter("{x:,g}x")
    axes.minorticks_off()
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="y", color="#eeeeee")
    axes.set_axisbelow(True)
