"""The signal model and its likelihood, as docs/gridless.md states them. Nothing here decides which paths there are."""

from .channel import ChannelModel, LowRank
from .fit import Fit
from .observations import Observations
from .paths import AMPLITUDE, PARAMETERS, PHASE, Band, PathSet, PathSpace
from .pilots import SINGLE, PilotModes

__all__ = ["AMPLITUDE", "PARAMETERS", "PHASE", "SINGLE", "Band", "ChannelModel", "Fit", "LowRank", "Observations"]
__all__ += ["PathSet", "PathSpace", "PilotModes"]
