"""What one measurement of a user teaches about another: tracking, and snapshots that share their paths."""

from .blend import with_earlier_channel
from .checks import check_prior
from .snapshots import estimate_snapshots
from .tracker import Tracker

__all__ = ["Tracker", "check_prior", "estimate_snapshots", "with_earlier_channel"]
