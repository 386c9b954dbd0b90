"""Sweeps over a range of samples: joining their results, and storing them."""
