"""Nonlinear least squares, independent of the radio model."""
