"""Metrics, intervals and requirements: views of the per-sample table."""
