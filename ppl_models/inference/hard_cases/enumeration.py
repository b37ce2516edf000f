"""Sum a model's log density over its discrete variables, and draw them afterwards from their exact conditional.

The states of the `joint` variables are enumerated together. The entries of the `elementwise` ones, such as a mixture's
assignments, are conditionally independent, so each entry is summed on its own.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable, ancestors, graph_replace, rewrite_graph, vectorize_graph

from ppl_models.compilation.graphs import build_batched_function, build_interpreted_function, has_scan, to_plain_tensor
from ppl_models.core.posterior import Draws
from ppl_models.core.protocols import GraphBuilder, InferenceHints
from ppl_models.inference.deterministics import evaluate_at_draws
from ppl_models.inference.initial_points import InitialValues, compute_initial_values, is_continuous, iter_prior_points
from ppl_models.utils.arrays import Array, iter_chunk_slices

_MAX_STATE_COUNT = 10_000
# With over `_FEW_STATES`, a gradient may cost at most `_MAX_TERM_COUNT` terms. Beyond that, sampling is faster.
_FEW_STATES, _MAX_TERM_COUNT = 32, 400_000
_TEST_POINT_COUNT = 12


@dataclass(frozen=True, eq=False)
class _StateTable:
    """Every combination of values of some variables. `values` has (states, ...) by value variable."""

    values: dict[Variable, np.ndarray]

    @property
    def count(self) -> int:
        return len(next(iter(self.values.values()), [None]))


@dataclass(frozen=True, eq=False)
class MarginalisedModel(GraphBuilder, InferenceHints):
    """The density of `model`'s unconstrained continuous values. `owners` has the entry that each term depends on."""

    model: pm.Model
    terms: list[Variable]
    joint: _StateTable
    elementwise: _StateTable
    owners: dict[int, np.ndarray]  # by index in `terms`
    rng: np.random.Generator

    @property
    def continuous_values(self) -> dict[str, Variable]:
        return {rv.name: self.model.rvs_to_values[rv] for rv in self.model.free_RVs if is_continuous(rv)}

    @cached_property
    def _initial_values(self) -> InitialValues:
        return compute_initial_values(self.model)

    def get_initial_values(self) -> InitialValues:
        return {name: self._initial_values[name] for name in self.continuous_values}

    def propose_initial_points(self, rng: np.random.Generator) -> Iterable[Mapping[str, Array | float]]:
        return iter_prior_points(self.model, rng)

    @cached_property
    def _log_weights(self) -> list[Variable]:
        """The marginal log density of each joint state, and any (joint states, elementwise states, entries) terms."""
        shared = [term.sum() for index, term in enumerate(self.terms) if index not in self.owners]
        outputs = [sum(shared, pt.zeros(()))]
        if self.owners:
            size = next(iter(self.elementwise.values.values()))[0].size
            entry_terms = [_sum_by_owner(self.terms[index], owners, size) for index, owners in self.owners.items()]
            (table,) = _enumerate_states([sum(entry_terms, pt.zeros(size))], self.elementwise)
            outputs = [outputs[0] + pt.logsumexp(table, axis=0).sum(), table]
        return _enumerate_states(outputs, self.joint)

    def build_graph(self) -> None:
        replacements = {
            value: value.type.filter_variable(pm.Flat(name, shape=np.shape(self._initial_values[name][0])))
            for name, value in self.continuous_values.items()
        }
        pm.Potential("marginal__", graph_replace(pt.logsumexp(self._log_weights[0]), replacements, strict=False))

    def convert_draws(self, draws: Draws, draw_count: int) -> Draws:
        """Return the model's free variables, given `draws` of the continuous ones on their unconstrained scale."""
        values = {value: draws[name] for name, value in self.continuous_values.items()}
        inputs, arrays = list(values) or [pt.dscalar()], list(values.values()) or [np.zeros(draw_count)]
        compute_log_weights, states = build_batched_function(inputs, self._log_weights), []
        cost = self.joint.count * self.elementwise.count * sum(map(np.size, self.owners.values()), 1000)
        for chunk in iter_chunk_slices(draw_count, cost, 2**22):
            log_weights, *tables = compute_log_weights(*(array[chunk] for array in arrays))
            joint_states = (log_weights + self.rng.gumbel(size=log_weights.shape)).argmax(axis=1)
            table = (
                tables[0][np.arange(len(joint_states)), joint_states] if tables else np.zeros((len(log_weights), 1, 1))
            )
            states.append((joint_states, (table + self.rng.gumbel(size=table.shape)).argmax(axis=1)))
        joint_states, entry_states = map(np.concatenate, zip(*states, strict=True))
        values |= {value: table[joint_states] for value, table in self.joint.values.items()}
        for value, table in self.elementwise.values.items():
            flat_table = table.reshape(len(table), -1)
            values[value] = flat_table[entry_states, np.arange(flat_table.shape[1])].reshape(-1, *table.shape[1:])
        outputs = self.model.replace_rvs_by_values(self.model.free_RVs)
        constrained = evaluate_at_draws(list(values), outputs, list(values.values()))
        return {rv.name: array for rv, array in zip(self.model.free_RVs, constrained, strict=True)}


