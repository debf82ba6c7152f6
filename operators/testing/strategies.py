"""Hypothesis strategies for shapes, values, masks, apertures, dictionaries and expressions of operators.

Each shrinks towards the smallest case, so a broken identity is reported on a matrix that can be read.
"""

from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st
from numpy.typing import DTypeLike
from scipy.linalg import block_diag, khatri_rao

from ..algebra import Dense, Operator
from ..aperture import Aperture
from ..arrays import Array
from ..dictionaries import FarFieldDictionary, PolarDictionary, WaveDictionary
from ..elementary import BlockDiagonal, Diagonal, ReplacedColumns, SelectedColumns
from ..products import ColumnKhatriRao, Kronecker, RowKhatriRao
from ..waves import point_sources

Shape = int | tuple[int, ...]


class Expression(NamedTuple):
    """An operator, the matrix that NumPy builds by the same steps, and a bound on the terms summed in any entry."""

    operator: Operator
    matrix: Array
    magnitude: float


def sizes(largest: int = 6, smallest: int = 1) -> st.SearchStrategy[int]:
    """Numbers of rows or columns, from `smallest` to `largest`."""
    return st.integers(smallest, largest)


def _generators() -> st.SearchStrategy[np.random.Generator]:
    return st.integers(0, 2**32 - 1).map(np.random.default_rng)


def arrays(shape: Shape, dtype: DTypeLike = np.complex128) -> st.SearchStrategy[Array]:
    """Real or complex arrays: small whole numbers with many ties and zeros, or Gaussian entries with neither."""
    parts = (2, *np.atleast_1d(shape).tolist())
    whole = numpy_st.arrays(np.int8, parts, elements=st.integers(-3, 3))
    gaussian = _generators().map(lambda rng: rng.standard_normal(parts))
    imaginary_unit = 1j if np.dtype(dtype).kind == "c" else 0
    return st.one_of(whole, gaussian, gaussian).map(lambda part: (part[0] + imaginary_unit * part[1]).astype(dtype))


def masks(shape: Shape) -> st.SearchStrategy[Array]:
    """Boolean arrays: nearly empty, nearly full, or random."""
    return numpy_st.arrays(bool, shape) | _generators().map(lambda rng: rng.random(shape) < 0.5)


def phases(shape: Shape) -> st.SearchStrategy[Array]:
    """Complex arrays of modulus one, such as RIS phases."""
    return arrays(shape, float).map(lambda angles: np.exp(0.5j * np.pi * angles))


@st.composite
def apertures(draw: st.DrawFn, largest_side: int = 9, *, planar: bool | None = None) -> Aperture:
    """Lines and planes from 3 to 300 GHz, at half a wavelength or at another spacing."""
    planar = draw(st.booleans()) if planar is None else planar
    shape = (draw(sizes(largest_side, 2)), draw(sizes(largest_side, 2))) if planar else (1, draw(sizes(largest_side)))
    standard = Aperture(shape, draw(st.sampled_from([28e9, 3e9, 300e9])))
    return Aperture(shape, standard.carrier_hz, standard.wavelength_m / 2 * draw(st.sampled_from([1, 0.5, 1.3])))


@st.composite
def layouts(draw: st.DrawFn, most_elements: int = 12) -> Aperture:
    """Lines, planes and curved surfaces with their elements in any order: on a lattice with gaps, or on none."""
    rng, carrier_hz, axes = draw(_generators()), draw(st.sampled_from([28e9, 3e9])), draw(st.integers(1, 3))
    count = draw(sizes(most_elements, 2))
    side = int(np.ceil((2 * count) ** (1 / axes)))
    places = np.transpose(np.unravel_index(rng.choice(side**axes, count, replace=False), (side,) * axes)) + 0.0
    places[0, 0] = -1  # so that they never differ in depth alone
    places += draw(st.sampled_from([0, 0.4])) * rng.random(places.shape)
    pitches_m = Aperture(1, carrier_hz).wavelength_m * np.array([0.5, 0.62, 0.3])[:axes]
    return Aperture.from_positions(places * pitches_m, carrier_hz, reach=draw(st.sampled_from([1, 2])))


@st.composite
def sources(draw: st.DrawFn, aperture: Aperture, count: int) -> Array:
    """The wavefronts (count × 5) of point sources from two to two thousand diameters away."""
    rng = draw(_generators())
    angle, vertical = rng.uniform(-0.7, 0.7, (2, count)) * [[1 if aperture.planar else 1.4], [aperture.planar]]
    return point_sources(aperture, angle, 2 * aperture.diameter_m * 1000 ** rng.random(count), vertical)


@st.composite
def dictionaries(draw: st.DrawFn, aperture: Aperture, dtype: DTypeLike = np.complex128) -> Operator:
    """Far-field, polar and spherical dictionaries, at the carrier or at another frequency."""
    kind = draw(st.sampled_from(["far-field", "polar", "exact polar", "spherical"]))
    frequency_hz = aperture.carrier_hz * draw(st.sampled_from([1, 1, 0.93, 1.05]))
    count = draw(sizes(3))
    if kind == "spherical":
        return WaveDictionary(aperture, draw(sources(aperture, count)), frequency_hz=frequency_hz, dtype=dtype)
    options: dict[str, Any] = {"oversampling": draw(sizes(2)), "dtype": dtype}
    if kind == "far-field":
        return FarFieldDictionary(aperture, **options).at_frequency(frequency_hz)
    rings = count if kind == "polar" else draw(sources(aperture, count))
    return PolarDictionary(aperture, rings=rings, **options).at_frequency(frequency_hz)


