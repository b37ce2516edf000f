"""Find the user-defined Ops in a graph. Their `__props__`, and so their equality, may omit part of their state."""

from collections.abc import Hashable, Iterator
from hashlib import sha256

import cloudpickle
from pytensor.graph import Op
from pytensor.graph.op import HasInnerGraph

_LIBRARY_PACKAGES = ("pytensor.", "pymc.", "ppl_models.")


def iter_custom_ops(op: Op) -> Iterator[Op]:
    """Yield `op` if it is user-defined, and each user-defined Op that it wraps or has in an inner graph."""
    if not type(op).__module__.startswith(_LIBRARY_PACKAGES):
        yield op
    if (wrapped_op := getattr(op, "core_op", None) or getattr(op, "scalar_op", None)) is not None:
        yield from iter_custom_ops(wrapped_op)
    if isinstance(op, HasInnerGraph):
        for graph in op.inner_graphs.values():
            for node in graph.toposort():
                yield from iter_custom_ops(node.op)


def compute_state_key(op: Op) -> Hashable:
    """Return a cache key that matches only the same instance of `op`, with the same attribute values.

    Both are needed: compiled code calls the instance, and a gradient graph may hold copies of its attributes.
    """
    try:
        return id(op), sha256(cloudpickle.dumps(vars(op))).digest()
    except Exception:  # an attribute cannot be pickled, so a change to it cannot be detected
        return object()
