"""Scores that are higher for suspicious inputs. All are differentiable, so that an attack can see them.

Those that would saturate are on a logarithmic scale, which changes no ranking.
"""

from collections.abc import Callable
from itertools import product
from math import ceil, prod

import torch
from torch import Tensor, nn

from proofmark.components.problems.classification import pick, without

Scores = Callable[[Tensor], Tensor]
_TINY = 1e-30
_MOST_COMPONENTS = 64
_LEAST_VARIANCE = 1e-3
_MASKS_ACROSS = 4


class Detector(nn.Module):
    threshold: Tensor
    spread: Tensor

    def __init__(self, shape: tuple[int, ...], black: float) -> None:
        super().__init__()
        self.shape, self.black = shape, black
        self.register_buffer("threshold", torch.zeros(()))
        self.register_buffer("spread", torch.ones(()))

    def forward(self, x: Tensor, outputs: Tensor, model: Scores) -> Tensor:
        raise NotImplementedError

    def calibrate(self, scores: Tensor, false_alarms: float) -> None:
        """Fresh data from the same source exceeds this threshold with a chance of at most `false_alarms`."""
        rising = scores.nan_to_num(torch.inf).sort().values
        self.threshold = rising[ceil((len(scores) + 1) * (1 - false_alarms) - 1e-9) - 1]
        self.spread = (self.threshold - rising.median()).nan_to_num(1.0, 1.0).clamp(min=1e-3)

    def alarm(self, x: Tensor, outputs: Tensor, model: Scores) -> Tensor:
        """Above 0 for a refusal, and about −1 for a typical clean sample. NaN is a refusal."""
        return ((self(x, outputs, model) - self.threshold) / self.spread).nan_to_num(1.0)


class LowConfidence(Detector):
    """The log-odds against the model's answer, which rank inputs as the largest probability does."""

    def forward(self, x: Tensor, outputs: Tensor, model: Scores) -> Tensor:
        answer = outputs.argmax(1)
        return without(outputs, answer).logsumexp(1) - pick(outputs, answer)


class Energy(Detector):
    def forward(self, x: Tensor, outputs: Tensor, model: Scores) -> Tensor:
        return -outputs.logsumexp(1)


def entropy(logits: Tensor) -> Tensor:
    logs = logits.log_softmax(1)
    return -(logs.exp() * logs.clamp(min=-1e4)).sum(1)


class MaskEntropy(Detector):
    """The mean entropy of the answers while a black square, a quarter of each side, slides over the input."""

    def forward(self, x: Tensor, outputs: Tensor, model: Scores) -> Tensor:
        stretches = [torch.arange(side) * _MASKS_ACROSS // side for side in self.shape[1:]]
        cells = torch.stack(torch.meshgrid(*stretches, indexing="ij"), -1).to(x.device)
        masks = [
            (cells == cells.new_tensor(cell)).all(-1)
            for cell in product(*(each.unique().tolist() for each in stretches))
        ]
        entropies = torch.stack([entropy(model(x.masked_fill(mask, self.black))) for mask in masks])
        return (entropies.mean(0) + _TINY).log()


class Standardising(Detector):
    mean: Tensor
    deviation: Tensor

    def __init__(self, shape: tuple[int, ...], black: float) -> None:
        super().__init__(shape, black)
        self.register_buffer("mean", torch.zeros(shape[0], *[1] * (len(shape) - 1)))
        self.register_buffer("deviation", torch.ones_like(self.mean))

    def fit_scale(self, x: Tensor) -> None:
        deviation, mean = torch.std_mean(x, [0, *range(2, x.ndim)], correction=0, keepdim=True)
        self.mean, self.deviation = mean[0], torch.where(deviation > 0, deviation, 1.0)[0]

    def standardised(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.deviation


class Distance(Standardising):
    """The Mahalanobis distance from the data under probabilistic PCA. It never asks the model."""

    centre: Tensor
    axes: Tensor
    variances: Tensor
    """Along each axis, and lastly in each of the remaining directions."""

    def __init__(self, shape: tuple[int, ...], black: float) -> None:
        super().__init__(shape, black)
        rank = min(_MOST_COMPONENTS, prod(shape))
        self.register_buffer("centre", torch.zeros(prod(shape)))
        self.register_buffer("axes", torch.zeros(rank, prod(shape)))
        self.register_buffer("variances", torch.ones(rank + 1))

    def fit(self, x: Tensor) -> None:
        self.fit_scale(x)
        values = self.standardised(x).flatten(1)
        self.centre = values.mean(0)
        _, lengths, axes = torch.linalg.svd(values - self.centre, full_matrices=False)
        variances, rank = lengths.square() / len(x), min(len(self.axes), len(x) // 2)
        self.axes[:rank], self.variances[:rank] = axes[:rank], variances[:rank]
        self.variances[rank:] = variances[rank:].sum() / max(1, len(self.centre) - rank)
        self.variances.clamp_(min=_LEAST_VARIANCE)

    def forward(self, x: Tensor, outputs: Tensor, model: Scores) -> Tensor:
        along, rest = self._parts(x)
        squares = torch.cat([along.square(), rest.square().sum(1, keepdim=True)], 1)
        return ((squares / self.variances).sum(1) + _TINY).log()

    def projected(self, x: Tensor) -> Tensor:
        """The nearest input that the principal components can express."""
        return x - self._parts(x)[1].view(x.shape) * self.deviation

    def _parts(self, x: Tensor) -> tuple[Tensor, Tensor]:
        values = self.standardised(x).flatten(1) - self.centre
        along = values @ self.axes.T
        return along, values - along @ self.axes


class Learned(Standardising):
    """A small classifier of clean against disturbed inputs."""

    def __init__(self, shape: tuple[int, ...], black: float) -> None:
        super().__init__(shape, black)
        width = 64 if len(shape) == 1 else 16
        if len(shape) == 1:
            features = [nn.Linear(shape[0], width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
        else:
            conv, pool = (
                (nn.Conv2d, nn.AdaptiveAvgPool2d) if len(shape) == 3 else (nn.Conv1d, nn.AdaptiveAvgPool1d)
            )
            features = [conv(shape[0], width, 3, 1, 1), nn.ReLU(), conv(width, width, 3, 2, 1), nn.ReLU()]
            features += [pool(1), nn.Flatten()]
        self.network: nn.Module = nn.Sequential(*features, nn.Linear(width, 2))

    def forward(self, x: Tensor, outputs: Tensor, model: Scores) -> Tensor:
        return self.network(self.standardised(x)).diff(dim=1)[:, 0]


DETECTORS: dict[str, type[Detector]] = {
    "distance": Distance,
    "msp": LowConfidence,
    "energy": Energy,
    "smce": MaskEntropy,
    "learned": Learned,
}
"""In the order in which a safeguard asks them."""
