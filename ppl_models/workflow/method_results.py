"""The numerical results of a comparison of inference methods, without text or plots."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from ppl_models.plots.method_style import StyledLabel, assign_label_styles
from ppl_models.results.assessment import run_all_checks
from ppl_models.results.checks import Check
from ppl_models.results.fit import Fit
from ppl_models.workflow.method_specs import MethodSpec


@dataclass(frozen=True, eq=False, repr=False)
class MethodComparisonResults:
    table: pd.DataFrame
    errors: pd.DataFrame
    fits: dict[str, Fit]
    truth: Fit
    summary: pd.DataFrame
    notes: tuple[str, ...]
    _specs: dict[str, MethodSpec]

    @property
    def labels(self) -> dict[str, StyledLabel]:
        """The text that tables and figures show for each key of `fits`."""
        return assign_label_styles({label: spec.method_name for label, spec in self._specs.items()})

    def errors_of(self, method: str) -> pd.DataFrame:
        """Return the rows of `errors` for `method`."""
        return self.errors[self.errors.index.get_level_values("method") == method].droplevel("method")

    @cached_property
    def checks(self) -> dict[str, Check | str]:
        """Posterior predictive checks of the reference fit, for the family's outcome or for each observed variable.

        A check that cannot be computed is replaced by its error message.
        """
        return run_all_checks(self.truth)
