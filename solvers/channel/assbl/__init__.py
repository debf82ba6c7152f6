"""Adaptive structured sparse Bayesian learning for the large-array link."""

from .algorithm import Assbl

__all__ = ["Assbl"]
