"""Decodes one numeric, sparse or character array of a MAT file of versions 5 to 7."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fresnelops.operators.arrays import Array

from .mat5_stream import CHAR, SINGLE, SPARSE, Header, Stream

_NUMBER_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_ENCODINGS = {1: "latin-1", 2: "latin-1", 4: "utf-16", 16: "utf-8", 17: "utf-16", 18: "utf-32"}
_INT32 = 5

Spend = Callable[[float], None]
_Element = tuple[int, int, Iterator[bytes]]


def read_values(stream: Stream, header: Header, spend: Spend) -> Array:
    """The array whose header has just been read. `spend` gets the bytes of each allocation first, and may refuse."""
    if not header.size:
        return np.zeros(header.shape)
    first = stream.element()
    if header.array_class == CHAR:
        return _text(stream, first, spend)
    # Octave gives a sparse logical the class of a full one. Only its row indices, which are int32, tell it apart.
    if header.array_class == SPARSE or (header.is_logical and first[0] == _INT32):
        return _sparse(stream, header, first, spend)
    return _numbers(stream, header, first, header.size, spend).reshape(header.shape, order="F")


def _text(stream: Stream, element: _Element, spend: Spend) -> Array:
    kind, size, chunks = element
    if kind not in _ENCODINGS:
        raise ValueError(f"text has the unknown type {kind}")
    spend(4 * size)
    byte_order = ("le" if stream.order == "<" else "be") * _ENCODINGS[kind].endswith(("16", "32"))
    return np.array(b"".join(chunks).decode(f"{_ENCODINGS[kind]}-{byte_order}".rstrip("-"), "replace"))


def _sparse(stream: Stream, header: Header, first: _Element, spend: Spend) -> Array:
    """A matrix in compressed sparse columns, as a full one."""
    rows = _vector(stream, first, spend)
    starts = _vector(stream, stream.element(), spend).astype(int)
    counts = np.diff(starts)
    if len(counts) != header.shape[1] or starts[0] or (counts < 0).any() or starts[-1] > len(rows):
        raise ValueError("a sparse matrix has invalid column indices")
    rows = rows[: starts[-1]].astype(np.uint32)
    values = np.ones(len(rows), np.uint8)  # MATLAB states the wrong type for the values of a logical
    if not header.is_logical:
        values = _numbers(stream, header, stream.element(), None, spend)[: len(rows)]
    spend(header.size * values.itemsize)
    full = np.zeros(header.shape, values.dtype)
    full[rows, np.repeat(np.arange(len(counts)), counts)] = values
    return full


def _numbers(stream: Stream, header: Header, first: _Element, count: int | None, spend: Spend) -> Array:
    """A real part and any imaginary part, filled in place so that large pilots are held in memory once."""
    stored = _stored_type(stream, first)
    if count is not None and first[1] != count * stored.itemsize:
        raise ValueError(f"a variable of {count} numbers holds {first[1] // stored.itemsize}")
    if not header.is_complex:
        return _vector(stream, first, spend)
    dtype = np.dtype(np.complex64 if header.array_class == SINGLE else np.complex128)
    spend(first[1] // stored.itemsize * dtype.itemsize)
    values = np.empty(first[1] // stored.itemsize, dtype)
    _fill(values.real, stream, first)
    _fill(values.imag, stream, stream.element())
    return values


def _vector(stream: Stream, element: _Element, spend: Spend) -> Array:
    """In the stored type, which may be narrower than the class: MATLAB stores whole doubles as small integers."""
    stored = _stored_type(stream, element)
    spend(element[1])
    values = np.empty(element[1] // stored.itemsize, stored.newbyteorder("="))
    _fill(values, stream, element)
    return values


def _fill(values: Array, stream: Stream, element: _Element) -> None:
    stored, done = _stored_type(stream, element), 0
    for chunk in element[2]:
        numbers = np.frombuffer(chunk, stored)
        values[done : done + len(numbers)] = numbers
        done += len(numbers)
    if done != len(values):
        raise ValueError(f"a variable of {len(values)} numbers holds {done}")


def _stored_type(stream: Stream, element: _Element) -> np.dtype[Any]:
    if element[0] not in _NUMBER_TYPES:
        raise ValueError(f"numbers have the unknown type {element[0]}")
    return np.dtype(stream.order + _NUMBER_TYPES[element[0]])
