"""Measure how often the verdict errs, and how close its error estimates are: python -m benchmarks.verdict_rates

Each approximation of each random model is scored against the closed form or a long NUTS run. A model is skipped, and
counted, if the Monte Carlo error of that run stays too large.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from arviz_stats.base import array_stats

import ppl_models as ppl
from benchmarks.random_models import GENERATORS
from ppl_models.inference.diagnostics.accuracy import normalise_errors
from ppl_models.inference.gaussian import build_initial_gaussian
from ppl_models.inference.model_density import build_log_density, constrain_points
from ppl_models.inference.nutpie_sampler import sample_chains
from ppl_models.results.fitting import fit_without_warning

METHODS = ("advi", "fullrank_advi", "laplace")
MAX_REFERENCE_ERROR = 0.02  # the standard error of any mean or sd, in sds
MAX_DIVERGENCE_RATE = 0.001
_CHAIN_COUNT = 4
_REFERENCE_SETTINGS = ({"draws": 4000, "target_accept": 0.9}, {"draws": 8000, "thin": 3, "target_accept": 0.97})

type ReferenceMoments = dict[str, tuple[np.ndarray, np.ndarray]]
"""The posterior mean and sd of each variable."""


def compute_reference_moments(model: pm.Model, rng: np.random.Generator) -> ReferenceMoments | None:
    """Return the moments from the closed form or from NUTS, or None if NUTS is not precise enough."""
    try:
        exact = ppl.closed_form(model)
        return {str(name): (exact.mean[name].values, exact.sd[name].values) for name in exact.mean}
    except ppl.NoClosedFormError:
        density = build_log_density(model)
    preconditioner = build_initial_gaussian(density)
    for settings in _REFERENCE_SETTINGS:
        chains = sample_chains(
            density,
            preconditioner,
            lambda chain_rng: preconditioner.transform_points(chain_rng.uniform(-1, 1, density.size)),
            rng,
            chains=_CHAIN_COUNT,
            tune=500,
            **settings,
        )
        draws = constrain_points(model, density, chains.points.reshape(-1, density.size))
        divergence_rate = chains.statistics["diverging"].mean()
        if divergence_rate <= MAX_DIVERGENCE_RATE and _compute_largest_mcse(draws) <= MAX_REFERENCE_ERROR:
            return {name: (values.mean(axis=0), values.std(axis=0)) for name, values in draws.items()}
    return None


def _compute_largest_mcse(draws: dict[str, np.ndarray]) -> float:
    columns = np.concatenate([values.reshape(len(values), -1) for values in draws.values()], axis=1)
    chains = (columns / columns.std(axis=0)).T.reshape(columns.shape[1], _CHAIN_COUNT, -1)
    return max(float(array_stats.mcse(chains, method=method).max()) for method in ("mean", "sd"))


def measure_errors(fit: ppl.Fit, reference: ReferenceMoments) -> dict[str, float]:
    """Return the largest error of a mean of `fit`, and the sd ratio that is furthest from 1."""
    mean_errors, sd_ratios = [], []
    for name in fit.variables:
        (mean, sd), values = reference[name], fit.idata["posterior"][name].values
        mean_errors.extend(np.ravel(np.abs(values.mean(axis=(0, 1)) - mean) / sd))
        sd_ratios.extend(np.ravel(values.std(axis=(0, 1), ddof=1) / sd))
    with np.errstate(divide="ignore"):
        return {"mean_error": np.max(mean_errors), "sd_ratio": sd_ratios[np.abs(np.log(sd_ratios)).argmax()]}


def iter_study_rows(model_count: int, seed: int, structures: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Yield one row for each fit, or one without a method for a model that has no reference."""
    for index in range(model_count):
        rng, structure = np.random.default_rng([seed, index]), structures[index % len(structures)]
        case, row = GENERATORS[structure](rng), {"model": index, "structure": structure}
        reference = compute_reference_moments(case.reference_model or case.model, rng)
        if reference is None:
            yield row
            continue
        for method in METHODS:
            fit = fit_without_warning(case.model, method, draws=1000, chains=4, seed=seed + index, progress=False)
            estimates = {
                f"estimated_{name}": getattr(fit.verdict, name)
                for name in ("mean_error", "mean_error_se", "sd_ratio", "sd_ratio_se")
            }
            yield row | {"method": method, "ok": fit.verdict.ok} | measure_errors(fit, reference) | estimates


def count_outcomes(rows: pd.DataFrame) -> pd.DataFrame:
    """Return one row of 0s and 1s for each fit, whose sums are the numerators and denominators of the three rates."""
    fits = rows.dropna(subset="method")
    is_ok, error = fits["ok"].astype(bool), normalise_errors(fits).max(axis=1)
    with np.errstate(divide="ignore"):
        log_ratio, estimated_log_ratio = np.log(fits["sd_ratio"]), np.log(fits["estimated_sd_ratio"])
    is_mean_close = _is_close(fits["estimated_mean_error"], fits["mean_error"])
    is_sd_close = _is_close(estimated_log_ratio.abs(), log_ratio.abs())
    outcomes = {
        "fits": True,
        "inaccurate": error > 1.5,
        "passed": (error > 1.5) & is_ok,
        "accurate": error < 0.5,
        "failed": (error < 0.5) & ~is_ok,
        "mean_close": is_mean_close,
        "sd_close": is_sd_close,
        "both_close": is_mean_close & is_sd_close,
    }
    return pd.DataFrame(outcomes).astype(int)


def _is_close(estimated: pd.Series, measured: pd.Series) -> pd.Series:
    return (estimated / measured).between(0.5, 2) | ((estimated - measured).abs() <= 0.05)


def format_report(rows: pd.DataFrame) -> str:
    outcomes = count_outcomes(rows)
    total = outcomes.sum()
    rates = [
        ("Fits beyond 1.5 times the limit that pass (target: under 1%)", "passed", "inaccurate"),
        ("Fits within half the limit that fail (target: under 3%)", "failed", "accurate"),
        ("Fits with both estimates within a factor of 2 or 0.05 (target: 90%)", "both_close", "fits"),
    ]
    lines = [outcomes.groupby(rows[column], sort=False).sum().to_string() + "\n" for column in ("structure", "method")]
    lines.append(f"Models without a precise reference: {rows['method'].isna().sum()} of {rows['model'].nunique()}")
    lines += [
        f"{label}: {total[count]} of {total[base]} ({total[count] / max(total[base], 1):.1%})"
        for label, count, base in rates
    ]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=500, help="the number of random models")
    parser.add_argument("--seed", type=int, default=0, help="selects the models and seeds their fits")
    parser.add_argument("--output", type=Path, help="a CSV file for the row of each fit")
    arguments = parser.parse_args()
    if arguments.models < 1 or arguments.seed < 0:
        parser.error("--models must be at least 1, and --seed at least 0.")
    rows = []
    try:
        for row in iter_study_rows(arguments.models, arguments.seed, list(GENERATORS)):
            rows.append(row)
            print(f"Model {row['model'] + 1} of {arguments.models}", end="\r", file=sys.stderr)
    except KeyboardInterrupt:
        if not rows:
            raise
        print("Interrupted: reporting the fits so far.", file=sys.stderr)
    if arguments.output:
        pd.DataFrame(rows).to_csv(arguments.output, index=False)
    print(format_report(pd.DataFrame(rows)))


if __name__ == "__main__":
    main()
