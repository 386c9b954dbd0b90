"""The usual mistakes that raise no error, and only show in the model's clean answers."""

from collections.abc import Iterator
from math import comb

import numpy as np
import torch
from torch import Tensor

from proofmark.components.data.dataset import Batch, Dataset
from proofmark.components.errors import InputError
from proofmark.components.models.adapter import Adapter
from proofmark.components.models.conversion import Conversion, answers
from proofmark.components.models.guards import listed
from proofmark.components.models.outputs import to_logits
from proofmark.components.models.settings import Normalize

_IMAGENET = Normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
_MNIST = Normalize(mean=(0.1307,), std=(0.3081,))
_SIGNIFICANCE = 0.005
OTHER_PREPARATION = "Check how its inputs were prepared in training."


def range_mistakes(data: Dataset, x: Tensor) -> Iterator[str]:
    if data.kind == "image" and data.input_range and not data.scaled:
        low, high = data.input_range
        if x.max() - x.min() < 0.02 * (high - low) and x.numel() >= 64:
            yield (
                f"The samples span {x.min():.3g} to {x.max():.3g} of the input range [{low:g}, {high:g}]. "
                "Float data is taken as it is: check model.input_range."
            )


def regression_mistakes(outputs: Tensor, y: Tensor) -> Iterator[str]:
    error, baseline = (outputs - y).abs().mean(), (y - y.mean(0)).abs().mean()
    if len(y) >= 10 and error > baseline:
        yield (
            f"The mean error, {error:.4g}, is above the {baseline:.4g} of always answering the mean. "
            "Check the order and scale of the inputs, and whether the model gives scaled targets."
        )


def classification_mistakes(
    conversion: Conversion, data: Dataset, probe: Batch, predicted: Tensor
) -> Iterator[str]:
    correct = predicted == probe.y
    accuracy, chance = correct.float().mean().item(), 1 / len(data.classes)
    near_chance = accuracy <= chance + 0.2 * (1 - chance)
    if near_chance:
        yield (
            f"Clean accuracy is {accuracy:.0%} on {len(correct)} samples, and chance is {chance:.1%}. "
            "Check the labels, model.input_range, model.normalize and the order of the inputs."
            + " If the model gives embeddings, set problem: similarity."
            * (int(data.y.max()) + 1 < len(data.classes))
        )
    if len(predicted) >= 10 and len(predicted.unique()) == 1 < len(probe.y.unique()):
        yield (
            f"The model answers '{data.classes[predicted[0]]}' to all {len(predicted)} samples. "
            "A constant model looks robust and is useless."
        )
    if not is_better(torch.ones_like(correct), correct) and not near_chance:
        return
    yield from _label_order(data, probe.y, predicted, near_chance)
    if data.kind == "image":
        yield from _preparation(conversion, data, probe, correct)


def is_better(other: Tensor, current: Tensor, tries: int = 1) -> bool:
    """A sign test on the samples that only one of the two gets right, for the best of so many `tries`."""
    won, lost = int((other & ~current).sum()), int((current & ~other).sum())
    return tries * sum(comb(won + lost, count) for count in range(lost + 1)) < _SIGNIFICANCE * 2 ** (
        won + lost
    )


def _label_order(data: Dataset, y: Tensor, predicted: Tensor, near_chance: bool) -> Iterator[str]:
    from scipy.optimize import linear_sum_assignment

    seen, index = torch.cat([y, predicted]).unique(return_inverse=True)
    counts = np.zeros((len(seen), len(seen)))
    np.add.at(counts, (index[: len(y)].numpy(), index[len(y) :].numpy()), 1)
    # The small bonus leaves a label where it is unless moving it helps.
    best = seen[linear_sum_assignment(counts + 0.5 * np.eye(len(seen)), maximize=True)[1]]
    correct = best[index[: len(y)]] == predicted
    accuracy = correct.float().mean()
    convincing = is_better(correct, predicted == y) or (near_chance and accuracy >= 0.75)
    if convincing and accuracy >= 0.5 and len(y) >= 2 * len(y.unique()):
        pairs = [(old, new) for old, new in zip(seen, best, strict=True) if old != new and old in y]
        moves = listed(f"'{data.classes[old]}' → {int(new)}" for old, new in pairs)
        if moves:
            yield (
                f"The labels seem to be in another order than the outputs: accuracy is {accuracy:.0%} with "
                f"{moves}. List the label of each output in model.classes."
            )


def _preparation(conversion: Conversion, data: Dataset, probe: Batch, correct: Tensor) -> Iterator[str]:
    results = {}
    for advice, adapter, x in _alternatives(conversion.adapter, data, probe.x):
        try:
            logits = to_logits(answers(conversion.source, adapter, x), conversion.output)
        except InputError:  # A model may refuse input that it was not made for.
            continue
        results[advice] = logits.argmax(1) == probe.y
    better = {advice: int(other.sum()) for advice, other in results.items() if is_better(other, correct)}
    if better:
        advice = max(better, key=better.__getitem__)
        yield (
            f"The model gets {better[advice]} of {len(correct)} samples right, not {int(correct.sum())}, with "
            f"{advice}. {OTHER_PREPARATION}"
        )


def _alternatives(adapter: Adapter, data: Dataset, x: Tensor) -> Iterator[tuple[str, Adapter, Tensor]]:
    def changed(normalize: Normalize | None, bgr: bool = adapter.bgr) -> Adapter:
        return Adapter(adapter.shape, adapter.target, adapter.order is not None, bgr, normalize)

    low, high = data.input_range or (0.0, 1.0)
    unit, colour = (x - low) / (high - low), data.shape[0] == 3
    if adapter.normalize:
        yield "no model.normalize", changed(None), x
    for bottom, top in ((0, 1), (0, 255), (-1, 1)):
        if (bottom, top) != (low, high):
            yield f"model.input_range: [{bottom}, {top}]", adapter, bottom + unit * (top - bottom)
    usual = _IMAGENET if colour else _MNIST
    if usual != adapter.normalize:
        advice = f"model.normalize: {{mean: {list(usual.mean)}, std: {list(usual.std)}}} on [0, 1] pixels"
        yield advice, changed(usual), unit
    if colour:
        order = "rgb" if adapter.bgr else "bgr"
        yield f"model.channel_order: {order}", changed(adapter.normalize, not adapter.bgr), x
    if data.shape[1] == data.shape[2]:
        yield "height and width swapped", adapter, x.transpose(2, 3)
