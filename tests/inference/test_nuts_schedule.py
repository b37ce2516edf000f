"""The order and length of the runs that NUTS makes without options."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import ppl_models as ppl
from ppl_models.inference import nuts_schedule
from ppl_models.inference.diagnostics import chains
from tests.inference.sampler_models import fit_quietly


def build_group_model(group_count):
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(group_count), 6)
    x, effects = rng.normal(size=len(g)), rng.normal(0, 0.6, group_count)
    frame = pd.DataFrame({"x": x, "g": g, "y": rng.poisson(np.exp(1 + 0.4 * x + effects[g]))})
    return ppl.build_regression("y ~ x + (1 | g)", frame, likelihood="poisson")


@pytest.mark.slow
@pytest.mark.parametrize("group_count", [1100, 2100], ids=["whitened", "too large for Laplace"])
def test_many_groups_need_one_run(group_count):
    fit = ppl.fit(build_group_model(group_count), seed=0, progress=False)
    assert fit.verdict.ok
    assert fit.attempts["settings"].str.contains("max_tree_depth=3").tolist() == [True]
    slope = fit.idata["posterior"]["w"]
    assert abs(float(slope.mean()) - 0.4) < 4 * float(slope.std())


@pytest.mark.slow
@pytest.mark.parametrize(("max_unthinned_size", "expected_run_count"), [(100, 3), (1000, 2)])
def test_budget_excludes_first_run_of_large_model(max_unthinned_size, expected_run_count, monkeypatch):
    monkeypatch.setattr(chains, "MIN_ESS", np.inf)
    monkeypatch.setattr(nuts_schedule, "_MAX_SAMPLING_COST", 0)
    monkeypatch.setattr(nuts_schedule, "_MAX_UNTHINNED_SIZE", max_unthinned_size)
    settings = fit_quietly(build_group_model(120), "auto", seed=0).attempts["settings"]
    assert "max_tree_depth" in settings[1]
    assert len(settings) == expected_run_count


def test_longest_run_follows_shorter_run_with_same_step_size(monkeypatch):
    monkeypatch.setattr(chains, "MIN_ESS", np.inf)  # every run fails, so the whole schedule is run
    with pm.Model() as model:
        pm.Normal("x", shape=2)
    *_, shorter, longest = fit_quietly(model, "nuts", seed=0).attempts["settings"]
    assert "thin=12" in longest
    assert shorter == longest.replace("thin=12", "thin=3")
