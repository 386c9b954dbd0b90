"""The record of a training run."""

from pydantic import BaseModel


class Epoch(BaseModel):
    epoch: int
    eps: float
    """The budget at the epoch's end. It grows during the warm-up."""
    perturbation: float
    """The mean size of what the trainer added to its inputs."""
    loss: float
    validation_loss: float
    """On held-out training data, under the trainer's own attack at the full budget."""
    validation_accuracy: float | None
    seconds: float


class History(BaseModel):
    method: str
    epochs: list[Epoch] = []
    kept_epoch: int = 0
    warnings: list[str] = []
