"""The state of a training at an epoch's end, from which an interrupted run goes on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from proofmark.components.training.history import History


class Checkpoint:
    def __init__(self, path: Path | None, parts: Mapping[str, Any]) -> None:
        """`parts` have torch's `state_dict` and `load_state_dict`. Without a path, nothing is kept."""
        self._path, self._parts = path, parts

    def restore(self) -> History | None:
        if self._path is None or not self._path.exists():
            return None
        state = torch.load(self._path, "cpu", weights_only=True)
        for name, part in self._parts.items():
            part.load_state_dict(state[name])
        history = History.model_validate(state["history"])
        return history.model_copy(update={"resumed_after": len(history.epochs)})

    def save(self, history: History) -> None:
        if self._path is None:
            return
        state = {name: part.state_dict() for name, part in self._parts.items()}
        draft = self._path.with_suffix(".draft")
        with draft.open("wb") as file:  # Given a path, torch would report a full disk as a RuntimeError.
            torch.save(state | {"history": history.model_dump()}, file)
        draft.replace(self._path)
