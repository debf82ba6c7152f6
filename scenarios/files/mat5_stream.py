"""The tagged data elements that make up a MAT file of versions 5 to 7. Every type and length is checked."""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from io import SEEK_CUR
from math import prod
from typing import BinaryIO

import numpy as np

from fresnelops.operators.budget import STORED_ENTRIES

MATRIX, COMPRESSED = 14, 15
CELL, STRUCT, CHAR, SPARSE, SINGLE, OPAQUE = 1, 2, 4, 5, 7, 17
NUMERIC = range(6, 16)
_COMPLEX_FLAG, _LOGICAL_FLAG = 0x800, 0x200
_CHUNK_BYTES = 1 << 16
_LONGEST_HEADER_PART = 1 << 26  # room for the names of a million fields


@dataclass(frozen=True)
class Header:
    """The start of a MATLAB array. `end` is the position in the stream at which the array is declared to end."""

    array_class: int
    shape: tuple[int, ...]
    name: str
    end: int
    is_complex: bool = False
    is_logical: bool = False

    @property
    def size(self) -> int:
        return prod(self.shape)


class Stream:
    """Reads one top-level variable forward from `start`, and decompresses it if it is compressed.

    `order` is "<" or ">", and `position` counts the bytes that have been read, after decompression.
    """

    def __init__(self, file: BinaryIO, order: str, start: int = 0) -> None:
        self.order, self.start, self.position, self._file, self._inflater = order, start, 0, file, None
        file.seek(start)
        kind, self.stored_bytes = struct.unpack(f"{order}II", self.read(8))
        self.position, self._unread_bytes = 0, self.stored_bytes
        if kind == COMPRESSED:
            self._inflater = zlib.decompressobj()
        else:
            file.seek(start)

    @property
    def compressed(self) -> bool:
        return self._inflater is not None

    @property
    def next_start(self) -> int:
        """Where the next variable starts in the file. Without compression, this one must have been read or skipped."""
        return self.start + (8 + self.stored_bytes if self.compressed else self.position)

    def read(self, count: int) -> bytes:
        data = self._inflate(count) if self.compressed else self._file.read(count)
        if len(data) < count:
            raise EOFError("it ends inside a variable")
        self.position += count
        return data

    def skip_to(self, position: int) -> None:
        if position < self.position:
            raise ValueError("a variable is longer than it declares")
        if not self.compressed:
            self._file.seek(position - self.position, SEEK_CUR)
            self.position = position
        while self.position < position:
            self.read(min(position - self.position, _CHUNK_BYTES))

    def verify(self) -> None:
        """Decompress what is left, so that zlib compares its checksum."""
        while self._inflate(_CHUNK_BYTES):
            pass
        if self._inflater and not self._inflater.eof:
            raise EOFError("a compressed variable is incomplete")

    def header(self) -> Header:
        """The header of the array that starts here."""
        kind, size = struct.unpack(f"{self.order}II", self.read(8))
        if kind != MATRIX:
            raise ValueError(f"a variable should start where there {'are other bytes' if kind else 'are zeros'}")
        end = self.position + size
        if not size:  # a field that was never assigned
            return Header(NUMERIC.start, (0, 0), "", end)
        flags = self.integers()[0]
        shape = () if flags & 0xFF == OPAQUE else self.integers()
        if not flags & 0xFF or (flags & 0xFF != OPAQUE and not shape):
            raise ValueError("a variable has no class or no shape")
        name = self.header_part().decode("latin-1")
        return Header(flags & 0xFF, shape, name, end, bool(flags & _COMPLEX_FLAG), bool(flags & _LOGICAL_FLAG))

    def element(self, chunk_bytes: int = 8 * STORED_ENTRIES) -> tuple[int, int, Iterator[bytes]]:
        """The type, the length in bytes and the data of the next element. Read all of its chunks before going on."""
        tag = self.read(8)
        kind, size = struct.unpack(f"{self.order}II", tag)
        if not kind & 0xFFFF:
            raise ValueError("a variable has zeros in place of its data")
        if small := kind >> 16:  # up to four bytes are packed into the tag
            return kind & 0xFFFF, small, iter([tag[4 : 4 + small]])

        def chunks() -> Iterator[bytes]:
            for done in range(0, size, chunk_bytes):
                yield self.read(min(size - done, chunk_bytes))
            self.skip_to(self.position + -size % 8)

        return kind, size, chunks()

    def header_part(self) -> bytes:
        """The data of the next element, which holds names, flags or a shape."""
        _, size, chunks = self.element()
        if size > _LONGEST_HEADER_PART:
            raise ValueError(f"a variable declares a header of {size} bytes")
        return b"".join(chunks)

    def integers(self) -> tuple[int, ...]:
        return tuple(np.frombuffer(self.header_part(), f"{self.order}u4").tolist())

    def _inflate(self, count: int) -> bytes:
        data, inflater = bytearray(), self._inflater
        while inflater and len(data) < count and not inflater.eof:
            if not (packed := inflater.unconsumed_tail):
                packed = self._file.read(min(self._unread_bytes, _CHUNK_BYTES))
                self._unread_bytes -= len(packed)
            data += (more := inflater.decompress(packed, count - len(data)))
            if not (packed or more):
                break
        return bytes(data)
