"""Lists the variables of a MAT file of versions 5 to 7, and the fields of its structs, without decoding their values.

`scipy.io.loadmat` is not used. It decodes a struct as a whole, so one field that it cannot read makes all of them
unreadable, and it ends the process with a segmentation fault on some damaged files.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from fresnelops.operators.arrays import Array

from .catalogue import Allowance, Catalogue, refusal
from .mat5_stream import CELL, CHAR, NUMERIC, SPARSE, STRUCT, Header, Stream
from .mat5_values import read_values

_HEADER_BYTES = 128
_ALWAYS_VERIFIED_BYTES = 1 << 20  # a damaged name must not hide an optional variable, and those are small
_FEWEST_LOST_ENTRIES = 16
_KINDS = {CELL: "a cell array", STRUCT: "a struct array"}


def mat5_catalogue(path: Path, allowance: Allowance) -> Catalogue:
    """The variables of the file. A large compressed array that is not in a struct is not decompressed."""
    found: Catalogue = {}
    start, end = _HEADER_BYTES, path.stat().st_size
    with path.open("rb") as file:
        order = "<" if file.read(_HEADER_BYTES).endswith(b"IM") else ">"
        while start < end:
            stream = Stream(file, order, start)
            header = stream.header()
            arrays = [(header.name, header, stream.position)]
            if not stream.compressed or stream.stored_bytes <= _ALWAYS_VERIFIED_BYTES or _has_fields(header):
                arrays = list(_arrays(stream, header.name, header))
                stream.verify()
            for name, array, position in arrays if header.name else ():  # the data of objects have no name
                if array.array_class in (CHAR, SPARSE, *NUMERIC):
                    found[name] = partial(_load, path, order, start, position, name, array, allowance)
                else:
                    found[name] = refusal(name, _KINDS.get(array.array_class, 'a MATLAB object, such as a "string"'))
            start = stream.next_start
    if start > end:
        raise EOFError("it ends inside a variable")
    return found


def _has_fields(header: Header) -> bool:
    return header.array_class == STRUCT and header.size == 1


def _arrays(stream: Stream, name: str, header: Header) -> Iterator[tuple[str, Header, int]]:
    """The array whose header has just been read, or each field if it is one struct, with where its values start."""
    if _has_fields(header):
        for field in _field_names(stream):
            yield from _arrays(stream, f"{name}.{field}", stream.header())
    else:
        yield name, header, stream.position
        _skip(stream, header)


def _skip(stream: Stream, header: Header) -> None:
    """Go to the end of an array. Octave overstates the length of some short texts, and of all that contains them."""
    if header.array_class in (CELL, STRUCT):
        for _ in range(header.size * (1 if header.array_class == CELL else len(_field_names(stream)))):
            _skip(stream, stream.header())
    elif header.array_class == CHAR and stream.position < header.end:
        for _ in stream.element()[2]:
            pass
    else:
        stream.skip_to(header.end)


def _field_names(stream: Stream) -> list[str]:
    (length,), names = stream.integers(), stream.header_part()
    padded = (names[first : first + length] for first in range(0, len(names), length or 1))
    return [name.partition(b"\0")[0].decode("latin-1") for name in padded]


def _load(path: Path, order: str, start: int, position: int, name: str, header: Header, allowance: Allowance) -> Array:
    with path.open("rb") as file:
        stream = Stream(file, order, start)
        stream.skip_to(position)
        values = read_values(stream, header, partial(allowance.spend, name))
        if name == header.name:  # a struct was verified when its fields were listed
            stream.verify()
    if not stream.compressed and stream.next_start >= path.stat().st_size and _lost_its_end(values):
        raise EOFError(f"it ends in zeros in place of the last imaginary parts of {name}")
    return values


def _lost_its_end(values: Array) -> bool:
    """Whether the last imaginary parts are zeros although earlier ones are not, and their real parts all differ.

    An uncompressed file has no checksum, and imaginary parts come last. Sound data that end in real numbers end in
    padding or in pilots with few levels, and so repeat their values.
    """
    if values.dtype.kind != "c" or not values.flags.f_contiguous:
        return False
    last = values.ravel("F")[-_FEWEST_LOST_ENTRIES:]
    return not last.imag.any() and len(np.unique(last.real)) == _FEWEST_LOST_ENTRIES and bool(values.imag.any())
