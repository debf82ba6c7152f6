"""Sparse solvers that know only a linear operator and a prior."""
