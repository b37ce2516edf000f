"""`fit.attempts`, `fit.evaluation_count` and the note on reruns."""

from itertools import count
from pathlib import Path

import numpy as np
import pytest

import ppl_models as ppl
from ppl_models.inference import nuts_schedule
from ppl_models.results import fitting
from tests.compilation.python_ops import NormalLikelihood
from tests.inference.sampler_models import build_banana_model, fit_quietly, get_python_op_model


@pytest.fixture(scope="module")
def banana_runs():
    """A default NUTS fit of the banana, and the chains of each run as the sampler returned them."""
    runs, sample_chains = [], nuts_schedule.sample_chains

    def record_run(*arguments, **settings):
        chains = sample_chains(*arguments, **settings)
        if not settings.get("is_pilot"):
            runs.append(chains)
        return chains

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(nuts_schedule, "sample_chains", record_run)
        return fit_quietly(build_banana_model(), "nuts", seed=1), runs


def test_divergences_of_discarded_runs_appear_in_attempts_and_notes(banana_runs):
    fit, runs = banana_runs
    divergence_counts = [int(run.statistics["diverging"].sum()) for run in runs]
    assert len(runs) > 1
    assert divergence_counts[0] > 1
    assert fit.attempts["divergences"].tolist() == divergence_counts
    (note,) = fit.notes
    assert f"took {len(runs)} runs" in note
    assert f"Run 1 had {divergence_counts[0]} divergences" in note
    assert note in repr(fit)


def test_returned_row_describes_draws(banana_runs):
    fit, runs = banana_runs
    (run_number,) = fit.attempts.index[fit.attempts["returned"]]
    run, row = runs[run_number - 1], fit.attempts.loc[run_number]
    np.testing.assert_array_equal(fit.idata["posterior"]["x"], run.points[..., 0])
    assert row["ok"] == fit.verdict.ok
    assert (f"thin={run.thin}" in row["settings"]) == (f"thinned to 1 in {run.thin}" in fit.notes[0]) == (run.thin > 1)
    assert fit.attempts["evaluations"].sum() == fit.evaluation_count
    assert (fit.attempts["seconds"] > 0).all()
    assert fit.attempts["seconds"].sum() <= fit.seconds


def test_attempts_and_note_are_saved(banana_runs, tmp_path):
    fit, _ = banana_runs
    fit.save(tmp_path / "fit.nc")
    loaded = ppl.load(tmp_path / "fit.nc")
    assert loaded.attempts.equals(fit.attempts)
    assert (loaded.evaluation_count, loaded.notes) == (fit.evaluation_count, fit.notes)


def test_file_without_attempts_loads_with_empty_table():
    loaded = ppl.load(Path(__file__).parents[1] / "fixtures/format_1/own_model.nc")
    assert loaded.attempts.empty
    assert loaded.evaluation_count is None


def test_closed_form_is_one_run_without_evaluations():
    fit = ppl.fit(ppl.coin(6, 9), seed=1)
    assert fit.attempts.drop(columns="seconds").to_numpy().tolist() == [["exact", "", 0, 0, True, True]]
    assert fit.notes == ()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["metropolis", "hmc", "nuts", "laplace_mh", "laplace", "advi", "map"])
def test_evaluation_count_matches_calls_of_likelihood(method, monkeypatch):
    model = get_python_op_model()
    fit_quietly(model, "map")  # compiles and verifies, which is not counted
    counter, perform = count(), NormalLikelihood.perform
    monkeypatch.setattr(NormalLikelihood, "perform", lambda *arguments: (next(counter), perform(*arguments)))
    monkeypatch.setattr(fitting, "validate_model", lambda _: None)
    options = {"tune": 100} if method in ("metropolis", "hmc", "nuts") else {}
    fit = fit_quietly(model, method, draws=50, chains=2, **options)
    # nutpie does not report the evaluations with which each chain initialises its step size.
    assert 0 <= next(counter) - fit.evaluation_count <= (2 * 30 if method == "nuts" else 0)
