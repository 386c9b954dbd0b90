"""Hands the per-sample table to a DebiAI server."""
