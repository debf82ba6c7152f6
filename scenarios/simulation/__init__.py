"""Seeded links with a known channel, and the references that need the true paths."""
