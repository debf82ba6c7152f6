"""Several users of one installation: the hop that they share, and each one's estimate behind it."""
