"""Runs a network on any number of points, in pieces that suit the device."""

from contextlib import nullcontext, suppress
from functools import cached_property, partial
from math import log2
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from proofmark.components.attacks.ascent import Loss, Reading, read
from proofmark.components.attacks.tape import Network

CACHE_BYTES = 2**23
"""What one piece's saved activations should take on a CPU."""
PIECE_BYTES = 2**25
"""What they may take, if that makes a piece of `_FEW` samples. Below that, each call's overhead counts."""
_FEW, _MOST = 8, 4096
_WORTH_HALVING = 2**15
"""Bytes per sample, below which casting costs more than it saves."""
_SHARING_WEIGHTS = 256
"""About as many samples share one reading of the weights."""


class Footprint(NamedTuple):
    """The bytes that the backward pass keeps."""

    sample: int
    weights: int

    @classmethod
    def of(cls, network: Network, x: Tensor) -> "Footprint":
        sizes: dict[bool, dict[int, int]] = {False: {}, True: {}}

        def note(tensor: Tensor) -> Tensor:
            storage = tensor.untyped_storage()
            sizes[_is_weight(tensor)][storage.data_ptr()] = storage.nbytes()
            return tensor.detach()

        hooks = torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor)
        with torch.enable_grad(), hooks, torch.random.fork_rng(devices=[]):
            network(x[:1].clone().requires_grad_())
        own, weights = (sum(each.values()) for each in sizes.values())
        return cls(max(own, x[0].nbytes), weights)

    @property
    def worth_halving(self) -> bool:
        return self.sample + self.weights // _SHARING_WEIGHTS >= _WORTH_HALVING

    def fitting(self, room: int) -> int:
        """How many samples fit, as a power of two."""
        return min(_MOST, 2 ** int(log2(max(1, room // self.sample))))

    @property
    def piece(self) -> int:
        return max(self.fitting(CACHE_BYTES), min(_FEW, self.fitting(PIECE_BYTES)))


def _is_weight(tensor: Tensor) -> bool:
    whole = tensor if tensor._base is None else tensor._base
    return isinstance(whole, nn.Parameter) or (tensor.is_floating_point() and not tensor.requires_grad)


def has_fast_half(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16, whose range is float32's, so that no gradient underflows."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def in_half(network: Network) -> Network:
    def forward(x: Tensor) -> Tensor:
        # On a CPU, the gradient of fused attention is several times slower in bfloat16 than its parts are.
        attention = nullcontext() if x.is_cuda else sdpa_kernel(SDPBackend.MATH)
        with torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False), attention:
            return network(x).float()

    return forward


def _laid_out(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last if x.ndim == 4 else torch.contiguous_format)


def _padded_size(count: int) -> int:
    """Kernels are prepared anew for every batch size, so sizes are rounded up, by a quarter at most."""
    step = 2 ** max(0, int(log2(count)) - 2)
    return -(-count // step) * step


class Passes:
    def __init__(
        self, network: Network, sample: Tensor, *, capture: bool = False, piece: int | None = None
    ) -> None:
        """With `capture`, a GPU replays each batch size as a CUDA graph: only for a network with no Python logic."""
        self._network, self._capture, self._given_piece = network, capture and sample.is_cuda, piece
        self._graphs: dict[int, Network] = {}
        self._sample = _laid_out(sample)

    @cached_property
    def footprint(self) -> Footprint:
        return Footprint.of(self._network, self._sample)

    @cached_property
    def piece(self) -> int:
        if self._sample.is_cuda:  # Each captured size keeps its own buffers.
            return max(_FEW, self.footprint.fitting(torch.cuda.mem_get_info(self._sample.device)[0] // 64))
        return self._given_piece or self.footprint.piece

    def read(self, points: Tensor, loss: Loss, goals: Tensor, with_gradient: bool) -> Reading:
        # A captured backward pass may reuse the activations' memory, so it cannot serve several rivals.
        network = partial(self._padded, capture=self._capture and goals.ndim != 3)
        pieces = zip(points.split(self.piece), goals.split(self.piece), strict=True)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False) if points.is_cuda else nullcontext():
            return joined([read(network, x, loss, goal, with_gradient) for x, goal in pieces])

    def __call__(self, x: Tensor) -> Tensor:
        """For a caller that takes its own gradients."""
        return torch.cat([self._padded(part, capture=False) for part in x.split(self.piece)])

    def _padded(self, x: Tensor, capture: bool) -> Tensor:
        count, size = len(x), _padded_size(len(x))
        if size > count:
            x = torch.cat([x, x[: size - count].detach()])
        x = _laid_out(x)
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
