"""The spec's `audit` section."""

from typing import Annotated

from pydantic import Field

from proofmark.components.settings import Number, Settings, SpecPath


class AuditSettings(Settings):
    baseline: SpecPath | None = None
    """A run folder to compare with, in place of the baseline pinned in MLflow. For CI that keeps no state."""
    alpha: Annotated[Number, Field(gt=0, le=0.05)] = 0.05
    """The chance, over all figures together, that noise is taken for a change."""
