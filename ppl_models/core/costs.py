"""The cost matrix of a decision between classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.data.frames import format_list
from ppl_models.utils.arrays import Matrix


def parse_cost_matrix(costs: Any, classes: Sequence[Any]) -> Matrix:
    """Return `costs[true][decided]` as a matrix in the order of `classes`. A dict may omit the zero diagonal."""
    entries, cause = costs.to_dict("index") if isinstance(costs, pd.DataFrame) else costs, ""
    shape = len(classes), len(classes)
    try:
        if isinstance(entries, Mapping):
            labels = [label for true_label, row in entries.items() for label in (true_label, *row)]
            cause = next((f" {label!r} is not a class." for label in labels if label not in classes), "")
            pairs = [(t, d) for t in classes for d in classes if t != d and d not in entries.get(t, ())]
            cause = cause or next((f" costs[{t!r}][{d!r}] is missing." for t, d in pairs), "")
            entries = [] if cause else [[entries.get(t, {}).get(d, 0) for d in classes] for t in classes]
        matrix = np.array(entries, dtype=float)
    except AttributeError, TypeError, ValueError:
        matrix = np.empty(0)
    if matrix.shape != shape or not np.isfinite(matrix).all():
        raise ValueError(
            f"`costs` must give a finite costs[true][decided] for each pair of the classes {format_list(classes, 12)}."
            f"{cause} Pass a {shape[0]} × {shape[1]} matrix in that order, or a dict of dicts by label."
        )
    return matrix
