"""The report and the run folder."""
