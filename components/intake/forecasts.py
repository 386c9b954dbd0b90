"""Which step and channel each of a regressor's outputs is."""

from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from proofmark.components.data.dataset import Dataset, Target
from proofmark.components.models.adapter import Adapter
from proofmark.components.models.source import Source
from proofmark.components.problems.regression import Regression
from proofmark.components.subject import Subject

_MOST_NUMBERED = 64
"""More outputs than this, of which nothing else is known, are only measured together."""


def with_targets(subject: Subject, source: Source, adapter: Adapter, samples: Tensor) -> Subject:
    """The subject, with the targets named and in the order of the model's outputs."""
    if not isinstance(subject.problem, Regression):
        return subject
    data = subject.data
    targets = data.targets or _numbered(data)
    channels = list(dict.fromkeys(one.channel for one in targets))
    if 1 < len(channels) < len(targets):
        shape = np.shape(source.run(adapter(samples).contiguous().numpy()))[1:]
        grid = [size for size in shape if size > 1]
        turned = len(adapter.target) == 2 and data.shape[0] > 1 and bool(adapter.order) != data.channels_last
        if data.structure.until is None and (len(grid) != 2 or (grid[0] == grid[1] and not turned)):
            # The user's own array of targets is in the order of such an answer.
            return _with(subject, data, targets)
        # A square answer is laid out as the input is. For windows, a flat one goes step by step.
        by_channel = len(grid) == 2 and grid[0] == len(channels) and (grid[0] != grid[1] or not adapter.order)
        keys = ([channels.index(one.channel) for one in targets], [one.step for one in targets])
        order = np.lexsort(keys[::-1] if by_channel else keys)
        targets = tuple(targets[place] for place in order)
        data = replace(data, y=data.y[:, order])
    return _with(subject, data, targets)


def _with(subject: Subject, data: Dataset, targets: tuple[Target, ...]) -> Subject:
    assert isinstance(subject.problem, Regression)
    return replace(
        subject, data=replace(data, targets=targets), problem=replace(subject.problem, targets=targets)
    )


def in_forecast_shape(network: nn.Module, data: Dataset) -> nn.Module:
    """For an export. Flat outputs are read step by step, so those that go by channel get their axes back."""
    channels = {one.channel for one in data.targets}
    if 1 < len(channels) < len(data.targets) and data.targets[0].channel == data.targets[1].channel:
        return nn.Sequential(network, nn.Unflatten(1, (len(channels), len(data.targets) // len(channels))))
    return network


def _numbered(data: Dataset) -> tuple[Target, ...]:
    """Several values that go with a series are taken as its next steps."""
    count = data.y.shape[1]
    if data.kind == "series" and count > 1:
        return tuple(Target("target", step) for step in range(1, count + 1))
    return tuple(Target(str(place), 0) for place in range(count)) if count <= _MOST_NUMBERED else ()
