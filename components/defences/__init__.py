"""Defences around a model: detectors, the safeguard, purifiers, ensembles and watermarks."""
