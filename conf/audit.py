"""The spec's `audit` section."""

from proofmark.components.settings import Settings


class AuditSettings(Settings):
    pass
