"""How many objects there are, by a detector's boxes or a regressor's value."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from proofmark.components.data.dataset import Dataset
from proofmark.components.problems.depiction import Depiction
from proofmark.components.problems.detection import Detection, true_boxes
from proofmark.components.problems.structured import Loss, Structured, overturned
from proofmark.components.settings import ProblemKind

_MOVED = 300


@dataclass(frozen=True)
class Counting(Structured):
    """`y` is a count, or the boxes to count."""

    kind: ClassVar[ProblemKind] = "counting"

    detector: Detection | None = None
    """Without one, the model gives the count as a value, which is rounded."""
    tolerance: float | None = None
    """By how many a correct count may be off."""

    @property
    def metrics(self) -> tuple[str, ...]:
        return ("count_error", "accuracy", "mae", "rmse")[: 2 if self.detector else 4]

    def values(self, outputs: Tensor) -> Tensor:
        if self.detector is None:
            return outputs[:, 0].double()
        counts = torch.tensor([len(self.detector.reported(output)) for output in outputs]).to(outputs)
        return counts.double().where(outputs.isfinite().all(1), torch.nan)

    def margin(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Errors are whole, so this is never near zero."""
        return (_error(_whole(self.values(outputs)), y) <= (self.tolerance or 0)).double() - 0.5

    def severity(self, outputs: Tensor, y: Tensor) -> Tensor:
        return _severity(self.values(outputs), y)

    def attack_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Further to the side that the count is on."""
        above = self.values(outputs.detach()) >= _ends(y)[0]
        return self._pushed(outputs, y, 1).where(above, self._pushed(outputs, y, -1))

    @property
    def losses(self) -> tuple[Loss, ...]:
        return partial(self._pushed, sign=1), partial(self._pushed, sign=-1)

    def _pushed(self, outputs: Tensor, y: Tensor, sign: int) -> Tensor:
        if self.detector is None:
            return sign * outputs[:, 0]
        every, counted = self.detector.candidates(outputs)
        leads = self.detector.leads(every).where(counted, -20.0)
        return overturned(sign * leads.topk(min(_MOVED, leads.shape[1])).values).sum(1)

    def columns(self, outputs: Tensor, y: Tensor) -> dict[str, np.ndarray]:
        values = self.values(outputs)
        count_error = _error(_whole(values), y)
        columns = {
            "target": _ends(y)[0],
            "count": _whole(values),
            "count_error": count_error,
            "absolute_error": _error(values, y),
            "squared_error": _error(values, y).square(),
            "severity": _severity(values, y),
            "correct": count_error <= (self.tolerance or 0),
        }
        return {name: column.numpy() for name, column in columns.items()}

    def depict(self, output: Tensor, y: Tensor, data: Dataset) -> tuple[Depiction, Depiction]:
        count, truth = float(_whole(self.values(output[None]))), float(_ends(y[None])[0])
        answer = Depiction(f"counts {count:g}", self.detector.drawn(output, data) if self.detector else ())
        return answer, Depiction(f"{truth:g}", true_boxes(y, data) if y.ndim == 2 else ())


def _whole(values: Tensor) -> Tensor:
    return values.round().clamp(min=0)


def _ends(y: Tensor) -> tuple[Tensor, Tensor]:
    """The fewest and the most that are right. A crowd, or an object half out of view, may count or not."""
    if y.ndim == 2:
        return y[:, 0].double(), y[:, 0].double()
    present = y[..., 4] >= 0
    return (present & (y[..., 5] == 0)).sum(1).double(), present.sum(1).double()


def _error(values: Tensor, y: Tensor) -> Tensor:
    return (values - values.clamp(*_ends(y))).abs().nan_to_num(torch.inf, torch.inf)


def _severity(values: Tensor, y: Tensor) -> Tensor:
    return _error(_whole(values), y) + _error(values, y).atan() / torch.pi
