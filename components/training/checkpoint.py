"""The state of a training at an epoch's end, from which an interrupted run goes on."""

from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

import torch
from torch import Tensor, nn

from proofmark.components.training.history import History


def state_of(*networks: nn.Module) -> list[Tensor]:
    """In order and not by name: torch cannot load the dotted names of a model that came from ONNX."""
    return [value for network in networks for value in network.state_dict().values()]


def overwrite(state: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for own, value in zip(state, values, strict=True):
        own.copy_(value)


class Checkpoint:
    def __init__(self, path: Path | None, optimiser: torch.optim.Optimizer, *networks: nn.Module) -> None:
        """Without a path, nothing is kept."""
        self._path, self._optimiser, self._networks = path, optimiser, networks

    def restore(self) -> History | None:
        if self._path is None or not self._path.exists():
            return None
        weights, optimiser, epochs = torch.load(self._path, "cpu", weights_only=True)
        overwrite(state_of(*self._networks), weights)
        self._optimiser.load_state_dict(optimiser)
        history = History.model_validate(epochs)
        return history.model_copy(update={"resumed_after": len(history.epochs)})

    def save(self, history: History) -> None:
        if self._path is None:
            return
        content = BytesIO()  # Writing itself, torch would report a full disk as a RuntimeError.
        torch.save((state_of(*self._networks), self._optimiser.state_dict(), history.model_dump()), content)
        draft = self._path.with_suffix(".draft")
        draft.write_bytes(content.getbuffer())
        draft.replace(self._path)
