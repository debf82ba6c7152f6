"""Reading the variables of a `.npz` or MAT file, whatever its name ends in. Nothing is ever unpickled."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from fresnelops.operators.arrays import Array
from fresnelops.operators.budget import TILE_ENTRIES
from fresnelops.solvers.channel.validation import did_you_mean

from .catalogue import MAX_GIGABYTES, Allowance, Catalogue, RefusedError
from .writing import StrPath

_OTHER_KINDS = {
    b"\x93NUMPY": "is a .npy file, with one unnamed array; use numpy.savez with y=... and the other variables",
    b"\x80": "looks like a pickle, and those are never loaded; use numpy.savez",
    b"# Created by Octave": "is in Octave's text format; use save -v7",
    b"\x89HDF": "is plain HDF5, whose order of axes is unknown; use numpy.savez, or save -v7 in MATLAB or Octave",
}


class VariableFile:
    """The named arrays of one file. At most `max_gigabytes` are loaded, by the sizes that the file declares."""

    def __init__(self, path: StrPath, max_gigabytes: float = MAX_GIGABYTES) -> None:
        self.path = Path(path)
        if not self.path.is_file():
            raise ValueError(
                f"{self.path} {'is not a file' if self.path.exists() else 'does not exist'}; check the path"
            )
        with self.path.open("rb") as stream:
            header = stream.read(128)
        with self._explained():
            self._catalogue = _catalogue(self.path, header, Allowance(max_gigabytes))

    @property
    def names(self) -> list[str]:
        return list(self._catalogue)

    def find(self, name: str, structs: Iterable[str] | None = None) -> str | None:
        """The full name of a variable in any letter case, at the top or in any struct (or only in these `structs`).

        Of several matches the least nested is taken, and then the one in the exact case. A tie raises an error.
        """
        prefixes = None if structs is None else ("", *(f"{struct}." for struct in structs))
        ranks = {
            full: (full.count("."), not full.endswith(name))
            for full in self._catalogue
            if f".{full.lower()}".endswith(f".{name.lower()}") and (prefixes is None or full[: -len(name)] in prefixes)
        }
        best = [full for full, rank in ranks.items() if rank == min(ranks.values())]
        if len(best) > 1:
            raise ValueError(f"{self.path} has {' and '.join(best)}; say which is meant, as in --map {name}={best[0]}")
        return best[0] if best else None

    def require(self, name: str) -> str:
        """Like `find`, but raises an error if the variable is missing."""
        if (full := self.find(name)) is None:
            raise ValueError(f"{self.path} has no variable {name!r}; {did_you_mean(name, self.names)}")
        return full

    def load(self, full_name: str) -> Array:
        with self._explained():
            values = self._catalogue[full_name]()
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        # One layout makes every format give the same digits. A large array is not worth a second copy.
        return np.asarray(values, order="C" if values.size <= TILE_ENTRIES else None)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except RefusedError as error:
            raise ValueError(f"{self.path}: {error}") from None
        except MemoryError:
            raise
        except Exception as error:  # the readers of three formats fail in dozens of ways
            raise ValueError(f"{self.path} is damaged or truncated ({error}); save or copy it again") from error


def _catalogue(path: Path, header: bytes, allowance: Allowance) -> Catalogue:
    if header.startswith(b"PK"):
        with ZipFile(path) as archive:
            members = [member for member in archive.namelist() if member.endswith(".npy")]
            for member in archive.namelist():
                archive.open(member).close()  # compares the name's two copies, so that damage cannot hide a variable
        if not members:
            raise RefusedError("it is a zip file with no arrays in it; give a .npz or .mat file")
        return {member.removesuffix(".npy"): partial(_load_npy, path, member, allowance) for member in members}
    if header[124:] == b"\0\2IM":
        from .mat73 import mat73_catalogue

        return mat73_catalogue(path, allowance)
    if header.startswith(b"MATLAB") or header[126:] in (b"IM", b"MI"):
        from .mat5 import mat5_catalogue

        if len(header) < 128:
            raise EOFError("it ends inside its header")
        return mat5_catalogue(path, allowance)
    if len(header) > 8 and not any(header[8:]):
        raise EOFError("its header is zeros")
    kinds = [kind for magic, kind in _OTHER_KINDS.items() if header.startswith(magic)]
    foreign = "is neither a .npz nor a MAT file of version 5 or later; use numpy.savez or save -v7"
    unknown = foreign if header else "is empty; save it again"
    raise RefusedError(f"it {kinds[0] if kinds else unknown}")


def _load_npy(path: Path, member: str, allowance: Allowance) -> Array:
    name = member.removesuffix(".npy")
    with ZipFile(path) as archive, archive.open(member) as stream:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
        if dtype.hasobject:
            raise RefusedError(
                f"{name} is a pickled object (a dict, None or ragged list), and those are never loaded; "
                "save plain arrays, as in numpy.savez(file, **variables)"
            )
        allowance.spend(name, prod(shape) * dtype.itemsize)
        stream.seek(0)
        values = npy.read_array(stream, allow_pickle=False)
        if stream.read(1):  # the checksum is compared only at the end
            raise ValueError(f"{name} is longer than it declares")
        return values
