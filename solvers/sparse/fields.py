"""The Gaussian posterior of X in Y = (a ⊗ B) X + noise, for `DiffuseSBL`.

Each column of the mixing matrix a has its own rows of X, with their own prior. B times those rows is called a field.
The fields are solved for one at a time with the others fixed, so that only covariances of B's size are factorised. An
operator that is not a Kronecker product is the case a = 1.
"""

from math import sqrt

import numpy as np

from fresnelops.operators import Operator
from fresnelops.operators.arrays import Array, energy, power
from fresnelops.operators.posterior import random_signs

from .strong_columns import Columns, StrongColumns

_MOST_SWEEPS, _SWEEP_NATS = 10, 2.0  # passes over the fields; they stop below this squared change, in noise variances
# Conjugate-gradient steps; they stop below this squared residual per degree of freedom, in noise variances.
_MOST_STEPS, _STEP_NATS = 30, 0.01
# The threshold of `StrongColumns` for one field, and for several, where factorising dominates the time.
_STRONG = (0.3, 0.8)
_RIDGE = 0.02


class Fields:
    """The data `y` (rows of a × rows of B × right-hand sides), and the present `values` of the fields."""

    def __init__(self, mixing: Array, columns: Columns, y: Array) -> None:
        self.mixing, self.columns, self.y, self.operator = mixing, columns, y, columns.operator
        self.gram = mixing.conj().T @ mixing
        self.gains = self.gram.diagonal().real + 1e-300
        self.overlaps = self.gram / self.gains[:, None]
        self.values = np.zeros((len(self.gains), *y.shape[1:]), y.dtype)

    def if_white(self) -> tuple[float, Array]:
        """The noise variance (infinite unless a is tall) and each field's energy, by ridge regression on a."""
        rows, count = self.mixing.shape
        values = np.linalg.solve(self.overlaps + _RIDGE * np.eye(count), self.separated(self.y).reshape(count, -1))
        noise = energy(self.left(self.y, values)) / (self.y[0].size * (rows - count)) if rows > count else np.inf
        return noise, power(values).sum(axis=1) / self.y.shape[2]

    def of(self, x: Array) -> Array:
        """The fields of X, in the shape of `values`."""
        return times_each(self.operator, x.reshape(len(self.gains), -1, x.shape[-1])).astype(self.y.dtype, "C")

    def separated(self, y: Array) -> Array:
        """The least-squares coefficient of y on each column of a, taken alone."""
        return ((self.mixing.conj() / self.gains).T @ y.reshape(len(y), -1)).reshape(-1, *y.shape[1:])

    def left(self, y: Array, values: Array) -> Array:
        return y - (self.mixing @ values.reshape(len(values), -1)).reshape(y.shape)


