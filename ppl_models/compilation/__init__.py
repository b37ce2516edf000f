"""Compile PyTensor graphs to machine code. Only this package uses the internals of PyTensor, Numba and nutpie."""
