"""A stored complex matrix times a few columns, by Gauss's trick: three real products where BLAS takes four.

BLAS also rearranges the matrix on every call, which with few columns costs a third of the time. Here that is done once.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from .arrays import Array
from .budget import TILE_ENTRIES
from .jit import kernel
from .threads import shares, threaded_map

# A block of sums is six rows of two vectors, which with the operands fills the 16 registers of the smallest processor.
_ROWS = 6
_VECTOR_BYTES = 64 if "+avx512f" in get_host_cpu_features() else 32
_DEPTH = 256  # rows of the operand that stay in the cache together
_WIDEST = 64  # columns of the operand, beyond which BLAS's rearranging has paid for itself


def suits_gauss(matrix: Array, operand: Array) -> bool:
    """Whether the product is large enough to repay splitting the operand, and its columns fill the vectors."""
    batch = operand.shape[1]
    return (
        1 << 13 <= matrix.size <= TILE_ENTRIES
        and 8 <= batch <= _WIDEST
        and operand.dtype == matrix.dtype
        and matrix.dtype.kind == "c"
        and 3 * (-batch % (4 * _VECTOR_BYTES // matrix.itemsize)) <= batch
    )


def gauss_panels(matrix: Array) -> Array:
    """Re A, Im A and their sum in the order that products read them: 3 × blocks of rows × columns × rows of a block."""
    rows, columns = matrix.shape
    blocks = np.zeros((-(-rows // _ROWS), _ROWS, columns), matrix.dtype)
    blocks.reshape(-1, columns)[:rows] = matrix
    panels = np.empty((3, len(blocks), columns, _ROWS), matrix.real.dtype)
    panels[0], panels[1] = blocks.real.swapaxes(1, 2), blocks.imag.swapaxes(1, 2)
    np.add(panels[0], panels[1], out=panels[2])
    return panels


def gauss_product(panels: Array, x: Array, rows: int) -> Array:
    """A X from the `gauss_panels` of A, which has this many rows."""
    x, y = np.ascontiguousarray(x), np.empty((rows, x.shape[1]), x.dtype)
    if panels.size < TILE_ENTRIES:
        _multiply(panels, 0, x, y)
    else:

        def fill(blocks: slice) -> None:
            _multiply(panels, blocks.start, x, y[_ROWS * blocks.start : _ROWS * blocks.stop])

        threaded_map(fill, shares(panels.shape[1], _ROWS * len(x), 2))
    return y


@kernel
def _multiply(panels: Array, first_block: int, x: Array, out: Array) -> None:
    (rows, batch), columns, values = out.shape, len(x), x.ravel()
    blocks, group = -(-rows // _ROWS), 2 * _VECTOR_BYTES // panels.itemsize
    width = -(-batch // group) * group
    # A last group that is not full reads on into the next row, and its extra sums are dropped.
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
                    a, c = (plane, first_block + block, start, 0), (plane, block * _ROWS, left)
                    _add_block(panels, a, parts, (plane, left), sums, c, depth, batch, width)
    for row in range(rows):
        for n in range(batch):
            real, imaginary, both = sums[0, row, n], sums[1, row, n], sums[2, row, n]
            out[row, n] = complex(real - imaginary, both - real - imaginary)


@intrinsic
def _add_block(
    _: Any, a: Any, at_a: Any, b: Any, at_b: Any, c: Any, at_c: Any, depth: Any, b_step: Any, c_step: Any
) -> Any:
    """C += A B on one block, from each array's index on. No loop in Python makes Numba keep the sums in registers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def address(place: int) -> Any:
            kind, index = signature.args[place], cgutils.unpack_tuple(builder, arguments[place + 1])
            array = context.make_array(kind)(context, builder, arguments[place])
            return cgutils.get_item_pointer(context, builder, kind, array, index)

        panel, operand, block = address(0), address(2), address(4)
        count, operand_step, block_step = arguments[6:]
        whole, lanes = count.type, 8 * _VECTOR_BYTES // a.dtype.bitwidth
        vector = ir.VectorType(context.get_value_type(a.dtype), lanes)

        def two_vectors(first: Any, row: Any, step: Any) -> list[Any]:
            start = builder.bitcast(builder.gep(first, [builder.mul(row, step)]), vector.as_pointer())
            return [start, builder.gep(start, [whole(1)])]

        targets = [half for row in range(_ROWS) for half in two_vectors(block, whole(row), block_step)]
        sums = [cgutils.alloca_once_value(builder, builder.load(target, align=4)) for target in targets]
        with cgutils.for_range(builder, count) as loop:
            halves = [builder.load(half, align=4) for half in two_vectors(operand, loop.index, operand_step)]
            column = builder.gep(panel, [builder.mul(loop.index, whole(_ROWS))])
            for row in range(_ROWS):
                entry = builder.insert_element(vector(None), builder.load(builder.gep(column, [whole(row)])), whole(0))
                spread = builder.shuffle_vector(entry, entry, ir.VectorType(ir.IntType(32), lanes)(None))
                for half, total in zip(halves, sums[2 * row :], strict=False):
                    term = builder.fmul(spread, half, flags=["contract"])
                    builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for target, total in zip(targets, sums, strict=True):
            builder.store(builder.load(total), target, align=4)

    return numba.void(a, at_a, b, at_b, c, at_c, depth, b_step, c_step), generate
