"""Simulators, bounds, files, sweeps, plots and the command line."""
