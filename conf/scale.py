"""The spec's `scale` section."""

from proofmark.components.settings import Settings


class ScaleSettings(Settings):
    pass
