"""The format check: a model and its data, checked against each other."""
