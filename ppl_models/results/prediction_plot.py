"""Give a prediction the inputs that its figure needs. Matplotlib is imported only when the figure is drawn."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

from ppl_models.core.family import Family
from ppl_models.core.posterior import PosteriorState
from ppl_models.data.frames import has_column_names, read_new_rows, to_dataframe
from ppl_models.results.pymc_model.new_data import build_input_frame
from ppl_models.results.pymc_model.outcome import PyMCOutcome


def bind_prediction_plot(predictor: Family | PyMCOutcome, new_rows: Any) -> Callable[[Any, Any, Any], Any]:
    is_table = isinstance(new_rows, pd.DataFrame | pd.Series)
    return partial(_plot_prediction, predictor, new_rows.copy(deep=False) if is_table else new_rows)


def _plot_prediction(predictor: Family | PyMCOutcome, new_rows: Any, prediction: Any, observed: Any, ax: Any) -> Any:
    from ppl_models.plots.predictions import plot_prediction

    inputs = training_inputs = predictor.get_training_inputs()
    history = None
    if new_rows is not None and training_inputs is not None:
        inputs = _read_inputs(predictor, new_rows, training_inputs)
        is_univariate = training_inputs.shape == (len(predictor.observed), 1) and predictor.observed.ndim == 1
        if is_univariate and training_inputs.dtypes.iloc[0].kind == "f":
            history = training_inputs.iloc[:, 0].to_numpy(), predictor.observed
    is_supervised = not isinstance(predictor, Family) or predictor.is_supervised
    label = predictor.outcome_label if is_supervised else "component"
    return plot_prediction(prediction, observed, ax, inputs=inputs, history=history, outcome_label=label)


def _read_inputs(predictor: Family | PyMCOutcome, new_rows: Any, training_inputs: pd.DataFrame) -> pd.DataFrame | None:
    if isinstance(predictor, PyMCOutcome):
        values = predictor.bind_rows(PosteriorState({}, 0), new_rows).values
        return build_input_frame(predictor.rows, values.data, values.row_count)
    names = tuple(training_inputs.columns)
    if not has_column_names(new_rows) and to_dataframe(new_rows, "X").shape[1] != len(names):
        return None
    frame = read_new_rows(new_rows, names, has_user_names=False) if names else to_dataframe(new_rows, "X")
    frame = frame[[name for name in names if name in frame.columns]]
    frame.attrs = training_inputs.attrs
    return frame
