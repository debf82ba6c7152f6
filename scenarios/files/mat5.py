"""MAT files of versions 5 to 7. SciPy reads the values; this finds their sizes first."""

import struct
import zlib
from collections.abc import Callable
from functools import partial
from io import BytesIO
from math import prod
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from scipy.io import loadmat, whosmat
from scipy.sparse import issparse

from fresnelops.operators.arrays import Array
from fresnelops.operators.budget import STORED_ENTRIES, TILE_ENTRIES, tiles

from .catalogue import Allowance, Catalogue, refusal

_HEADER_BYTES, _HEAD_BYTES = 128, 512
_COMPRESSED, _OPAQUE_CLASS, _COMPLEX_FLAG = 15, 17, 0x800
_STORED_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}


def mat5_catalogue(path: Path, allowance: Allowance) -> Catalogue:
    """The variables of the file. Structs are unpacked at once, since only that shows their fields."""
    found: Catalogue = {}
    with path.open("rb") as stream:
        header, position, end = stream.read(_HEADER_BYTES), _HEADER_BYTES, path.stat().st_size
        order = "<" if header.endswith(b"IM") else ">"
        while position < end:
            start, (read, position) = position, _element(stream, position, order)
            if position > end:
                raise EOFError("it ends inside a variable")
            head = read(_HEAD_BYTES)
            declared, flags = struct.unpack_from(f"{order}4xI8xI", head)
            if flags & 0xFF == _OPAQUE_CLASS:  # whosmat fails on these, which have a name and no shape
                name = _subelement(BytesIO(head[24:]).read, order).decode("latin-1")
                found[name] = refusal(name, 'a MATLAB object, such as a "string"')
                continue
            name, shape, kind = whosmat(BytesIO(header + head[: declared + 8]))[0]
            size_bytes = max(declared, prod(shape) * (8 if kind in ("sparse", "struct") else 1))
            load = partial(_load, path, name, size_bytes, allowance)
            if kind == "struct" and prod(shape) == 1:
                found |= _fields(name, load(), allowance)
            elif kind in ("struct", "cell", "object", "function"):
                found[name] = refusal(name, f"a {kind} array")
            elif flags & _COMPLEX_FLAG and kind in ("single", "double") and prod(shape) > TILE_ENTRIES:
                dtype = np.dtype("F" if kind == "single" else "D")
                found[name] = partial(_load_complex, path, start, order, name, shape, dtype, allowance)
            elif not name.startswith("__"):
                found[name] = load
    return found


def _element(stream: BinaryIO, position: int, order: str) -> tuple[Callable[[int], bytes], int]:
    """A reader of the unpacked variable at `position`, and the position of the next."""
    stream.seek(position)
    kind, size = struct.unpack(f"{order}II", stream.read(8))
    inflater = zlib.decompressobj()

    def inflate(count: int) -> bytes:
        data = bytearray()
        while len(data) < count and not inflater.eof and (packed := inflater.unconsumed_tail or stream.read(1 << 16)):
            data += inflater.decompress(packed, count - len(data))
        return bytes(data)

    if kind != _COMPRESSED:
        stream.seek(position)
    return inflate if kind == _COMPRESSED else stream.read, position + 8 + size


def _subelement(read: Callable[[int], bytes], order: str) -> bytes:
    """The next piece of a variable's header. Up to four bytes are packed into the tag."""
    tag = read(8)
    kind, size = struct.unpack(f"{order}II", tag)
    return tag[4 : 4 + (kind >> 16)] if kind >> 16 else read(min(size + -size % 8, _HEAD_BYTES))[:size]


def _load(path: Path, name: str, size_bytes: int, allowance: Allowance) -> Array:
    allowance.spend(name, size_bytes)
    value = loadmat(path, appendmat=False, variable_names=[name], spmatrix=False)[name]
    return value.toarray() if issparse(value) else value


def _load_complex(
    path: Path, position: int, order: str, name: str, shape: tuple[int, ...], dtype: np.dtype[Any], allowance: Allowance
) -> Array:
    """Large pilots, filled in place: SciPy would hold the two parts and the whole at the same time."""
    allowance.spend(name, prod(shape) * dtype.itemsize)
    values = np.empty(prod(shape), dtype)
    with path.open("rb") as stream:
        read = _element(stream, position, order)[0]
        read(8)
        for _ in ("flags", "shape", "name"):
            _subelement(read, order)
        for part in (values.real, values.imag):
            kind, size = struct.unpack(f"{order}II", read(8))
            stored = np.dtype(order + _STORED_TYPES[kind])
            for tile in tiles(len(values), 1, STORED_ENTRIES):
                part[tile] = np.frombuffer(read((tile.stop - tile.start) * stored.itemsize), stored, len(part[tile]))
            read(-size % 8)
        read(1)  # reaches zlib's checksum
    return values.reshape(shape, order="F")


def _fields(name: str, value: Any, allowance: Allowance) -> Catalogue:
    def unpacked() -> Array:
        if not issparse(value):
            return value
        allowance.spend(name, prod(value.shape) * value.dtype.itemsize)
        return value.toarray()

    if not value.dtype.hasobject:
        return {name: unpacked}
    if type(value) is not np.ndarray or value.dtype.names is None or value.size != 1:
        return {name: refusal(name, "a cell array, struct array or object")}
    found: Catalogue = {}
    for field in value.dtype.names:
        found |= _fields(f"{name}.{field}", value[field].item(), allowance)
    return found
