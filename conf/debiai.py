"""The spec's `debiai` section."""

from proofmark.components.settings import Settings


class DebiaiSettings(Settings):
    pass
