"""Checks that the sizes of a measurement's fields agree with each other."""

from math import prod

from .layouts import check_layout
from .measured import Measured
from .values import dimensions


def check_sizes(measurement: Measured) -> None:
    """Raise a `ValueError` if the sizes of two fields disagree."""
    _check_band(measurement)
    _check_pilot_count(measurement)
    elements, name = measurement.pilots.shape[0], measurement.pilots_name
    name = "y, without a combiner" if getattr(measurement, name) is None else name
    for prefix, field, count, counted in (
        ("", "array_shape", elements, f"rows of {name}"),
        ("bs_", "bs_shape", len(measurement.y), "rows of y"),
    ):
        check_layout(measurement, prefix, field, count, counted)
        if (shape := getattr(measurement, field, None)) and prod(shape) != count:
            raise ValueError(
                f"{field} is {dimensions(shape)}, which makes {prod(shape)} elements, and there are {count} {counted}; "
                "give the (rows, columns) of that array"
            )
    try:
        measurement.subarray_labels  # noqa: B018
    except ValueError as error:
        raise ValueError(f"subarrays is too large: {error}; give fewer, or leave it out") from None
    if (chains := getattr(measurement, "rf_chains", None)) is not None:
        if chains > min(measurement.pilots.shape):
            raise ValueError(
                f"rf_chains is {chains}, more than a {dimensions(measurement.pilots.shape)} combiner allows; "
                "give the number of outputs that are taken at one time"
            )
        if not measurement.pilots.column_norms().all():
            raise ValueError("with rf_chains, a combiner column of zeros cannot be whitened; drop it and its row of y")


def _check_band(measurement: Measured) -> None:
    y, band = measurement.y, measurement.subcarrier_hz
    axes, layout = (2, "BS antennas x pilots") if measurement.link == "ris" else (1, "combiner outputs")
    subcarriers = 1 if band is None else len(band)
    if y.ndim not in (axes, axes + 1):
        raise ValueError(
            f"y is {dimensions(y.shape)} and must be {layout} (x subcarriers); estimate stacked trials one at a time "
            "(--batch-axis on the command line)"
        )
    if prod(y.shape[axes:]) == subcarriers:
        return
    if band is None:
        raise ValueError(
            f"y is {dimensions(y.shape)}, one axis more than {layout}; give subcarrier_hz if the last axis is "
            "frequency, or estimate stacked trials one at a time (--batch-axis on the command line)"
        )
    remedy = "y looks transposed, so put frequency last" if subcarriers in y.shape else "give one for each"
    raise ValueError(
        f"subcarrier_hz has {subcarriers} frequencies, and y is {dimensions(y.shape)} where "
        f"{layout} x subcarriers is expected; {remedy}"
    )


def _check_pilot_count(measurement: Measured) -> None:
    name, shape, cascade = measurement.pilots_name, measurement.y.shape, measurement.link == "ris"
    (elements, count), observed = measurement.pilots.shape, shape[cascade]
    if observed == count:
        return
    swapped = [name] if observed == elements else []
    if cascade and not swapped and shape[0] in (count, elements):
        swapped = ["y"] if shape[0] == count else ["y", name]
    remedy = "check that both come from the same measurement"
    if swapped:
        looks = "looks" if len(swapped) == 1 else "look"
        remedy = f"{' and '.join(swapped)} {looks} transposed, and only you know whether to conjugate as well"
    model = "channel @ ris_phases" if cascade else "combiner.conj().T @ channel"
    raise ValueError(
        f"y is {dimensions(shape)} ({observed} pilots) and {name} is {elements} x {count} ({count} pilots); "
        f"{remedy}: y = {model}, with {name} as elements x pilots"
    )
