"""Data intake: every format becomes one `Dataset`."""
