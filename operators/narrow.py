"""A small matrix times a few columns, without the rearranging of the matrix that costs BLAS up to half of each call.

A real matrix is read as it lies. A complex one is rearranged once, for Gauss's trick: three real products for four.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from .arrays import Array
from .budget import STORED_ENTRIES, TILE_ENTRIES
from .jit import kernel
from .threads import shares, threaded_map

# A block of sums is six rows of two vectors, which with the operands fills the 16 registers of the smallest processor.
_ROWS = 6
_VECTOR_BYTES = 64 if "+avx512f" in get_host_cpu_features() else 32
_DEPTH = 256  # rows of the operand that stay in the cache together
_LEAST_ENTRIES = 1 << 13
_WIDEST = 64  # columns of the operand, beyond which BLAS's rearranging has paid for itself


def _is_narrow(matrix: Array, operand: Array, group: int) -> bool:
    """Whether the operand has few columns, and yet nearly fills its groups of two vectors."""
    batch = operand.shape[1]
    return 0 < batch <= _WIDEST and 3 * (-batch % group) <= batch and operand.dtype == matrix.dtype


def suits_real(matrix: Array, operand: Array) -> bool:
    return (
        matrix.dtype.char in "fd"
        and _LEAST_ENTRIES <= matrix.size <= STORED_ENTRIES
        and _is_narrow(matrix, operand, 2 * _VECTOR_BYTES // matrix.itemsize)
        and len(matrix) >= _ROWS
        and matrix.flags.c_contiguous
    )


def suits_gauss(matrix: Array, operand: Array) -> bool:
    return (
        matrix.dtype.char in "FD"
        and _LEAST_ENTRIES <= matrix.size <= TILE_ENTRIES
        and _is_narrow(matrix, operand, 4 * _VECTOR_BYTES // matrix.itemsize)
    )


def real_product(matrix: Array, x: Array) -> Array:
    """A X."""
    y = np.empty((len(matrix), x.shape[1]), x.dtype)
    _multiply_real(matrix, np.ascontiguousarray(x), y)
    return y


def gauss_panels(matrix: Array, conjugate: bool = False) -> Array:
    """Re A, Im A and their sum in the order that products read them: 3 × blocks of rows × columns × rows of a block."""
    rows, columns = matrix.shape
    panels = np.empty((3, -(-rows // _ROWS), columns, _ROWS), matrix.real.dtype)
    _rearrange(matrix, -1.0 if conjugate else 1.0, panels)
    return panels


def gauss_product(panels: Array, x: Array, rows: int) -> Array:
    """A X from the `gauss_panels` of A, which has this many rows."""
    x, y = np.ascontiguousarray(x), np.empty((rows, x.shape[1]), x.dtype)
    if panels.size < TILE_ENTRIES:
        _multiply_panels(panels, 0, x, y)
        return y

    def fill(blocks: slice) -> None:
        _multiply_panels(panels, blocks.start, x, y[_ROWS * blocks.start : _ROWS * blocks.stop])

    threaded_map(fill, shares(panels.shape[1], _ROWS * len(x), 2))
    return y


@kernel
def _rearrange(matrix: Array, sign: float, panels: Array) -> None:
    for block in range(panels.shape[1]):
        for column in range(panels.shape[2]):
            for row in range(_ROWS):
                entry = matrix[min(block * _ROWS + row, len(matrix) - 1), column]  # spare rows' sums are dropped
                panels[0, block, column, row] = entry.real
                panels[1, block, column, row] = sign * entry.imag
                panels[2, block, column, row] = entry.real + sign * entry.imag


# In both products a last group of columns that is not full reads on into the next row, and its extra sums are dropped.


@kernel
def _multiply_real(matrix: Array, x: Array, out: Array) -> None:
    (rows, columns), batch, group = matrix.shape, x.shape[1], 2 * _VECTOR_BYTES // matrix.itemsize
    operand, values, sums = np.zeros(x.size + group, x.dtype), x.ravel(), np.empty((_ROWS, group), x.dtype)
    for n in range(len(values)):
        operand[n] = values[n]
    for first in range(0, rows, _ROWS):
        top = min(first, rows - _ROWS)
        for left in range(0, batch, group):
            sums.fill(0)
            _add_block(matrix, (top, 0), operand, (left,), sums, (0, 0), columns, (columns, 1, batch, group))
            for row in range(_ROWS):
                for n in range(min(group, batch - left)):
                    out[top + row, left + n] = sums[row, n]


@kernel
def _multiply_panels(panels: Array, first_block: int, x: Array, out: Array) -> None:
    (rows, batch), columns, values = out.shape, len(x), x.ravel()
    blocks, group = -(-rows // _ROWS), 2 * _VECTOR_BYTES // panels.itemsize
    width = -(-batch // group) * group
    parts = np.empty((3, min(columns, _DEPTH) * batch + group), panels.dtype)
    sums = np.zeros((3, blocks * _ROWS, width), panels.dtype)
    for start in range(0, columns, _DEPTH):
        depth = min(_DEPTH, columns - start)
        operand = values[start * batch : (start + depth) * batch]
        for n in range(len(operand)):
            parts[0, n], parts[1, n], parts[2, n] = operand[n].real, operand[n].imag, operand[n].real + operand[n].imag
        for n in range(len(operand), len(operand) + group):
            parts[0, n] = parts[1, n] = parts[2, n] = 0
        for plane in range(3):
            for block in range(blocks):
                for left in range(0, batch, group):
                    panel, target = (plane, first_block + block, start, 0), (plane, block * _ROWS, left)
                    _add_block(panels, panel, parts, (plane, left), sums, target, depth, (1, _ROWS, batch, width))
    for row in range(rows):
        for n in range(batch):
            real, imaginary, both = sums[0, row, n], sums[1, row, n], sums[2, row, n]
            out[row, n] = complex(real - imaginary, both - real - imaginary)


@intrinsic
def _add_block(_: Any, a: Any, in_a: Any, b: Any, in_b: Any, c: Any, in_c: Any, depth: Any, steps: Any) -> Any:
    """C += A B on one block, from an index in each array on. No loop in Python has Numba keep these sums in registers.

    `steps` are in entries: to the next row of A, its next column, the next row of B and the next row of C.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def address(place: int) -> Any:
            kind, index = signature.args[place], cgutils.unpack_tuple(builder, arguments[place + 1])
            array = context.make_array(kind)(context, builder, arguments[place])
            return cgutils.get_item_pointer(context, builder, kind, array, index)

        def ahead(pointer: Any, count: Any, step: Any) -> Any:
            return builder.gep(pointer, [builder.mul(count, step)])

        def two_vectors(pointer: Any) -> list[Any]:
            first = builder.bitcast(pointer, vector.as_pointer())
            return [first, builder.gep(first, [integer(1)])]

        def spread(pointer: Any) -> Any:
            entry = builder.insert_element(vector(None), builder.load(pointer), integer(0))
            return builder.shuffle_vector(entry, entry, ir.VectorType(cgutils.int32_t, vector.count)(None))

        integer = cgutils.intp_t
        vector = ir.VectorType(context.get_value_type(a.dtype), 8 * _VECTOR_BYTES // a.dtype.bitwidth)
        first_a, first_b, first_c = map(address, (0, 2, 4))
        a_row, a_column, b_row, c_row = cgutils.unpack_tuple(builder, arguments[7])
        targets = [half for row in range(_ROWS) for half in two_vectors(ahead(first_c, integer(row), c_row))]
        sums = [cgutils.alloca_once_value(builder, builder.load(target, align=4)) for target in targets]
        with cgutils.for_range(builder, arguments[6]) as loop:
            halves = [builder.load(half, align=4) for half in two_vectors(ahead(first_b, loop.index, b_row))]
            for row in range(_ROWS):
                factor = spread(ahead(ahead(first_a, integer(row), a_row), loop.index, a_column))
                for half, total in zip(halves, sums[2 * row :], strict=False):
                    term = builder.fmul(factor, half, flags=["contract"])
                    builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for target, total in zip(targets, sums, strict=True):
            builder.store(builder.load(total), target, align=4)

    return numba.void(a, in_a, b, in_b, c, in_c, depth, numba.types.UniTuple(numba.intp, 4)), generate
