"""The linear minimum mean square error estimate, under a white, a given or a trained covariance."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from fresnelops.operators.arrays import Array, energy, power
from fresnelops.operators.budget import DENSE_ENTRIES, TILE_ENTRIES

from ..sparse.problem import NOISE_FLOOR
from .covariances import Separable, checked_covariance, from_training
from .direct_path import removing_direct_path
from .estimator import Callback, Estimator
from .measurement import Measurement
from .result import Estimate
from .validation import dimensions, numeric

# With a white R and more pilots, the power and σ² come from half this many, and the estimate uses `Operator.posterior`.
_FACTORISED_PILOTS = 2048
_GRAM_ENTRIES = 1 << 27  # the most pilots × elements, which lowers that limit on a large aperture
_LIKELY_SNR_DB, _SNR_SPREAD_DB = 15.0, 15.0  # a prior on the SNR, for when the data leave it open (orthogonal pilots)


@dataclass(frozen=True, kw_only=True, eq=False)
class Lmmse(Estimator):
    """The LMMSE estimate ĥ = R Aᴴ (A R Aᴴ + σ²I)⁻¹ y, for y = A h + noise and a zero-mean channel with R = E[h hᴴ].

    By default R is white. Its power, and σ² unless that is given, are then estimated from y. `expected_nmse` is the
    posterior's expected squared error divided by the channel's expected energy, and is only as accurate as R. A run
    costs O(P² N + P³) for P pilots and N elements. A covariance with n rows adds O(n³).

    Attributes:
        covariance: R, either N × N over the elements, with BS antennas and subcarriers independent, or over all entries
            of the channel, in the order of `channel.ravel()`.
        training: Channels stacked along the first axis, instead of `covariance`. R is the Kronecker product of their
            sample covariances over elements, BS antennas and subcarriers. The first of these needs many more than N
            samples to be accurate.
        rescale: Whether to estimate the power of a given or trained R from y, for users with different path losses. The
            training channels are then normalised to equal power.
    """

    layouts = "ignored"

    covariance: Array | None = None
    training: Array | None = None
    rescale: bool = False

    def __post_init__(self) -> None:
        if self.covariance is not None and self.training is not None:
            raise ValueError("covariance and training are both given; give one of them")
        for name in ("covariance", "training"):
            if (value := getattr(self, name)) is None:
                continue
            if not (values := numeric(name, value)).any():
                raise ValueError(f"{name} is empty or all zeros; leave it out for a white covariance")
            object.__setattr__(self, name, checked_covariance(values) if name == "covariance" else values)

    def check(self, measurement: Measurement) -> None:
        shape, elements = measurement.channel_shape, measurement.aperture.elements
        if self.covariance is not None and len(self.covariance) not in (elements, prod(shape)):
            whole = f", or {prod(shape)} x {prod(shape)} over all its entries" * (prod(shape) > elements)
            raise ValueError(
                f"covariance is {dimensions(self.covariance.shape)}, and the channel is {dimensions(shape)}; "
                f"give {elements} x {elements} over the elements{whole}"
            )
        if self.training is not None and self.training.shape[1:] != shape:
            raise ValueError(
                f"training is {dimensions(self.training.shape)}, and the channel is {dimensions(shape)}; "
                "stack channels of that shape along the first axis"
            )

    def memory_bytes(self, measurement: Measurement) -> float:
        size, rows = measurement.aperture.elements, measurement.pilots.shape[1]
        needed = 2 * super().memory_bytes(measurement) + 16.0 * 2 * DENSE_ENTRIES
        if self.covariance is None and self.training is None:
            return needed + 16.0 * (5 * min(rows, _FACTORISED_PILOTS) ** 2 + 6 * TILE_ENTRIES)
        if self.covariance is not None and len(self.covariance) > size:
            size, rows = len(self.covariance), measurement.y.size
        return needed + 16.0 * 4 * (size + rows) ** 2

    @removing_direct_path
    def __call__(self, measurement: Measurement, callback: Callback | None = None) -> Estimate:
        self.check(measurement)
        shape = (*measurement.observations.shape[:2], measurement.aperture.elements)
        if not measurement.observations.any():
            cube, error, noise = np.zeros(shape, complex), 0.0, 0.0
        elif self.training is not None:
            cube, error, noise = _separable(
                measurement, from_training(measurement, self.training, self.rescale), self.rescale
            )
        elif self.covariance is None:
            cube, error, noise = _white(measurement)
        elif len(self.covariance) == shape[2]:
            cube, error, noise = _separable(
                measurement, Separable(self.covariance, *map(np.eye, shape[:2])), self.rescale
            )
        else:
            cube, error, noise = _joint(measurement, self.covariance, self.rescale)
        result = Estimate(
            channel=measurement.from_cube(cube),
            noise_variance=noise if measurement.noise_variance is None else measurement.noise_variance,
            expected_nmse=error / (energy(cube) + error) if cube.any() else 1.0,
            iterations=1,
        )
        if callback:
            callback(result)
        return result


class _Filtered(NamedTuple):
    """Data whose column k has the covariance scale · powers[k] · S + noise · I, where S = `vectors` D `vectors`ᴴ.

    The estimate is R Aᴴ `vectors` `weighted`. Its error is the prior's minus Σᵢ `explained`ᵢ ‖R Aᴴ `vectors`ᵢ‖².
    """

    vectors: Array
    weighted: Array
    explained: Array
    scale: float
    noise: float


def _white(measurement: Measurement) -> tuple[Array, float, float]:
    """The estimate, its expected squared error, and the noise variance."""
    sensing, (subcarriers, antennas, pilots) = measurement.sensing, measurement.observations.shape
    y = measurement.observations.reshape(-1, pilots).T
    shown, affordable = np.arange(pilots), min(_FACTORISED_PILOTS, max(_GRAM_ENTRIES // sensing.shape[1], 256))
    if pilots > affordable:
        shown = np.linspace(0, pilots - 1, affordable // 2).astype(int)
    gram = sensing.H.gram(shown).astype(complex)
    fit = _filtered(gram, y[shown], np.ones(y.shape[1]), True, measurement.noise_variance)
    if len(shown) == pilots:
        rows = sensing.rmatmat(fit.vectors @ fit.weighted)
        lengths = np.vecdot(fit.vectors.T, (gram @ fit.vectors).T).real
        error = max(fit.scale * rows.size - fit.explained @ lengths, 0.0)
    else:
        rows, variances, *_ = sensing.posterior(y, np.full(sensing.shape[1], fit.scale), fit.noise)
        error = variances.sum() * y.shape[1]
    return rows.T.reshape(subcarriers, antennas, -1), float(error), fit.noise


def _separable(measurement: Measurement, prior: Separable, rescale: bool) -> tuple[Array, float, float]:
    """In the eigenvectors over subcarriers and antennas, the channel's rows are independent."""
    (band_powers, band), (bs_powers, beams) = np.linalg.eigh(prior.subcarriers), np.linalg.eigh(prior.antennas)
    y = np.tensordot(band.conj().T, beams.conj().T @ measurement.observations, 1)
    powers, seen = np.outer(band_powers, bs_powers).clip(0).ravel(), measurement.sensing.matmat(prior.elements)
    covariance = measurement.sensing.matmat(seen.conj().T)
    fit = _filtered(covariance, y.reshape(len(powers), -1).T, powers, rescale, measurement.noise_variance)
    rows, error = _estimated(fit, seen, prior.elements.trace().real * powers.sum())
    return np.tensordot(band, beams @ rows.T.reshape(*y.shape[:2], -1), 1), error, fit.noise


