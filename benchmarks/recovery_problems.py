"""Linear systems from sparse to dense and from tall to ill-conditioned, and other libraries' solvers for them."""

import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.fft import dct

from fresnelops.operators.arrays import Array

Rng = np.random.Generator


def _gaussian(rows: int, columns: int) -> Callable[[Rng], Array]:
    return lambda rng: rng.normal(size=(rows, columns))


def _conditioned(rows: int, columns: int, condition: float) -> Callable[[Rng], Array]:
    def draw(rng: Rng) -> Array:
        left, values, right = np.linalg.svd(rng.normal(size=(rows, columns)), full_matrices=False)
        return (left * np.geomspace(1, 1 / condition, len(values))) @ right

    return draw


def _correlated(rng: Rng) -> Array:
    lags = abs(np.arange(200) - np.arange(200)[:, None])
    return rng.normal(size=(100, 200)) @ np.linalg.cholesky(0.9**lags).T


OPERATORS: dict[str, Callable[[Rng], Array]] = {
    "Tall, 60 × 30": _gaussian(60, 30),
    "Square, 100 × 100": _gaussian(100, 100),
    "Wide, 128 × 256": _gaussian(128, 256),
    "Very wide, 64 × 512": _gaussian(64, 512),
    "Rows of a DCT, 128 × 256": lambda rng: dct(np.eye(256), norm="ortho")[rng.choice(256, 128, replace=False)],
    "Correlated columns, 100 × 200": _correlated,
    "Condition number 10³, 100 × 200": _conditioned(100, 200, 1e3),
    "Condition number 10⁶, 120 × 60": _conditioned(120, 60, 1e6),
}


def planted(rng: Rng, columns: int, count: int, equal: bool = False) -> Array:
    """`count` entries that are Gaussian, or ±1."""
    x, values = np.zeros(columns), rng.normal(size=count)
    x[rng.choice(columns, count, replace=False)] = np.sign(values) if equal else values
    return x


SIGNALS: dict[str, Callable[[Rng, int, int], Array]] = {
    "sparse": lambda rng, rows, columns: planted(rng, columns, min(rows, columns) // 10),
    "crowded": lambda rng, rows, columns: planted(rng, columns, min(rows, columns) // 4, equal=True),
    "compressible": lambda rng, _, columns: planted(rng, columns, columns, True) / (1 + rng.permutation(columns)),
    "dense": lambda rng, _, columns: rng.normal(size=columns),
}


class System(NamedTuple):
    matrix: Array
    x: Array
    y: Array
    noise_variance: float

    @classmethod
    def observing(cls, matrix: Array, x: Array, snr_db: float, rng: Rng) -> "System":
        noise = float(np.mean((matrix @ x) ** 2)) * 10 ** (-snr_db / 10)
        return cls(matrix, x, matrix @ x + np.sqrt(noise) * rng.normal(size=len(matrix)), noise)


def draw(operator: str, signal: str, snr_db: float, trial: int) -> System:
    rng = np.random.default_rng([trial, list(OPERATORS).index(operator), list(SIGNALS).index(signal)])
    matrix = OPERATORS[operator](rng)
    return System.observing(matrix, SIGNALS[signal](rng, *matrix.shape), snr_db, rng)


Peer = Callable[[Array, Array, float], Array]


def _scikit_learn(name: str, told: bool = False, **options: object) -> Peer:
    def solve(matrix: Array, y: Array, noise: float) -> Array:
        from sklearn import linear_model

        stop = {"tol": noise * len(y)} if told else {}
        return getattr(linear_model, name)(fit_intercept=False, **options, **stop).fit(matrix, y).coef_

    return solve


def _spgl1(told: bool) -> Peer:
    def solve(matrix: Array, y: Array, noise: float) -> Array:
        from spgl1 import spg_bpdn

        return spg_bpdn(matrix, y, told * np.sqrt(noise * len(y)), iter_lim=1000)[0]

    return solve


def _pylops_omp(matrix: Array, y: Array, noise: float) -> Array:
    from pylops import MatrixMult
    from pylops.optimization.sparsity import omp

    return omp(MatrixMult(matrix), y, niter_outer=min(matrix.shape), niter_inner=20, sigma=np.sqrt(noise * len(y)))[0]


def _pylops_fista(matrix: Array, y: Array, noise: float) -> Array:
    from pylops import MatrixMult
    from pylops.optimization.sparsity import fista

    weight = 2 * np.sqrt(noise * len(y) * np.log(matrix.shape[1]) * np.mean(matrix**2))
    return fista(MatrixMult(matrix), y, niter=500, eps=weight, tol=1e-6, alpha=np.linalg.norm(matrix, 2) ** -2)[0]


BLIND_PEERS: dict[str, Peer] = {
    "least squares": lambda matrix, y, _: np.linalg.lstsq(matrix, y)[0],
    "scikit-learn ARD": _scikit_learn("ARDRegression"),
    "scikit-learn Bayesian ridge": _scikit_learn("BayesianRidge"),
    "scikit-learn lasso, CV": _scikit_learn("LassoLarsCV"),
    "scikit-learn OMP, CV": _scikit_learn("OrthogonalMatchingPursuitCV"),
    "spgl1 BP": _spgl1(told=False),
}
TOLD_PEERS: dict[str, Peer] = {
    "scikit-learn OMP": _scikit_learn("OrthogonalMatchingPursuit", told=True),
    "spgl1 BPDN": _spgl1(told=True),
    "PyLops OMP": _pylops_omp,
    "PyLops FISTA": _pylops_fista,
}


def solved(peer: Peer, system: System) -> tuple[Array, float]:
    """The estimate of x and its time. y and A are normalised first, because some solvers have absolute thresholds."""
    level, norm = np.sqrt(np.mean(system.y**2)), np.linalg.norm(system.matrix) / np.sqrt(len(system.x))
    scaled = system.matrix / norm, system.y / level, system.noise_variance / level**2
    with warnings.catch_warnings(action="ignore"):
        start = time.perf_counter()
        return peer(*scaled) * (level / norm), time.perf_counter() - start
