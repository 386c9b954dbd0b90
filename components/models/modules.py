"""The torch modules that go around a user's network."""

import torch
from torch import Tensor, nn

from proofmark.components.models.adapter import Adapter
from proofmark.components.models.outputs import Output, to_logits


class Adapted(nn.Module):
    """A network between its input adapter and its logits."""

    def __init__(self, adapter: Adapter, network: nn.Module, output: Output) -> None:
        super().__init__()
        self.adapter, self.network, self.output = adapter, network, output
        self.needs_contiguous = False

    def forward(self, x: Tensor) -> Tensor:
        return to_logits(self.answers(x), self.output)

    def answers(self, x: Tensor) -> Tensor:
        inner = self.adapter(x)
        # The copy also keeps a network that works in place away from the caller's batch.
        layout = torch.contiguous_format if self.needs_contiguous else torch.preserve_format
        return self.network(inner.clone(memory_format=layout)).reshape(x.shape[0], -1)

    def accept_any_strides(self, example: Tensor) -> None:
        """A network that calls `view` fails on a batch in channels-last memory."""
        try:
            self.answers(example.to(memory_format=torch.channels_last) if example.ndim == 4 else example)
        except RuntimeError:
            self.needs_contiguous = True


class InChunks(nn.Module):
    """Runs a network whose batch size is fixed on any number of samples."""

    def __init__(self, network: nn.Module, size: int) -> None:
        super().__init__()
        self.network, self.size = network, size

    def forward(self, x: Tensor) -> Tensor:
        padded = torch.cat([x, x[-1:].expand(-len(x) % self.size, *x.shape[1:])])
        parts = [self.network(part).reshape(self.size, -1) for part in padded.split(self.size)]
        return torch.cat(parts)[: len(x)]
