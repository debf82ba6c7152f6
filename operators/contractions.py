"""Compiled inner loops of the masked dictionaries, the Khatri-Rao products and `KroneckerLift`.

A batch of one has a loop of its own, because the compiler vectorises only the innermost one.
"""

import numpy as np

from .arrays import Array
from .jit import kernel


@kernel
def spread(weights: Array, x: Array, out: Array) -> None:
    """out[i, w, b] = weights[i, w] x[i, b]."""
    count, width, batch = out.shape
    rows = out.reshape(count, width * batch)
    for i in range(count):
        if batch == 1:
            value = x[i, 0]
            for w in range(width):
                rows[i, w] = weights[i, w] * value
            continue
        for w in range(width):
            weight = weights[i, w]
            for b in range(batch):
                out[i, w, b] = weight * x[i, b]


@kernel
def contract(weights: Array, values: Array, out: Array) -> None:
    """out[i, b] += Σ_w weights[i, w]* values[i, w, b], the adjoint of `spread`. A single row of weights broadcasts."""
    count, width, batch = values.shape
    rows = values.reshape(count, width * batch)
    for i in range(count):
        own = min(i, len(weights) - 1)
        if batch == 1:
            total = out[i, 0]
            for w in range(width):
                total += np.conj(weights[own, w]) * rows[i, w]
            out[i, 0] = total
            continue
        for w in range(width):
            weight = np.conj(weights[own, w])
            for b in range(batch):
                out[i, b] += weight * values[i, w, b]


@kernel
def contract_lifted(weights: Array, values: Array, out: Array) -> None:
    """out[j, i, b] += Σ_l,k weights[l, k]* values[j, l, i, k, b]."""
    for j in range(len(values)):
        for column in range(len(weights)):
            contract(weights[column : column + 1], values[j, column], out[j])


@kernel
def cut(y: Array, labels: Array, first: int, out: Array) -> None:
    """out[n, labels[n] − first] = y[n] wherever that index is in range. The other entries of `out` are unchanged."""
    for n in range(len(y)):
        if 0 <= labels[n] - first < out.shape[1]:
            for b in range(y.shape[1]):
                out[n, labels[n] - first, b] = y[n, b]
