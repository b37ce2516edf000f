"""The PyTensor internals that give an Op a Numba implementation, for the Ops that other packages define."""

from pytensor.link.numba.dispatch.basic import (
    numba_njit,
    register_funcify_and_cache_key,
    register_funcify_default_op_cache_key,
)

__all__ = ["numba_njit", "register_funcify_and_cache_key", "register_funcify_default_op_cache_key"]
