"""Any evasion attack of the Adversarial Robustness Toolbox, by name."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import Field, model_validator

from proofmark.components.attacks.attack import NO_BUDGETS, Attack
from proofmark.components.registry import Needs
from proofmark.components.settings import Levels

if TYPE_CHECKING:
    from proofmark.components.attacks.search import Search

_REASONS = {
    "it needs a TensorFlow model": (
        "AdversarialPatchTensorFlowV2 FeatureAdversariesTensorFlowV2 MalwareGDTensorFlow "
        "ProjectedGradientDescentTensorFlowV2"
    ),
    "it is for speech recognisers": "CarliniWagnerASR ImperceptibleASR ImperceptibleASRPyTorch",
    "it is for object detectors or trackers": "AdversarialTexturePyTorch DPatch OverloadPyTorch RobustDPatch SNAL",
    "it is for video": "FrameSaliencyAttack OverTheAirFlickeringPyTorch",
    "it needs the insides of a tree or a Gaussian process": "DecisionTreeAttack HighConfidenceLowUncertainty",
    "it needs a hidden layer and guide images": "FeatureAdversariesNumpy FeatureAdversariesPyTorch",
    "it needs the outline and camera geometry of a physical sign": "GRAPHITEBlackbox GRAPHITEWhiteboxPyTorch",
    "it fails on NumPy 2": "AdversarialPatchNumpy GeoDA",
    "it needs Python objects, which a spec cannot hold": "LaserAttack",
}
UNFIT = {name: reason for reason, names in _REASONS.items() for name in names.split()}


class Art(Attack):
    """One of ART's evasion attacks, named as in `art:CarliniL2Method`. The judge re-checks what it finds."""

    needs: ClassVar[Needs] = Needs("scores", extra="art")
    has_variants: ClassVar[bool] = True
    slowness: ClassVar[int] = 16
    method: str = "art"
    eps: Levels = NO_BUDGETS
    """Passed on to an attack that takes a budget. Any other runs once, and these say where to read its distances."""
    parameters: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments of ART's class."""

    @model_validator(mode="after")
    def _check_name(self) -> Self:
        if not self.name:
            raise ValueError("name one of ART's attacks, as in art:CarliniL2Method")
        if self.name in UNFIT:
            raise ValueError(f"{self.method} does not fit: {UNFIT[self.name]}")
        if taken := {"eps", "norm", "targeted"} & set(self.parameters):
            raise ValueError(
                f"'{min(taken)}' is not for parameters: use the attack's own eps, norm and target"
            )
        return self

    @property
    def name(self) -> str:
        return self.method.partition(":")[2]

    @property
    def minimal(self) -> bool:
        from proofmark.components.attacks.art_bridge import takes_budget

        return not takes_budget(self.name)

    def run(self, search: Search) -> None:
        from proofmark.components.attacks.art_bridge import run_art

        run_art(search, self.name, self.parameters)