def _joint(measurement: Measurement, covariance: Array, rescale: bool) -> tuple[Array, float, float]:
    """The whole channel as one vector."""
    subcarriers, antennas, _ = measurement.observations.shape

    def observed(channels: Array) -> Array:
        cubes = channels.reshape(antennas, -1, subcarriers, channels.shape[1]).transpose(3, 2, 0, 1)
        return measurement.observe(cubes).reshape(len(cubes), -1).T

    seen, y = observed(covariance), measurement.observations.reshape(-1, 1)
    fit = _filtered(observed(seen.conj().T), y, np.ones(1), rescale, measurement.noise_variance)
    channel, error = _estimated(fit, seen, covariance.trace().real)
    return measurement.to_cube(channel), error, fit.noise


def _estimated(fit: _Filtered, seen: Array, prior_energy: float) -> tuple[Array, float]:
    """The estimate and its expected squared error, from A R."""
    cross = seen.conj().T @ fit.vectors
    return cross @ fit.weighted, max(float(fit.scale * prior_energy - fit.explained @ power(cross).sum(axis=0)), 0.0)


def _filtered(covariance: Array, y: Array, powers: Array, rescale: bool, noise: float | None) -> _Filtered:
    values, vectors = np.linalg.eigh(covariance)
    if values[-1] <= 0:
        raise ValueError("the pilots see nothing of a channel with this covariance; check both for zeros")
    # Directions that the covariance lacks come out as rounding errors, which a small noise would amplify.
    signal = np.outer(values * (values > len(values) * np.finfo(float).eps * values[-1]), powers)
    rotated = vectors.conj().T @ y
    scale, noise = _levels(signal, power(rotated), None if rescale else 1.0, noise)
    gains = (signal > 0) * scale * powers / (scale * signal + noise)
    return _Filtered(vectors, gains * rotated, gains @ (scale * powers), scale, noise)


def _levels(signal: Array, energies: Array, scale: float | None, noise: float | None) -> tuple[float, float]:
    """The MAP estimates of `scale` and `noise`, where None. Each of `energies` has the mean scale · signal + noise."""
    noise = None if noise is None else max(noise, NOISE_FLOOR * float(energies.mean()))
    if scale is not None and noise is not None:
        return scale, noise

    def at(snr_db: float) -> tuple[float, float]:
        ratio = 10 ** (snr_db / 10) / float(signal.mean())
        variance = noise or (scale / ratio if scale else float(np.mean(energies / (ratio * signal + 1))))
        return ratio * variance, variance

    def cost(snr_db: float) -> float:
        level, variance = at(snr_db)
        means = (level * signal + variance) / energies.mean()
        doubt = 0.5 * ((snr_db - _LIKELY_SNR_DB) / _SNR_SPREAD_DB) ** 2
        return float(np.sum(np.log(means) + energies / energies.mean() / means)) + doubt

    coarse = min(np.arange(-40.0, 106, 5), key=cost)
    return at(minimize_scalar(cost, bounds=(coarse - 5, coarse + 5), method="bounded", options={"xatol": 0.01}).x)
