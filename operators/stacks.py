"""The horizontal concatenation of operators."""

from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .algebra import Operator, as_operator
from .arrays import Array, as_indices, energy, like, power
from .posterior import Posterior, in_double_precision, inverse_cholesky


class HStack(Operator):
    """[A₁, A₂, …] for blocks with equal row counts, such as a grid dictionary and a few off-grid atoms.

    A product costs one with each block. `posterior` uses the structure of A₁ if the other blocks have few columns with
    nonzero prior variance.
    """

    def __init__(self, blocks: Iterable[Any]) -> None:
        self.blocks = [as_operator(block) for block in blocks]
        if len({block.shape[0] for block in self.blocks}) != 1:
            raise ValueError(f"a horizontal stack needs blocks with equal row counts, and got {self.blocks}")
        self._edges = np.array([0, *accumulate(block.shape[1] for block in self.blocks)])
        dtype = reduce(np.promote_types, (block.dtype for block in self.blocks))
        super().__init__((self.blocks[0].shape[0], int(self._edges[-1])), dtype)

    def _forward(self, x: Array) -> Array:
        parts = (x[start:stop] for start, stop in pairwise(self._edges))
        return reduce(np.add, (block._forward(part) for block, part in zip(self.blocks, parts, strict=True)))

    def _backward(self, y: Array) -> Array:
        return np.concatenate([block._backward(y) for block in self.blocks])

    def _by_block(self, indices: Array) -> Iterator[tuple[Operator, Array, Array]]:
        """Each block that holds some of `indices`, with their positions in `indices` and their columns in the block."""
        owners = self._edges.searchsorted(indices, side="right")
        reached = sorted(set(owners.tolist()))
        if reached and not 0 < reached[0] <= reached[-1] <= len(self.blocks):
            yield from self._by_block(np.arange(self.shape[1])[indices])  # NumPy wraps or rejects such indices
            return
        for number in reached:
            places = (owners == number).nonzero()[0]
            yield self.blocks[number - 1], places, indices[places] - self._edges[number - 1]

    def columns(self, indices: ArrayLike) -> Array:
        indices = as_indices(indices)
        chosen = np.empty((self.shape[0], len(indices)), self.dtype)
        for block, places, own in self._by_block(indices):
            chosen[:, places] = block.columns(own)
        return chosen

    def _column_factors(self, indices: Array) -> tuple[Array, Array] | None:
        joined = None
        for block, places, own in self._by_block(indices):
            factors = block._column_factors(own)
            if factors is None or len(places) == len(indices):
                return factors
            joined = joined or [np.empty((len(factor), len(indices)), self.dtype) for factor in factors]
            if len(joined[0]) != len(factors[0]):
                return None
            joined[0][:, places], joined[1][:, places] = factors
        return (joined[0], joined[1]) if joined else None

    def _combination(self, indices: Array, weights: Array) -> Array:
        parts = [block._combination(own, weights[places]) for block, places, own in self._by_block(indices)]
        return reduce(np.add, parts) if parts else np.zeros((self.shape[0], weights.shape[1]), weights.dtype)

    def column_norms(self) -> Array:
        return np.concatenate([block.column_norms() for block in self.blocks])

    def posterior(self, y: Array, prior_variance: Array, noise_variance: float) -> Posterior:
        """If A₁ has many active columns and the rest, B, are few, use Woodbury's identity on C = A₁ Γ₁ A₁ᴴ + σ²I."""
        first, count, sides = self.blocks[0], self._edges[1], y.shape[1]
        others = count + prior_variance[count:].nonzero()[0]
        if 2 * len(others) > self.shape[0] or np.count_nonzero(prior_variance[:count] != 0) <= self.shape[0] // 4:
            return super().posterior(y, prior_variance, noise_variance)
        y, deviation = in_double_precision(y, self), np.sqrt(prior_variance[others], dtype=float)
        data = np.hstack([y, like(self.columns(others), y) * deviation])
        alone = first.posterior(data, prior_variance[:count], noise_variance)
        gram = data.conj().T @ (data - first.matmat(alone.mean)) / noise_variance  # [Y, B]ᴴ C⁻¹ [Y, B]
        whitener = inverse_cholesky(np.eye(len(others)) + gram[sides:, sides:])
        white = whitener @ gram[sides:, :sides]
        own, coupling = whitener.conj().T @ white, alone.mean[:, sides:]

        mean, variance = np.zeros((self.shape[1], sides), y.dtype), np.zeros(self.shape[1])
        mean[:count], mean[others] = alone.mean[:, :sides] - coupling @ own, deviation[:, None] * own
        variance[:count] = alone.variance + power(coupling @ whitener.conj().T).sum(axis=1)
        variance[others] = deviation**2 * power(whitener).sum(axis=0)
        # Every column of the data adds the same normaliser to the evidence under C, and a misfit of its own.
        share, misfits = 1.0 if y.dtype.kind == "c" else 0.5, gram.diagonal().real
        normaliser = (alone.log_evidence + share * misfits.sum()) / len(misfits)
        normaliser += 2 * share * np.log(whitener.diagonal().real).sum()
        log_evidence = sides * normaliser - share * (misfits[:sides].sum() - energy(white))
        return Posterior(mean, variance, float(log_evidence), alone.exact)
