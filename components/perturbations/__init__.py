"""Natural disturbances of inputs and models."""
