"""The interface of a fit that the plotting code depends on."""

from typing import Any, Protocol

import pandas as pd
import xarray as xr

from ppl_models.core.family import Family
from ppl_models.core.posterior import PosteriorState
from ppl_models.inference.approximation import GaussianApproximation
from ppl_models.inference.diagnostics.verdict import Verdict


class FitProtocol(Protocol):
    """The members of `Fit` that the plotting code may use."""

    @property
    def family(self) -> Family | None: ...
    @property
    def method(self) -> str: ...
    @property
    def idata(self) -> xr.DataTree: ...
    @property
    def belief(self) -> PosteriorState: ...
    def predict(self, X_new: Any = None) -> Any: ...
    def summary(self, variables: list[str] | None = None) -> pd.DataFrame: ...
    @property
    def variables(self) -> list[str]: ...
    @property
    def verdict(self) -> Verdict: ...
    @property
    def approximation(self) -> GaussianApproximation | None: ...
    @property
    def log_evidence(self) -> float: ...
