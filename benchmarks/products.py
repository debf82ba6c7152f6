"""The time of products with every operator, and of the most used ones against their FFT or BLAS core."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from scipy import fft
from threadpoolctl import threadpool_limits

import fresnelops.operators as ours
from fresnelops.operators.threads import own_threads, thread_count
from fresnelops.operators.waves import NO_PARAMETERS, path_lengths, phasors

from .catalogue import BS_ANTENNAS, CASES, Case, Link, TooLarge, matrix, stored
from .measure import allocated_bytes, gaussian, in_own_process, number, peak_bytes, seconds, table

SIZES = (64, 1000, 4099, 65_536)
BLOCK = 8
Work = Callable[[], object]


def _operand(operator: ours.Operator, *shape: int) -> Any:
    values = gaussian(*shape, dtype=operator.dtype)
    return values if operator.dtype.kind == "c" else values.real.copy()


def _product_times(operator: ours.Operator) -> list[float]:
    rows, columns = operator.shape
    products = (operator.matvec, (columns,)), (operator.rmatvec, (rows,)), (operator.matmat, (columns, BLOCK))
    return [seconds(partial(product, _operand(operator, *shape))) for product, shape in products]


def _operator_row(case: Case, n: int) -> list[str]:
    link = Link(n)
    operator, dense, composed = case.build(link), None, None
    x = _operand(operator, operator.shape[1])
    with suppress(TooLarge):
        dense = seconds(partial(np.matmul, stored(operator), x))
    with suppress(TooLarge):
        yardstick = case.composed(link) if case.composed else matrix(operator)
        np.testing.assert_allclose(yardstick.matvec(x), operator @ x, atol=1e-6 * np.linalg.norm(x))
        composed = seconds(partial(yardstick.matvec, x))
    times = [*_product_times(operator), *_product_times(case.build(Link(n, np.complex64))), dense, composed]
    unbuilt = Link(n)
    unbuilt.pilots, unbuilt.gains = link.pilots, link.gains  # inputs do not count
    peak = allocated_bytes(lambda: (fresh := case.build(unbuilt)).rmatvec(fresh.matvec(x)))
    return [f"{n:,}", *(number(took, 1e-6) for took in times), number(peak, 1e6)]


def operators() -> str:
    timed = [f"{product}{precision}" for precision in ("", " in complex64") for product in ("A x", "Aᴴ y", "A X")]
    header = ["Operator", "Elements N", *(f"{name}, µs" for name in (*timed, "Dense A x", "PyLops A x"))]
    with threadpool_limits(1):
        rows = ([name, *_operator_row(case, n)] for name, case in CASES.items() for n in SIZES if n <= case.largest)
        return table([*header, "Peak memory, MB"], rows)


def _floors() -> Iterator[tuple[str, str, Work, Work]]:
    def transforms(*shape: int) -> Work:
        return partial(fft.fft, np.zeros(shape, complex), overwrite_x=True)

    for n, batch in (1024, 16), (65_536, 1), (65_536, 16):
        polar, name = Link(n).polar, f"N = {n:,}, {batch} column{'s' * (batch > 1)}"
        yield f"Q X, {name}", "FFTs alone", partial(polar.matmat, gaussian(2 * n, batch)), transforms(2 * batch, n)
        yield f"Qᴴ Y, {name}", "FFTs alone", partial(polar.rmatmat, gaussian(n, batch)), transforms(2 * batch, n)

    small, large = Link(128), Link(4096)
    seen, x = stored(small.gain.a), gaussian(256, BS_ANTENNAS)
    yield "D̃₁ x, N = 128", "The larger BLAS product alone", partial(small.gain.matvec, x.ravel()), lambda: seen @ x
    ffts, h = transforms(2 * BS_ANTENNAS, 4096), gaussian(4096, BS_ANTENNAS)
    product = partial(large.gain.matvec, large.gains)
    yield "D̃₁ x, N = 4,096", "FFTs and BLAS product alone", product, lambda: (ffts(), large.pilots.T @ h)

    link = Link(65_536)
    h, codes = gaussian(link.n), ours.PhaseCodes(link.pilots.real > 0, 2)
    yield (
        "PhaseCodes, 65,536 × 64",
        "BLAS product with the stored matrix",
        lambda: codes.rmatvec(h),
        lambda: h @ link.pilots,
    )
    yield "SubsampledDft, 65,536", "FFT alone", partial(ours.SubsampledDft(link.n, 64).rmatvec, h), transforms(link.n)
    sources = link.waves.wavefronts[:8]
    lengths_of = partial(path_lengths, link.aperture, sources, NO_PARAMETERS)
    lengths = lengths_of()[0]
    yield "path_lengths, 8 × 65,536", "`numpy.sqrt` on as many entries", lengths_of, partial(np.sqrt, abs(lengths))
    yield (
        "phasors, 8 × 65,536",
        "Casting as many entries to complex",
        partial(phasors, lengths, 93.0),
        partial(lengths.astype, complex),
    )


def floors() -> str:
    def rows() -> Iterator[list[str]]:
        for name, floor, *works in _floors():
            took, least = (seconds(work, 0.1) for work in works)
            yield [name, floor, number(took, 1e-6), number(least, 1e-6), f"{took / least:.2f}"]

    with threadpool_limits(1):
        return table(
            ["Operation", "Reference", "Operation, µs", "Reference, µs", "Ratio of the times"], rows(), text_columns=2
        )


def threads() -> str:
    link = Link(65_536)
    operators = {
        "PolarDictionary, 8 rings": Link(link.n, rings=8).polar,
        "PolarDictionary, 8 rings, square aperture": Link(link.n, rings=8).planar,
        "GainOperator": link.gain,
        "WaveDictionary, 64 atoms": link.waves,
        "PhaseCodes": ours.PhaseCodes(link.pilots.real > 0, 2),
    }

    def row(name: str, operator: ours.Operator) -> list[str]:
        x = gaussian(operator.shape[1])
        with threadpool_limits(1):
            alone = seconds(lambda: operator.rmatvec(operator @ x), 0.3)
        with own_threads():
            shared = seconds(lambda: operator.rmatvec(operator @ x), 0.3)
        return [name, number(alone, 1e-3), number(shared, 1e-3), f"{alone / shared:.2f}"]

    header = ["Operator", "1 thread, ms", f"{thread_count()} threads, ms", "Speed-up"]
    return table(header, (row(*item) for item in operators.items()))


def _at_a_million(name: str) -> tuple[float, int]:
    link = Link(1 << 20)
    pilots, at_bs = ours.SubsampledDft(link.n, 256), link.far_field(BS_ANTENNAS)
    operator: ours.Operator
    if name == "GainOperator":
        operator = ours.GainOperator(pilots, link.masked, at_bs)
    elif name == "VisibilityOperator":
        gains = np.zeros((2 * link.n, BS_ANTENNAS), complex)
        gains[link.active] = 1
        operator = ours.VisibilityOperator(pilots, link.polar, at_bs, gains.ravel(), 8)
    else:
        operator = CASES[name].build(link)
    y = gaussian(operator.shape[0])
    return seconds(lambda: operator.matvec(operator.rmatvec(y))), peak_bytes()


def million() -> str:
    def row(name: str) -> list[str]:
        took, peak = in_own_process(_at_a_million, name, limit_s=120) or (None, None)
        return [name, number(took, 1e-3), number(peak, 1e9)]

    names = [
        "PolarDictionary",
        "MaskedDictionary, 9 atoms masked",
        "SubarrayDictionary",
        "GainOperator",
        "VisibilityOperator",
    ]
    return table(["Operator", "Time of A Aᴴ y, ms", "Peak memory, GB"], map(row, names))
