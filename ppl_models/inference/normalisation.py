"""Check that a model's prior integrates to 1. Otherwise its normalising constant is not a marginal likelihood."""

import numpy as np
import pymc as pm
from pymc.distributions.transforms import _default_transform
from pytensor.compile.mode import get_mode
from pytensor.graph import Variable

from ppl_models.compilation.graphs import to_plain_tensor

_DRAW_COUNT = 200
_MAX_EXCLUDED_FRACTION = 0.01  # of the prior's mass, and so about the error allowed in the log marginal likelihood


def has_truncating_transform(model: pm.Model) -> bool:
    """Return whether a transform such as `ordered` excludes part of a prior's support. PyMC does not renormalise it."""
    return any(_is_truncated_by_transform(model, rv) for rv in model.free_RVs)


def _is_truncated_by_transform(model: pm.Model, rv: Variable) -> bool:
    """Return whether a forward and backward transform changes prior draws, which are then outside its range."""
    transform, default_transform = model.rvs_to_transforms[rv], _default_transform(rv.owner.op, rv)
    # An interval transform can have other bounds than the default one.
    if transform is None or (type(transform) is type(default_transform) and transform.name != "interval"):
        return False
    restored = transform.backward(transform.forward(rv, *rv.owner.inputs), *rv.owner.inputs)
    try:
        with np.errstate(all="ignore"):
            original_draws, restored_draws = pm.draw(
                [to_plain_tensor(rv), to_plain_tensor(restored)],
                _DRAW_COUNT,
                random_seed=0,
                mode=get_mode("FAST_COMPILE"),
            )
    except NotImplementedError, ValueError:  # the prior cannot be sampled, so accept only its default transform
        return type(transform) is not type(default_transform)
    with np.errstate(all="ignore"):
        is_unchanged = np.isclose(original_draws, restored_draws, rtol=1e-6, atol=1e-9 * np.abs(original_draws).mean())
    return bool(1 - is_unchanged.reshape(_DRAW_COUNT, -1).all(axis=1).mean() > _MAX_EXCLUDED_FRACTION)
