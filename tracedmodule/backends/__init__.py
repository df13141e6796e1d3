"""Kernels, and the registry through which a backend offers them."""
