"""The coin model: infer a success probability from binomial counts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from scipy import stats
from scipy.special import logsumexp

from ppl_models.core.factory_call import factory
from ppl_models.core.factory_model import build_family_model
from ppl_models.core.family import Family
from ppl_models.core.posterior import ClosedForm, Draws, PosteriorState
from ppl_models.core.prediction import Prediction
from ppl_models.core.priors import ScalarPrior, is_distribution, validate_scalar_prior
from ppl_models.data.frames import fill_masked, validate_index_alignment
from ppl_models.reference import coin as reference
from ppl_models.reference.quadrature import integrate
from ppl_models.utils.arrays import Array, Matrix, Vector, check_allocation_size


@factory
def coin(successes: Any, trials: Any, *, prior: Any = None) -> pm.Model:
    """Build a PyMC model of successes ~ Binomial(trials, p).

    Args:
        successes, trials: two counts, or the counts of several runs with the same coin.
        prior: the (alpha, beta) of a Beta prior, or a PyMC distribution on [0, 1]. The default is uniform.
    """
    validate_index_alignment({"`successes`": successes, "`trials`": trials})
    success_counts = _validate_counts("successes", successes)
    trial_counts = _validate_counts("trials", trials)
    if len(trial_counts) not in (1, len(success_counts)):
        raise ValueError(
            f"`successes` has {len(success_counts)} entries but `trials` has {len(trial_counts)}. "
            "Give one for each run."
        )
    trial_counts = np.broadcast_to(trial_counts, success_counts.shape).copy()
    if (success_counts > trial_counts).any():
        run_index = int(np.argmax(success_counts > trial_counts))
        raise ValueError(
            f"There are {success_counts[run_index]} successes in only {trial_counts[run_index]} trials. "
            "Are the two swapped?"
        )
    return build_family_model(Coin(success_counts, trial_counts, _parse_prior(prior)))


def _validate_counts(name: str, value: Any) -> np.ndarray:
    counts = np.atleast_1d(np.asarray(fill_masked(value)))
    if counts.dtype.kind not in "iufb" or counts.ndim > 1 or not len(counts):
        raise ValueError(f"`{name}` must be a count, or a list of counts, not {value!r}.")
    if (is_invalid := ~((counts >= 0) & (counts < 2**31) & (counts == np.round(counts.astype(float))))).any():
        raise ValueError(f"`{name}` holds {counts[is_invalid][0]}. Pass whole numbers from 0 to {2**31 - 1:,}.")
    return counts.astype(np.int32)


def _parse_prior(prior: Any) -> reference.Beta | ScalarPrior:
    if is_distribution(prior):
        scalar_prior = validate_scalar_prior("prior", prior)
        values, log_density = scalar_prior.evaluate_unconstrained(np.array([-30.0, -1.0, 1.01, 30.0]))
        if (((values < 0) | (values > 1)) & np.isfinite(log_density)).any():
            raise ValueError("The prior for `p` allows values outside [0, 1]. Use one such as pm.Beta.dist(2, 2).")
        return reference.Beta(*scalar_prior.parameters) if isinstance(prior.owner.op, pm.Beta) else scalar_prior
    shapes = np.asarray((1, 1) if prior is None else prior)
    if shapes.shape != (2,) or shapes.dtype.kind not in "iuf" or not ((shapes > 0) & np.isfinite(shapes)).all():
        raise ValueError(f"`prior` is {prior!r}. Pass two positive numbers (alpha, beta), or a PyMC distribution.")
    return reference.Beta(*map(float, shapes))


@dataclass(eq=False, repr=False)
class Coin(Family):
    observed: np.ndarray
    trials: np.ndarray
    prior: reference.Beta | ScalarPrior

    name = "coin"
    variables = ("p",)
    plot_module_name = "coin"
    check_remedy = 'For rates that vary between rows, use ppl.build_regression with likelihood="beta_binomial".'
    observed_name = outcome_label = "successes"

    def __post_init__(self) -> None:
        self.is_log_concave = isinstance(self.prior, reference.Beta)

    def get_training_data(self) -> list[Any]:
        return [self.observed, self.trials]

    def build_graph(self) -> None:
        prior = self.prior
        p = (
            prior.add_variable("p")
            if isinstance(prior, ScalarPrior)
            else pm.Beta("p", np.array(prior.alpha), np.array(prior.beta))
        )
        successes = pm.Data("successes_data", self.observed, dims="obs")
        pm.Binomial("successes", pm.Data("trials", self.trials, dims="obs"), p, observed=successes, dims="obs")

    def get_initial_values(self) -> dict[str, tuple[Array | float, Array | float]]:
        return {"p": (self.prior.find_unconstrained_point(0.5) if isinstance(self.prior, ScalarPrior) else 0.0, 1.0)}

    def replace_observed(self, observed: Mapping[str, np.ndarray]) -> Coin:
        return replace(self, observed=_validate_counts("successes", observed["successes"]))

    def compute_closed_form(self) -> ClosedForm:
        prior = self.prior
        if isinstance(prior, ScalarPrior):
            return self._integrate_posterior(prior)
        posterior, log_evidence = prior, 0.0
        for successes, trials in zip(self.observed.tolist(), self.trials.tolist(), strict=True):
            # Apply the product rule of probability, one run at a time.
            log_evidence += reference.log_evidence(posterior, successes, trials)
            posterior = reference.posterior(posterior, successes, trials)
        mean, sd = xr.Dataset({"p": posterior.mean}), xr.Dataset({"p": posterior.sd})
        return ClosedForm(
            mean, sd, log_evidence, True, 0.0, lambda n, rng: {"p": rng.beta(posterior.alpha, posterior.beta, n)}
        )

    def _integrate_posterior(self, prior: ScalarPrior) -> ClosedForm:
        def compute_log_posterior(axes: list[Vector]) -> Array:
            p, log_prior = prior.evaluate_unconstrained(axes[0])
            return log_prior + self.compute_log_likelihood({"p": p}, slice(None)).sum(axis=1)

        quadrature = integrate(compute_log_posterior, np.zeros(1))
        p = prior.evaluate_unconstrained(quadrature.nodes[:, 0])[0]
        mean = quadrature.weights @ p
        moments = xr.Dataset({"p": mean}), xr.Dataset({"p": np.sqrt(quadrature.weights @ (p - mean) ** 2)})
        return ClosedForm(
            *moments,
            quadrature.log_integral,
            True,
            quadrature.error,
            lambda n, rng: {"p": prior.evaluate_unconstrained(quadrature.draw_samples(n, rng)[:, 0])[0]},
        )

    def predict(self, state: PosteriorState, new_rows: Any) -> Prediction:
        """Predict the number of successes in `new_rows` further trials."""
        trials = self.trials if new_rows is None else _validate_counts("trials", new_rows)
        p = state.draws["p"]
        closed_form = self.compute_closed_form() if state.is_exact else None
        mean, sd = (float(closed_form.mean["p"]), float(closed_form.sd["p"])) if closed_form else (p.mean(), p.std())

        def draw_samples(latent: bool) -> Matrix:
            check_allocation_size(len(p) * len(trials), "The draws", "Predict fewer runs at a time.")
            rng = np.random.default_rng(state.derive_noise_seed(trials))
            return np.outer(p, trials) if latent else rng.binomial(trials, p[:, None]).astype(float)

        def compute_log_density(successes: Vector) -> Vector:
            if closed_form and isinstance(self.prior, reference.Beta):
                posterior = reference.posterior(self.prior, int(self.observed.sum()), int(self.trials.sum()))
                return stats.betabinom.logpmf(successes, trials, posterior.alpha, posterior.beta)
            return logsumexp(stats.binom.logpmf(successes, trials, p[:, None]), axis=0) - np.log(len(p))

        def compute_quantiles(probabilities: Vector, latent: bool) -> Matrix:
            return np.quantile(draw_samples(latent), probabilities, axis=0, method="inverted_cdf")

        latent_sd = trials * sd
        predictive_sd = np.sqrt(latent_sd**2 + trials * (mean - mean**2 - sd**2))
        return Prediction(trials * mean, predictive_sd, latent_sd, compute_quantiles, draw_samples, compute_log_density)

    def compute_log_likelihood(self, draws: Draws, rows: slice) -> Matrix:
        return stats.binom.logpmf(self.observed[rows], self.trials[rows], draws["p"][:, None])

    def simulate_observed(self, draws: Draws, rng: np.random.Generator) -> np.ndarray:
        return rng.binomial(self.trials, draws["p"][:, None])
