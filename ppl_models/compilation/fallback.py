"""A log density compiled by PyMC itself, for a graph whose native code failed to compile or to pass verification."""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph import rewrite_graph

from ppl_models.compilation.disk_cache import install_numba_cache_guards
from ppl_models.compilation.gradient_graph import evaluate_each_point
from ppl_models.compilation.graphs import replace_with_plain_inputs
from ppl_models.utils.arrays import Matrix, Vector
from ppl_models.utils.progress import report_progress
from ppl_models.utils.threads import hold_graph_lock


class PyMCFallback:
    """Has the call signature of `NativeLogDensity`, but is slower: it is compiled per fit and called through Python."""

    @hold_graph_lock()
    def __init__(self, model: pm.Model, shapes: Sequence[tuple[int, ...]], *, jacobian: bool) -> None:
        report_progress("Compiling the model with PyMC")
        install_numba_cache_guards()
        # As in `model.dlogp`, which cannot differentiate the Ops of `pymc.dims` until they are lowered.
        inputs, (log_density,) = replace_with_plain_inputs(model.value_vars, [model.logp(jacobian=jacobian)])
        log_density = rewrite_pregrad(rewrite_graph(log_density, include=["lower_xtensor"]))
        gradients = pt.grad(log_density, inputs, disconnected_inputs="ignore")
        self._function = model.compile_fn(
            [log_density, *gradients], inputs=inputs, point_fn=False, on_unused_input="ignore"
        )
        self._shapes = shapes

    @hold_graph_lock()
    def __call__(self, points: Matrix) -> tuple[Vector, Matrix]:
        return evaluate_each_point(self._function, self._shapes, np.asarray(points, dtype=np.float64))
