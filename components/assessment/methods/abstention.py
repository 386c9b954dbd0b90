"""How often a smoothed model gives no answer."""

from typing import ClassVar

from proofmark.components.assessment.metric import Proportion
from proofmark.components.registry import Needs


class AbstentionRate(Proportion):
    """The share of the samples on which no class has a certain majority under the noise."""

    needs: ClassVar[Needs] = Needs(problems=("classification",))
    column: ClassVar[str] = "abstained"
    higher_is_better: ClassVar[bool] = False
    method: str = "abstention_rate"
