"""Monte Carlo sweeps: their description, their runs, their folders and their plots."""
