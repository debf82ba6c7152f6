"""Channel estimators for the RIS cascade and the large array."""
