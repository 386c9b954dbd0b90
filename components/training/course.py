"""What a trainer is given, and what it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from torch import nn

from proofmark.components.constraints import Constraints
from proofmark.components.data.dataset import Dataset
from proofmark.components.problems.problem import Problem
from proofmark.components.studies.study import Outcome
from proofmark.components.training.history import Epoch, History


@dataclass(frozen=True)
class Course:
    data: Dataset
    """The training data, from which the loop holds out its own validation samples."""
    problem: Problem
    seed: int = 0
    device: str = "cpu"
    constraints: Constraints = field(default_factory=Constraints)
    other_data: tuple[Dataset, ...] = ()
    """The trainer's `other_data`, opened."""
    fresh: Callable[[int], nn.Module] | None = None
    """Gives the network to start from under another seed."""
    checkpoints: Path | None = None
    """A folder that belongs to this training alone. What it holds is resumed."""
    on_epoch: Callable[[str, Epoch], None] = lambda label, epoch: None


class Trained(NamedTuple):
    network: nn.Module
    """On the CPU, in evaluation mode."""
    history: History
    files: Mapping[str, bytes] = {}
    """Further files to save beside the model, by name."""
    studies: tuple[Outcome, ...] = ()
    """What the method measured on its way, for the report."""