@st.composite
def _leaves(draw: st.DrawFn, rows: int, columns: int, precision: str) -> Expression:
    real, complex_ = np.dtype(precision), np.promote_types(precision, np.complex64)
    dtype = draw(st.sampled_from([complex_, real]))
    kinds = ["matrix"] + ["diagonal"] * (rows == columns) + ["far-field", "polar"] * (columns % rows == 0)
    operator: Operator
    match draw(st.sampled_from(kinds)):
        case "matrix":
            operator = Dense(draw(arrays((rows, columns), dtype)))
        case "diagonal":
            operator = Diagonal(draw(arrays(rows, dtype)))
        case "far-field":
            operator = FarFieldDictionary(rows, oversampling=columns // rows, dtype=complex_)
        case _:
            operator = PolarDictionary(rows, carrier_hz=28e9, rings=columns // rows, dtype=complex_)
    matrix = operator.columns(np.arange(columns)).astype(complex)
    return Expression(operator, matrix, float(abs(matrix).max()))


def _factors(count: int) -> st.SearchStrategy[tuple[int, int]]:
    return st.sampled_from([(factor, count // factor) for factor in range(1, count + 1) if count % factor == 0])


@st.composite
def expressions(
    draw: st.DrawFn, shape: tuple[int, int] | None = None, depth: int = 3, *, single: bool = False
) -> Expression:
    """Random trees of sums, products, scalings, adjoints, blocks, Kronecker and Khatri-Rao products.

    Terms may cancel, so give `check_operator` an `atol` in proportion to the expression's `magnitude`.
    """
    rows, columns = shape or (draw(sizes(8)), draw(sizes(8)))
    steps = ["leaf", "+", "-", "@", "scale", "H", "T", "conj", "kron", "•", "∗", "select", "replace"]
    step = draw(st.sampled_from(steps + ["blocks"] * (min(rows, columns) > 1))) if depth else "leaf"

    def part(rows: int, columns: int) -> Expression:
        return draw(expressions((rows, columns), depth - 1, single=single))

    if step == "leaf":
        return draw(_leaves(rows, columns, "f" if single else "d"))
    if step in ("H", "T"):
        a, matrix, bound = part(columns, rows)
        return Expression(a.H, matrix.conj().T, bound) if step == "H" else Expression(a.T, matrix.T, bound)
    if step in ("scale", "conj"):
        a, matrix, bound = part(rows, columns)
        if step == "conj":
            return Expression(a.conj(), matrix.conj(), bound)
        factor = draw(st.sampled_from([2, -0.5, 1j, 0.6 - 3j, 0]))
        return Expression(a * factor, factor * matrix, abs(factor) * bound)
    if step == "select":
        a, matrix, bound = part(rows, draw(sizes(8)))
        chosen = draw(st.lists(sizes(a.shape[1] - 1, 0), min_size=columns, max_size=columns))
        return Expression(SelectedColumns(a, chosen), matrix[:, chosen], bound)

    (high, low), (left, right), inner = draw(_factors(rows)), draw(_factors(columns)), draw(sizes(8))
    top, first = draw(sizes(max(rows - 1, 1))), draw(sizes(max(columns - 1, 1)))
    shapes = {
        "@": [(rows, inner), (inner, columns)],
        "kron": [(high, left), (low, right)],
        "•": [(high, columns), (low, columns)],
        "∗": [(rows, left), (rows, right)],
        "blocks": [(top, first), (rows - top, columns - first)],
        "replace": [(rows, columns), (rows, first)],
    }
    (a, of_a, a_bound), (b, of_b, b_bound) = (part(*each) for each in shapes.get(step, [(rows, columns)] * 2))
    match step:
        case "+":
            return Expression(a + b, of_a + of_b, a_bound + b_bound)
        case "-":
            return Expression(a - b, of_a - of_b, a_bound + b_bound)
        case "@":
            return Expression(a @ b, of_a @ of_b, inner * a_bound * b_bound)
        case "kron":
            return Expression(Kronecker(a, b), np.kron(of_a, of_b), a_bound * b_bound)
        case "•":
            return Expression(ColumnKhatriRao(a, b), khatri_rao(of_a, of_b), a_bound * b_bound)
        case "∗":
            return Expression(RowKhatriRao(a, b), khatri_rao(of_a.T, of_b.T).T, a_bound * b_bound)
        case "blocks":
            return Expression(BlockDiagonal([a, b]), block_diag(of_a, of_b), max(a_bound, b_bound))
    chosen, matrix = draw(st.permutations(range(columns)))[:first], of_a.copy()
    matrix[:, chosen] = of_b
    return Expression(ReplacedColumns(a, chosen, b), matrix, max(a_bound, b_bound))