def marginalise_model(model: pm.Model, rng: np.random.Generator) -> MarginalisedModel | None:
    """Return `None` if a discrete variable has an unbounded support, or if the states are too many to enumerate."""
    discrete_rvs = [rv for rv in model.free_RVs if not is_continuous(rv)]
    if not all(isinstance(rv.type, pt.TensorType) for rv in model.free_RVs):
        return None
    initial_values = compute_initial_values(model)
    point = {model.rvs_to_values[rv]: np.asarray(initial_values[rv.name][0]) for rv in model.free_RVs}
    supports = {model.rvs_to_values[rv]: _find_support(model, rv, point) for rv in discrete_rvs}
    terms = [to_plain_tensor(term) for term in model.logp(model.basic_RVs + model.potentials, sum=False)]
    if not all(map(len, supports.values())) or has_scan(terms):
        return None
    terms = rewrite_graph(terms, include=["local_check_parameter_to_ninf_switch"], clone=True)
    function = build_interpreted_function(list(point), terms)

    def evaluate_terms(values: Mapping[Variable, np.ndarray]) -> list[np.ndarray]:
        with np.errstate(all="ignore"):
            return function(*(np.asarray(values[value], value.dtype) for value in point))

    dependent_size = sum(
        array.size
        for term, array in zip(terms, evaluate_terms(point), strict=True)
        if not supports.keys().isdisjoint(ancestors([term]))
    )
    largest_size = max(point[value].size for value in supports)
    largest = [value for value in supports if point[value].size == largest_size > 1]
    for entrywise in dict.fromkeys([tuple(largest), ()]):
        joint = [value for value in supports if value not in entrywise]
        log_count = sum(np.log(len(supports[v])) * (point[v].size if v in joint else 1) for v in supports)
        if log_count > np.log(np.clip(_MAX_TERM_COUNT / dependent_size, _FEW_STATES, _MAX_STATE_COUNT)) + 1e-9:
            continue
        tables = _list_joint_states(joint, supports, point), _list_entry_states(entrywise, supports, point)
        if (owners := _find_owners(terms, evaluate_terms, point, *tables)) is not None:
            return MarginalisedModel(model, terms, *tables, owners, rng)
    return None


def _find_support(model: pm.Model, rv: Variable, point: Mapping[Variable, np.ndarray]) -> range:
    """Return a range that holds every value of `rv`, or an empty one if it has no fixed bounds."""
    op = rv.owner.op
    if isinstance(op, pm.Bernoulli):
        return range(2)
    if not isinstance(op, (pm.Categorical, pm.DiscreteUniform, pm.Binomial, pm.BetaBinomial)):
        return range(0)
    first, *others = op.dist_params(rv.owner)
    if isinstance(op, pm.Categorical):
        bounds = [pt.constant(0), first.shape[-1] - 1]
    else:
        bounds = [first, others[0]] if isinstance(op, pm.DiscreteUniform) else [pt.constant(0), first]
        if not set(model.free_RVs).isdisjoint(ancestors(bounds)):
            return range(0)
    lower, upper = build_interpreted_function(list(point), model.replace_rvs_by_values(bounds))(*point.values())
    return range(int(np.min(lower)), int(np.max(upper)) + 1)


