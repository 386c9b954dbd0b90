"""CROWN bounds."""

from __future__ import annotations

from typing import TYPE_CHECKING

from proofmark.components.verification.verifier import Verifier

if TYPE_CHECKING:
    pass


class Crown(Verifier):
    """Linear bounds carried back to the input (Zhang 2018)."""

    method: str = "crown"
