"""Sound bounds on a network over a region."""
