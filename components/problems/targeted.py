"""Classification as a targeted attacker sees it: the model holds until it names the target."""

from torch import Tensor

from proofmark.components.problems.classification import Classification


class Targeted(Classification):
    """Here `y` is the class to reach."""

    def correct(self, outputs: Tensor, y: Tensor) -> Tensor:
        return ~super().correct(outputs, y)

    def margin(self, outputs: Tensor, y: Tensor) -> Tensor:
        return -super().margin(outputs, y)

    def attack_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return -super().attack_loss(outputs, y)
