"""The signal model and its likelihood, as docs/gridless.md states them. Model selection is in `channel.gridless`.

F, M, N and P count subcarriers, BS antennas, elements and pilots. These terms are used throughout:

    nats           the unit of a natural-log likelihood: a gain of one nat makes the data e times as probable
    evidence       the marginal likelihood, with the Gaussian unknowns integrated out
    Occam factor   the nats by which that integration lowers the log-likelihood
    hop            user to aperture (the user paths), or RIS to base station (the BS paths)
    departure      a BS path's wave at the RIS; its arrival, or beam, is its steering vector at the base station
    mode           an eigenvector of S Sᴴ for the pilot matrix S; its strength is its eigenvalue over the mean one
    group          one signal direction at the base station, or all the remaining directions together
    field          values over the aperture, such as the back-projected residual
    sensing gain   for each element, the weighted energy that a unit field there adds to the observations
    taper          a smooth complex amplitude over the aperture, which models a gradual shadow
    bearing        the direction of a wave's source, as opposed to its tilt: see `operators.waves`
"""

from .channel import ChannelModel, LowRank
from .fit import Fit
from .observations import Observations
from .paths import AMPLITUDE, PARAMETERS, PHASE, Band, PathSet, PathSpace
from .pilots import SINGLE, PilotModes

__all__ = ["AMPLITUDE", "PARAMETERS", "PHASE", "SINGLE", "Band", "ChannelModel", "Fit", "LowRank", "Observations"]
__all__ += ["PathSet", "PathSpace", "PilotModes"]
