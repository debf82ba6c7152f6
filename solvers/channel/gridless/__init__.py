"""The default estimator, for both links, any aperture and any band: the decisions on top of `solvers.model`.

plan, tuning          which moves suit a measurement; their thresholds
search, moves         the greedy search with restarts; its moves, one idea a file
score                 the measure of every choice
scan, coverage        where one more path might be; where the pilots would not show it
posterior             the mean over the fits that remain plausible, and its error
report, estimator     what users see
warm_up               compiling all kernels together
"""

from .estimator import Gridless

__all__ = ["Gridless"]
