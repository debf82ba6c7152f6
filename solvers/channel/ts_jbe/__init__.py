"""Turbo-structured joint Bayesian estimation of a RIS cascade, and the two-stage method that it is compared with."""

from .algorithm import TsJbe
from .two_stage import TwoStage

__all__ = ["TsJbe", "TwoStage"]
