"""Evaluate a model's Deterministics at draws of its free variables."""

from collections.abc import Mapping

import numpy as np
import pymc as pm
import pytensor
from pytensor.graph import Variable, ancestors, clone_replace, rewrite_graph
from pytensor.tensor.linalg import Cholesky
from pytensor.tensor.random.type import RandomType

from ppl_models.compilation.graphs import (
    VaryingShapeError,
    build_batched_function,
    map_draws,
    replace_with_plain_inputs,
    select_interpreter_mode,
)
from ppl_models.utils.arrays import Array, iter_chunk_slices
from ppl_models.utils.seeds import derive_seed
from ppl_models.utils.threads import hold_graph_lock


@hold_graph_lock()
def add_deterministics(model: pm.Model, free_draws: Mapping[str, Array]) -> dict[str, Array]:
    """Return `free_draws`, the draws of the free variables of `model`, with its Deterministics added.

    A random Deterministic gets new noise in each draw. Its seed is derived from the draws, and therefore from the seed
    that produced them.
    """
    draws = {rv.name: free_draws[rv.name] for rv in model.free_RVs}
    if not model.deterministics:
        return draws
    inputs = [rv.type() for rv in model.free_RVs]
    replacements = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    outputs = clone_replace(model.deterministics, replacements | dict(zip(model.free_RVs, inputs, strict=True)))
    try:
        values = evaluate_at_draws(*replace_with_plain_inputs(inputs, outputs), list(draws.values()))
    except VaryingShapeError as error:
        raise ValueError(
            f"The Deterministic '{model.deterministics[error.output_index].name}' has shape {error.shapes[0]} in one "
            f"draw and {error.shapes[-1]} in another. Give it a fixed shape, for example with pt.where."
        ) from None
    return draws | {variable.name: value for variable, value in zip(model.deterministics, values, strict=True)}


def evaluate_at_draws(
    inputs: list[Variable], outputs: list[Variable], arrays: list[Array], seed: int | None = None
) -> list[Array]:
    """Evaluate `outputs` at each draw in `arrays`. Without a `seed`, any randomness is seeded by the draws."""
    variables = list(ancestors(outputs))
    if generators := [v for v in variables if v.owner is None and isinstance(v.type, RandomType)]:
        # Seeding the model's own generators would modify the model. float32 keeps rounding errors out of the seed.
        outputs = clone_replace(outputs, {v: pytensor.shared(np.random.default_rng(0)) for v in generators})
        outputs = rewrite_graph(outputs, include=["lower_xtensor"])  # otherwise PyMC does not advance the generators
        with np.errstate(all="ignore"):
            seed = derive_seed(0, [array.astype(np.float32) for array in arrays]) if seed is None else seed
            mode = select_interpreter_mode(outputs)
            return map_draws(pm.compile(inputs, outputs, random_seed=seed, mode=mode, on_unused_input="ignore"), arrays)
    function = build_batched_function(inputs, outputs)
    # A graph that factorises a matrix, as a latent GP does, allocates `max_input_size`² elements per draw.
    if not any(v.owner and isinstance(getattr(v.owner.op, "core_op", None), Cholesky) for v in variables):
        return function(*arrays)
    max_input_size = max(array[0].size for array in arrays)
    chunk_results = [
        function(*(array[rows] for array in arrays))
        for rows in iter_chunk_slices(len(arrays[0]), max_input_size**2, 2**22)
    ]
    return [np.concatenate(output_chunks) for output_chunks in zip(*chunk_results, strict=True)]
