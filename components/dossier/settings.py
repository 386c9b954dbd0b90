"""The spec's `dossier` section."""

from proofmark.components.settings import Settings


class DossierSettings(Settings):
    pass
