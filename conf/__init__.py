"""The spec and the settings."""
