"""The family of natural disturbances."""

from typing import ClassVar

from proofmark.components.registry import Method
from proofmark.components.settings import Levels


class Perturbation(Method):
    family: ClassVar[str] = "perturbation"
    package: ClassVar[str] = "proofmark.components.perturbations.methods"

    levels: Levels
