"""Variational inference for linear regression with known noise s, in textbook notation.

q(w) = Π N(w_j | mean_j, sd_j²), and the prior is Π N(w_j | prior_mean_j, prior_sd_j²).
"""

from dataclasses import dataclass

import numpy as np

from ppl_models.utils.arrays import Matrix, Vector


@dataclass(frozen=True, eq=False)
class Factorised:
    mean: Vector
    sd: Vector


def kl_divergence(q: Factorised, prior: Factorised) -> float:
    """Return KL(q ‖ prior): half the sum of log(t²/sd²) - 1 + (sd² + (mean - m)²)/t², for a prior N(m, t²)."""
    variance_ratio = (q.sd / prior.sd) ** 2
    return float(0.5 * np.sum(-np.log(variance_ratio) - 1 + variance_ratio + ((q.mean - prior.mean) / prior.sd) ** 2))


def elbo(q: Factorised, design: Matrix, y: Vector, noise_sd: float, prior: Factorised) -> float:
    """Return E_q log-likelihood - KL(q ‖ prior), which equals the log marginal likelihood - KL(q ‖ posterior)."""
    expected_squares = np.square(y - design @ q.mean).sum() + np.square(design).sum(axis=0) @ q.sd**2
    expected_log_likelihood = -0.5 * (len(y) * np.log(2 * np.pi * noise_sd**2) + expected_squares / noise_sd**2)
    return float(expected_log_likelihood - kl_divergence(q, prior))


def mean_field_optimum(posterior_mean: Vector, design: Matrix, noise_sd: float, prior_precision: Vector) -> Factorised:
    """Return the optimal q, which has the posterior's mean and the diagonal of its *precision*.

    It underestimates the variances of a correlated posterior. `prior_precision` is the diagonal of S⁻¹.
    """
    return Factorised(posterior_mean, (np.square(design).sum(axis=0) / noise_sd**2 + prior_precision) ** -0.5)


def stochastic_gradient_vi(
    design: Matrix,
    y: Vector,
    noise_sd: float,
    prior: Factorised,
    rng: np.random.Generator,
    *,
    steps: int = 20_000,
    samples: int = 10,
    rate: float = 0.1,
) -> tuple[Factorised, Vector]:
    """Maximise the ELBO by reparameterisation gradients, w = mean + sd·ε. Return q, and the ELBO after each step.

    Step t has size rate/(1 + t/100)^0.6, which meets the Robbins-Monro conditions. Each mean's step is scaled by its
    variance under q, so that one `rate` suits all columns.
    """
    initial_sd = mean_field_optimum(prior.mean, design, noise_sd, prior.sd**-2).sd.min()
    mean, log_sd, elbo_history = prior.mean.copy(), np.full(len(prior.mean), np.log(initial_sd)), np.empty(steps)
    for step in range(steps):
        sd, noise = np.exp(log_sd), rng.standard_normal((samples, len(mean)))
        noise = np.concatenate([noise, -noise])
        # The gradient of the log-likelihood at each sampled w.
        gradients = (y - (mean + sd * noise) @ design.T) @ design / noise_sd**2
        step_size = rate / (1 + step / 100) ** 0.6
        mean = mean + step_size * sd**2 * (gradients.mean(axis=0) - (mean - prior.mean) / prior.sd**2)
        log_sd = log_sd + step_size * ((gradients * noise).mean(axis=0) * sd + 1 - (sd / prior.sd) ** 2)
        elbo_history[step] = elbo(Factorised(mean, np.exp(log_sd)), design, y, noise_sd, prior)
    return Factorised(mean, np.exp(log_sd)), elbo_history
