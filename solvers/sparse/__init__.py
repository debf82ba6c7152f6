"""Solvers for y = A x + noise that need only a linear operator and a prior."""
