"""A model and its data, checked against each other: what every sweep takes."""

from dataclasses import dataclass

from proofmark.components.data.dataset import Dataset
from proofmark.components.judge import Judge
from proofmark.components.models.model import Model
from proofmark.components.problems.problem import Problem


@dataclass(frozen=True)
class Subject:
    model: Model
    data: Dataset
    problem: Problem
    device: str = "cpu"
    """Where torch computes."""

    @property
    def judge(self) -> Judge:
        return Judge(self.model, self.problem)
