"""The part of `OutcomeModel` that both GP families share."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import batched
from math import gcd
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_models.core.family import Family
from ppl_models.core.outcome_model import OutcomeModel, Scenario
from ppl_models.data.design import Design
from ppl_models.kernels.covariance import CovarianceFunction
from ppl_models.kernels.specifications import Matern12
from ppl_models.models.gp.averages import WeightedInputs
from ppl_models.models.gp.inputs import build_kernel_inputs
from ppl_models.utils.arrays import Matrix

_MIN_BLOCK_ROWS = 128  # a smaller block takes no less time


class GPFamily(Family, OutcomeModel):
    design: Design
    slope_step = 1e-3  # a slope's variance is a second difference of the kernel, which loses twice the digits
    max_plotted_rows = 50

    @property
    @abstractmethod
    def covariance(self) -> CovarianceFunction: ...

    def get_training_inputs(self) -> pd.DataFrame:
        return self.design.input_frame

    def encode_outcome_inputs(self, rows: Any) -> Matrix:
        return build_kernel_inputs(self.design.encoder, self.design.encoder.encode_rows(rows))

    def is_differentiable(self) -> bool:
        return not any(isinstance(factor.kernel, Matern12) for factor in self.covariance.factors)

    def encode_scenarios(self, scenarios: Sequence[Scenario], *, is_joint: bool) -> list[WeightedInputs]:
        """Return one block for each set of scenarios whose draws must be joint."""
        block_size = len(scenarios) if is_joint else max(1, _MIN_BLOCK_ROWS // len(scenarios[0].rows))
        return [
            WeightedInputs(
                np.vstack([self.encode_outcome_inputs(scenario.rows) for scenario in block]),
                sparse.csc_array(sparse.block_diag([scenario.weights for scenario in block])),
                gcd(*(len(scenario.rows) // scenario.run_count for scenario in block)),
            )
            for block in batched(scenarios, block_size, strict=False)
        ]
