"""Proofs about a network over a region of inputs."""
