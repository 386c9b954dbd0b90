"""The ISO/IEC 24029-2 dossier."""
