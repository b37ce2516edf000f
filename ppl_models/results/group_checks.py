"""A predictive check of each group's mean and sd."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from ppl_models.core.family import Family
from ppl_models.core.posterior import Draws
from ppl_models.core.protocols import DataSimulator
from ppl_models.core.result_records import TAIL_PROBABILITY_THRESHOLD
from ppl_models.data.frames import format_list
from ppl_models.models.common.group_moments import GroupMoments
from ppl_models.results.checks import map_replicate_batches
from ppl_models.utils.arrays import Array, Matrix, check_allocation_size
from ppl_models.utils.display import TableReprMixin

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class GroupCheck(TableReprMixin):
    """A posterior predictive check by group. `table` has a row for each group and statistic, as in a `Check`.

    Some of many statistics are extreme by chance, so `ok` is false only if more are than chance explains.
    """

    table: pd.DataFrame
    ok: bool
    factor: str
    label: str

    def plot(self) -> Figure:
        """Plot each group's statistics over the intervals of their replicates."""
        from ppl_models.plots.groups import plot_group_check

        return plot_group_check(self.factor, self.label, self.table)


def run_group_check(simulator: DataSimulator, draws: Draws, by: Any, rng: np.random.Generator) -> GroupCheck:
    original, simulator = simulator, simulator.prepare_check(rng)
    labels = _read_labels(original, simulator, by)
    codes, levels = pd.factorize(labels, sort=labels.dtype != object)
    moments, classes = GroupMoments(codes), simulator.classes
    check_allocation_size(1000 * len(levels) * len(classes or (0, 0)), "The replicates", "Use fewer groups.", copies=3)

    def compute_statistics(batch: Array) -> dict[str, Matrix]:
        values = simulator.reduce_rows_to_scalars(batch).astype(float)
        if not classes:
            return {"mean": moments.compute_means(values), "sd": moments.compute_sds(values)}
        shown_classes = list(enumerate(classes))[len(classes) == 2 :]
        return {f"share of {name}": moments.compute_means(1.0 * (values == code)) for code, name in shown_classes}

    observed = compute_statistics(simulator.observed[None])
    batches = map_replicate_batches(simulator, draws, "posterior", rng, compute_statistics)
    tables, index = {}, pd.Index(levels, name=labels.name)
    for name, (values,) in observed.items():
        replicates = np.concatenate([batch[name] for batch in batches])
        is_tied = np.isclose(replicates, values, rtol=1e-12, atol=0)
        tail = ((replicates > values) & ~is_tied).mean(axis=0) + is_tied.mean(axis=0) / 2
        columns = [moments.counts, values, *np.quantile(replicates, [0.5, 0.025, 0.975], axis=0), tail]
        names = ["rows", "observed", "replicated", "2.5%", "97.5%", "tail_probability"]
        table = pd.DataFrame(dict(zip(names, columns, strict=True)), index)
        tables[name] = table[moments.counts > (name == "sd")]
    table = pd.concat(tables, names=["statistic"]).swaplevel()
    table["ok"] = np.minimum(table["tail_probability"], 1 - table["tail_probability"]) > TAIL_PROBABILITY_THRESHOLD
    chance_rate = 2 * (int(TAIL_PROBABILITY_THRESHOLD * len(replicates)) + 1) / (len(replicates) + 1)
    is_ok = bdtrc(int((~table["ok"]).sum()) - 1, len(table), chance_rate) > TAIL_PROBABILITY_THRESHOLD
    return GroupCheck(table, bool(is_ok), str(labels.name), simulator.outcome_label)


def _read_labels(original: DataSimulator, simulator: DataSimulator, by: Any) -> pd.Series:
    """Return a label for each row of `simulator`, which may have repeated or sampled the rows of `original`."""
    inputs = simulator.get_training_inputs() if isinstance(simulator, Family) else None
    if isinstance(by, str):
        if inputs is None or by not in inputs.columns:
            names = format_list(inputs.columns.tolist(), 12) if inputs is not None and inputs.shape[1] else "none"
            raise ValueError(
                f"`by` is {by!r}, and the model's columns are: {names}. For another, pass its values, as in "
                f"frame[{by!r}]."
            )
        return inputs[by]
    if np.ndim(by) != 1:
        raise ValueError('`by` must be a column name or a label for each row, such as frame["patient"].')
    labels = by if isinstance(by, pd.Series) else pd.Series(by)
    original_inputs = original.get_training_inputs() if isinstance(original, Family) else None
    index = pd.RangeIndex(len(original.observed)) if original_inputs is None else original_inputs.index
    dropped_rows = list(original.dropped_rows) if isinstance(original, Family) else []
    if labels.index.equals(index) or (len(labels) == len(index) and not isinstance(by, pd.Series)):
        labels = labels.set_axis(index)
    elif labels.index.is_unique and index.is_unique and index.isin(labels.index).all():
        # Without an index of its own, `by` matches the rows only if their labels are their positions.
        is_aligned = isinstance(by, pd.Series) or (
            len(labels) == len(index) + len(dropped_rows) and index.is_monotonic_increasing
        )
        labels = labels.loc[index] if is_aligned else labels[:0]
    else:
        labels = labels[:0]
    if inputs is not None and simulator is not original and not inputs.index.equals(labels.index):
        labels = labels.loc[inputs.index] if len(labels) and index.is_unique else labels[:0]
    if len(labels) != len(simulator.observed) or labels.isna().any():
        raise ValueError(
            f"`by` must hold a label for each of the model's {len(index):,} rows, with none missing. Pass a column of "
            "the fitted table. If that table's index has duplicates, reset it and fit again."
        )
    return labels.rename(labels.name or "group")
