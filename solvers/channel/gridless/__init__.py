"""The default estimator, for both links, any aperture and any band: the decisions on top of `solvers.model`."""

from .estimator import Gridless

__all__ = ["Gridless"]
