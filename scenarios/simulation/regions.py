"""Random visible regions: each path's relative amplitude on each element, paths × elements."""

from collections.abc import Callable
from itertools import islice, repeat

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from fresnelops.operators import Aperture
from fresnelops.operators.arrays import Array


def markov_regions(
    rng: Generator, aperture: Aperture, paths: int, visible: float, subarrays: int | tuple[int, int], switching: float
) -> Array:
    """Subarrays chosen by a Markov chain with p₀₁ = switching · visible and p₁₀ = switching · (1 − visible).

    A tile of a plane is visible if it is in both a row chain and a column chain. A chain that selects
    nothing is drawn again.
    """
    counts = [count for count in np.atleast_1d(subarrays) if count > 1] or [1]
    if not aperture.planar:
        counts = [np.prod(counts)]
    share = visible ** (1 / len(counts))
    labels = aperture.subarray_labels(subarrays)
    return _drawn(paths, lambda: _crossed([_chain(rng, count, share, switching) for count in counts])[labels])


def interval_regions(rng: Generator, aperture: Aperture, paths: int, visible: float, fade: float = 0.0) -> Array:
    """One interval, or one rectangle, that covers the share `visible` and starts anywhere.

    With `fade` its edges are logistic, and rise from 12% to 88% over that share of the side.
    """
    ranks = aperture.ranks
    sides = ranks.shape if aperture.planar else ranks.shape[1:]
    share = visible ** (1 / len(sides))

    def region() -> Array:
        return ranks.at_elements(_crossed([_interval(rng, side, share, fade) for side in sides]).reshape(ranks.shape))

    return _drawn(paths, region)


def corner_region(aperture: Aperture, corner: Array, roll_off: float) -> Array:
    """One path's amplitudes, if it is visible in a corner rectangle, and its power outside is exp(−roll_off · d/D).

    `corner` is the rectangle's share of the width and of the height, negative where it starts from the last element.
    d is the distance from the rectangle, and D that of the farthest element.
    """
    places = np.sign(corner)[:, None] * aperture.positions_m[:2]
    sides_m = np.ptp(places, axis=1)
    distances = np.hypot(*(places - ((abs(corner) - 0.5) * sides_m)[:, None]).clip(0))
    return np.exp(-0.5 * roll_off * distances / (distances.max() or 1)) if abs(corner).min() < 1 else np.ones(1)


def random_corners(rng: Generator, aperture: Aperture, visible: Array) -> Array:
    """Paths × 2: rectangles for `corner_region`, of any proportions, that cover these shares of the aperture."""
    stretch, *flips = rng.random((len(visible), 3)).T
    widths = visible + stretch * (1 - visible) if aperture.planar else visible
    return np.where(np.transpose(flips) < 0.5, -1, 1) * np.c_[widths, visible / widths]


def _drawn(paths: int, region: Callable[[], Array]) -> Array:
    """A region that lies in a gap of the layout is drawn again."""
    return np.array(list(islice((seen for _ in repeat(None) if (seen := region()).max() > 0.5), paths)))


def _crossed(profiles: list[Array]) -> Array:
    return profiles[0] if len(profiles) == 1 else np.outer(*profiles).ravel()


def _chain(rng: Generator, length: int, visible: float, switching: float) -> Array:
    while True:
        seen, chance = np.zeros(length), visible
        for step, draw in enumerate(rng.random(length)):
            seen[step] = draw < chance
            chance = 1 - switching * (1 - visible) if seen[step] else switching * visible
        if seen.any():
            return seen


def _interval(rng: Generator, side: int, visible: float, fade: float) -> Array:
    width = max(1, round(visible * side))
    start = int(rng.random() * (side - width + 1))
    depth = np.arange(side) + 0.5 - start
    inside = np.minimum(depth if start else np.inf, width - depth if start + width < side else np.full(side, np.inf))
    profile = expit(4 * inside / (fade * side)) if fade else (inside > 0).astype(float)
    return profile / profile.max()