def _list_joint_states(
    values: list[Variable], supports: Mapping[Variable, range], point: Mapping[Variable, np.ndarray]
) -> _StateTable:
    states = np.array(list(product(*(supports[value] for value in values for _ in range(point[value].size)))))
    columns = np.split(states, np.cumsum([point[value].size for value in values])[:-1], axis=1) if values else []
    return _StateTable(
        {v: c.reshape(-1, *point[v].shape).astype(v.dtype) for v, c in zip(values, columns, strict=True)}
    )


def _list_entry_states(
    values: Iterable[Variable], supports: Mapping[Variable, range], point: Mapping[Variable, np.ndarray]
) -> _StateTable:
    """In each state, all the entries of a variable have the same value."""
    states = np.array(list(product(*(supports[value] for value in values))))
    return _StateTable(
        {
            v: np.multiply.outer(c, np.ones(point[v].shape)).astype(v.dtype)
            for v, c in zip(values, states.T, strict=True)
        }
    )


def _find_owners(
    terms: list[Variable],
    evaluate_terms: Callable[[Mapping[Variable, np.ndarray]], list[np.ndarray]],
    point: Mapping[Variable, np.ndarray],
    joint: _StateTable,
    elementwise: _StateTable,
) -> dict[int, np.ndarray] | None:
    """Return the one entry that each element of a term depends on, or `None` if an element depends on several.

    Bit b of the entry is read by giving another state to the entries that have that bit. Random states then test it.
    """
    if not elementwise.values:
        return {}
    rng, size = np.random.default_rng(0), next(iter(elementwise.values.values()))[0].size
    indices = [index for index, term in enumerate(terms) if not elementwise.values.keys().isdisjoint(ancestors([term]))]

    def draw_evaluator() -> Callable[[np.ndarray], np.ndarray]:
        """Return the dependent terms as a function of each entry's state, at a random value of the other variables."""
        values = {v: x + rng.uniform(-1, 1, x.shape) if is_continuous(v) else x for v, x in point.items()}
        values |= {v: table[state] for state in [rng.integers(joint.count)] for v, table in joint.values.items()}

        def evaluate_states(states: np.ndarray) -> np.ndarray:
            entries = {
                v: table.reshape(len(table), size)[states, np.arange(size)].reshape(table.shape[1:])
                for v, table in elementwise.values.items()
            }
            arrays = evaluate_terms(values | entries)
            return np.concatenate([np.nan_to_num(arrays[index].ravel(), nan=-1e300) for index in indices])

        return evaluate_states

    term_sizes = [evaluate_terms(point)[index].size for index in indices]
    owners, evaluate_states = np.zeros(sum(term_sizes), int), draw_evaluator()
    baseline = evaluate_states(np.zeros(size, int))
    for bit, state in product(range((size - 1).bit_length()), range(1, elementwise.count)):
        owners |= (evaluate_states(state * (np.arange(size) >> bit & 1)) != baseline) << bit
    if owners.max() >= size:
        return None
    for _ in range(_TEST_POINT_COUNT):
        evaluate_states, states = draw_evaluator(), rng.integers(elementwise.count, size=size)
        table = np.array([evaluate_states(np.full(size, state)) for state in range(elementwise.count)])
        if not np.allclose(evaluate_states(states), table[states[owners], np.arange(len(owners))], rtol=1e-12, atol=0):
            return None
    return dict(zip(indices, np.split(owners, np.cumsum(term_sizes)[:-1]), strict=True))


def _sum_by_owner(term: Variable, owners: np.ndarray, size: int) -> Variable:
    if np.array_equal(owners, np.arange(size)):
        return term.ravel()
    return pt.zeros(size)[owners].inc(term.ravel())


def _enumerate_states(outputs: list[Variable], states: _StateTable) -> list[Variable]:
    """Return `outputs` with a new first axis, for the `states`."""
    if not states.values:
        return [output[None] for output in outputs]
    batched = vectorize_graph(outputs, {value: pt.constant(table) for value, table in states.values.items()})
    return [
        new if new.ndim > old.ndim else pt.broadcast_to(new, (states.count, *tuple(new.shape)))
        for old, new in zip(outputs, batched, strict=True)
    ]