class FieldPosterior:
    """The posterior for a `prior` (fields × columns of B) and noise variance. It sets `fields.values` to its mean.

    Attributes:
        weighted: C⁻¹ times the data of each field, for its covariance C = B Γ Bᴴ + σ²I/‖a‖².
        expected: bᴴC⁻¹b of each field and column.
        fitted: The degrees of freedom of each right-hand side.
        left: The residual's energy.
        occam: The complexity penalty (log-likelihood of the mean minus log evidence), as for complex data.
    """

    def __init__(self, fields: Fields, prior: Array, noise: float) -> None:
        self.fields, self.prior, self.noise, self._noises = fields, prior, noise, noise / fields.gains
        each = zip(prior, self._noises, strict=True)
        self._covariances = [
            StrongColumns(fields.columns, *pair, _STRONG[len(prior) > 1], fields.y.dtype) for pair in each
        ]
        self.expected = np.array([covariance.expected for covariance in self._covariances])

        # Treating fields as independent overcounts ln det C if their columns of a are correlated. This correction is
        # exact for white fields.
        _, rows, sides = fields.y.shape
        shares = np.array([covariance.fitted / rows for covariance in self._covariances]).clip(0, 1 - 1e-9)
        roots = np.sqrt(shares / (1 - shares) / fields.gains)
        joint = np.linalg.eigvalsh(fields.gram * np.outer(roots, roots)).clip(0)
        log_determinant = sum(covariance.log_determinant for covariance in self._covariances)
        log_determinant += rows * (np.log1p(joint).sum() + np.log1p(-shares).sum())
        self.fitted = rows * float(np.sum(joint / (1 + joint)))

        self.weighted = self._sweep(fields.y, fields.values)
        self.left = energy(fields.left(fields.y, fields.values))
        self.occam = float(np.vdot(self.weighted, fields.values).real + sides * log_determinant)

    def matches(self, exactly: bool) -> Array:
        """BᴴC⁻¹ times the data of each field. Unless `exactly` is set, weak columns are treated as white noise."""
        weighted = self._refined(self.weighted, self.fields.values) if exactly else self.weighted
        return times_each(self.fields.operator.H, weighted)

    def simulated_errors(self, count: int) -> Array:
        """The errors of the posterior mean in `count` problems drawn from the prior, as columns × count."""
        fields, rng = self.fields, np.random.default_rng(0)
        x = np.sqrt(self.prior)[..., None] * random_signs(rng, (*self.prior.shape, count), fields.y)
        noise, values = sqrt(self.noise) * random_signs(rng, (*fields.y.shape[:2], count), fields.y), fields.of(x)
        weighted = self._refined(self._sweep(-fields.left(noise, values), values), values)
        return (x - self.prior[..., None] * times_each(fields.operator.H, weighted)).reshape(-1, count)

    def _sweep(self, y: Array, values: Array) -> Array:
        """Move the fields' values to their posterior mean in place, and return C⁻¹ times the data of each."""
        fields, weighted, flat = self.fields, np.empty_like(values), values.reshape(len(values), -1)
        separated, order = fields.separated(y), np.argsort(-self.prior.sum(axis=1)).tolist()
        for _ in range(_MOST_SWEEPS if len(values) > 1 else 1):
            before = values.copy()
            for i in order:
                alone = separated[i] + values[i] - (fields.overlaps[i] @ flat).reshape(y.shape[1:])
                weighted[i] = self._covariances[i].solve(alone)
                values[i] = alone - self._noises[i] * weighted[i]
            if power(values - before).sum(axis=(1, 2)) @ (1 / self._noises) < _SWEEP_NATS * y.shape[2]:
                break
        return weighted

    def _refined(self, weighted: Array, values: Array) -> Array:
        """Conjugate gradients on each field's true covariance, with the factorised one as their preconditioner."""
        operator, noises = self.fields.operator, self._noises[:, None, None]

        def covariance(blocks: Array) -> Array:
            return times_each(operator, self.prior[..., None] * times_each(operator.H, blocks)) + noises * blocks

        def dot(a: Array, b: Array) -> Array:
            return np.vecdot(a.mT, b.mT).real[:, None] + 1e-300

        left, direction, last = values + noises * weighted - covariance(weighted), 0 * weighted, np.ones(1)
        for _ in range(_MOST_STEPS):
            if (power(left) / noises).sum() < _STEP_NATS * self.fitted * left.shape[2]:
                break
            solved = np.array([each.solve(own) for each, own in zip(self._covariances, left, strict=True)], left.dtype)
            direction, last = solved + dot(left, solved) / last * direction, dot(left, solved)
            length = last / dot(direction, image := covariance(direction))
            weighted, left = weighted + length * direction, left - length * image
        return weighted


def times_each(operator: Operator, blocks: Array) -> Array:
    """The operator times each of these matrices, in its own precision."""
    flat = blocks.transpose(1, 0, 2).reshape(blocks.shape[1], -1)
    flat = flat.astype("F" if flat.dtype.kind == "c" else "f") if operator.dtype.char in "fF" else flat
    return operator.matmat(flat).reshape(-1, len(blocks), blocks.shape[2]).transpose(1, 0, 2)
