"""Rewrite two kinds of indexing into forms that run or compile faster."""

from itertools import accumulate, pairwise

from pytensor.graph import Apply, FunctionGraph, Variable, node_rewriter
from pytensor.graph.rewriting.basic import in2out
from pytensor.tensor.basic import Split
from pytensor.tensor.subtensor import AdvancedSubtensor


@node_rewriter([AdvancedSubtensor])
def _split_scalar_indices(graph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """Rewrite `effects[group, 0]`, the usual form of a varying slope, as `effects[:, 0][group]`.

    PyTensor fuses a lookup by one index vector, and its gradient, into the loop over the rows, but not the first form.
    """
    array, *indices = node.inputs
    array_indices = [index for index in indices if index.ndim]
    has_no_slices = tuple(node.op.idx_list) == tuple(range(len(indices)))
    is_integer = all("int" in index.dtype for index in indices)
    if not (has_no_slices and is_integer and len(array_indices) == 1 < len(indices)):
        return None
    return [array[tuple(slice(None) if index.ndim else index for index in indices)][array_indices[0]]]


@node_rewriter([Split])
def _split_by_slices(graph: FunctionGraph, node: Apply) -> list[Variable]:
    """`Split` is the gradient of a concatenation. Its error message alone takes two seconds to compile."""
    (array, sizes), leading_axes = node.inputs, (slice(None),) * node.op.axis
    bounds = accumulate((sizes[index] for index in range(len(node.outputs))), initial=0)
    return [array[*leading_axes, start:stop] for start, stop in pairwise(bounds)]


SCALAR_INDEX_REWRITE, SPLIT_REWRITE = in2out(_split_scalar_indices), in2out(_split_by_slices)
