"""Training that makes a model stronger."""
