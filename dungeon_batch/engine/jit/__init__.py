"""Numba: compiling and caching kernels, the loops that take NumPy arrays and fill the caller's arrays."""
