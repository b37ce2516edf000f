"""Find how an observed variable depends on the rows of its `pm.Data`, and select or replace those rows."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pymc as pm
from pymc.backends.arviz import find_observations
from pytensor.graph import ancestors

from ppl_models.core.posterior import Draws
from ppl_models.results.pymc_model.row_graph import RowGraph, RowValues
from ppl_models.utils.arrays import count_draws, iter_chunk_slices
from ppl_models.utils.threads import hold_graph_lock

_TEST_ROW_COUNT, _CHUNK_ELEMENT_COUNT = 7, 2**21


class ObservedRows:
    """The rows of `model[name]`, which are its first axis. `draws` serve to test how they depend on each other."""

    @hold_graph_lock()
    def __init__(self, model: pm.Model, name: str, draws: Draws) -> None:
        self.model, self.name = model, name
        observations = find_observations(model)
        self.observed = np.asarray(observations[name])
        self.row_count = len(self.observed) if self.observed.ndim else 1
        self.data = {data.name: data.get_value(borrow=True) for data in model.data_vars} | observations
        self._test_draws = {rv.name: draws[rv.name][[0, -1]] for rv in model.free_RVs}
        self._shapes = {key: np.shape(value) for key, value in observations.items()}
        self._shapes |= {key: value.shape[1:] for key, value in self._test_draws.items()}
        self._graphs: dict[frozenset[str], RowGraph] = {}

    def get_graph(self, redrawn_names: frozenset[str] = frozenset()) -> RowGraph:
        if redrawn_names not in self._graphs:
            self._graphs[redrawn_names] = RowGraph(self.model, self.name, self.data, self._shapes, redrawn_names)
        return self._graphs[redrawn_names]

    def has_rows(self, shape: tuple[int, ...]) -> bool:
        return bool(self.observed.ndim) and shape[:1] == (self.row_count,)

    @property
    def is_joint(self) -> bool:
        """Whether all the rows are one multivariate observation, as in a marginal GP."""
        return getattr(self.model[self.name].owner.op, "ndim_supp", 0) == self.observed.ndim > 0

    @cached_property
    def observed_parents(self) -> frozenset[str]:
        """The other observed variables that this one depends on."""
        return frozenset(rv.name for rv in self.model.observed_RVs if rv in self._ancestors) - {self.name}

    @cached_property
    def _ancestors(self) -> set:
        return set(ancestors([self.model[self.name]]))

    @cached_property
    def local_names(self) -> frozenset[str] | None:
        """The random variables that have an entry for each row, or `None` if a row depends on the other rows.

        A shuffled subset of the rows must have the log densities that those rows have among all the rows.
        """
        if self.row_count < 2 or self.is_joint:
            return None
        graph, values = self.get_graph(), self.bind_draws(self._test_draws)
        candidates = frozenset(
            rv.name
            for rv in self.model.basic_RVs
            if rv.name in (*graph.parameter_names, *graph.data_names)
            and self.has_rows(self._shapes[rv.name])
            and rv.ndim > getattr(rv.owner.op, "ndim_supp", rv.ndim)
        )
        rows = np.random.default_rng(0).choice(self.row_count, min(self.row_count, _TEST_ROW_COUNT), replace=False)
        rows = np.sort(rows)[::-1][: max(1, self.row_count - 1)]
        for names in dict.fromkeys([candidates & self.observed_parents, candidates]):
            try:
                expected = graph.compute_log_densities(values, self.observed)[:, rows]
                actual = graph.compute_log_densities(self._take_rows(values, rows, names), self.observed[rows])
            except Exception:  # any Op can reject operands whose lengths differ
                continue
            if actual.shape == expected.shape and np.allclose(actual, expected, rtol=1e-5, atol=0, equal_nan=True):
                return names
        return None

    def bind_draws(self, draws: Draws) -> RowValues:
        return RowValues(self.row_count, self.data, draws)

    def take_rows(self, values: RowValues, rows: slice | np.ndarray, *, is_fitted: bool) -> RowValues:
        """Select `rows` of `values`. If `is_fitted`, they are training rows, which have their own parameters."""
        return self._take_rows(values, rows, (self.local_names if is_fitted else None) or frozenset())

    def _take_rows(self, values: RowValues, rows: slice | np.ndarray, local_names: frozenset[str]) -> RowValues:
        data = {
            name: array[rows] if self.has_rows(self.data[name].shape) else array for name, array in values.data.items()
        }
        draws = {name: array[:, rows] if name in local_names else array for name, array in values.draws.items()}
        return RowValues(len(range(values.row_count)[rows] if isinstance(rows, slice) else rows), data, draws)

    def iter_row_chunks(self, values: RowValues, *, is_fitted: bool) -> Iterator[tuple[slice, RowValues]]:
        """Yield chunks of the rows of `values`, or all of them at once if they depend on each other."""
        row_size = count_draws(values.draws) * self.observed.size // self.row_count
        if row_size * values.row_count <= _CHUNK_ELEMENT_COUNT or self.local_names is None:
            yield slice(0, values.row_count), values
            return
        for rows in iter_chunk_slices(values.row_count, row_size, _CHUNK_ELEMENT_COUNT):
            yield rows, self.take_rows(values, rows, is_fitted=is_fitted)

    def replace_data(self, values: RowValues, row_count: int, data: Mapping[str, np.ndarray]) -> RowValues:
        used_names = self.get_graph(self.local_names or frozenset()).data_names
        return replace(values, row_count=row_count, data={name: data.get(name, self.data[name]) for name in used_names})
