"""Randomized smoothing: statements about a model under noise, which hold up to a stated chance."""
