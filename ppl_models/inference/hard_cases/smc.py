"""Sequential Monte Carlo from a mixture at the modes to the posterior, which gives each mode its weight.

A particle is a mode k and a point z, with x = mean[k] + factor[k] z. The mixture q has weight[k] × t(z) in that space,
and the stages multiply it by (p(x) / q(x))^β as β goes from 0 to 1. Each stage resamples, and then moves the particles
by HMC within their mode and by jumps to the same z in another mode. Independent populations give the Monte Carlo error.
"""

from dataclasses import dataclass, fields

import numpy as np
import scipy
from scipy.special import softmax

from ppl_models.inference.density import LogDensity
from ppl_models.inference.mixture_proposal import DEGREES_OF_FREEDOM, StudentMixture
from ppl_models.inference.mode import Mode
from ppl_models.utils.arrays import Matrix, Vector
from ppl_models.utils.progress import report_progress

POPULATION_COUNT = 16
_MIN_POPULATION_SIZE, _MAX_STAGES = 400, 40
_ESS_FRACTION = 0.7  # that each stage keeps
_MOVES_PER_STAGE, _FINAL_MOVES, _LEAPFROG_STEP_COUNT = 2, 6, 4
_TARGET_ACCEPTANCE_RATE = 0.75


@dataclass(frozen=True, eq=False)
class _Particles:
    modes: np.ndarray
    z: Matrix
    log_ratios: Vector  # log p(x) - log q(x)
    gradients: Matrix  # of log p, with respect to z

    def take_particles(self, indices: np.ndarray) -> _Particles:
        return _Particles(*(getattr(self, field.name)[indices] for field in fields(self)))

    def accept_proposals(self, proposals: _Particles, is_accepted: np.ndarray) -> _Particles:
        pairs = ((getattr(proposals, field.name), getattr(self, field.name)) for field in fields(self))
        return _Particles(*(np.where(is_accepted, new.T, old.T).T for new, old in pairs))


@dataclass(frozen=True, eq=False)
class SmcResult:
    points: np.ndarray  # (population, particle, size)
    mode_weights: Vector
    stage_count: int
    power: float  # 1, unless the stages ran out
    acceptance_rate: float  # the lowest of any mode's final HMC moves


