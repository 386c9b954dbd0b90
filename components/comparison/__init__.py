"""Two or more models, or two runs, under the same conditions."""
