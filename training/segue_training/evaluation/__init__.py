"""Ranking held-out events, and what can be said of the result."""
