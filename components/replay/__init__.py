"""Checking a run folder again, wherever it now lies."""
