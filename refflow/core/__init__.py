"""Dtypes, values, the op registry, graphs, autodiff and errors."""
