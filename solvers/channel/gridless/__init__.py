"""The default estimator, for both links, any aperture and any band.

link, bundle, fit      the model: a product of two hops, and its Jacobian
search, zoom           scans for one more path
refinement             Gauss-Newton on the paths that there are
visibility, spectra    hard visible regions; gains per subcarrier
noise, evidence        how a fit is scored
choice, clusters       which paths there are
shadows, remainder     gradual shadows, and what no path explains
explanation, verdict   which kind of model to believe, and the error to expect
report, estimator      what users see
"""

from .estimator import Gridless

__all__ = ["Gridless"]
