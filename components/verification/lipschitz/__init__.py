"""Proofs from a bound on how fast a network can change."""
