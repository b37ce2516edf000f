"""The mean of a random variable given its parents: PyMC's formula, or an integral of its quantile function."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import support_point
from pymc.distributions.moments.means import mean
from pymc.exceptions import UndefinedMomentException
from pytensor.graph import Variable
from scipy.special import ndtr, softmax

# The trapezoidal rule on normal scores. Its error at the kink of a censored variable is under 0.001 sd.
_SCORES = np.linspace(-6, 6, 97)
QUADRATURE_RULE = list(zip(ndtr(_SCORES), softmax(-np.square(_SCORES) / 2), strict=True))


def build_mean_term(variable: Variable, probability: Variable) -> Variable | None:
    """Return the mean, or the quantile at `probability` for `QUADRATURE_RULE`, or `None` if PyMC has neither.

    A distribution without a mean, such as Cauchy's, gives its centre.
    """
    if isinstance(variable.owner.op, pm.TruncatedNormal):
        return _build_truncated_normal_mean(variable)
    try:
        return mean(variable)
    except UndefinedMomentException:
        return support_point(variable)
    except NotImplementedError:
        if not variable.dtype.startswith("float"):
            return None
    try:
        if isinstance(variable.owner.op, CensoredRV):
            base, lower, upper = variable.owner.inputs[:3]
            return pt.clip(pm.icdf(base, probability, warn_rvs=False), lower, upper)
        return pm.icdf(variable, probability, warn_rvs=False)
    except NotImplementedError:
        return None


def _build_truncated_normal_mean(variable: Variable) -> Variable:
    """Use μ + σ² (density at the lower bound - density at the upper), which is stable far in the tails."""
    location, scale, *bounds = variable.owner.op.dist_params(variable.owner)
    lower, upper = (pt.where(pt.isinf(b), 0, pt.exp(pm.logp(variable, b, warn_rvs=False))) for b in bounds)
    return location + pt.square(scale) * (lower - upper)
