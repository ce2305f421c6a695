"""Kernels that only the sequence models need."""
