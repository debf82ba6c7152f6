"""The default estimator, for both links, any aperture and any band.

link, bundle, fit, jacobian       the model, a product of two hops, and its derivatives
scan, search, zoom                where one more path might be
refinement, bearings              Gauss-Newton on the paths that there are, and where they come from
visibility, blocks                hard visible regions
spectra, squint, direct_path      gains per subcarrier, beam squint, a term constant over the pilots
noise, evidence                   how a fit is scored
growth, choice                    which paths there are: greedy steps, then restarts
clusters, coincidence             starts for close paths, and for very few pilots
shadows, amplitudes, remainder    gradual shadows, and what no path explains
explanation, verdict              which kind of model to believe, and the error to expect
report, estimator                 what users see
memo, rehearsal                   values that are worked out once, and kernels that are compiled together
"""

from .estimator import Gridless

__all__ = ["Gridless"]
