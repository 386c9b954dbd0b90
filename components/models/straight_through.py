"""A backward pass for steps that have no useful gradient (BPDA; Athalye et al., 2018)."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

_STEPS = {"round", "floor", "ceil", "trunc", "fix", "sign"}
_FIRST_LAYERS = {"conv1d", "conv2d", "linear", "matmul"}


class _StraightThrough(TorchFunctionMode):
    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.x, self.bridged = x, False

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, first = getattr(function, "__name__", "").rstrip("_"), args[0] if args else None
        if not isinstance(first, Tensor):
            return function(*args, **(kwargs or {}))
        if (
            name in _FIRST_LAYERS
            and not first.requires_grad
            and not self.bridged
            and first.shape == self.x.shape
        ):
            # The input left the graph on its way here, as through a JPEG codec.
            self.bridged, args = True, (first + (self.x - self.x.detach()), *args[1:])
        if name in _STEPS and first.requires_grad:
            return function(first.detach().clone(), *args[1:], **(kwargs or {})) + (first - first.detach())
        return function(*args, **(kwargs or {}))


def straight_through(network: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """The same outputs, with rounding and detached preprocessing treated as the identity going backwards."""

    def forward(x: Tensor) -> Tensor:
        with _StraightThrough(x):
            return network(x)

    return forward
