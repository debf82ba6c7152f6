"""Time and memory of everything in fresnelops, beside dense NumPy and PyLops. Run `python -m benchmarks`."""
