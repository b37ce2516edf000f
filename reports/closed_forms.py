"""Compare each sampling method with the closed form, in Monte Carlo standard errors."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from scipy.stats import norm

import ppl_models as ppl
from reports.cases import CASES, SEED

SAMPLERS = ("exact", "nuts", "laplace_mh")
FALSE_POSITIVE_RATE = 0.001  # for each row of the results table


def compute_moment_z_scores(fit: ppl.Fit, exact: ppl.ClosedForm) -> np.ndarray:
    """Return absolute z-scores (2, parameters) of the draws' means, and of their variances about the exact means."""
    z_scores = []
    for name in (name for name in fit.variables if name in exact.mean):
        draws = fit.idata["posterior"][name].to_numpy()
        mean, sd = np.ravel(exact.mean[name]), np.ravel(exact.sd[name])
        is_scored = np.isfinite(sd) & (sd > 0)
        standardised = (draws.reshape(*draws.shape[:2], -1)[..., is_scored] - mean[is_scored]) / sd[is_scored]
        z_scores += [[x.mean() / float(az.mcse(x)) for x in (z, z**2 - 1)] for z in np.moveaxis(standardised, -1, 0)]
    return np.abs(z_scores).T


def compare_samplers(family: str, model: pm.Model) -> list[dict[str, object]]:
    try:
        exact = ppl.closed_form(model)
    except ppl.NoClosedFormError:
        return []
    rows = []
    for method in SAMPLERS:
        fit = ppl.fit(model, method, seed=SEED, progress=False)
        z_scores = compute_moment_z_scores(fit, exact)
        rows.append(
            {
                "family": family,
                "method": method,
                "mean": z_scores[0].max(),
                "variance": z_scores[1].max(),
                "limit": norm.isf(FALSE_POSITIVE_RATE / 2 / z_scores.size),
                "ok": fit.verdict.ok,
            }
        )
    return rows


def compute_results() -> pd.DataFrame:
    return pd.DataFrame([row for family, case in CASES.items() for row in compare_samplers(family, case.build_model())])
