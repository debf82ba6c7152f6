"""What measurements must have in common before one may teach about another."""

import numpy as np

from fresnelops.operators import Aperture

from ..measurement import Measurement
from ..result import Estimate


def difference(measurement: Measurement, other: Measurement) -> str | None:
    """What the other one has that rules out the same channel, if anything."""
    if other.link != measurement.link:
        return f"another link ({other.link}, not {measurement.link})"
    if other.channel_shape != measurement.channel_shape:
        return f"a channel of shape {other.channel_shape}, not {measurement.channel_shape}"
    hertz, others = (np.append(each.frequencies_hz, each.carrier_hz) for each in (measurement, other))
    if not np.allclose(hertz, others, rtol=1e-9, atol=0):
        return "another carrier or other subcarriers"
    for name, side in (("aperture", "aperture"), ("base station", "bs_aperture")):
        if not _alike(getattr(measurement, side), getattr(other, side)):
            return f"another {name}, whose elements lie elsewhere"
    return None


def _alike(aperture: Aperture, other: Aperture) -> bool:
    places, others = aperture.positions_m, other.positions_m
    return places.shape == others.shape and np.allclose(places, others, rtol=0, atol=1e-4 * aperture.wavelength_m)


def refuse(what: str | None) -> None:
    if what:
        raise ValueError(f"the prior is for {what}; give prior=None to start afresh")


def check_prior(prior: Estimate, measurement: Measurement) -> None:
    """As far as an estimate itself shows. Files add and drop axes of length one."""
    if prior.link not in (None, measurement.link):
        refuse(f"another link ({prior.link}, not {measurement.link})")
    shape = np.shape(prior.channel)
    if [side for side in shape if side != 1] != [side for side in measurement.channel_shape if side != 1]:
        refuse(f"another aperture or band: its channel has shape {shape}, and this one {measurement.channel_shape}")
    if not np.isfinite(prior.channel).all():
        raise ValueError("the prior's channel holds NaN or infinity; give prior=None to start afresh")
