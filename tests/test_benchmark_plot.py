"""The speed report's figure."""

import json
from pathlib import Path

import pytest

from benchmarks.plot import select_lowest_scores
from benchmarks.scoring import compute_score


@pytest.mark.parametrize("step", [1, -1], ids=["saved order", "reversed"])
def test_figure_shows_lower_of_python_and_r_speedups(step):
    record = json.loads((Path(__file__).parents[1] / "reports/speed/linear.json").read_text())
    rows = [row for row in record["rows"] if row["title"] in ("100 x 3: `auto`", "100 x 3: `auto`, against R")]
    ratios = [compute_score(row, record["runs"]).ratio for row in rows]
    _, score = select_lowest_scores([record | {"rows": rows[::step]}])["linear: 100 x 3"]["`auto`"]
    assert score.ratio == min(ratios) < max(ratios)
