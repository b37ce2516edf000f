"""Common Ops, each as a function of a free scalar `a` and a free vector `v` of length 4."""

from functools import partial

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
from pytensor.conditional.op import ifelse
from pytensor.scan import until
from pytensor.tensor.signal import convolve1d

from tests.compilation.python_ops import NormalLikelihood, Scale

RNG = np.random.default_rng(0)
MATRIX, TALL_MATRIX, SERIES = RNG.normal(size=(4, 4)), RNG.normal(size=(2500, 4)), RNG.normal(size=12)
GROUPS = np.array([0, 3, 1, 1, 2, 0, 3, 3, 2, 1, 0, 1])
scan = partial(pytensor.scan, return_updates=False)


def build_covariance(a, v):
    return pt.exp(a) * (MATRIX @ MATRIX.T) + pt.diag(1 + v**2)


def build_many_row_terms(a, v):
    """Use more rows than the threshold at which exp and log are replaced by their `simd_math` versions."""
    predictor = pm.Data("X", TALL_MATRIX) @ v + a * pm.Data("offset", TALL_MATRIX[:, 0])
    return pt.exp(0.1 * predictor) + pt.softplus(predictor) + pt.log(1 + predictor**2) * pt.sigmoid(predictor)


def build_named_dimension_terms(a, v):
    pm.modelcontext(None).add_coord("group", range(4))
    effect = pmd.Normal("effect", 0, pmd.HalfNormal("sd", 2), dims=("group",))
    return effect.values * v + a


GRAPHS = {
    "scan": lambda a, v: scan(lambda y, x, a: y + 0.5 * a * x, [pt.as_tensor(SERIES)], v[0], non_sequences=[a]),
    "scan with taps": lambda a, v: scan(
        lambda x2, x1, a: pt.tanh(a * x1 - x2), None, [{"initial": v[:2], "taps": [-2, -1]}], [a], n_steps=6
    ),
    "scan until": lambda a, v: scan(lambda x: (1.5 * x, until(x > 4)), None, 1 + a**2, n_steps=20)[-1],
    "cumsum": lambda a, v: pt.cumsum(v) + pt.cumsum(a * MATRIX, axis=1),
    "cumprod": lambda a, v: pt.cumprod(1 + 0.5 * v),
    "ifelse": lambda a, v: ifelse(a > 0, v * a, pt.exp(v)),
    "switch and clip": lambda a, v: pt.switch(v > a, pt.clip(v, -0.5, 0.5), pt.maximum(v * a, 0.1)),
    "group index": lambda a, v: v[pm.Data("groups", GROUPS)] * SERIES + v[GROUPS - 4],
    "group index and column": lambda a, v: (a * MATRIX)[GROUPS % 2, -1] + pt.outer(v, v)[1, GROUPS] * SERIES,
    "slices": lambda a, v: v[::-1][:3] * v[1:] + pt.outer(v, v)[[0, 2], 1:].sum(axis=0),
    "boolean mask": lambda a, v: v[v > a].sum() + (a * SERIES)[pm.Data("values", SERIES) > 0].sum(),
    "set and increment": lambda a, v: pt.zeros(4)[GROUPS].inc(a * SERIES) + v[1].set(a),
    "sort and extrema": lambda a, v: pt.sort(v) * MATRIX[0] + v.max() - v[v.argmin()],
    "join and reshape": lambda a, v: pt.concatenate([v, pt.stack([a, a**2])]).reshape((2, 3)).T @ v[:2],
    "repeat and tile": lambda a, v: pt.repeat(v, 3) * pt.tile(v, 3) * SERIES,
    "reductions": lambda a, v: pt.special.softmax(v) + pt.logsumexp(a * MATRIX, axis=0) + v.prod() + v.std(),
    "special functions": lambda a, v: pt.gammaln(2 + v) + pt.erf(v) + pt.log1mexp(-2 - v) + pt.erfcx(a),
    "convolution": lambda a, v: convolve1d(pt.as_tensor(SERIES), v, mode="valid"),
    "data product": lambda a, v: pm.Data("X", MATRIX) @ v + v @ pm.Data("Z", np.asfortranarray(MATRIX)),
    "batched product": lambda a, v: pt.einsum("bij,j->bi", a * np.stack([MATRIX, MATRIX.T]), v),
    "cholesky": lambda a, v: pt.linalg.solve_triangular(pt.linalg.cholesky(build_covariance(a, v)), v, lower=True),
    "solve": lambda a, v: pt.linalg.solve(MATRIX + pt.diag(5 + v), a * v),
    "inverse and determinant": lambda a, v: (
        pt.linalg.inv(build_covariance(a, v)) + pt.linalg.slogdet(MATRIX + pt.diag(5 + v))[1]
    ),
    "eigenvalues": lambda a, v: pt.linalg.eigh(build_covariance(a, v))[0],
    "integer cumsum": lambda a, v: (
        a * pt.cumsum(pm.Data("counts", GROUPS)) + pt.cumprod(pm.Data("k", 1 + GROUPS[:4]))[3]
    ),
    "narrow integer cumsum": lambda a, v: (
        a * pt.cumsum(pm.Data("counts", GROUPS) > 0) + v[0] * pt.cumsum(pytensor.shared((40 * GROUPS).astype("int8")))
    ),
    "integer arithmetic": lambda a, v: a * (pm.Data("n", 7 * GROUPS) // 2 % 3) + v[0] * pm.Data("m", GROUPS) ** 2 / 5,
    "float32 data": lambda a, v: a * pt.exp(pt.as_tensor(SERIES.astype("float32"))),
    "many rows": build_many_row_terms,
    "named dimensions": build_named_dimension_terms,
    "python op": lambda a, v: NormalLikelihood()(a, 2 + v[0]) + Scale(1.5)(v),
}


def add_operation(name):
    result = GRAPHS[name](pm.Flat("a"), pm.Flat("v", shape=4))
    pm.Potential("term", pt.sin(0.3 * result).sum())  # nonlinear, so that each element gets its own cotangent


OPERATIONS = {name: partial(add_operation, name) for name in GRAPHS}
