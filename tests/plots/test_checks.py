from types import SimpleNamespace

import numpy as np
import pytest

from ppl_models.core.result_records import PredictiveCheckRecord
from ppl_models.plots.checks import plot_predictive_check
from ppl_models.plots.page import to_data_url
from ppl_models.results.check_statistics import summarise_replicates


def build_check_record(data, kind="posterior"):
    simulator = SimpleNamespace(
        observed=data[0],
        classes=None,
        reduce_rows_to_scalars=lambda batch: batch,
        compute_test_statistics=lambda batch: {},
        get_censoring_bounds=lambda: None,
    )
    return PredictiveCheckRecord(
        "y", kind, *summarise_replicates(simulator, lambda function: [function(data[1:])], np.random.default_rng(0))
    )


def get_titles(figure):
    return [axes.get_title() for axes in figure.axes]


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def test_titles_show_tail_probability_and_mark_failures(rng):
    data = rng.normal(size=(401, 60))
    data[0, 0] = 9
    titles = get_titles(plot_predictive_check(build_check_record(data)))
    assert f"mean\np = {np.mean(data[1:].mean(axis=1) > data[0].mean()):.3f}" in titles
    assert {"maximum\np = 0.000, fails", "Coverage"} <= set(titles)


def test_count_data_has_one_bar_per_value(rng):
    data = rng.binomial(3, 0.5, size=(301, 40)).astype(float)
    overlay = plot_predictive_check(build_check_record(data)).axes[0]
    assert [bar.get_height() for bar in overlay.patches] == pytest.approx([np.mean(data[1:] == k) for k in range(4)])
    assert overlay.lines[0].get_ydata() == pytest.approx([np.mean(data[0] == k) for k in range(4)])


def test_classes_are_labelled_and_truncation_keeps_failed_statistics(rng):
    codes = rng.integers(2, size=(301, 40)).astype(float)
    statistics = {f"extra {j}": np.append(9.0 * (j == 29), rng.normal(size=300)) for j in range(30)}
    figure = plot_predictive_check(
        PredictiveCheckRecord("y", "posterior", codes[0], codes[1:], statistics, ("$a_$", "b"))
    )
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == ["$a_$", "b"]
    assert "extra 29\np = 0.000, fails" in get_titles(figure)
    assert len(figure.axes) <= 13
    to_data_url(figure)  # "$a_$" would raise as mathtext


def test_axis_limits_follow_data_under_heavy_tailed_prior(rng):
    data = rng.normal(size=(501, 50)) * np.append(1, 100 * rng.standard_cauchy(500) ** 2)[:, None]
    overlay = plot_predictive_check(build_check_record(data, "prior")).axes[0]
    assert np.ptp(overlay.get_xlim()) < 10 * np.ptp(data[0])
    assert "off this scale" in overlay.get_xlabel()


@pytest.mark.parametrize("row_count", [1, 4, 20])
@pytest.mark.parametrize("sd", [0, 1])
def test_few_rows_and_constant_data_render(rng, row_count, sd):
    to_data_url(plot_predictive_check(build_check_record(0.5 + sd * rng.normal(size=(251, row_count)))))
