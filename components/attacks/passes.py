"""Runs a network on any number of points, in pieces that suit the device."""

from contextlib import nullcontext, suppress
from functools import cached_property, partial
from math import log2
from typing import cast

import torch
from torch import Tensor

from proofmark.components.attacks.ascent import Loss, Reading, read
from proofmark.components.attacks.tape import Network

CACHE_BYTES = 2**23
"""What one piece's saved activations may take on a CPU."""
_FEWEST, _MOST = 8, 4096


def activation_bytes(network: Network, x: Tensor) -> int:
    """What the backward pass keeps for each sample."""

    def saved(count: int) -> int:
        sizes: dict[int, int] = {}

        def note(tensor: Tensor) -> Tensor:
            sizes[tensor.data_ptr()] = tensor.nbytes
            return tensor.detach()

        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            network(torch.cat([x[:1]] * count).requires_grad_())
        return sum(sizes.values())

    return max(saved(2) - saved(1), x[0].nbytes)


def has_fast_half(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16, whose range is float32's, so that no gradient underflows."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def in_half(network: Network) -> Network:
    def forward(x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False):
            return network(x).float()

    return forward


def _padded_size(count: int) -> int:
    """Kernels are prepared anew for every batch size, so sizes are rounded up, by a quarter at most."""
    step = 2 ** max(0, int(log2(count)) - 2)
    return -(-count // step) * step


class Passes:
    def __init__(self, network: Network, sample: Tensor, *, capture: bool = False) -> None:
        """With `capture`, a GPU replays each batch size as a CUDA graph: only for a network with no Python logic."""
        self._network, self._capture = network, capture and sample.is_cuda
        self._layout = torch.channels_last if sample.ndim == 4 else torch.contiguous_format
        self._graphs: dict[int, Network] = {}
        self._sample = sample.contiguous(memory_format=self._layout)

    @cached_property
    def sample_bytes(self) -> int:
        return activation_bytes(self._network, self._sample)

    @cached_property
    def _piece(self) -> int:
        # Each captured size keeps its own buffers, so a GPU's pieces stay well below its free memory.
        room = torch.cuda.mem_get_info(self._sample.device)[0] // 64 if self._sample.is_cuda else CACHE_BYTES
        return min(_MOST, max(_FEWEST, 2 ** int(log2(max(1, room // self.sample_bytes)))))

    def read(self, points: Tensor, loss: Loss, goals: Tensor, with_gradient: bool) -> Reading:
        # A captured backward pass may reuse the activations' memory, so it cannot serve several rivals.
        network = partial(self._padded, capture=self._capture and goals.ndim != 3)
        piece = self._piece if len(points) > _FEWEST else _FEWEST
        pieces = zip(points.split(piece), goals.split(piece), strict=True)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False) if points.is_cuda else nullcontext():
            return joined([read(network, x, loss, goal, with_gradient) for x, goal in pieces])

    def _padded(self, x: Tensor, capture: bool) -> Tensor:
        count, size = len(x), _padded_size(len(x))
        if size > count:
            x = torch.cat([x, x[: size - count].detach()])
        x = x.contiguous(memory_format=self._layout)
        outputs = (self._graph(x) if capture and x.requires_grad else self._network)(x)
        return outputs[:count] if size > count else outputs

    def _graph(self, x: Tensor) -> Network:
        if len(x) not in self._graphs:
            self._graphs[len(x)] = self._network
            with suppress(RuntimeError):  # Not every operator can be captured.
                example = x.detach().clone().requires_grad_()
                # Given a module, this would replace its `forward` for every batch size.
                replay = cast(
                    Network, torch.cuda.make_graphed_callables(lambda x: self._network(x), (example,))
                )
                # A replay overwrites its output, and its input's gradient, on the next call.
                self._graphs[len(x)] = lambda x: replay(x * 1).clone()
        return self._graphs[len(x)]


def joined(parts: list[Reading]) -> Reading:
    if len(parts) == 1:
        return parts[0]
    return Reading(*(None if field[0] is None else torch.cat(field) for field in zip(*parts, strict=True)))  # type: ignore[arg-type]
