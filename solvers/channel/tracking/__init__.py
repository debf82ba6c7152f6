"""Tracking and snapshots: estimation from several measurements of one user, as docs/tracking.md describes it.

The terms of `solvers.model` and `channel.gridless` apply, and also these:

    slot        one measurement of a series, in tracking or among snapshots
    alone       estimated from a single slot, without a prior
    window      the latest slots, which are estimated together
    signature   an eigenvector of the data's sample covariance over subcarriers and antennas
    bump        a Gaussian kernel; a power spectrum is a non-negative sum of bumps
    left_out    the estimated leave-one-out prediction error, as a power per sample
    surprise    the newest slot's prediction error divided by its expected value; about one if the model holds
"""

from .blend import with_earlier_channel
from .checks import check_prior
from .snapshots import estimate_snapshots
from .tracker import Tracker

__all__ = ["Tracker", "check_prior", "estimate_snapshots", "with_earlier_channel"]
