"""A failed check names a remedy that works, and every report starts with the verdict and the check."""

import re

import numpy as np
import pandas as pd
import pytest

import ppl_models as ppl
from tests.cli.running import run, succeed

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"x": RNG.uniform(0, 3, 200), "site": np.repeat(np.arange(20), 10), "arm": np.resize(["a", "b"], 200)}
)
FRAME["curved"] = np.sin(2 * FRAME.x) + RNG.normal(0, 0.4, 200)
FRAME["fanned"] = FRAME.x + RNG.normal(0, np.exp(FRAME.x - 2))
FRAME["clustered"] = FRAME.x + RNG.normal(size=20)[FRAME.site] + RNG.normal(0, 0.5, 200)
FRAME["count"] = RNG.negative_binomial(1, 1 / (1 + np.exp(1 + FRAME.x)))


def read_lead(path):
    return re.search(r'<ul class="findings assessment">(.*?)</ul>', path.read_text(), re.DOTALL)[1]


@pytest.mark.parametrize(
    ("formula", "options", "remedy", "revised_formula", "revised_options"),
    [
        ("curved ~ x", {}, "s(x)", "curved ~ s(x)", {}),
        ("fanned ~ x", {}, 'noise_sd="~ s(x)"', "fanned ~ x", {"noise_sd": "~ x"}),
        ("clustered ~ x", {}, "group term", "clustered ~ x + (1 | site)", {}),
        ("count ~ x", {"likelihood": "poisson"}, "negative_binomial", "count ~ x", {"likelihood": "negative_binomial"}),
    ],
)
def test_remedy_removes_the_failure(formula, options, remedy, revised_formula, revised_options):
    check = ppl.fit(ppl.build_regression(formula, FRAME, **options), seed=1).check()
    assert remedy in check.remedies[0]
    revised = ppl.fit(ppl.build_regression(revised_formula, FRAME, **revised_options), seed=1).check()
    assert revised.table["ok"].reindex(check.table.query("not ok").index, fill_value=True).all()


def test_residual_patterns_seldom_fail_under_the_true_model():
    """Each of the three fails with probability 0.006 or less, so 3 of 90 has a probability under 0.02."""
    failure_count = 0
    for seed in range(30):
        frame = FRAME[:60].assign(y=FRAME.x[:60] + np.random.default_rng(seed).normal(size=60))
        table = ppl.fit(ppl.linear_regression("y ~ x + arm", frame), draws=250, seed=seed).check().table
        failure_count += (~table.filter(regex="along|serial", axis=0)["ok"]).sum()
    assert failure_count < 3


def test_rows_sorted_by_outcome_are_not_serially_correlated():
    frame = FRAME.assign(y=FRAME.x + RNG.normal(size=200)).sort_values("y")
    assert "serial correlation" not in ppl.fit(ppl.linear_regression("y ~ x", frame), seed=1).check().table.index


def test_reports_lead_with_the_verdict_and_the_check(tmp_path):
    frame = FRAME.rename(columns={"x": "<b>x"})
    fit = ppl.fit(ppl.linear_regression("curved ~ `<b>x` + arm", frame), seed=1)
    page = fit.to_html(tmp_path / "fit.html").read_text()
    other = ppl.fit(ppl.linear_regression("curved ~ arm", frame), seed=1)
    ppl.compare_models({"a": fit, "b": other}).to_html(tmp_path / "models.html")
    for name in ("fit.html", "models.html"):
        assert re.search("computation: ok.*check of curved.*fails.*smooth", read_lead(tmp_path / name), re.DOTALL)
    assert re.findall("<h2>(.*)</h2>", page) == [
        *("Model and priors", "Effects", "Predictive check of curved", "Parameters", "Diagnostics", "Versions")
    ]
    assert "<b>x" not in page
    assert f"{fit.estimate_effect('arm').table['mean'].item():.3f}"[:-1] in page


@pytest.mark.parametrize(
    "build_model",
    [
        lambda: ppl.coin(7, 10),
        lambda: ppl.naive_bayes(FRAME[["x"]], FRAME.arm),
        lambda: ppl.linear_regression("curved ~ 1", FRAME),
    ],
)
def test_model_without_effects_has_a_report(build_model, tmp_path):
    assert "Predictive check of" in read_lead(ppl.fit(build_model(), seed=1).to_html(tmp_path / "fit.html"))


def test_command_line_leads_with_both_and_estimates_effects(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("data.csv", index=False)
    output = succeed(
        "fit data.csv --likelihood poisson --seed 1 --save fit.nc --out r.html --formula", "count ~ x + arm"
    )
    lead = " ".join(output.partition("\n\ndata.csv")[0].split())
    assert re.match(
        r"Method: \w+\. Verdict: ok\. Predictive check of count: fails\..*--likelihood negative_binomial", lead
    )
    assert "fails" in read_lead(tmp_path / "r.html")

    fit = ppl.load("fit.nc")
    for arguments, estimate in (
        ("", fit.estimate_effect("x")),
        ("X --by arm", fit.estimate_effect("x", by="arm")),
        ("arm --scale ratio --at x=1", fit.estimate_effect("arm", scale="ratio", fixed_values={"x": 1})),
        ("--set x=2 --baseline x=1 --out e.svg", fit.estimate_contrast({"x": 2}, {"x": 1})),
    ):
        assert f"{estimate.table['mean'].iloc[0]:.4f}"[:4] in succeed(f"effects fit.nc {arguments}")
    assert (tmp_path / "effects.png").read_bytes().startswith(b"\x89PNG")
    assert "<svg" in (tmp_path / "e.svg").read_text()
    for arguments, message in (("z", "no column 'z'"), ("--set x", "NAME=VALUE"), ("--out e.html", ".png")):
        assert message in run(f"effects fit.nc {arguments}").stderr
