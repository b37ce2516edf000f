"""Build the notes that a model reports about its design."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from ppl_models.data.design import Design
from ppl_models.data.frames import format_list
from ppl_models.data.identifiability import describe_rank_deficiency


def build_regression_notes(design: Design, priors: Mapping[str, Any]) -> list[str]:
    """Return the notes of a Bayesian regression. `priors` maps the names of its prior arguments to their values."""
    order_notes = build_order_notes(design, design.encoder.feature_names, priors)
    return [*design.notes, *order_notes, *describe_rank_deficiency(design, "the prior")]


def build_order_notes(design: Design, feature_names: Sequence[str], arguments: Mapping[str, Any]) -> list[str]:
    """Return a note on the feature order if it differs from the formula's and any of `arguments` is positional."""
    positional_names = [f"`{name}`" for name, value in arguments.items() if _is_positional(value)]
    if not (design.is_reordered and positional_names):
        return []
    return [
        f"The entries of {' and '.join(positional_names)} follow the features in this order: "
        f"{format_list(feature_names, 20)}."
    ]


def _is_positional(value: Any) -> bool:
    """Return whether `value` is matched to the features by position.

    This holds for an unlabelled sequence of numbers, and for a kernel that contains one or selects columns by index.
    """
    if is_dataclass(value):
        if operands := getattr(value, "operands", None):
            return any(map(_is_positional, operands))
        columns = np.ravel(np.array(getattr(value, "columns", None), dtype=object))
        if columns[0] is not None:
            return not all(isinstance(column, str) for column in columns)
        return any(_is_positional(getattr(value, field.name)) for field in fields(value))
    return (isinstance(value, list | tuple | range) and len(value) > 1) or (
        isinstance(value, np.ndarray) and value.size > 1
    )
