"""Generic sparse solvers over any linear operator, and the channel estimators that are built from them."""

from .channel.estimator import Estimator
from .channel.measurement import ArrayMeasurement, Measurement, RisMeasurement
from .channel.methods import METHODS, estimate
from .channel.result import Estimate, Path

__all__ = ["METHODS", "ArrayMeasurement", "Estimate", "Estimator", "Measurement", "Path", "RisMeasurement", "estimate"]
