"""An inducing-point approximation for a learned kernel: f is sampled at m of the n rows.

At the other rows f is its conditional mean, so a gradient costs n m² instead of n³. This omits the variance that the m
rows do not explain, which is negligible while it is small relative to the variance of the logistic noise, π²/3.
"""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable
from scipy.linalg import lapack

from ppl_models.compilation.numba_term import NumbaTerm
from ppl_models.core.posterior import Draws
from ppl_models.kernels.covariance import SettingValues
from ppl_models.models.common.data_variables import add_data_variable
from ppl_models.models.gp.classification.fixed_kernel import WHITENED_LATENT_NAME
from ppl_models.models.gp.classification.learned_kernel import AllPairs, LearnedKernelLatent
from ppl_models.models.gp.classification.log_density import compute_inducing_log_density
from ppl_models.utils.arrays import Matrix

# The maximum unexplained variance at any row, under a kernel at the least smooth end of the posterior.
_MAX_PLANNED_RESIDUAL_VARIANCE = 0.1
_MAX_MEAN_RESIDUAL_VARIANCE = 0.03  # averaged over rows and draws: 1% of the logistic noise variance
# The length scales and amplitudes of that least smooth kernel, relative to their modal values.
_LENGTH_SCALE_FACTOR, _AMPLITUDE_FACTOR = 0.7, 1.5
_MIN_INDUCING_COUNT, _MIN_ROW_COUNT, _MAX_INDUCING_FRACTION = 24, 150, 0.45
_DIAGNOSTIC_DRAW_COUNT = 50


@dataclass(frozen=True, eq=False)
class InducingPointLatent(LearnedKernelLatent):
    inducing_indices: np.ndarray

    @property
    def support_rows(self) -> np.ndarray:
        return self.inducing_indices

    def add_latent_function(self) -> Variable:
        values = self.covariance.add_variables()
        prior_mean = self.prior_mean.compute_value(self.covariance, values, add_data_variable)
        features, factor, centre = self._build_whitening(values, prior_mean)
        # This prior makes the weights N(0, I).
        whitened = pm.MvNormal(WHITENED_LATENT_NAME, -centre, cov=factor.T @ factor)
        return prior_mean + pt.linalg.solve_triangular(factor.T, whitened + centre, lower=False) @ features

    def add_optimized_graph(self) -> Variable:
        pairs = np.repeat(self.inducing_indices, len(self.y)), np.tile(np.arange(len(self.y)), self.latent_dimension)
        return self._add_term(
            NumbaTerm(compute_inducing_log_density, 3),
            pairs,
            add_data_variable("chosen", self.inducing_indices, dtype=np.int32),
        )

    def get_diagnostic_failures(self, draws: Draws) -> list[str]:
        stride, variances = -(-len(draws["f"]) // _DIAGNOSTIC_DRAW_COUNT), []

        def record_variances(draw_slice: slice, rows: slice, mean: Matrix, sd: Matrix) -> None:
            variances.extend(np.square(sd[0]))

        self.visit_moments({name: values[::stride] for name, values in draws.items()}, self.inputs, record_variances)
        if (residual_variance := float(np.mean(variances))) <= _MAX_MEAN_RESIDUAL_VARIANCE:
            return []
        return [
            f"The {self.latent_dimension:,} inducing points are too few for the fitted kernel: they leave a variance "
            f'of {residual_variance:.2g} in the log odds unexplained. Pass approximation="exact" to gp_classification.'
        ]

    def _build_whitening(self, values: SettingValues, prior_mean: Variable) -> tuple[Variable, Variable, Variable]:
        """Build Φ (m, n), C and c, where f = prior_mean + w'Φ.

        Given the Gaussian sites, w has precision C C' and mean C⁻ᵀc.
        """
        s, t = self._add_gaussian_sites()
        root = pt.linalg.cholesky(self._build_gram_tensor(values), on_error="nan")
        pairs = AllPairs(pm.modelcontext(None)["X"][:, None], add_data_variable("X_all", self.inputs)[None], pt)
        features = pt.linalg.solve_triangular(root, self.covariance.evaluate_pairs(values, pairs), lower=True)
        scaled = features * s
        factor = pt.linalg.cholesky(pt.eye(root.shape[0]) + scaled @ scaled.T, on_error="nan")
        return features, factor, pt.linalg.solve_triangular(factor, scaled @ (t - s * prior_mean), lower=True)


def select_latent_approximation(exact: LearnedKernelLatent) -> LearnedKernelLatent:
    """Select inducing rows by pivoted Cholesky factorisation. Return `exact` if too many would be needed."""
    if len(exact.y) < _MIN_ROW_COUNT:
        return exact
    conservative_point = dict(exact.hyperparameter_estimate)
    for factor in exact.covariance.factors:
        for role, multiplier in (("length_scale", _LENGTH_SCALE_FACTOR), ("amplitude", _AMPLITUDE_FACTOR)):
            for parameter, _ in factor.settings[role].free_parameters if role in factor.settings else ():
                conservative_point[parameter.name] = conservative_point[parameter.name] * multiplier
    gram = exact.covariance.build_gram_matrix(conservative_point, exact.inputs)
    _, pivots, rank, _ = lapack.dpstrf(
        gram, tol=min(_MAX_PLANNED_RESIDUAL_VARIANCE, 1e-3 * np.diag(gram).mean()), lower=True
    )
    if rank > _MAX_INDUCING_FRACTION * len(gram):
        return exact
    inducing_indices = pivots[: max(rank, _MIN_INDUCING_COUNT)] - 1
    return InducingPointLatent(
        exact.covariance, exact.inputs, exact.y, inducing_indices, prior_mean=exact.prior_mean, pilot=exact.pilot
    )
