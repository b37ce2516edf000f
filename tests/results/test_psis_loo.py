import numpy as np
import pytest

from ppl_models.results.psis_loo import compute_psis_loo
from ppl_models.utils.errors import ParetoKWarning


def test_constant_term_is_exact_and_stuck_chain_warns():
    stuck_chain = np.append(np.full(500, -3.0), np.linspace(-2, -1, 500))
    terms = np.column_stack([np.full(1000, -2.0), stuck_chain])
    with pytest.warns(ParetoKWarning, match="1 of 2 observations"):
        result = compute_psis_loo(lambda rows: terms[:, rows], 2, 1000, 1.0)
    np.testing.assert_allclose(result.elpd_i, [-2, -np.log(np.exp(-stuck_chain).mean())])
    assert result.pareto_k.values.tolist() == [0, np.inf]


def test_screening_matches_lognormal_closed_form_and_keeps_psis_for_influential_rows():
    """For a log-likelihood that is N(-1, sd²) over the draws, the LOO term is -1 - sd² / 2."""
    sds = np.append(np.linspace(0.001, 0.08, 300), [0.5, 4.0])
    terms = -1 + sds * np.random.default_rng(0).standard_normal((4000, len(sds)))
    thinned_terms = terms[::16]
    with pytest.warns(ParetoKWarning, match="1 of 302"):
        expected, actual = (
            compute_psis_loo(lambda rows: terms[:, rows], len(sds), len(terms), 1.0, screening=screening)
            for screening in (None, (lambda rows: thinned_terms[:, rows], len(thinned_terms)))
        )
    errors = (actual.elpd_i.values + 1 + sds**2 / 2)[:-2]
    assert (np.abs(errors) < 4.5 * sds[:-2] / np.sqrt(len(thinned_terms))).all()
    assert not actual.pareto_k.values[:-2].any()
    np.testing.assert_allclose(actual.elpd_i[-2:], expected.elpd_i[-2:])
    np.testing.assert_allclose(actual.pareto_k[-2:], expected.pareto_k[-2:])
