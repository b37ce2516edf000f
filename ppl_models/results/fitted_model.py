"""The model of a `Fit`: a factory's, any PyMC model, or none if only the draws were saved."""

import warnings
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pymc as pm
import xarray as xr

from ppl_models.core.factory_model import build_family_model
from ppl_models.core.family import Family
from ppl_models.core.outcome_model import OutcomeModel
from ppl_models.core.posterior import Draws
from ppl_models.core.protocols import ObservedVariable
from ppl_models.inference.method import InferenceResult
from ppl_models.results.loo import compute_loo, compute_loo_from_idata, pack_loo, unpack_loo
from ppl_models.results.pymc_model.observed import PyMCObservedVariable, select_observed_name, select_observed_variable
from ppl_models.results.pymc_model.outcome import PyMCOutcome
from ppl_models.results.pymc_model.signature import ModelSignature, compute_signature
from ppl_models.utils.arrays import count_draws
from ppl_models.utils.errors import ParetoKWarning

type LooFields = dict[str, dict[str, Any]]

_MAX_SAVED_LOO_TERMS = 10**8  # draws × rows; above it, leave-one-out would dominate the time of saving


class FittedModel(ABC):
    """The model as it was fitted, which later edits to the user's model do not change."""

    @property
    def unedited_family(self) -> Family | None:
        """The family that describes the model's density, if one does."""
        return None

    @abstractmethod
    def get_model(self) -> pm.Model: ...

    @abstractmethod
    def get_predictor(self, variable: str | None, *, on_training_rows: bool) -> Family | PyMCOutcome:
        """Return what predicts the observed `variable`."""

    @abstractmethod
    def resolve_observed_variable(self, name: str | None) -> ObservedVariable: ...

    @abstractmethod
    def describe_model(self) -> list[str]:
        """Return the lines of a report that state the model and its priors."""

    def get_outcome_model(self, variable: str | None) -> OutcomeModel:
        predictor = self.get_predictor(variable, on_training_rows=False)
        if not isinstance(predictor, OutcomeModel):
            raise ValueError(
                f"A {predictor.name} has no effects of its predictors. They are for regressions, GPs and PyMC models."
            )
        return predictor

    def find_outcome_model(self) -> OutcomeModel | None:
        """Return the model of the only outcome, if it has effects."""
        with suppress(ValueError):
            model = self.get_outcome_model(None)
            return model if not isinstance(model, PyMCOutcome) or model.has_averages else None
        return None

    def validate_has_model(self) -> None:  # noqa: B027
        """Raise `ValueError` if the fit has only its draws."""

    def get_observed_names(self) -> list[str]:
        return [rv.name for rv in self.get_model().observed_RVs]

    def compute_loo(
        self, idata: xr.DataTree, result: InferenceResult, name: str | None, rng: np.random.Generator
    ) -> Any:
        return compute_loo(self.get_model(), self.resolve_observed_variable(name), result, rng)

    def compute_signature(self, draws: Draws) -> ModelSignature | None:
        return compute_signature(self.get_model(), draws)

    def collect_loo_fields(self, idata: xr.DataTree, result: InferenceResult, seed: int) -> LooFields | None:
        """Return the leave-one-out terms to save in place of the model."""
        return None


@dataclass(frozen=True, eq=False)
class FactoryModel(FittedModel):
    """An unedited factory's model."""

    family: Family
    draws: Draws

    @property
    def unedited_family(self) -> Family:
        return self.family

    @cached_property
    def _model(self) -> pm.Model:
        return build_family_model(self.family)

    def get_model(self) -> pm.Model:
        return self._model

    def get_predictor(self, variable: str | None, *, on_training_rows: bool) -> Family:
        if variable not in (None, self.family.observed_name):
            raise ValueError(f"`variable` is {variable!r}, and a factory's model has one outcome. Leave it out.")
        return self.family

    def get_observed_names(self) -> list[str]:
        return [self.family.observed_name]

    def resolve_observed_variable(self, name: str | None) -> ObservedVariable:
        if name in (None, self.family.observed_name):
            return self.family
        return select_observed_variable(self.get_model(), name, self.draws)

    def describe_model(self) -> list[str]:
        return str(self.get_model()).splitlines()


@dataclass(frozen=True, eq=False)
class PyMCModel(FittedModel):
    """Any other model. `edited_family` built it, if it is a factory's model that the user has edited."""

    model: pm.Model
    draws: Draws
    edited_family: Family | None = None
    _observed_variables: dict[str, PyMCObservedVariable] = field(default_factory=dict)

    def get_model(self) -> pm.Model:
        return self.model

    def resolve_observed_variable(self, name: str | None) -> PyMCObservedVariable:
        if (name := select_observed_name(self.get_observed_names(), name)) not in self._observed_variables:
            self._observed_variables[name] = PyMCObservedVariable(self.model, name, self.draws)
        return self._observed_variables[name]

    def get_predictor(self, variable: str | None, *, on_training_rows: bool) -> Family | PyMCOutcome:
        if self.edited_family is None or variable not in (None, self.edited_family.observed_name):
            return self.resolve_observed_variable(variable).outcome
        if on_training_rows:
            raise ValueError("The model was edited after it was built, so pass the rows to predict.")
        return self.edited_family

    def describe_model(self) -> list[str]:
        return [line.strip() for line in str(self.model.str_repr()).splitlines()]

    def collect_loo_fields(self, idata: xr.DataTree, result: InferenceResult, seed: int) -> LooFields:
        fields, draw_count = {}, count_draws(result.draws)
        for name in self.get_observed_names() if draw_count > 1 else ():
            if draw_count * idata["observed_data"][name].size <= _MAX_SAVED_LOO_TERMS:
                with warnings.catch_warnings(action="ignore", category=ParetoKWarning):
                    fields[name] = pack_loo(self.compute_loo(idata, result, name, np.random.default_rng(seed)))
        return fields


@dataclass(frozen=True, eq=False)
class DrawsOnlyModel(FittedModel):
    """A fit that was saved without its model, or whose supplied draws omit a free variable."""

    error_message: str = (
        "This fit was saved without its model, so it has only its draws and its verdict. Build the model again, and "
        "pass it to ppl.load(path, model=model)."
    )
    signature: ModelSignature | None = None
    loo_fields: LooFields | None = None

    def validate_has_model(self) -> NoReturn:
        raise ValueError(self.error_message)

    def get_model(self) -> pm.Model:
        self.validate_has_model()

    def get_predictor(self, variable: str | None, *, on_training_rows: bool) -> Family:
        self.validate_has_model()

    def resolve_observed_variable(self, name: str | None) -> ObservedVariable:
        self.validate_has_model()

    def describe_model(self) -> list[str]:
        return ["The fit has no record of its model."]

    def compute_loo(
        self, idata: xr.DataTree, result: InferenceResult, name: str | None, rng: np.random.Generator
    ) -> Any:
        observed_names = [str(key) for key in idata.children.get("observed_data", ())]
        if self.loo_fields and (fields := self.loo_fields.get(select_observed_name(observed_names, name))):
            return unpack_loo(fields)
        return compute_loo_from_idata(idata, result, name)

    def compute_signature(self, draws: Draws) -> ModelSignature | None:
        return self.signature

    def collect_loo_fields(self, idata: xr.DataTree, result: InferenceResult, seed: int) -> LooFields | None:
        return self.loo_fields
