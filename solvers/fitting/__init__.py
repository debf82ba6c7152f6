"""Nonlinear least squares, with no radio terms."""
