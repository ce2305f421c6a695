"""Compiled CPU kernels. They take NumPy arrays, check nothing and allocate nothing."""
