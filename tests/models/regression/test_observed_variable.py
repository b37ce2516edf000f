import numpy as np
import pymc as pm
import pytest
from pytensor.graph import Constant, ancestors

import ppl_models as ppl


@pytest.mark.parametrize("likelihood", ["normal", "poisson", "weibull", "ordinal"])
def test_observed_variable_uses_only_its_own_models_variables(likelihood):
    rng = np.random.default_rng(0)
    models = [
        ppl.build_regression(rng.normal(size=(row_count, 2)), rng.integers(1, 4, row_count), likelihood=likelihood)
        for row_count in (30, 45)
    ]
    first, second = ({v for v in ancestors([model["y"]]) if not isinstance(v, Constant)} for model in models)
    assert first.isdisjoint(second)
    assert first.issuperset(models[0].free_RVs)
    assert [pm.draw(model["y"], mode="FAST_COMPILE", random_seed=1).shape for model in models] == [(30,), (45,)]