def sample_modes(density: LogDensity, modes: tuple[Mode, ...], draw_count: int, rng: np.random.Generator) -> SmcResult:
    """Return at least twice `draw_count` particles."""
    log_masses = np.array([mode.log_mass for mode in modes])
    triangles = np.array([np.linalg.qr(mode.gaussian.factor.T, mode="r").T for mode in modes])
    factors = triangles * np.sign(triangles.diagonal(axis1=1, axis2=2))[:, None]
    mixture = StudentMixture(softmax(log_masses / 2), np.array([mode.gaussian.mean for mode in modes]), factors)
    size = max(_MIN_POPULATION_SIZE, -(-2 * draw_count // POPULATION_COUNT))
    sampler, count = _Sampler(density, mixture, rng), POPULATION_COUNT * size
    scales = np.sqrt(rng.chisquare(DEGREES_OF_FREEDOM, (count, 1)) / DEGREES_OF_FREEDOM)
    particles = sampler.evaluate_particles(
        sampler.draw_modes(count), rng.standard_normal((count, density.size)) / scales
    )
    power, stage_count = 0.0, 0
    while power < 1 and stage_count < _MAX_STAGES:
        report_progress("Tempering", power)
        increment = _choose_increment(particles.log_ratios, 1 - power)
        power, stage_count = 1.0 if increment == 1 - power else power + increment, stage_count + 1
        weights = softmax(increment * np.maximum(particles.log_ratios, -1e300).reshape(-1, size), axis=1)
        positions = (rng.random((POPULATION_COUNT, 1)) + np.arange(size)) / size
        indices = [np.searchsorted(*pair).clip(max=size - 1) for pair in zip(weights.cumsum(1), positions, strict=True)]
        particles = particles.take_particles(np.add(indices, size * np.arange(POPULATION_COUNT)[:, None]).ravel())
        for _ in range(_FINAL_MOVES if power == 1 else _MOVES_PER_STAGE):
            particles = sampler.jump_between_modes(sampler.move_within_modes(particles, power), power)
    points = rng.permuted(np.arange(count).reshape(-1, size), axis=1)
    return SmcResult(
        sampler.to_points(particles.modes, particles.z)[points],
        np.bincount(particles.modes, minlength=len(modes)) / count,
        stage_count,
        power,
        float(sampler.acceptance_rates.min()),
    )


def _choose_increment(log_ratios: Vector, remainder: float) -> float:
    finite_ratios = log_ratios[np.isfinite(log_ratios)]

    def compute_excess_ess(increment: float) -> float:
        return 1 / np.square(softmax(increment * finite_ratios)).sum() / len(finite_ratios) - _ESS_FRACTION

    return (
        remainder
        if compute_excess_ess(remainder) >= 0
        else scipy.optimize.brentq(compute_excess_ess, 0, remainder, xtol=1e-300, rtol=0.01, maxiter=2000)
    )


class _Sampler:
    """The moves. Each mode has its own step size, which adapts between moves to the whole population's acceptance."""

    def __init__(self, density: LogDensity, mixture: StudentMixture, rng: np.random.Generator) -> None:
        self._density, self._mixture, self._rng = density, mixture, rng
        self._step_sizes = np.full(len(mixture.weights), 0.6 * density.size**-0.25)
        self.acceptance_rates = np.ones(len(mixture.weights))

    def draw_modes(self, count: int) -> np.ndarray:
        return self._rng.choice(len(self._mixture.weights), count, p=self._mixture.weights)

    def to_points(self, modes: np.ndarray, z: Matrix) -> Matrix:
        return self._mixture.means[modes] + self._multiply_by_mode(modes, z, self._mixture.factors.mT)

    def _multiply_by_mode(self, modes: np.ndarray, rows: Matrix, matrices: np.ndarray) -> Matrix:
        result = np.empty(rows.shape)
        for mode, matrix in enumerate(matrices):
            result[modes == mode] = rows[modes == mode] @ matrix
        return result

    def evaluate_particles(self, modes: np.ndarray, z: Matrix, *, has_ratios: bool = True) -> _Particles:
        points = self.to_points(modes, z)
        values, gradients = self._density(points)
        gradients = self._multiply_by_mode(modes, np.nan_to_num(gradients, posinf=0, neginf=0), self._mixture.factors)
        log_ratios = values - self._mixture.compute_log_densities(points) if has_ratios else values
        return _Particles(modes, z, np.where(np.isfinite(log_ratios), log_ratios, -np.inf), gradients.clip(-1e6, 1e6))

    def move_within_modes(self, particles: _Particles, power: float) -> _Particles:
        rng, exponent = self._rng, (DEGREES_OF_FREEDOM + self._density.size) / 2

        def compute_force(state: _Particles) -> Matrix:
            """Omit the other modes' share of q. Any force leaves the Metropolis correction valid."""
            pull = 2 * exponent * state.z / (DEGREES_OF_FREEDOM + np.vecdot(state.z, state.z))[:, None]
            return power * state.gradients - (1 - power) * pull

        def compute_log_joint(state: _Particles, momentum: Matrix) -> Vector:
            log_t = -exponent * np.log1p(np.vecdot(state.z, state.z) / DEGREES_OF_FREEDOM)
            return power * state.log_ratios + log_t - np.vecdot(momentum, momentum) / 2

        steps = (self._step_sizes[particles.modes] * rng.uniform(0.3, 1.7, len(particles.z)))[:, None]
        state, momentum = particles, rng.standard_normal(particles.z.shape)
        with np.errstate(all="ignore"):
            initial_log_joint = compute_log_joint(state, momentum)
            for index in range(_LEAPFROG_STEP_COUNT):
                momentum = momentum + steps / 2 * compute_force(state)
                is_last = index == _LEAPFROG_STEP_COUNT - 1
                state = self.evaluate_particles(state.modes, state.z + steps * momentum, has_ratios=is_last)
                momentum = momentum + steps / 2 * compute_force(state)
            is_accepted = -rng.standard_exponential(len(steps)) < compute_log_joint(state, momentum) - initial_log_joint
        counts = np.bincount(particles.modes, minlength=len(self._step_sizes))
        self.acceptance_rates = (np.bincount(particles.modes, is_accepted, len(counts)) + 1) / (counts + 1)
        self._step_sizes = self._step_sizes * np.exp(1.5 * (self.acceptance_rates - _TARGET_ACCEPTANCE_RATE))
        return particles.accept_proposals(state, is_accepted)

    def jump_between_modes(self, particles: _Particles, power: float) -> _Particles:
        with np.errstate(all="ignore"):
            proposals = self.evaluate_particles(self.draw_modes(len(particles.z)), particles.z)
            log_odds = power * (proposals.log_ratios - particles.log_ratios)
        return particles.accept_proposals(proposals, -self._rng.standard_exponential(len(log_odds)) < log_odds)
