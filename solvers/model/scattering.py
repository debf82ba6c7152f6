"""The posterior of diffuse scattering, given the paths.

The residual of the paths is a sum over clusters of signature ⊗ field. A field is a sum of smooth tapers on the paths
and of polar atoms with Gaussian gains, whose variances are the cluster's power spectrum over angle and curvature. The
part outside the span of the signatures is one further field for each subcarrier and antenna, all with one spectrum.
"""

from math import log, sqrt
from typing import NamedTuple

import numpy as np

from fresnelops.operators import Kronecker, PolarDictionary
from fresnelops.operators.arrays import Array, energy, power

from ..sparse.diffuse_sbl import DiffuseSolution
from .channel import LowRank
from .covariance import Residual, likeness
from .field_atoms import FieldAtoms
from .fit import Fit
from .pilots import SINGLE
from .signatures import Signatures

_ROUNDS = (3, 2)  # solver iterations before each update of the signatures
_TRIAL = 7  # solver iterations used to compare dictionaries
_PROBES = 8  # simulated error vectors, divided among the clusters
_UNDETECTED = 20  # the error from components too weak to get a variance, as a number of unknowns in one field
_FEW_ROWS, _ALIKE, _ABOVE_NOISE = 8, 4.0, 1.1  # thresholds for fitting the part outside the signatures
_RING_NATS = 1.0  # the log-evidence that one more ring gains on pure noise
_SPARE_SAMPLES = 64  # with more spare samples than this, they alone give the noise variance


class Scattering(NamedTuple):
    """The posterior of the channel, in the units of the observations."""

    fit: Fit  # the paths, with the residual after subtracting both them and the scattering
    channel: LowRank  # including the paths
    error: float  # its expected squared error
    noise: float
    nats: float  # the negative log-evidence, comparable with `Residual.nats`, including the signatures' penalty
    fitted: float  # degrees of freedom
    signatures: Signatures
    grid: PolarDictionary
    spectra: Array  # signatures × grid atoms: mean power per element. An extra row is the part outside the signatures


class _Part(NamedTuple):
    """One term of the scattered channel (F M × N), and its contribution to the fields of a `Scattering`."""

    rows: Array
    error: float
    occam: float
    fitted: float
    spectra: Array
    noise: float


def scatter(fit: Fit, choices: list[FieldAtoms], signatures: Signatures) -> Scattering:
    """Learn the spectrum of the fit's residual, on the one of `choices` that best fits the strongest cluster."""
    data, y, atoms = fit.data, left_by_paths(fit), choices[0]
    spare = data.spare_energy / data.spare_count + data.least_noise if data.spare_count > _SPARE_SAMPLES else None
    noise = data.given_noise or spare
    if len(choices) > 1 and len(signatures):
        rows = signatures.vectors.conj().T @ y / sqrt(len(y))
        row = rows[power(rows).sum(axis=1).argmax()]
        nats = [
            each.solve(each.seen, row, noise, None, _TRIAL).log_evidence - _RING_NATS * len(each.grid.rings)
            for each in choices
        ]
        atoms = choices[int(np.argmax(nats))]

    span, parts = np.linalg.qr(signatures.vectors)[0], []
    others, outside = len(y) - span.shape[1], y - span @ (span.conj().T @ y)
    loud = noise and energy(outside) > _ABOVE_NOISE * noise * others * y.shape[1]
    if others and (others <= _FEW_ROWS or loud or not len(signatures) or likeness(outside, others) > _ALIKE):
        parts.append(_outside_signatures(outside, others, atoms, noise))
        y, noise = y - atoms.observed(parts[0].rows), parts[0].noise
    if len(signatures):
        signatures, solution = _with_moving_signatures(y, signatures, atoms, noise)
        parts.insert(0, _within_signatures(solution, signatures, atoms))

    rows, error = np.sum([part.rows for part in parts], axis=0), sum(part.error for part in parts)
    occam, fitted = sum(part.occam for part in parts), sum(part.fitted for part in parts)
    noise, spectra = parts[0].noise, np.concatenate([part.spectra for part in parts])
    error += _UNDETECTED * sqrt(max(len(signatures), 1)) * noise * data.elements / data.modes.total_gain
    spectra *= 1 + error / (spectra.sum() * rows.size + 1e-300)  # the posterior error is also scattered power
    cube = rows.reshape((data.subcarriers, data.antennas, -1))
    left = fit.residual.parts - data.split(data.modes.observe(cube))
    spent = fit.residual.spent + fitted * data.counts / data.counts.sum()
    fit = Fit(fit.model, fit.covariance, fit.received, Residual(data, left, spent), fit.direct_parts)
    # Residual energy above the noise is rounding error, or power that the spectrum has not captured.
    error += max(fit.residual.energies.sum() - noise * y.size, 0) * data.elements / data.modes.total_gain
    nats = (fit.residual.energies.sum() + data.spare_energy) / noise + data.samples * log(noise) + occam
    channel = LowRank.of(cube + fit.model.beams @ fit.model.channel.rows)
    return Scattering(fit, channel, error, noise, nats + signatures.nats, fitted, signatures, atoms.grid, spectra)


def left_by_paths(fit: Fit) -> Array:
    """The residual of the paths (F M × modes), with any direct path projected out."""
    return fit.beside_direct_path(fit.data.joined(fit.residual.parts), np.ones(1)).reshape(-1, len(fit.data.modes))


def _outside_signatures(outside: Array, dimensions: int, atoms: FieldAtoms, noise: float | None) -> _Part:
    """Fit the rows outside the signatures, rescaled for the fact that they span only `dimensions`."""
    share = dimensions / len(outside)
    solution = atoms.solve(atoms.seen, outside.T / sqrt(share), noise)
    rows = atoms.fields.matmat(solution.x).T * sqrt(share)
    error = dimensions * energy(atoms.fields.matmat(solution.simulated_errors(_PROBES))) / _PROBES
    spectrum = (
        share
        * atoms.spectra(solution.x.T[:_PROBES], np.tile(solution.prior, (min(len(outside), _PROBES), 1))).mean(axis=0)[
            None
        ]
    )
    return _Part(rows, error, share * solution.occam, dimensions * solution.fitted, spectrum, solution.noise_variance)


def _with_moving_signatures(
    y: Array, signatures: Signatures, atoms: FieldAtoms, noise: float | None
) -> tuple[Signatures, DiffuseSolution]:
    """Alternate between fields and signatures: fields with a learned spectrum give better delays and directions."""
    solution = None
    for iterations in _ROUNDS * bool(signatures.axes):
        solution = atoms.solve(Kronecker(signatures.vectors, atoms.seen), y.ravel(), noise, solution, iterations)
        fields = atoms.seen.matmat(solution.x.reshape(len(signatures), -1).T.astype(SINGLE)).T
        signatures = signatures.moved(fields, y - signatures.vectors @ fields, solution.noise_variance)
    return signatures, atoms.solve(Kronecker(signatures.vectors, atoms.seen), y.ravel(), noise, solution)


def _within_signatures(solution: DiffuseSolution, signatures: Signatures, atoms: FieldAtoms) -> _Part:
    channel, probes = Kronecker(signatures.vectors, atoms.fields), max(_PROBES // len(signatures), 2)
    rows = channel.matvec(solution.x).reshape(len(signatures.vectors), -1)
    error = energy(channel.matmat(solution.simulated_errors(probes).astype(SINGLE))) / probes
    spectra = atoms.spectra(*(each.reshape(len(signatures), -1) for each in (solution.x, solution.prior)))
    return _Part(rows, error, solution.occam, solution.fitted, spectra, solution.noise_variance)
