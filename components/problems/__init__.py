"""What a model is asked to do, and so what counts as correct."""
