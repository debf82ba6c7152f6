"""Adaptive structured sparse Bayesian learning for the large-array link."""

from .algorithm import Assbl
from .hierarchy import HierarchicalPrior

__all__ = ["Assbl", "HierarchicalPrior"]
