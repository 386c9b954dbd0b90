"""Model intake: every format becomes one `Model`."""
